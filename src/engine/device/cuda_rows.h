// The live rows of a batch on a GPU. A warp evaluates a batch, with its registers in shared memory.
#pragma once

#include <cub/warp/warp_scan.cuh>

#include "kernels/interpreter.h"

namespace millrace::engine {

// As kernels::Alone. Only the whole warp ever takes part: collectives over the threads that merely happen to be
// converged, as with cooperative_groups::coalesced_threads(), lose counts and hang on sm_90 with CUDA 13.0.
struct Warp {
  static constexpr uint32_t kSize = 32;
  static constexpr uint32_t kAll = ~0U;

  static __device__ uint32_t lane() { return threadIdx.x; }
  static __device__ uint32_t ballot(bool condition) { return __ballot_sync(kAll, condition); }
  static __device__ bool any(bool condition) { return __any_sync(kAll, condition); }

  template <class T>
  static __device__ T from(uint32_t lane, T value) {
    return __shfl_sync(kAll, value, static_cast<int>(lane));
  }

  template <class T>
  static __device__ T agree(T value) {
    return static_cast<T>(from(0, static_cast<uint32_t>(value)));
  }

  // Every thread gets the result.
  template <class T, class Combine = cuda::std::plus<>>
  static __device__ T reduce(T value, Combine combine = {}) {
#pragma unroll
    for (int distance = 1; distance < kSize; distance *= 2)
      value = combine(value, __shfl_xor_sync(kAll, value, distance));
    return value;
  }

  static __device__ int sum(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(kAll, value);
#else
    return reduce(value);
#endif
  }

  // In three limbs, whose sums do not wait for each other. The total must fit.
  static __device__ Word sum(Word value) {
    constexpr Word kLimb = Word{1} << 22;
    return sum(static_cast<int>(value & (kLimb - 1))) + sum(static_cast<int>(value >> 22 & (kLimb - 1))) * kLimb +
           sum(static_cast<int>(value >> 44)) * kLimb * kLimb;
  }

  // The sum of the earlier threads' amounts.
  static __device__ uint32_t before(uint32_t amount, uint32_t& total) {
    cub::WarpScan<uint32_t>::TempStorage none;
    uint32_t sum = 0;
    cub::WarpScan<uint32_t>(none).ExclusiveSum(amount, sum, total);
    return sum;
  }

  static __device__ uint64_t take(uint64_t& counter, uint64_t amount) {
    uint32_t total = 0;
    const uint32_t offset = before(static_cast<uint32_t>(amount), total);
    return from(0, lane() == 0 && total > 0 ? kernels::atomic_add(counter, uint64_t{total}) : 0) + offset;
  }
};

// A thread's rows are its lane's number plus multiples of 32, so threads share no register and need no barrier.
struct GpuRowsView {
  static constexpr uint32_t kPerThread = 4;

  uint32_t live;  // a bit for each of this thread's

  static __device__ uint32_t row(uint32_t k) { return k * Warp::kSize + Warp::lane(); }

  // The rows below `count`.
  static __device__ GpuRowsView first(uint32_t count) {
    return {(1U << min((count + Warp::kSize - 1 - Warp::lane()) / Warp::kSize, kPerThread)) - 1};
  }

  __device__ uint32_t first_row() const { return live == 0 ? row(0) : row(__ffs(static_cast<int>(live)) - 1); }

  template <class F>
  __device__ __forceinline__ void each(F f) const {
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) {
      if (live >> k & 1) f(row(k));
    }
  }

  // Each thread takes its own next live row, so a sparse batch needs few turns.
  template <class F>
  __device__ __forceinline__ void each_in_turn(F f) const {
#pragma unroll 1
    for (GpuRowsView rest = *this; rest.live != 0; rest.live &= rest.live - 1) f(rest.first_row());
  }

  template <class F>
  __device__ __forceinline__ GpuRowsView where(F f) const {
    uint32_t kept = live;
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) {
      if ((live >> k & 1) && !f(row(k))) kept &= ~(1U << k);
    }
    return {kept};
  }
};

template <class Steps>
class GpuRowsWith : private GpuRowsView {
 public:
  using Team = Warp;

  static constexpr uint32_t kWidth = Warp::kSize * kPerThread;

  __device__ explicit GpuRowsWith(GpuRowsView rows) : GpuRowsView(rows) {}

  using GpuRowsView::each;
  using GpuRowsView::each_in_turn;

  static __device__ Steps own_steps() { return {}; }

  __device__ GpuRowsView view() const { return *this; }
  __device__ void reset(GpuRowsView rows) { live = rows.live; }
  __device__ uint32_t size() const { return __popc(live); }
  __device__ bool empty() const { return !Warp::any(live != 0); }
  __device__ void restore(uint32_t level) { live = saved_ >> level * kPerThread & kEvery; }

  __device__ void save(uint32_t level) {
    saved_ = (saved_ & ~(kEvery << level * kPerThread)) | uint64_t{live} << level * kPerThread;
  }

  // Some thread had a row at the outermost fork.
  __device__ bool is_in_fork() const { return Warp::any(forks_ != 0); }
  __device__ void push() { forks_ = forks_ << kPerThread | live; }

  __device__ void pop() {
    live = forks_ & kEvery;
    forks_ >>= kPerThread;
  }

  static __device__ uint32_t stripe(uint32_t stripes) {
    return ((blockIdx.x * blockDim.y + threadIdx.y) * Warp::kSize + Warp::lane()) & (stripes - 1);
  }

  // A live row stands in for the others. With no branch between them, all loads are under way at once.
  template <class F>
  __device__ __forceinline__ void assign(Word* out, F f) const {
    if (live == 0) return;
    const uint32_t first = first_row();
    Word values[kPerThread];
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) values[k] = f(live >> k & 1 ? row(k) : first);
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) {
      if (live >> k & 1) out[row(k)] = values[k];
    }
  }

  template <class F>
  __device__ __forceinline__ void keep(F f) {
    reset(where(f));
  }

  template <class F>
  __device__ __forceinline__ void keep_in_turn(F f) {
    each_in_turn([&](uint32_t row) {
      if (!f(row)) live &= ~(1U << row / Warp::kSize);
    });
  }

  template <class F>
  __device__ __forceinline__ void keep_together(F f) {
#pragma unroll 1
    for (GpuRowsView rest = *this; Warp::any(rest.live != 0); rest.live &= rest.live - 1) {
      if (!f(rest.first_row(), rest.live != 0)) live &= ~(rest.live & -rest.live);
    }
  }

 private:
  static constexpr uint64_t kEvery = (1 << kPerThread) - 1;
  static_assert(kWidth == kernels::kSpanAlignment && kMaxForkDepth * kPerThread <= 64);

  uint64_t saved_ = 0;
  uint64_t forks_ = 0;
};

}  // namespace millrace::engine
