// The instruction that keeps only the rows which an ORDER BY with a LIMIT may want.
#pragma once

#include "kernels/batch.h"
#include "kernels/merit.h"

namespace millrace::kernels {

template <class Batch>
MILLRACE_SHARED void contend(const Batch& batch, Instruction instruction) {
  const Contest contest = batch.work.contest;
  const Input keys = batch.in(instruction.operands[0]);
  const auto order = static_cast<Order>(instruction.immediate);
  batch.rows.keep([&](uint32_t row) {
    if (is_poison(keys[row])) [[unlikely]]
      return batch.hand_back(row, keys[row]);
    const uint64_t merit = merit_of(keys[row], order, instruction.index);
    // A row always meets the same bucket, so neither its rehearsal nor its other matches can make it count twice.
    if (merit > contest.bound && contest.best != nullptr)
      atomic_max(contest.best[batch.loader.serial(row) * 0x9E37'79B1 >> (32 - contest.bucket_bits)], merit);
    return merit >= contest.bound;
  });
  Batch::Team::take(batch.work.counters->contenders, batch.rows.size());
  if (contest.is_scouting) batch.rows.keep([](uint32_t) { return false; });
}

}  // namespace millrace::kernels
