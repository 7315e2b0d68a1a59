// The least and the greatest of some Words, which threads gather on their own and then merge.
#pragma once

#include "kernels/atomics.h"

namespace millrace::kernels {

// It starts as zeroes, so each is kept as an unsigned distance from the opposite end.
struct Extremes {
  uint64_t above_least;
  uint64_t below_greatest;

  // With no Word included, the minimum is above the maximum.
  MILLRACE_SHARED Word maximum() const { return static_cast<Word>(above_least ^ kSign); }
  MILLRACE_SHARED Word minimum() const { return static_cast<Word>(~below_greatest ^ kSign); }

  MILLRACE_SHARED void include(Word value) {
    const uint64_t rank = static_cast<uint64_t>(value) ^ kSign;
    above_least = rank > above_least ? rank : above_least;
    below_greatest = ~rank > below_greatest ? ~rank : below_greatest;
  }

  // Any number of threads may merge at once.
  MILLRACE_SHARED void merge(Extremes other) {
    atomic_max(above_least, other.above_least);
    atomic_max(below_greatest, other.below_greatest);
  }

 private:
  static constexpr uint64_t kSign = uint64_t{1} << 63;
};

}  // namespace millrace::kernels
