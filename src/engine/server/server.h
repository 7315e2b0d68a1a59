// The engine's one listening thread: it accepts backends, passes their requests on, and keeps watch.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <map>

#include "engine/server/session.h"

namespace millrace::engine {

class Server {
 public:
  Server(Engine& engine, const char* socket_path);
  ~Server();

  // Waits for what comes next, for at most a tick, and deals with it.
  void poll();

 private:
  void watch(int descriptor, uint64_t number);
  void cut_off(int socket);
  void listen_anew();
  bool is_reachable() const;
  void accept_backend();
  void serve(uint64_t number);
  bool let_rest(Session& session, uint64_t number);
  void let_go_of(std::shared_ptr<const void> last);
  void end_rests(Clock::time_point limit);
  void keep_watch();

  Engine& engine_;
  const std::filesystem::path path_;
  Descriptor listener_;
  struct stat bound_ {};  // the socket's file, as it was made
  Descriptor events_;
  Descriptor reserve_;  // given up to turn a backend away when no other descriptor is left
  uint64_t last_session_ = 0;
  std::map<uint64_t, std::shared_ptr<Session>> sessions_;
  std::map<uint64_t, std::pair<std::shared_ptr<Wire>, Clock::time_point>> resting_;  // and since when
  const std::shared_ptr<const void> ticket_ = std::make_shared<char>();
  Clock::time_point awake_until_;
  Clock::time_point last_watch_;
  Clock::time_point last_sweep_;
};

}  // namespace millrace::engine
