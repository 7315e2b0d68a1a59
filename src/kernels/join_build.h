// The two passes that make a join table on the device. Each is called for disjoint ranges of [0, count), in any order
// and at once.
#pragma once

#include "kernels/atomics.h"
#include "kernels/extremes.h"
#include "kernels/join_table.h"
#include "kernels/lookout.h"

namespace millrace::kernels {

// What AdoptRows found. It starts as zeroes.
struct Adoption {
  Extremes first_key;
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

    Word* out = to + size_t{add_together(adoption->rows, kept)} * shape.count;
    Extremes seen{};
    for (uint32_t i = begin; i < end; ++i) {
      const Word* row = from + size_t{i} * stride;
      if (kept < end - begin && !can_match(row)) continue;
      seen.include(row[0]);
      for (uint32_t column = 0; column < shape.count; ++column) {
        const bool is_offset = shape.columns[column] != Shape::kWord && !is_special(row[column]);
        *out++ = static_cast<Word>(row[column] + (is_offset ? heap : 0));
      }
    }
    adoption->first_key.merge(seen);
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

// Fills a table's buckets, which start as zeroes, and its chains of duplicates.
struct IndexRows {
  uint32_t count;
  JoinTableView table;
  uint32_t key_count;
  Order orders[kMaxJoinKeys];
  uint32_t* buckets;
  uint32_t* duplicates;
  uint32_t* has_duplicates;
  Signal* signal;  // an abandoned table is left incomplete

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    const bool alone = end - begin == count;
    uint32_t chained = 0;
    // Backwards, so that a lone thread chains duplicates in the order in which they came.
    for (uint32_t row = end; row > begin; --row) {
      if ((end - row) % kRowsBetweenLooks == kRowsBetweenLooks - 1 && read_signal(signal) == Signal::kAbandon) return;
      chained |= duplicates[row - 1] = enter(row, alone);
    }
    if (chained != 0 && load_relaxed(*has_duplicates) == 0) atomic_or(*has_duplicates, 1U);
  }

 private:
  static constexpr uint32_t kRowsBetweenLooks = 64;

  // Puts the row in the bucket of its key, and returns the one that was there.
  MILLRACE_SHARED uint32_t enter(uint32_t row, bool alone) const {
    const auto key = [keys = table.row(row)](uint32_t i) { return keys[i]; };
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
