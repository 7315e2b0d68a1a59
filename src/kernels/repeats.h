// Spares a CPU the work on a value that its batch has had before. Equal values of a dictionary have one address, and so
// one Word. A GPU's thread has too few rows to gain.
#pragma once

#include "protocol/word.h"

namespace millrace::kernels {

class Repeats {
 public:
#ifdef __CUDA_ARCH__
  MILLRACE_SHARED explicit Repeats(bool /*is_of_use*/) {}

  template <class Compute>
  MILLRACE_SHARED Word find(Word /*value*/, Compute compute) const {
    return compute();
  }
#else
  // It is of no use if the result depends on more than the one value.
  MILLRACE_SHARED explicit Repeats(bool is_of_use) : is_of_use_(is_of_use) {}

  template <class Compute>
  MILLRACE_SHARED Word find(Word value, Compute compute) {
    const uint64_t slot = static_cast<uint64_t>(value) * 0x9E37'79B9'7F4A'7C15 >> (64 - kBits);
    if (is_filled_[slot] && values_[slot] == value) return results_[slot];
    is_filled_[slot] = is_of_use_;
    values_[slot] = value;
    return results_[slot] = compute();
  }

 private:
  static constexpr int kBits = 8;

  bool is_of_use_;
  bool is_filled_[1 << kBits] = {};
  Word values_[1 << kBits];
  Word results_[1 << kBits];
#endif
};

}  // namespace millrace::kernels
