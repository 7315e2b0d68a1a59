// The atomic operations of the kernels, on plain memory that a device's threads share.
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
MILLRACE_SHARED bool compare_exchange(T& target, T& expected, T desired) {
  return Atomic<T>(target).compare_exchange_strong(expected, desired, order::memory_order_relaxed);
}

template <class T>
MILLRACE_SHARED T load_acquire(T& source) {
  return Atomic<T>(source).load(order::memory_order_acquire);
}

template <class T>
MILLRACE_SHARED void store_release(T& target, T value) {
  Atomic<T>(target).store(value, order::memory_order_release);
}

// For a value that leads to other memory.
template <class T>
MILLRACE_SHARED bool compare_exchange_ordered(T& target, T& expected, T desired) {
  return Atomic<T>(target).compare_exchange_strong(expected, desired, order::memory_order_acq_rel,
                                                   order::memory_order_acquire);
}

// These two stand for load_acquire() of an index, and a plain read of what was published under it. A GPU's acquiring
// load is a relaxed one that then empties the whole processor's L1 cache. Reading past that cache, from an address that
// depends on the index, is as safe and costs other warps nothing.
template <class T>
MILLRACE_SHARED T load_index(T& source) {
#ifdef __CUDA_ARCH__
  return load_relaxed(source);
#else
  return load_acquire(source);
#endif
}

template <class T>
MILLRACE_SHARED T load_published(T& source) {
#ifdef __CUDA_ARCH__
  return load_relaxed(source);
#else
  return source;
#endif
}

// A *team* is the threads that evaluate one batch. All of them make each of these calls together.
struct Alone {
  static MILLRACE_SHARED bool any(bool condition) { return condition; }
  // The first thread's value.
  template <class T>
  static MILLRACE_SHARED T agree(T value) {
    return value;
  }
  // Adds every thread's amount to the counter, and returns where this one's share begins.
  static MILLRACE_SHARED uint64_t take(uint64_t& counter, uint64_t amount) {
    return amount == 0 ? 0 : atomic_add(counter, amount);
  }
};

}  // namespace millrace::kernels
