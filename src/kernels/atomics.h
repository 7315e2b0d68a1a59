// The atomic operations of the kernels, on plain memory that a device's threads share.
#pragma once

#ifdef __CUDACC__
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cuda/atomic>
#endif
#include <atomic>

#include "protocol/word.h"

namespace millrace::kernels {

#ifdef __CUDA_ARCH__
template <class T>
using Atomic = cuda::atomic_ref<T, cuda::thread_scope_device>;
namespace order = cuda::std;
#else
template <class T>
using Atomic = std::atomic_ref<T>;
namespace order = std;
#endif

template <class T>
MILLRACE_SHARED T atomic_add(T& target, T value) {
  return Atomic<T>(target).fetch_add(value, order::memory_order_relaxed);
}

template <class T>
MILLRACE_SHARED T atomic_or(T& target, T value) {
  return Atomic<T>(target).fetch_or(value, order::memory_order_relaxed);
}

template <class T>
MILLRACE_SHARED T load_relaxed(T& source) {
  return Atomic<T>(source).load(order::memory_order_relaxed);
}

template <class T>
MILLRACE_SHARED T atomic_exchange(T& target, T value) {
  return Atomic<T>(target).exchange(value, order::memory_order_relaxed);
}

template <class T>
MILLRACE_SHARED void atomic_max(T& target, T value) {
  T seen = load_relaxed(target);
#ifdef __CUDA_ARCH__
  if (seen < value) Atomic<T>(target).fetch_max(value, order::memory_order_relaxed);
#else
  while (seen < value && !Atomic<T>(target).compare_exchange_weak(seen, value, order::memory_order_relaxed)) {
  }
#endif
}

// A GPU does the atomic operations on one address one at a time. Where all the threads of a kernel have the same
// target, these two let one thread act for those of its warp that arrive with it.
template <class T>
MILLRACE_SHARED T add_together(T& target, T value) {
#ifdef __CUDA_ARCH__
  const auto warp = cooperative_groups::coalesced_threads();
  const uint32_t last = warp.size() - 1;
  const T before = cooperative_groups::exclusive_scan(warp, value);
  return warp.shfl(warp.thread_rank() == last ? atomic_add(target, before + value) : 0, last) + before;
#else
  return atomic_add(target, value);
#endif
}

template <class T>
MILLRACE_SHARED void max_together(T& target, T value) {
#ifdef __CUDA_ARCH__
  const auto warp = cooperative_groups::coalesced_threads();
  value = cooperative_groups::reduce(warp, value, cooperative_groups::greater<T>());
  if (warp.thread_rank() != 0) return;
#endif
  atomic_max(target, value);
}

template <class T>
MILLRACE_SHARED T load_acquire(T& source) {
  return Atomic<T>(source).load(order::memory_order_acquire);
}

template <class T>
MILLRACE_SHARED void store_release(T& target, T value) {
  Atomic<T>(target).store(value, order::memory_order_release);
}

template <class T>
MILLRACE_SHARED bool compare_exchange(T& target, T& expected, T desired) {
  return Atomic<T>(target).compare_exchange_strong(expected, desired, order::memory_order_acq_rel,
                                                   order::memory_order_acquire);
}

}  // namespace millrace::kernels
