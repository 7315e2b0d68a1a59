// The atomic operations of the kernels, on plain memory that a device's threads share.
//
// Each thread makes its own. Scans over cooperative_groups::coalesced_threads(), which could share one, lose counts and
// hang on sm_90 with CUDA 13.0 once a warp has diverged in a loop.
#pragma once

#ifdef __CUDACC__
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
