#include "engine/device/cuda_moves.h"

namespace millrace::engine {
namespace {

constexpr uint32_t kThreads = 256;
// With more, the lanes together have more reads in flight than the link takes, and it slows down.
constexpr uint32_t kBlocksOfLargeMove = 4;
constexpr uint32_t kLoadsInFlight = 4;

// Moves the whole units that lie from `offset` on, and returns where they end.
template <class Unit>
__device__ size_t move_units(const Move& move, size_t offset) {
  auto* to = reinterpret_cast<Unit*>(move.to + offset);
  const size_t count = (move.size - offset) / sizeof(Unit);
  const size_t threads = gridDim.x * kThreads;
  for (size_t first = blockIdx.x * kThreads + threadIdx.x; first < count; first += threads * kLoadsInFlight) {
    Unit units[kLoadsInFlight] = {};
#pragma unroll
    for (size_t k = 0, i = first; k < kLoadsInFlight; ++k, i += threads) {
      // The host rewrites its buffers between launches, so no cached line may answer.
      if (i < count && move.from != nullptr) units[k] = __ldcv(reinterpret_cast<const Unit*>(move.from + offset) + i);
    }
#pragma unroll
    for (size_t k = 0, i = first; k < kLoadsInFlight; ++k, i += threads) {
      if (i < count) to[i] = units[k];
    }
  }
  return offset + count * sizeof(Unit);
}

__global__ void __launch_bounds__(kThreads) make_moves(const __grid_constant__ Moves moves) {
  for (uint32_t i = 0; i < moves.count; ++i) {
    const Move& move = moves.each[i];
    const uintptr_t ends = reinterpret_cast<uintptr_t>(move.to) | reinterpret_cast<uintptr_t>(move.from);
    size_t offset = 0;
    if (ends % sizeof(uint4) == 0) offset = move_units<uint4>(move, offset);
    if (ends % sizeof(uint2) == 0) offset = move_units<uint2>(move, offset);
    move_units<uint8_t>(move, offset);
    __syncthreads();
  }
  if (threadIdx.x != 0) return;
  __threadfence_system();
  if (atomicInc(moves.arrivals, gridDim.x - 1) != gridDim.x - 1) return;
  __threadfence_system();
  *static_cast<volatile uint64_t*>(moves.done) = moves.ticket;
}

}  // namespace

cudaError_t launch_moves(const Moves& moves, cudaStream_t stream) {
  const bool is_large = moves.count == 1 && moves.each[0].size > Moves::kSmallBytes;
  make_moves<<<is_large ? kBlocksOfLargeMove : 1, kThreads, 0, stream>>>(moves);
  return cudaGetLastError();
}

}  // namespace millrace::engine
