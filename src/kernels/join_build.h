// The passes that keep rows on the device, and index them. Each is called for disjoint ranges of [0, count), in any
// order and at once.
#pragma once

#include "kernels/atomics.h"
#include "kernels/extremes.h"
#include "kernels/join_table.h"
#include "kernels/lookout.h"

namespace millrace::kernels {

// What AdoptRows found. It starts as zeroes.
struct Adoption {
  uint32_t rows;
  uint32_t unfit;
};

// Copies the rows that can match anything, and gives their Bytes their addresses.
struct AdoptRows {
  uint32_t count;
  const Word* from;
  uint32_t stride;
  const uint32_t* marks;  // if not null, the word before each row is its position, and a marked row is void
  uint32_t key_count;
  RowShape shape;
  uintptr_t heap;  // the address of offset 0
  Word* to;
  Adoption* adoption;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    uint32_t kept = 0;
    for (uint32_t i = begin; i < end; ++i) kept += can_match(from + size_t{i} * stride);
    if (kept == 0) return;

    Word* out = to + size_t{atomic_add(adoption->rows, kept)} * shape.count;

    for (uint32_t i = begin; i < end; ++i) {
      const Word* row = from + size_t{i} * stride;
      if (kept < end - begin && !can_match(row)) continue;

      for (uint32_t column = 0; column < shape.count; ++column) {
        const bool is_offset = shape.columns[column] != Shape::kWord && !is_special(row[column]);
        *out++ = static_cast<Word>(row[column] + (is_offset ? heap : 0));
      }
    }
  }

 private:
  MILLRACE_SHARED bool can_match(const Word* row) const {
    if (marks != nullptr && (marks[row[-1] / 32] >> row[-1] % 32 & 1) != 0) return false;
    bool ordinary = true;
    for (uint32_t i = 0; i < key_count; ++i) {
      if (is_poison(row[i])) atomic_or(adoption->unfit, 1U);
      ordinary &= !is_special(row[i]);
    }
    return ordinary;
  }
};

// What the passes below found. It starts as zeroes.
struct KeyTally {
  Extremes first_key;
  uint32_t present;  // distinct values of the first key
  uint32_t distinct;
  uint32_t has_duplicates;
};

struct SurveyKeys {
  uint32_t count;
  JoinTableView table;
  KeyTally* tally;

  MILLRACE_SHARED Extremes among(uint32_t begin, uint32_t end, uint32_t step) const {
    Extremes seen{};
    for (uint32_t row = begin + 1; row <= end; row += step) {
      if (!is_special(table.key_of(row, 0))) seen.include(table.key_of(row, 0));
    }
    return seen;
  }

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const { tally->first_key.merge(among(begin, end, 1)); }
};

// Sets the bits of JoinTableView::presence, which start as zeroes.
struct MarkKeys {
  uint32_t count;
  JoinTableView table;
  uint32_t* presence;
  KeyTally* tally;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    const bool alone = end - begin == count;
    uint32_t fresh = 0;
    for (uint32_t row = begin + 1; row <= end; ++row) {
      if (is_special(table.key_of(row, 0))) continue;
      const uint64_t distance = static_cast<uint64_t>(table.key_of(row, 0)) - table.least_key;
      const uint32_t bit = 1U << distance % 32;
      uint32_t& word = presence[distance / 32];
      uint32_t before = load_relaxed(word);
      if (alone) {
        word = before | bit;
      } else if ((before & bit) == 0) {
        before = atomic_or(word, bit);
      }
      fresh += (before & bit) == 0;
    }
    atomic_add(tally->present, fresh);
  }
};

// Fills a table's buckets, which start as zeroes, and its chains of duplicates.
struct IndexRows {
  uint32_t count;
  JoinTableView table;
  uint32_t key_count;
  Order orders[kMaxJoinKeys];
  uint32_t* buckets;
  uint32_t* duplicates;
  KeyTally* tally;
  Signal* signal;  // an abandoned table is left incomplete

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    const bool alone = end - begin == count;
    uint32_t chained = 0;
    uint32_t distinct = 0;
    // Backwards, so that a lone thread chains duplicates in the order in which they came.
    for (uint32_t row = end; row > begin; --row) {
      if ((end - row) % kRowsBetweenLooks == kRowsBetweenLooks - 1 && read_signal(signal) == Signal::kAbandon) return;
      if (!has_key(row)) continue;
      chained |= duplicates[row - 1] = enter(row, alone);
      distinct += duplicates[row - 1] == 0;
    }
    atomic_add(tally->distinct, distinct);
    if (chained != 0 && load_relaxed(tally->has_duplicates) == 0) atomic_or(tally->has_duplicates, 1U);
  }

 private:
  static constexpr uint32_t kRowsBetweenLooks = 64;

  MILLRACE_SHARED bool has_key(uint32_t row) const {
    for (uint32_t i = 0; i < key_count; ++i) {
      if (is_special(table.key_of(row, i))) return false;
    }
    return true;
  }

  // Puts the row in the bucket of its key, and returns the one that was there.
  MILLRACE_SHARED uint32_t enter(uint32_t row, bool alone) const {
    const auto key = [&](uint32_t i) { return table.key_of(row, i); };
    uint64_t bucket =
        table.direct ? static_cast<uint64_t>(key(0)) - table.least_key : table.home_of(orders, key_count, key);
    for (uint32_t found = load_relaxed(buckets[bucket]);;) {
      if (found != 0 && !table.direct && !table.has_key(found, orders, key_count, key)) {
        bucket = (bucket + 1) & (table.bucket_count - 1);
        found = load_relaxed(buckets[bucket]);
      } else if (alone) {
        buckets[bucket] = row;
        return found;
      } else {
        // A bucket never changes its key once it has one.
        if (found != 0) return atomic_exchange(buckets[bucket], row);
        if (compare_exchange(buckets[bucket], found, row)) return 0;
      }
    }
  }
};

}  // namespace millrace::kernels
