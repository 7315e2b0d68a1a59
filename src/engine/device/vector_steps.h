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
    if (instruction.op == Op::filter) return filter(batch, instruction);
    if (instruction.op == Op::probe) drop_absent_keys(batch, instruction.immediate);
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

  // Keeps the rows whose words are in the interval, and have their distance from its start among `bits`, if any.
  bool select(CpuRows& rows, kernels::Input values, kernels::WordInterval wanted, const uint32_t* bits = nullptr) {
    const CpuRowsView live = rows.view();
    const uint32_t count = round_up(dense_extent(live, 3), simd::kStride);
    if (count == 0 || values.mask == 0 || wanted.empty) return false;
    const uint32_t whole = live.list == nullptr ? live.count : 0;
    std::fill(std::fill_n(marks_, whole, ~0U), marks_ + count, 0);
    if (live.list != nullptr) live.each([&](uint32_t row) { marks_[row] = ~0U; });
    if (!simd::keep_words(values.words, wanted.first, wanted.last_distance, count, marks_, distances_)) return false;
    if (bits != nullptr)
      simd::keep_codes({reinterpret_cast<const uint8_t*>(distances_), 4},
                       {.first = 0, .span = UINT32_MAX, .bits = bits}, count, marks_);
    rows.relist([&](uint16_t* list) { return simd::list_marked(marks_, count, list); });
    tally(Vectorised::kSelection);
    return true;
  }

  template <class Batch>
  bool filter(const Batch& batch, const Instruction& instruction) {
    const Word bound = batch.in(instruction.operands[1])[0];
    return !is_special(bound) && select(batch.rows, batch.in(instruction.operands[0]),
                                        kernels::interval_where(static_cast<Op>(instruction.immediate), bound));
  }

  // The interpreter then probes for the others. Cached rows have mostly passed the same test in their screen.
  template <class Loader>
  void drop_absent_keys(const kernels::Batch<CpuRows, Loader>& batch, uint32_t index) {
    const Join& join = batch.program.joins[index];
    const kernels::JoinTableView& table = batch.work.joins[index];
    if (!std::is_same_v<Loader, kernels::HeapLoader> || table.presence == nullptr || table.presence_bits > INT32_MAX ||
        !kernels::needs_match(join))
      return;
    select(batch.rows, batch.in(join.keys[0]), {static_cast<uint64_t>(table.least_key), table.presence_bits - 1, false},
           table.presence);
  }

  BatchSums sums_;
  alignas(64) uint32_t marks_[CpuRows::kWidth]{};
  alignas(64) uint32_t distances_[CpuRows::kWidth]{};
  alignas(64) Word results_[CpuRows::kWidth]{};
};

}  // namespace millrace::engine
