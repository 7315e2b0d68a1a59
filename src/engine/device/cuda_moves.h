// Copies that a kernel makes. Every call of the driver takes a lock that all lanes share, and one launch of this kernel
// stands for several copies and the news that they are done.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace millrace::engine {

// Each end is GPU memory or pinned host memory.
struct Move {
  uint8_t* to;
  const uint8_t* from;  // null for zeroes
  size_t size;
};

struct Moves {
  static constexpr uint32_t kMost = 16;
  // A larger move must be the only one.
  static constexpr size_t kSmallBytes = 128 << 10;

  Move each[kMost];  // made in order
  uint32_t count;
  uint32_t* arrivals;  // GPU memory, zero between launches
  uint64_t* done;      // pinned memory, set to `ticket` once these and all before them in the stream are complete
  uint64_t ticket;
};

cudaError_t launch_moves(const Moves& moves, cudaStream_t stream);

}  // namespace millrace::engine
