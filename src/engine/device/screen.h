// Drops a batch's rows by their packed codes, before the program has seen them.
//
// A *test* is a filter on a cached column, or on a function of one that has a small dictionary, or the first key of a
// join. Those that a program comes to before anything that could hand a row back can be made in any order, so the
// screen makes the cheap and the selective ones first.
#pragma once

#include <array>
#include <deque>
#include <vector>

#include "engine/device/cpu_rows.h"
#include "engine/device/simd.h"

namespace millrace::engine {

class Screen {
 public:
  // Both must outlast the screen's use.
  void prepare(const kernels::Evaluation& work, const kernels::CachedSpan& span);
  // Resets the rows to those of the span's, from `first` on, that pass and are not dead.
  void apply(uint32_t first, uint32_t count, CpuRows& rows);

  // The instructions that then have nothing left to do.
  const InstructionSet& settled() const { return settled_; }

 private:
  struct Test {
    const kernels::CachedColumn* column;
    simd::CodeSet wanted;
    double share = 0;  // of the first batch's rows that pass
  };

  static constexpr uint32_t kMostEntries = 256;

  // What is known of a register.
  struct Fact {
    bool is_sound = false;  // it holds no poison
    const kernels::CachedColumn* column =
        nullptr;                     // the one packed column that it is, or dictionary that it depends on
    const Word* by_entry = nullptr;  // its value for each entry of that dictionary
  };

  Fact fact_of(Operand operand) const;
  Fact derive(const Instruction& instruction);
  void add_entry_filter(const Fact& fact, Op comparison, Word bound);
  bool add_filter(const kernels::CachedColumn& column, Op comparison, Word bound);
  void add_key(const kernels::CachedColumn& column, const kernels::JoinTableView& table);
  void add_test(std::vector<Test>& tests, const kernels::CachedColumn& column, Int128 least, Int128 greatest,
                const kernels::JoinTableView* table);
  void settle_unread(uint32_t end);
  void rank_keys(uint32_t first, uint32_t count);

  void mark(const Test& test, uint32_t first, uint32_t count);

  const Program* program_ = nullptr;
  const kernels::CachedSpan* span_ = nullptr;
  std::array<Fact, kFirstConstant> facts_;
  std::deque<std::array<Word, kMostEntries>> entry_values_;
  std::deque<std::array<uint32_t, kMostEntries / 32>> entry_bits_;
  std::vector<Test> dense_;  // made on every row
  std::vector<Test> keys_;   // made on the rows that those leave

  bool is_hopeless_ = false;
  bool are_keys_ranked_ = false;
  InstructionSet settled_;
  Cell no_cells_[kMostEntries]{};  // the operators that it calls write none
  alignas(64) uint32_t marks_[CpuRows::kWidth]{};
};

}  // namespace millrace::engine
