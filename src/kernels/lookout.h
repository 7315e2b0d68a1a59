// How a running kernel hears from the host.
#pragma once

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

// One batch's watch for a signal, which it passes on to later batches through `heard`, in the device's memory.
class Lookout {
 public:
  MILLRACE_SHARED explicit Lookout(uint32_t& heard) : last_(static_cast<Signal>(load_relaxed(heard))) {
#ifdef __CUDA_ARCH__
    looked_at_ = static_cast<uint32_t>(clock());
#endif
  }

  MILLRACE_SHARED Signal look(Signal* signal, uint32_t& heard) {
#ifdef __CUDA_ARCH__
    // A quarter of a millisecond, which an ordinary batch never lasts.
    constexpr uint32_t kCyclesBetweenLooks = 400'000;
    const auto now = static_cast<uint32_t>(clock());
    if (now - looked_at_ < kCyclesBetweenLooks) return last_;
    looked_at_ = now;
#endif
    if (const Signal seen = read_signal(signal); seen > last_) [[unlikely]] {
      last_ = seen;
      atomic_max(heard, static_cast<uint32_t>(seen));
    }
    return last_;
  }

 private:
  Signal last_;
  [[maybe_unused]] uint32_t looked_at_ = 0;
};

}  // namespace millrace::kernels
