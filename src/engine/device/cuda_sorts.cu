#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "engine/device/cuda_sorts.h"

namespace millrace::engine {

cudaError_t launch_sort(const kernels::SortRows& sort, cudaStream_t stream) {
  size_t room = kernels::scratch_for(sort.count);
  return cub::DeviceMergeSort::SortKeys(sort.scratch, room, sort.ranks, sort.count, sort.precedes, stream);
}

cudaError_t launch_scan(const kernels::RunTotals& scan, cudaStream_t stream) {
  size_t room = kernels::scratch_for(scan.count);
  return cub::DeviceScan::InclusiveScan(scan.scratch, room, scan.totals, scan.add, scan.count, stream);
}

}  // namespace millrace::engine
