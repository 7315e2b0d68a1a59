// How a running kernel hears from the host.
#pragma once

#ifdef __CUDACC__
#include <cuda/ptx>
#endif

#include "kernels/atomics.h"

namespace millrace::kernels {

enum class Signal : uint32_t {
  kNone,
  kHurry,    // others wait for the device, so hand back whatever is not done
  kAbandon,  // nobody wants the result
};

// Reads a signal in the host's memory. A GPU does that over the link, so its callers must be sparing.
MILLRACE_SHARED Signal read_signal(Signal* signal) {
#ifdef __CUDA_ARCH__
  return *static_cast<volatile Signal*>(signal);
#else
  return load_relaxed(*signal);
#endif
}

// A run's watch for a signal, in the device's memory. It costs a kernel no register.
struct Lookout {
  uint32_t heard;  // the strongest Signal that any batch has seen
  uint32_t looked_at;

  MILLRACE_SHARED Signal look(Signal* signal) {
    const auto last = static_cast<Signal>(load_relaxed(heard));
#ifdef __CUDA_ARCH__
    // The link is crossed about four times a millisecond, by whichever warp finds that due.
    const uint32_t now = static_cast<uint32_t>(cuda::ptx::get_sreg_globaltimer() >> 18) | 1U << 31;
    const uint32_t before = load_relaxed(looked_at);
    if (now == before) return last;
    *static_cast<volatile uint32_t*>(&looked_at) = now;
    if (before == 0) return last;
#endif
    const Signal seen = read_signal(signal);
    if (seen <= last) return last;
    atomic_max(heard, static_cast<uint32_t>(seen));
    return seen;
  }
};

// A look costs a CPU nothing to speak of. A GPU takes one only where a run may be long: in a program of many
// instructions, before a lengthy operator, and in a loop over duplicates.
#ifdef __CUDA_ARCH__
inline constexpr bool kLooksAreDear = true;
#else
inline constexpr bool kLooksAreDear = false;
#endif

}  // namespace millrace::kernels
