// The instructions that the CPU device does in vectors. Each takes the ordinary case, and leaves a batch with anything
// else in it to the interpreter.
#pragma once

#include "engine/device/batch_like.h"
#include "engine/device/batch_sums.h"
#include "engine/device/simd.h"

namespace millrace::engine {

class VectorSteps {
 public:
  void begin_run() { sums_.begin_run(); }

  template <class Loader>
  bool execute(const kernels::Batch<CpuRows, Loader>& batch, Instruction instruction) {
    if constexpr (std::is_same_v<Loader, kernels::CacheLoader<>>) {
      if (instruction.op == Op::load) return unpack(batch, instruction);
    }
    if (instruction.op == Op::add || instruction.op == Op::subtract || instruction.op == Op::multiply)
      return compute(batch, instruction);
    if (instruction.op == Op::like) {
      return like_by_clue(batch.rows.view(), instruction.immediate, batch.in(instruction.operands[0]),
                          batch.in(instruction.operands[1]), batch.out(instruction.result));
    }
    // It loads nothing.
    return instruction.op == Op::aggregate &&
           sums_.add({batch.work, batch.program, batch.registers, {}, batch.rows, batch.rehearsing}, instruction);
  }

 private:
  // How many rows from the first it takes to cover the live ones, or 0 if too few of those are alive.
  static uint32_t dense_extent(const CpuRowsView& live, uint32_t rows_for_each_live) {
    const uint32_t extent = live.count < simd::kStride ? 0 : live[live.count - 1] + 1;
    return live.count * rows_for_each_live >= extent ? extent : 0;
  }

  static bool unpack(const kernels::Batch<CpuRows, kernels::CacheLoader<>>& batch, const Instruction& instruction) {
    const kernels::CachedColumn& column = batch.loader.span->columns[instruction.index];
    const uint32_t first = batch.loader.first;
    const uint32_t count = round_up(dense_extent(batch.rows.view(), 5), simd::kStride);
    if (count == 0 || first + count > batch.loader.span->end || !column.is_packed() ||
        static_cast<Reading>(instruction.immediate) != Reading::kValue)
      return false;
    simd::unpack(simd::codes_of(column, first), column.base, count, batch.out(instruction.result));
    tally(Vectorised::kUnpacking);
    return true;
  }

  // The result's register may be an operand's, which the interpreter would still need.
  template <class Batch>
  bool compute(const Batch& batch, const Instruction& instruction) {
    const uint32_t count = round_up(dense_extent(batch.rows.view(), 4), simd::kStride);
    const auto words = [&](int i) {
      const kernels::Input input = batch.in(instruction.operands[i]);
      return simd::Words{input.words, input.mask == 0};
    };
    Word* out = batch.out(instruction.result);
    Word* to = words(0).data == out || words(1).data == out ? results_ : out;
    if (count == 0 || !simd::compute(instruction.op, words(0), words(1), instruction.immediate, count, to))
      return false;
    if (to != out) std::copy_n(to, count, out);
    tally(Vectorised::kArithmetic);
    return true;
  }

  BatchSums sums_;
  alignas(64) Word results_[CpuRows::kWidth]{};
};

}  // namespace millrace::engine
