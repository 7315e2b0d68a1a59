// Sorts and scans on a GPU, which are CUB's.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/arrange.h"

namespace millrace::engine {

cudaError_t launch_sort(const kernels::SortRows& sort, cudaStream_t stream);
cudaError_t launch_scan(const kernels::RunTotals& scan, cudaStream_t stream);

}  // namespace millrace::engine
