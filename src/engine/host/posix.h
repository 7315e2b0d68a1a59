// Move-only handles for what the operating system lends.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <system_error>
#include <utility>

namespace millrace::engine {

template <class Result>
Result check(Result result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

class Descriptor {
 public:
  explicit Descriptor(int value = -1) : value_(value) {}
  Descriptor(Descriptor&& other) noexcept : value_(std::exchange(other.value_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Descriptor() {
    if (value_ >= 0) close(value_);
  }

  int get() const { return value_; }
  explicit operator bool() const { return value_ >= 0; }

 private:
  int value_;
};

struct Unmap {
  size_t size;
  void operator()(void* address) const { munmap(address, size); }
};

template <class T>
using Mapping = std::unique_ptr<T, Unmap>;

// Without a descriptor the memory is private, zeroed, and in huge pages where the system allows.
template <class T>
Mapping<T> map(size_t size, int descriptor = -1, int protection = PROT_READ | PROT_WRITE) {
  void* address =
      mmap(nullptr, size, protection, descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, descriptor, 0);
  check(address == MAP_FAILED ? -1 : 0, "could not map memory");
  if (descriptor < 0) madvise(address, size, MADV_HUGEPAGE);
  return {static_cast<T*>(address), Unmap{size}};
}

}  // namespace millrace::engine
