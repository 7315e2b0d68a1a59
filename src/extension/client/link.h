// A connection to the engine. It belongs to the resource owner under which it was opened, and closing it ends
// whatever the engine does for it. Its socket and mailbox may then *rest*, for a later one.
#pragma once

#include <array>

#include "extension/pg/compat.h"
#include "protocol/datagram.h"

extern "C" {
#include "utils/resowner.h"
}

namespace millrace {

class Link {
 public:
  // Null if the engine is not there, or either side is out of descriptors or memory.
  static Link* open();
  // The same, but raises an error instead.
  static Link& require();
  void close();

  Mailbox& mailbox() const { return *mailbox_; }
  Control& control() const { return mailbox_->control; }

  // For requests that are not about a chunk. Every function that hears from the engine raises its failures.
  Reply call(Verb verb, uint32_t index = 0, uint64_t value = 0, std::span<const int> descriptors = {});

  // A call in two halves, for a request that has nothing in the mailbox. Other calls may come between them.
  void post(Verb verb, uint32_t index);
  Reply collect();

  void send(Request request, std::span<const int> descriptors = {});

  // Collects the answers about chunks that have come.
  void poll();
  std::optional<Status> take_answer(uint32_t tray) { return std::exchange(answers_[tray], std::nullopt); }
  // Until the engine says something, or with `briefly` for a millisecond at most.
  void wait(bool briefly = false);
  // The same for a moment, without sleeping. False if the engine has said nothing.
  bool watch_for_reply() const;

  std::optional<uint32_t> take_host_buffer();
  uint8_t* host_buffer(uint32_t index, uint32_t bytes) const;

 private:
  static void release_all(ResourceReleasePhase phase, bool commit, bool top_level, void* argument);
  static Link* wake_one();
  void enlist();
  void delist();
  bool greet();
  bool wake();
  bool await_greeting(Descriptors& descriptors);
  bool rest();
  void discard();
  void note_wear(uint32_t tray);
  bool receive(Descriptors& descriptors);
  Reply await_reply();
  void await_posted();

  Link* next_;  // among the open ones, or the resting
  ResourceOwner owner_;
  int socket_ = -1;
  Mailbox* mailbox_ = nullptr;
  uint32_t engine_start_;
  uint64_t number_;
  bool lost_;
  bool is_worn_;                                 // its trays have held much, or the engine has failed it
  std::array<uint64_t, kTrayCount> most_bytes_;  // that each tray has held
  uint32_t unanswered_;
  std::optional<Reply> reply_;
  bool is_posted_;  // and not yet answered
  Reply posted_reply_;
  std::optional<Status> answers_[kTrayCount];
};

// Opens a segment of a table with and without O_DIRECT for the length of use(descriptors).
void with_segment(Relation relation, BlockNumber segment, void (*use)(std::span<const int>, void*), void* context);

}  // namespace millrace
