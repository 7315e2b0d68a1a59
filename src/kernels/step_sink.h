// The instructions that end a program: rows into the output, or into groups.
#pragma once

#include "kernels/batch.h"
#include "kernels/repeats.h"

namespace millrace::kernels {

// Leaves the address of each row's place in the output, or 0 if there is no room; the counters then tell.
template <class Batch>
MILLRACE_SHARED void emit(const Batch& batch, Instruction instruction) {
  if (batch.rehearsing) return;
  const Evaluation& work = batch.work;
  const uint64_t row_bytes = (batch.program.output.count + 1) * sizeof(Word);
  Word* place = batch.out(instruction.result);
  uint64_t at = Batch::Team::take(work.counters->rows, batch.rows.size()) * row_bytes;
  batch.rows.each_in_turn([&](uint32_t row) {
    place[row] = at + row_bytes <= work.output_size ? bytes_word(work.output + at, 0) : 0;
    if (place[row] != 0 && !work.omits_positions)
      *reinterpret_cast<Word*>(work.output + at) = batch.loader.position(row);
    at += row_bytes;
  });
}

template <class Batch>
MILLRACE_SHARED void store(const Batch& batch, Instruction instruction) {
  const Evaluation& work = batch.work;
  const Input values = batch.in(instruction.operands[0]);
  const Input place = batch.in(instruction.operands[1]);
  // The output is used again by every query, so each byte that will be delivered is written: a void row's and padding.
  batch.rows.keep([&](uint32_t row) {
    if (!is_poison(values[row])) [[likely]]
      return true;
    for (uint32_t i = instruction.index; !batch.rehearsing && place[row] != 0 && i < batch.program.output.count; ++i) {
      reinterpret_cast<Word*>(offset_of(place[row]))[1 + i] = kNull;
    }
    return batch.hand_back(row, values[row]);
  });
  if (batch.rehearsing) return;

  const bool is_bytes = batch.program.output.columns[instruction.index] != Shape::kWord;
  uint64_t from_end = 0;
  if (is_bytes) {
    uint64_t total = 0;
    batch.rows.each([&](uint32_t row) { total += values[row] == kNull ? 0 : round_up(size_of(values[row]), 8); });
    from_end = Batch::Team::take(work.counters->bytes, total);
  }
  batch.rows.each_in_turn([&](uint32_t row) {
    Word value = values[row];
    if (is_bytes && value != kNull) {
      from_end += round_up(size_of(value), 8);
      if (from_end > work.output_size) return;
      copy_padded(work.output + work.output_size - from_end, bytes_of(value));
      value = offset_word(work.output_size - from_end, size_of(value));
    }
    if (place[row] != 0) reinterpret_cast<Word*>(offset_of(place[row]))[1 + instruction.index] = value;
  });
}

// What a group's key of Bytes adds to its hash.
MILLRACE_SHARED uint64_t digest_of(Word value) { return value == kNull ? 0 : mix_bytes(0, bytes_of(value)); }

// Leaves the bucket at which each row's search begins.
template <class Batch>
MILLRACE_SHARED void find_homes(const Batch& batch, Word* homes) {
  const GroupShape& shape = batch.program.group;
  const GroupTableView& table = batch.work.groups;
  for (uint32_t i = 0; i < shape.key_count; ++i) {
    const Input values = batch.in(batch.program.group_keys[i]);
    const bool is_word = shape.keys[i] == Shape::kWord;
    if (is_word) {
      batch.rows.each([&](uint32_t row) { homes[row] = static_cast<Word>(mix(i == 0 ? 0 : homes[row], values[row])); });
      continue;
    }
    Repeats repeats(true);
    batch.rows.each([&](uint32_t row) {
      const Word value = values[row];
      const Word digest = repeats.find(value, [&] { return digest_of(value); });
      homes[row] = static_cast<Word>(mix(i == 0 ? 0 : homes[row], digest));
    });
  }
  batch.rows.each([&](uint32_t row) { homes[row] = table.home_of(homes[row]); });
#ifndef __CUDA_ARCH__
  // A core waits for one miss at a time otherwise. A GPU has other threads to run.
  constexpr uint32_t kCachedBuckets = 1 << 15;
  if (table.bucket_count <= kCachedBuckets) return;
  batch.rows.each([&](uint32_t row) { __builtin_prefetch(table.buckets + homes[row]); });
  batch.rows.each([&](uint32_t row) {
    const uint32_t group = load_relaxed(table.buckets[homes[row]]) - 1;
    if (group >= table.capacity) return;
    __builtin_prefetch(table.keys + size_t{group} * shape.key_count);
    __builtin_prefetch(table.state(group, batch.rows.stripe(table.stripes)));
  });
#endif
}

// Everything that can fail for a row, none of which counts the row. Leaves the address of each row's state.
template <class Batch>
MILLRACE_SHARED void find_groups(const Batch& batch, Word* states) {
  const LoadedProgram& program = batch.program;
  const GroupShape& shape = program.group;
  const GroupTableView& table = batch.work.groups;
  Operand checked = kFirstConstant + kMaxConstants;
  for (uint32_t i = 0; i < shape.key_count + shape.accumulator_count; ++i) {
    const Operand operand = i < shape.key_count ? program.group_keys[i] : program.arguments[i - shape.key_count];
    if (operand == checked) continue;
    checked = operand;
    const Input values = batch.in(operand);
    batch.rows.keep([&](uint32_t row) { return !is_poison(values[row]) || batch.hand_back(row, values[row]); });
  }

  if (batch.work.is_trial) return;

  const uint32_t stripe = batch.rows.stripe(table.stripes);
  if (shape.key_count == 0) {
    const Word only_state = bytes_word(table.state(0, stripe), 0);
    batch.rows.assign(states, [=](uint32_t) { return only_state; });
  } else {
    find_homes(batch, states);
    batch.rows.keep_together([&](uint32_t row, bool is_live) {
      const auto key = [&](uint32_t i) { return batch.in(program.group_keys[i])[row]; };
      const uint32_t group = table.find_or_add<typename Batch::Team>(shape, states[row], key, is_live);
      if (group == kNoGroup) return is_live && batch.defer(row);
      states[row] = bytes_word(table.state(group, stripe), 0);
      return true;
    });
  }

  size_t at = table.word_stride;
  for (uint32_t i = 0; i < shape.accumulator_count; ++i) {
    const Accumulator accumulator = shape.accumulators[i];
    if (is_extreme(accumulator.kind)) {
      const Input values = batch.in(program.arguments[i]);
      batch.rows.keep_in_turn([&](uint32_t row) {
        Word& target = reinterpret_cast<Word*>(offset_of(states[row]))[at];
        return values[row] == kNull || table.add_extreme(target, accumulator, values[row]) || batch.defer(row);
      });
    }
    at += size_t{words_of(accumulator.kind)} * table.word_stride;
  }
}

template <class Batch>
MILLRACE_SHARED void aggregate(const Batch& batch, Instruction instruction) {
  Word* states = batch.out(instruction.result);
  find_groups(batch, states);
  if (batch.rehearsing || batch.rows.empty()) return;

  const GroupShape& shape = batch.program.group;
  const GroupTableView table = batch.work.groups;
  size_t at = 0;
  const auto words = [&](uint32_t row) { return reinterpret_cast<Word*>(offset_of(states[row])) + at; };
  if (shape.key_count == 0) {
    if (batch.rows.size() > 0) table.add_to(*table.state(0, batch.rows.stripe(table.stripes)), batch.rows.size());
  } else {
    batch.rows.each([&](uint32_t row) { table.add_to(*words(row), 1); });
  }
  at = table.word_stride;
  for (uint32_t i = 0; i < shape.accumulator_count; ++i) {
    const Accumulate kind = shape.accumulators[i].kind;
    const Input values = batch.in(batch.program.arguments[i]);
    if (kind == Accumulate::kNulls) {
      batch.rows.each([&](uint32_t row) {
        if (values[row] == kNull) table.add_to(*words(row), 1);
      });
    } else if (kind == Accumulate::kSum) {
      batch.rows.each([&](uint32_t row) {
        if (values[row] != kNull) table.add_exactly(words(row), values[row]);
      });
    } else if (kind == Accumulate::kFloatSum) {
      batch.rows.each([&](uint32_t row) {
        if (values[row] != kNull) table.add_float(*words(row), float_of(values[row]));
      });
    } else if (kind == Accumulate::kMoments) {
      batch.rows.each_in_turn([&](uint32_t row) {
        if (values[row] != kNull) table.add_moments(words(row), values[row]);
      });
    }
    at += size_t{words_of(kind)} * table.word_stride;
  }
}

}  // namespace millrace::kernels
