// The CPU device's screen, which makes the cheap and the selective tests first.
#pragma once

#include <array>
#include <vector>

#include "engine/device/cpu_rows.h"
#include "engine/device/simd.h"

namespace millrace::engine {

class Screen {
 public:
  // The work must outlast the screen's use. The registers are spoilt.
  void prepare(const kernels::Evaluation& work, const kernels::CachedSpan& span, Word* registers);
  // Resets the rows to those of the span's, from `first` on, that pass and are not dead. The span is of the same range.
  void apply(const kernels::CachedSpan& span, uint32_t first, uint32_t count, CpuRows& rows);

  uint64_t settled() const { return settled_; }

 private:
  struct Test {
    const kernels::CachedColumn* column;
    kernels::CodeSet wanted;
    double share = 0;  // of the first batch's rows that pass
  };

  using EntryBits = std::array<uint32_t, kernels::kMostListedEntries / 32>;

  // False if the screen does not hold.
  bool add(const kernels::Evaluation& work, const kernels::ScreenTest& test, const kernels::CachedColumn& column,
           Word* registers);
  void rank_keys(uint32_t first, uint32_t count);
  void mark(const Test& test, uint32_t first, uint32_t count);

  std::array<EntryBits, kernels::ScreenPlan::kMostTests> entry_bits_{};
  std::vector<Test> dense_;  // made on every row
  std::vector<Test> keys_;   // made on the rows that those leave

  bool is_hopeless_ = false;
  bool are_keys_ranked_ = false;
  uint64_t settled_ = 0;
  alignas(64) uint32_t marks_[CpuRows::kWidth]{};
};

}  // namespace millrace::engine
