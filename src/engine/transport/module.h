// The engine's end of the kernel module.
#pragma once

#include <millrace_uapi.h>

#include <span>
#include <vector>

#include "engine/host/posix.h"

namespace millrace::engine {

// Everything here throws, with a reason that a DBA can act on.
class Module {
 public:
  // Neighbouring blocks of a file. Each goes to its place in the region or, from the page cache, in `copies`.
  struct Order {
    int file;
    uint32_t first_block;
    uint32_t block_size;
    uint64_t region_offset;
    std::span<uint8_t> copies;
    bool even_if_cached = false;
  };

  // The drive may write to the region until this has been waited for or destroyed.
  class Job {
   public:
    Job(const Module& module, const Order& order);
    Job(const Job&) = delete;
    ~Job();

    // A millrace_block_status for each block.
    std::span<const uint8_t> wait();

   private:
    int collect() noexcept;

    int module_;
    int handle_;
    std::vector<uint8_t> statuses_;
  };

  explicit Module(const Descriptor& dma_buf);

  // The drive that holds a file.
  millrace_probe probe(int file) const;

 private:
  Descriptor device_;
  uint32_t region_;
};

}  // namespace millrace::engine
