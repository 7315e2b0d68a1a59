// The instructions of a join. A batch runs from `probe` to the end of the program once for each candidate, for as
// long as any of its rows has another.
#pragma once

#include "kernels/batch.h"

namespace millrace::kernels {

// A join's progress register: the next candidate in the low half, and above it whether any has matched.
inline constexpr Word kHasMatched = Word{1} << 32;

MILLRACE_SHARED bool needs_match(const Join& join) {
  return join.kind == JoinKind::kInner || join.kind == JoinKind::kSemi;
}

// Whether a row may have to see more than its first candidate.
MILLRACE_SHARED bool loops(const Join& join, const JoinTableView& table) {
  return table.duplicates != nullptr && (join.has_residual || passes_every_match(join.kind));
}

template <class Batch>
MILLRACE_SHARED void probe(const Batch& batch, uint32_t index) {
  const Join& join = batch.program.joins[index];
  const JoinTableView table = batch.work.joins[index];
  Word* candidate = batch.out(join.candidate);
  const bool keep_unmatched = !needs_match(join);
  const Input first = batch.in(join.keys[0]);
  if (table.presence != nullptr && !keep_unmatched) {
    batch.rows.keep([&](uint32_t row) {
      if (is_poison(first[row])) [[unlikely]]
        return batch.hand_back(row, first[row]);
      return table.may_have(first[row]);
    });
  }
  if (table.direct) {
    batch.rows.assign(candidate, [&](uint32_t row) -> Word {
      return is_poison(first[row]) ? first[row] : first[row] == kNull ? 0 : table.find_directly(first[row]);
    });
  } else if (table.buckets == nullptr) {
    batch.rows.assign(candidate, [&](uint32_t row) -> Word {
      return is_poison(first[row]) ? first[row] : table.may_have(first[row]);
    });
  } else {
    batch.rows.each_in_turn([&](uint32_t row) {
      const auto key = [&](uint32_t i) { return batch.in(join.keys[i])[row]; };
      Word outcome = 0;
      for (uint32_t i = 0; i < join.key_count; ++i) {
        if (is_special(key(i))) outcome = strict_outcome(outcome, key(i));
      }
      candidate[row] = outcome == kNull ? 0
                       : outcome != 0   ? outcome
                                        : table.find_by_hash(join.orders, join.key_count, key);
    });
  }
  batch.rows.keep([&](uint32_t row) {
    if (is_special(candidate[row])) [[unlikely]]
      return batch.hand_back(row, candidate[row]);
    return static_cast<bool>((candidate[row] != 0) | keep_unmatched);
  });
  if (loops(join, table)) batch.rows.assign(batch.out(join.progress), [](uint32_t) { return Word{0}; });
}

template <class Batch>
MILLRACE_SHARED void fetch(const Batch& batch, Instruction instruction) {
  const JoinTableView table = batch.work.joins[instruction.immediate];
  const Word* candidate = batch.out(batch.program.joins[instruction.immediate].candidate);
  batch.rows.assign(batch.out(instruction.result), [&](uint32_t row) {
    return candidate[row] == 0 ? kNull : table.row(candidate[row])[instruction.index];
  });
}

template <class Batch>
MILLRACE_SHARED void match(const Batch& batch, Instruction instruction) {
  const Join& join = batch.program.joins[instruction.immediate];
  const JoinTableView& table = batch.work.joins[instruction.immediate];
  const bool looping = loops(join, table);
  if (!looping && !join.has_residual && join.kind != JoinKind::kAnti) return;

  const Input residual = batch.in(instruction.operands[0]);
  Word* candidate = batch.out(join.candidate);
  Word* progress = batch.out(join.progress);
  const JoinKind kind = join.kind;
  batch.rows.keep_in_turn([&](uint32_t row) {
    const Word verdict = candidate[row] == 0 ? 0 : residual[row];
    const bool hit = verdict != 0 && !is_special(verdict);
    const bool stop = !looping || candidate[row] == 0 || is_poison(verdict) || (hit && !passes_every_match(kind));
    const Word next = stop ? 0 : table.duplicates[candidate[row] - 1];
    const bool had_matched = looping && progress[row] >= kHasMatched;
    const bool matched = hit || had_matched;
    progress[row] = next | (matched ? kHasMatched : 0);
    if (is_poison(verdict)) return batch.hand_back(row, verdict);
    if (kind == JoinKind::kSingle && hit && had_matched) return batch.hand_back(row, kUnfit);
    const bool never_matched = !matched && next == 0;
    if (kind == JoinKind::kAnti) return never_matched;
    if (needs_match(join) || !never_matched) return hit;
    candidate[row] = 0;
    return true;
  });
}

// Moves the rows saved at the probe to their next candidates, and drops those that have none.
template <class Batch>
MILLRACE_SHARED void advance(const Batch& batch, uint32_t index) {
  const Join& join = batch.program.joins[index];
  Word* candidate = batch.out(join.candidate);
  const Word* progress = batch.out(join.progress);
  batch.rows.keep([&](uint32_t row) {
    candidate[row] = progress[row] & (kHasMatched - 1);
    return candidate[row] != 0;
  });
}

}  // namespace millrace::kernels
