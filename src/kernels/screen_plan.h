// A *screen* drops cached rows by their packed codes, before the program has seen them.
//
// A *test* is a filter on a cached column, or on a function of one that has a small dictionary, or the first key of a
// join. A program comes to each before anything that could hand a row back, so they can be made in any order.
#pragma once

#include "kernels/step_scalar.h"

namespace millrace::kernels {

// The codes from `first` to `first + span`. With `bits`, only those that have theirs set, counting from `first_bit`.
struct CodeSet {
  uint32_t first;
  uint32_t span;
  const uint32_t* bits = nullptr;
  uint32_t first_bit = 0;

  MILLRACE_SHARED bool has(uint32_t code) const {
    const bool is_within = code - first <= span;
    const uint32_t bit = is_within ? code - first + first_bit : 0;
    return is_within & (bits == nullptr || (bits[bit / 32] >> bit % 32 & 1) != 0);
  }
};

struct ScreenTest {
  enum class Kind : uint8_t { kRange, kEntries, kKey };
  // What a dictionary's entry makes of its rows. After a kFails the screen does not hold.
  enum class Verdict : uint8_t { kDrops, kPasses, kFails };

  Kind kind;
  uint8_t number;  // of the filter for kEntries, or of the join for kKey
  uint16_t column;
  Word least;  // these two of the values that may pass, except for kEntries
  Word greatest;
  uint64_t steps;  // for kEntries, a bit for each instruction that the filter's operand comes from

  // False if no code passes. `presence` has a bit for each value from `least` on, or is null.
  MILLRACE_SHARED bool find_codes(const CachedColumn& packed, const uint32_t* presence, CodeSet& codes) const {
    if (least > greatest || greatest < packed.base) return false;
    const uint64_t first = least > packed.base ? static_cast<uint64_t>(least) - packed.base : 0;
    const uint64_t end = static_cast<uint64_t>(greatest) - packed.base;
    // The two highest codes are no values.
    const uint64_t last = end < packed.highest_code() - 2 ? end : packed.highest_code() - 2;
    codes = {static_cast<uint32_t>(first), static_cast<uint32_t>(last - first), presence,
             static_cast<uint32_t>(packed.base + first - least)};
    return first <= last;
  }

  // Calls judge(row, verdict) for the dictionary's entries first + row. The program's registers are spoilt.
  template <uint32_t kWidth, class View, class Judge>
  MILLRACE_SHARED void judge_entries(const Program& program, const Word* dictionary, uint32_t first, View rows,
                                     Word* registers, Judge judge) const {
    const auto in = [&](Operand operand) { return input_of<kWidth>(program, registers, operand); };
    for (uint32_t at = 0; at < number; ++at) {
      if ((steps >> at & 1) == 0) continue;
      const Instruction step = program.instructions[at];
      Word* out = registers + size_t{step.result} * kWidth;
      if (step.op == Op::load) {
        // A column without poison does not use that entry.
        rows.each(
            [&](uint32_t row) { out[row] = dictionary[first + row] == kUnfit ? kNull : dictionary[first + row]; });
      } else {
        // These operators write no cell.
        compute(rows, step.op, step.immediate, in(step.operands[0]), in(step.operands[1]), in(step.operands[2]), out,
                reinterpret_cast<Cell*>(registers), nullptr);
      }
    }
    const Instruction filter = program.instructions[number];
    const Input values = in(filter.operands[0]);
    const Word bound = in(filter.operands[1])[0];
    const WordInterval wanted = interval_where(static_cast<Op>(filter.immediate), bound);
    rows.each([&](uint32_t row) {
      const bool passes = values[row] != kNull && bound != kNull && !wanted.empty && wanted.has(values[row]);
      judge(row, is_poison(values[row]) ? Verdict::kFails : passes ? Verdict::kPasses : Verdict::kDrops);
    });
  }
};

struct ScreenPlan {
  static constexpr uint32_t kMostTests = 12;
  static constexpr uint32_t kMostInstructions = 64;

  uint64_t settled;  // a bit for each instruction that has nothing left to do for the rows that pass
  uint32_t count;
  ScreenTest tests[kMostTests];  // those of keys last. The join looks at each key again, so they may be left out.
};

}  // namespace millrace::kernels
