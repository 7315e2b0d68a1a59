// Datagrams that carry descriptors. Neither call blocks.
#pragma once

#include <sys/socket.h>

#include <cstring>
#include <span>

namespace millrace {

inline constexpr size_t kMaxDescriptors = 2;

struct Descriptors {
  int values[kMaxDescriptors];
  size_t count;
  bool lost;  // the receiver had no descriptor to spare
};

inline bool send_datagram(int socket, const void* data, size_t size, std::span<const int> descriptors = {}) {
  iovec payload{const_cast<void*>(data), size};
  alignas(cmsghdr) char control[CMSG_SPACE(kMaxDescriptors * sizeof(int))] = {};
  msghdr message{};
  message.msg_iov = &payload;
  message.msg_iovlen = 1;
  if (!descriptors.empty()) {
    message.msg_control = control;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    auto* header = reinterpret_cast<cmsghdr*>(control);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == static_cast<ssize_t>(size);
}

// Returns as recvmsg does.
inline ssize_t receive_datagram(int socket, void* data, size_t size, Descriptors& descriptors) {
  iovec payload{data, size};
  alignas(cmsghdr) char control[CMSG_SPACE(kMaxDescriptors * sizeof(int))];
  msghdr message{};
  message.msg_iov = &payload;
  message.msg_iovlen = 1;
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  descriptors = {};
  const ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC | MSG_TRUNC);
  if (received <= 0) return received;
  descriptors.lost = (message.msg_flags & MSG_CTRUNC) != 0;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    descriptors.count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    std::memcpy(descriptors.values, CMSG_DATA(header), descriptors.count * sizeof(int));
  }
  return received;
}

}  // namespace millrace
