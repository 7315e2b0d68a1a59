// The inner side of a join as the kernels see it. Rows are numbered from 1, so that 0 can mean none.
#pragma once

#include "kernels/keys.h"

namespace millrace::kernels {

struct JoinTableView {
  const Word* rows;
  uint32_t row_words;
  uint64_t key_columns;  // a byte for each key
  // For each distinct key, its first row. A lone integer key of a narrow range indexes the buckets itself.
  const uint32_t* buckets;
  uint64_t bucket_count;
  bool direct;
  Word least_key;
  const uint32_t* duplicates;  // for each row the next with the same key; null if all keys are distinct
  // If not null, a bit for each value of the first key from `least_key` on. There may then be no buckets.
  const uint32_t* presence;
  uint64_t presence_bits;

  MILLRACE_SHARED const Word* row(uint32_t number) const { return rows + size_t{number - 1} * row_words; }

  MILLRACE_SHARED Word key_of(uint32_t number, uint32_t key) const {
    return row(number)[key_columns >> 8 * key & 0xFF];
  }

  // The bit after the last is clear, which spares a branch that no processor could predict.
  MILLRACE_SHARED bool may_have(Word first_key) const {
    const uint64_t distance = static_cast<uint64_t>(first_key) - least_key;
    const uint64_t bit = distance < presence_bits ? distance : presence_bits;
    return (presence[bit / 32] >> bit % 32 & 1) != 0;
  }

  MILLRACE_SHARED uint32_t find_directly(Word key) const {
    const uint64_t index = static_cast<uint64_t>(key) - least_key;
    return index < bucket_count ? buckets[index] : 0;
  }

  // In these three, key(i) gives the ith word of a key, never a special one.
  template <class Key>
  MILLRACE_SHARED uint64_t home_of(const Order* orders, uint32_t count, Key key) const {
    uint64_t hash = 0;
    for (uint32_t i = 0; i < count; ++i) hash = mix_key(hash, orders[i], key(i));
    return finish(hash) & (bucket_count - 1);
  }

  template <class Key>
  MILLRACE_SHARED bool has_key(uint32_t number, const Order* orders, uint32_t count, Key key) const {
    uint32_t same = 0;
    while (same < count && compare(orders[same], key(same), key_of(number, same)) == 0) ++same;
    return same == count;
  }

  template <class Key>
  MILLRACE_SHARED uint32_t find_by_hash(const Order* orders, uint32_t count, Key key) const {
    for (uint64_t bucket = home_of(orders, count, key);; bucket = (bucket + 1) & (bucket_count - 1)) {
      if (buckets[bucket] == 0 || has_key(buckets[bucket], orders, count, key)) return buckets[bucket];
    }
  }
};

}  // namespace millrace::kernels
