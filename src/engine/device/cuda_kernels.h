// Launches the kernels on a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include "engine/device/device.h"

namespace millrace::engine {

// Fails if the build has no code for the current GPU.
cudaError_t prepare_kernels(size_t shared_bytes);

cudaError_t launch_kernel(const Kernel& kernel, cudaStream_t stream, size_t shared_bytes);

}  // namespace millrace::engine
