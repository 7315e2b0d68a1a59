// Op::aggregate for counts and sums over few groups: a batch is summed by itself, and the table is touched once for
// each of its groups.
#pragma once

#include <span>

#include "engine/device/cpu_rows.h"

namespace millrace::engine {

class BatchSums {
 public:
  // The registers of a batch, or its constants.
  using Registers = kernels::Batch<CpuRows, kernels::CacheLoader<>>;

  // False, with no row counted, if the interpreter must do it.
  bool add(const Registers& batch, Instruction instruction);

  void begin_run() {
    rest_ = 0;
    next_rest_ = 1;
  }

 private:
  static constexpr uint32_t kMostGroups = 64;
  static constexpr uint32_t kMostAccumulators = 32;

  const Word* by_place(const Registers& batch, Operand operand);
  bool sum(simd::Words words, Word* sums) const;
  bool number_groups(const Registers& batch);
  bool sum_arguments(const Registers& batch);
  bool find_states(const Registers& batch, Word* homes);
  void commit(const Registers& batch) const;

  uint32_t rest_ = 0;  // batches to leave alone, after one that did not suit
  uint32_t next_rest_ = 1;

  CpuRowsView live_{};
  // A row's *place* is the row itself, unless few are alive: then it is its number among those.
  CpuRowsView places_{};
  bool is_gathered_ = false;
  uint32_t extent_ = 0;  // of the places, in whole strides
  uint32_t group_count_ = 0;
  // These three go by place.
  alignas(64) Word gathered_[CpuRows::kWidth]{};
  alignas(64) Word hashes_[CpuRows::kWidth]{};
  alignas(64) Word groups_[CpuRows::kWidth]{};  // -1 where no row is alive
  uint16_t leaders_[kMostGroups]{};             // each group's first row
  Word counts_[kMostGroups]{};
  Word sums_[kMostAccumulators][kMostGroups]{};
  Word* states_[kMostGroups]{};
};

}  // namespace millrace::engine
