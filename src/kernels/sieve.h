// The passes around a sieve's program. Each is called for disjoint ranges of [0, count), in any order and at once.
#pragma once

#include "kernels/chain.h"
#include "kernels/evaluation.h"

namespace millrace::kernels {

// It starts as zeroes.
struct SieveTally {
  uint32_t chains;
  uint32_t kept_chains;
  uint32_t kept_parts;
};

// Makes one column of the sieve. It is NULL for a part that begins no chain.
struct FinishGroups {
  uint32_t count;
  uint32_t first;
  GroupSet groups;
  GroupValue value;
  Word* out;
  Cell* cells;        // for a wide sum
  SieveTally* tally;  // for one of the columns

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    uint32_t chains = 0;
    for (uint32_t i = begin; i < end; ++i) {
      const bool is_head = groups.begins_chain(first + i);
      chains += is_head;
      out[i] = is_head ? ChainValue{groups, value, false}.of(first + i, cells + i) : kNull;
    }
    if (tally != nullptr) atomic_add(tally->chains, chains);
  }
};

// Lists the parts of the chains that the program has handed back, those of a chain together. An item is 32 chains.
struct KeepGroups {
  uint32_t count;
  uint32_t first;
  GroupSet groups;
  const uint32_t* marks;
  uint32_t* kept;
  SieveTally* tally;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    for (uint32_t word = begin; word < end; ++word) {
      for (uint32_t rest = marks[word], head = first + 32 * word; rest != 0; rest >>= 1, ++head) {
        // A program that is told to hurry hands back whatever it has.
        if ((rest & 1) == 0 || !groups.begins_chain(head)) continue;
        atomic_add(tally->kept_chains, 1U);
        uint32_t length = 0;
        for (uint32_t part = head; part != kNoGroup; part = groups.next(part)) ++length;
        uint32_t* out = kept + atomic_add(tally->kept_parts, length);
        for (uint32_t part = head; part != kNoGroup; part = groups.next(part)) *out++ = part;
      }
    }
  }
};

// Writes partial groups as they leave the engine: rows from the start of `out`, which has room for them, and their
// bytes from its end. If `bytes` then shows that the two have met, the result is void.
struct PackGroups {
  uint32_t count;
  GroupSet groups;
  const uint32_t* parts;
  uint32_t row_words;
  uint8_t* out;
  uint32_t out_size;
  uint64_t* bytes;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    const GroupShape& shape = groups.shape;
    for (uint32_t i = begin; i < end; ++i) {
      const GroupSet::Part part = groups[parts[i]];
      Word* row = reinterpret_cast<Word*>(out) + size_t{i} * row_words;
      for (uint32_t key = 0; key < shape.key_count; ++key)
        *row++ = shape.keys[key] == Shape::kWord ? part.keys[key] : copy(part.keys[key]);
      row[0] = part.state.count(0);
      for (uint32_t k = 0, at = 1; k < shape.accumulator_count; at += words_of(shape.accumulators[k++].kind)) {
        if (shape.accumulators[k].keeps_bytes()) {
          row[at] = copy(part.state.extreme(at, shape.accumulators[k]));
        } else {
          part.state.fold(at, shape.accumulators[k], row + at);
        }
      }
    }
  }

 private:
  MILLRACE_SHARED Word copy(Word value) const {
    if (value == kNull) return kNull;
    const uint64_t size = round_up(size_of(value), 8);
    const uint64_t from_end = atomic_add(*bytes, size) + size;
    if (from_end + size_t{count} * row_words * sizeof(Word) > out_size) return kNull;
    uint8_t* to = out + out_size - from_end;
    copy_padded(to, bytes_of(value));
    return offset_word(out_size - from_end, size_of(value));
  }
};

}  // namespace millrace::kernels
