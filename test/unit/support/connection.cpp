#include "support/connection.h"

#include <sys/stat.h>
#include <sys/un.h>

#include <thread>

#include "protocol/datagram.h"

namespace millrace::test {

using engine::check;

Connection::Connection(const LocalEngine& local, size_t mailbox_bytes)
    : socket_(check(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "could not create a socket")),
      mailbox_file_(check(memfd_create("mailbox", MFD_CLOEXEC), "could not create a mailbox")) {
  check(ftruncate(mailbox_file_.get(), static_cast<off_t>(mailbox_bytes)), "could not size the mailbox");
  mailbox_ = engine::map<Mailbox>(sizeof(Mailbox), mailbox_file_.get());
  const timeval patience{120, 0};
  check(setsockopt(socket(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience), "could not set a timeout");
  sockaddr_un address{AF_UNIX, {}};
  local.socket_path().copy(address.sun_path, sizeof address.sun_path - 1);
  check(connect(socket(), reinterpret_cast<sockaddr*>(&address), sizeof address), "could not connect");
}

Reply Connection::greet(uint64_t token) {
  const int mailbox = mailbox_file_.get();
  const Reply reply = ask({Verb::kHello, 0, token}, {&mailbox, 1});
  number_ = reply.value;
  return reply;
}

void Connection::send(Request request, std::span<const int> descriptors) const {
  check(send_datagram(socket(), &request, sizeof request, descriptors) ? 0 : -1, "could not send a request");
}

bool Connection::is_dropped() const {
  char first = 0;
  return check(TEMP_FAILURE_RETRY(recv(socket(), &first, 1, MSG_PEEK)), "no reply") == 0;
}

Reply Connection::receive() {
  Reply reply{};
  Descriptors descriptors{};
  if (is_dropped() || receive_datagram(socket(), &reply, sizeof reply, descriptors) != sizeof reply) {
    throw std::runtime_error("the engine hung up");
  }
  if (descriptors.count > 0) {
    const engine::Descriptor file(descriptors.values[0]);
    struct stat status {};
    check(fstat(file.get(), &status), "could not measure the host buffers");
    host_buffers_ = engine::map<HostBuffers>(status.st_size, file.get());
  }
  return reply;
}

Reply Connection::ask(Request request, std::span<const int> descriptors) {
  send(request, descriptors);
  return receive();
}

uint64_t Connection::require(Request request, std::span<const int> descriptors) {
  return value_of(ask(request, descriptors));
}

uint32_t Connection::take_host_buffer() const {
  for (uint32_t index = 0;; index = (index + 1) % host_buffers_->count) {
    uint64_t nobody = 0;
    if (host_buffers_->owners[index].compare_exchange_strong(nobody, number_)) return index;
    std::this_thread::yield();
  }
}

uint64_t value_of(const Reply& reply) {
  if (reply.status == Status::kOk) return reply.value;
  throw std::runtime_error("verb " + std::to_string(static_cast<int>(reply.verb)) + " ended with status " +
                           std::to_string(static_cast<int>(reply.status)) + ": " + reply.text);
}

}  // namespace millrace::test
