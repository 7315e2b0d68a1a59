// A table of partial groups, which all threads of a device fill at once. It starts as zeroes and never grows: a row
// that finds no room waits for the next table.
//
// Each group has several *stripes* of accumulators, so that threads do not queue at a popular group.
#pragma once

#include <utility>

#include "kernels/atomics.h"
#include "kernels/keys.h"

namespace millrace::kernels {

struct GroupCounters {
  uint64_t groups;  // either may pass its limit, by what was asked for and refused
  uint64_t arena_bytes;
};

inline constexpr uint32_t kNoGroup = ~uint32_t{0};

struct GroupTableView {
  GroupCounters* counters;
  uint32_t* buckets;  // 0, kClaimed, or a group's number plus 1; at least half stay empty
  uint32_t bucket_count;
  uint32_t capacity;
  Word* keys;
  uint8_t* arena;
  uint64_t arena_size;

  Word* states;
  uint32_t stripes;
  uint32_t group_stride;
  uint32_t word_stride;
  uint32_t stripe_stride;
  bool private_stripes;  // no two threads use the same stripe

  static constexpr uint32_t kClaimed = ~uint32_t{0};

  MILLRACE_SHARED Word* state(uint32_t group, uint32_t stripe) const {
    return states + size_t{group} * group_stride + size_t{stripe} * stripe_stride;
  }

  // A copy of Bytes that lives as long as the table, or kUnfit if there is no room.
  MILLRACE_SHARED Word keep(Word value) const {
    const uint64_t size = round_up(size_of(value), 8);
    const uint64_t at = atomic_add(counters->arena_bytes, size);
    if (at + size > arena_size) return kUnfit;
    copy_bytes(arena + at, bytes_of(value));
    return bytes_word(arena + at, size_of(value));
  }

  MILLRACE_SHARED uint32_t home_of(uint64_t hash) const { return finish(hash) & (bucket_count - 1); }

  // Of a GroupShape it reads only the keys.
  template <class Keys, class Key>
  MILLRACE_SHARED uint32_t find_or_add(const Keys& shape, uint32_t bucket, Key key) const {
    for (const uint32_t count = shape.key_count;;) {
      uint32_t found = load_acquire(buckets[bucket]);
      if (found == 0) {
        if (load_relaxed(counters->groups) >= capacity) {
          // The last group may have gone to this very key meanwhile.
          if (load_acquire(buckets[bucket]) == 0) return kNoGroup;
        } else if (compare_exchange(buckets[bucket], found, kClaimed)) {
          const uint32_t group = add(shape, key);
          store_release(buckets[bucket], group + 1);
          return group;
        }
      } else if (found != kClaimed) {
        const Word* stored = keys + size_t{found - 1} * count;
        uint32_t same = 0;
        while (same < count && is_same(shape.keys[same], key(same), stored[same])) ++same;
        if (same == count) return found - 1;
        bucket = (bucket + 1) & (bucket_count - 1);
      } else {
#ifdef __CUDA_ARCH__
        // The thread that has claimed it may be of this warp.
        __nanosleep(40);
#endif
      }
    }
  }

  MILLRACE_SHARED Word add_to(Word& target, Word value) const {
#ifndef __CUDA_ARCH__
    if (private_stripes) return std::exchange(target, static_cast<Word>(static_cast<uint64_t>(target) + value));
#endif
    return atomic_add(target, value);
  }

  MILLRACE_SHARED void add_float(Word& target, double value) const {
#ifndef __CUDA_ARCH__
    if (private_stripes) {
      target = float_word(float_of(target) + value);
      return;
    }
#endif
    atomic_add(reinterpret_cast<double&>(target), value);
  }

  MILLRACE_SHARED void add_exactly(Word* words, Word value) const {
    const Word before = add_to(words[0], value);
    const auto after = static_cast<Word>(static_cast<uint64_t>(before) + value);
    if (((before ^ after) & (value ^ after)) < 0) add_to(words[word_stride], value < 0 ? -1 : 1);
  }

  // Distances from the first value keep their precision where raw squares would cancel. Like an extreme, the pivot
  // is stored XOR kNull, so that zero means none.
  MILLRACE_SHARED void add_moments(Word* words, Word value) const {
    Word pivot = load_relaxed(words[word_stride]);
    if (pivot == 0 && compare_exchange(words[word_stride], pivot, value ^ kNull)) pivot = value ^ kNull;
    const double distance = float_of(value) - float_of(pivot ^ kNull);
    add_to(words[0], 1);
    add_float(words[size_t{2} * word_stride], distance);
    add_float(words[size_t{3} * word_stride], distance * distance);
  }

  // False if there is no room. Doing this twice for a row is harmless.
  MILLRACE_SHARED bool add_extreme(Word& target, Accumulator accumulator, Word value) const {
    const Word better = accumulator.kind == Accumulate::kMinimum ? -1 : 1;
    bool kept = shape_of(accumulator.order) == Shape::kWord;
    Word best = kept ? load_relaxed(target) : load_acquire(target);
    while (best == 0 || compare(accumulator.order, value, best ^ kNull) == better) {
      if (!kept) value = keep(value);
      if (value == kUnfit) return false;
      kept = true;
      if (compare_exchange(target, best, value ^ kNull)) break;
    }
    return true;
  }

 private:
  template <class Keys, class Key>
  MILLRACE_SHARED uint32_t add(const Keys& shape, Key key) const {
    const uint64_t group = atomic_add(counters->groups, uint64_t{1});
    if (group >= capacity) return kNoGroup;
    for (uint32_t i = 0; i < shape.key_count; ++i) {
      const Word value = shape.keys[i] == Shape::kWord || key(i) == kNull ? key(i) : keep(key(i));
      if (value == kUnfit) {
        keys[group * shape.key_count] = kUnfit;
        return kNoGroup;
      }
      keys[group * shape.key_count + i] = value;
    }
    return group;
  }
};

}  // namespace millrace::kernels
