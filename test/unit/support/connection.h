// A socket to the engine and a mailbox: requests and replies, with no opinion on their order.
#pragma once

#include <span>

#include "engine/host/posix.h"
#include "support/local_engine.h"

namespace millrace::test {

// Whatever goes wrong, silence included, throws std::runtime_error.
class Connection {
 public:
  explicit Connection(const LocalEngine& local, size_t mailbox_bytes = sizeof(Mailbox));

  Reply greet(uint64_t token);
  void send(Request request, std::span<const int> descriptors = {}) const;
  Reply receive();
  Reply ask(Request request, std::span<const int> descriptors = {});
  // The value of a reply that must be kOk.
  uint64_t require(Request request, std::span<const int> descriptors = {});
  // Waits for the engine to hang up; false if it says something instead.
  bool is_dropped() const;

  int socket() const { return socket_.get(); }
  int mailbox_file() const { return mailbox_file_.get(); }
  Control& control() const { return mailbox_->control; }
  Tray& tray(uint32_t index = 0) const { return mailbox_->trays[index]; }
  HostBuffers& host_buffers() const { return *host_buffers_; }
  uint32_t take_host_buffer() const;

 private:
  engine::Descriptor socket_;
  engine::Descriptor mailbox_file_;
  engine::Mapping<Mailbox> mailbox_;
  engine::Mapping<HostBuffers> host_buffers_;
  uint64_t number_ = 0;
};

// Throws unless the reply is kOk.
uint64_t value_of(const Reply& reply);

}  // namespace millrace::test
