// Launches the kernels on a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include "engine/device/device.h"

namespace millrace::engine {

// Fails if the build has no code for the current GPU.
cudaError_t prepare_kernels(size_t shared_bytes);

cudaError_t launch_kernel(const Kernel& kernel, cudaStream_t stream, size_t shared_bytes);

// One short download and the news that all is done, as in Moves, without a launch for them.
struct Epilogue {
  uint64_t* to;
  const uint64_t* from;
  uint32_t words;
  uint32_t* arrivals;
  uint64_t* done;
  uint64_t ticket;
};

// The work must have cached rows.
cudaError_t launch_with_epilogue(const kernels::Evaluation& work, const Epilogue& epilogue, cudaStream_t stream,
                                 size_t shared_bytes);

}  // namespace millrace::engine
