// A backend's socket and mailbox, which may serve one session after another.
#pragma once

#include "engine/host/posix.h"
#include "protocol/mailbox.h"

namespace millrace::engine {

struct Wire {
  explicit Wire(Descriptor connected) : socket(std::move(connected)) {}
  Wire(const Wire&) = delete;

  // An idle backend keeps its mapping until it next looks.
  ~Wire() {
    if (is_resting) madvise(mailbox.get(), sizeof(Mailbox), MADV_REMOVE);
  }

  const Descriptor socket;
  Mapping<Mailbox> mailbox;
  bool is_resting = false;             // the backend leaves the mailbox alone until its next greeting is answered
  std::shared_ptr<const void> ticket;  // once it has rested: by these the server counts such wires
};

}  // namespace millrace::engine
