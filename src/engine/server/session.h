// What one plan node of a backend does over its connection. The server's thread hands it requests; it answers from
// whichever thread did the work.
#pragma once

#include <array>

#include "engine/exec/scan.h"
#include "engine/exec/sieve.h"
#include "engine/exec/slices.h"
#include "engine/exec/workspace.h"
#include "engine/server/wire.h"
#include "protocol/datagram.h"

namespace millrace::engine {

class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Engine& engine, std::shared_ptr<Wire> wire, uint64_t number);
  ~Session() { --engine_.board.connections; }

  const std::shared_ptr<Wire>& wire() const { return wire_; }
  int socket() const { return wire_->socket.get(); }
  // Whether it is in good order, with nothing under way.
  bool may_rest();

  // Takes the descriptors over. What is wrong with a request is told to the backend.
  void handle(const Request& request, const Descriptors& descriptors);
  // Whether the last request was about pages, whose copying needs every core.
  bool is_streaming() const { return is_streaming_; }
  // Takes back the buffers of chunks that were read before `limit` and are still not accepted.
  void revoke_chunks(Clock::time_point limit);
  // The backend is gone.
  void close();

 private:
  struct Answer {
    Status status = Status::kOk;
    uint64_t value = 0;
  };

  struct Flight {
    bool busy = false;
    std::optional<ReadChunk> read;
    Clock::time_point read_at;
  };

  using Work = std::function<Answer(Worker&)>;

  void dispatch(const Request& request, std::array<Descriptor, kMaxDescriptors> files);
  void greet(const Request& request, Descriptor mailbox);
  void start_read(const Request& request);
  void start_run(const Request& request);
  void start_slice(const Request& request);
  Answer work_on_stage(const Request& request, Worker& worker);
  void set_source(std::shared_ptr<Scan> scan, std::shared_ptr<Slices> slices);
  Answer control(const Request& request, Worker& worker);
  Answer work_on_groups(Verb verb, Worker& worker);
  bool hold_program();
  Answer begin_scan(Verb verb, Lane& lane);
  std::shared_ptr<Scan> current_scan();
  Job& job();

  void occupy(const Request& request);
  void post(Workers& workers, const Request& request, Task::Kind kind, Work work);
  void reply(const Request& request, Answer answer, const char* text = "", std::span<const int> descriptors = {});
  void hang_up();

  Engine& engine_;
  const std::shared_ptr<Wire> wire_;
  const uint64_t number_;
  bool is_streaming_ = false;
  std::atomic<bool> hung_up_ = false;
  std::atomic<bool> closed_ = false;
  Holding control_holding_;
  std::deque<TrayHolding> tray_holdings_;  // each is touched only by the request about its tray
  Mailbox* mailbox_ = nullptr;             // once the backend has greeted
  std::shared_ptr<Segment> segment_;       // the last one sent; only the server's thread touches it

  std::mutex mutex_;
  std::array<Flight, kTrayCount + 1> flights_;  // the last stands for the requests that are not about a chunk
  std::shared_ptr<Scan> scan_;
  std::shared_ptr<Slices> slices_;

  // Only the one request in the last flight touches these.
  std::shared_ptr<Job> job_;
  std::unique_ptr<Sieve> sieve_;
  Workspace workspace_{engine_.job_memory};
  bool attached_ = false;
};

}  // namespace millrace::engine
