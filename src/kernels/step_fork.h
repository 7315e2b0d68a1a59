// The instructions that keep rows from evaluating what they do not need, as in OR, CASE and COALESCE.
#pragma once

#include "kernels/batch.h"

namespace millrace::kernels {

template <class Batch>
MILLRACE_SHARED void settle(const Batch& batch, Instruction instruction) {
  const Input conditions = batch.in(instruction.operands[0]);
  const Input values = batch.in(instruction.operands[1]);
  Word* result = batch.out(instruction.operands[2]);
  const uint32_t truths = instruction.immediate;
  batch.rows.keep([&](uint32_t row) {
    const Word condition = conditions[row];
    if (is_special(condition)) [[unlikely]] {
      result[row] = condition == kNull ? values[row] : condition;
      return condition == kNull && (truths & kIfNull) == 0;
    }
    // A row that stays gets its value again later, and writing costs less than a branch.
    result[row] = values[row];
    return (truths & (condition == 0 ? kIfFalse : kIfTrue)) == 0;
  });
}

template <class Batch>
MILLRACE_SHARED void rejoin(const Batch& batch, Instruction instruction) {
  const Input values = batch.in(instruction.operands[0]);
  Word* result = batch.out(instruction.operands[2]);
  batch.rows.each([&](uint32_t row) { result[row] = values[row]; });
  batch.rows.pop();
}

}  // namespace millrace::kernels
