// The part of NVIDIA's cuFile library that the `cufile` transport uses, declared here so that no build needs it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "engine/transport/library.h"

namespace millrace::engine {

class CuFile {
 public:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  // The reads of all threads so far, by the way they went.
  struct Tally {
    uint64_t by_peer;
    uint64_t through_host;
  };

  // These two throw, with the reason.
  explicit CuFile(const char* library);
  Handle open(int file) const;

  // A buffer that cannot be registered, for lack of room in the GPU's BAR, is still read into, through another.
  void offer(std::span<uint8_t> buffer) const;
  // `to` starts where a buffer does. Returns how many bytes came before the end of the file or an error.
  size_t read(const Handle& file, uint64_t offset, uint8_t* to, size_t at, size_t size) const;
  // Empty if this version of the library does not tell.
  std::optional<Tally> tally() const;

 private:
  struct Status {
    int error;
    int cuda_error;
  };
  struct FileDescription;

  Library library_;
  int version_ = 0;
  Status (*register_file_)(void**, FileDescription*);
  void (*deregister_file_)(void*);
  Status (*register_buffer_)(const void*, size_t, int);
  ssize_t (*read_)(void*, void*, size_t, off_t, off_t);
  Status (*statistics_)(void*) = nullptr;
};

}  // namespace millrace::engine
