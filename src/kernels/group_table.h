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
    uint64_t at = atomic_add(counters->arena_bytes, room_for(value));
    return at + room_for(value) > arena_size ? kUnfit : keep_at(at, value);
  }

  MILLRACE_SHARED uint32_t home_of(uint64_t hash) const { return finish(hash) & (bucket_count - 1); }

  // Of a GroupShape it reads only the keys. A thread of the team that has no key to look for must still call it.
  template <class Team = Alone, class Keys, class Key>
  MILLRACE_SHARED uint32_t find_or_add(const Keys& shape, uint32_t bucket, Key key, bool is_looking = true) const {
    uint32_t group = kNoGroup;
    while (Team::any(is_looking)) {
      uint32_t found = is_looking ? load_index(buckets[bucket]) : kClaimed;
      bool has_claimed = false;
      if (found != 0 && found != kClaimed) [[likely]] {
        is_looking = !has_keys(found - 1, shape, key);
        group = is_looking ? kNoGroup : found - 1;
        bucket = (bucket + 1) & (bucket_count - 1);
      } else if (found == 0 && load_relaxed(counters->groups) >= capacity) {
        // The last group may have gone to this very key meanwhile.
        is_looking = load_relaxed(buckets[bucket]) != 0;
      } else if (found == 0) {
        has_claimed = compare_exchange(buckets[bucket], found, kClaimed);
#ifdef __CUDA_ARCH__
      } else if (std::is_same_v<Team, Alone>) {
        // The thread that has claimed it may be of this warp.
        __nanosleep(40);
#endif
      }
      if (!Team::any(has_claimed)) continue;
      const uint32_t added = add<Team>(shape, key, has_claimed);
      if (!has_claimed) continue;
      group = added;
      store_release(buckets[bucket], group + 1);
      is_looking = false;
    }
    return group;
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
    const bool is_word = shape_of(accumulator.order) == Shape::kWord;
    bool kept = is_word;
    Word best = is_word ? load_relaxed(target) : load_acquire(target);
    while (best == 0 || compare(accumulator.order, value, best ^ kNull) == better) {
      if (!kept) value = keep(value);
      if (value == kUnfit) return false;
      kept = true;
      if (is_word ? compare_exchange(target, best, value ^ kNull)
                  : compare_exchange_ordered(target, best, value ^ kNull))
        break;
    }
    return true;
  }

 private:
  static MILLRACE_SHARED uint64_t room_for(Word value) { return round_up(size_of(value), 8); }

  MILLRACE_SHARED Word keep_at(uint64_t& at, Word value) const {
    copy_padded(arena + at, bytes_of(value));
    const Word copy = bytes_word(arena + at, size_of(value));
    at += room_for(value);
    return copy;
  }

  // `kept` is in the arena.
  static MILLRACE_SHARED bool is_copy_of(Word kept, Word value) {
#ifdef __CUDA_ARCH__
    bool is_same = size_of(kept) == size_of(value);
    auto* words = reinterpret_cast<uint64_t*>(offset_of(kept));
    for (uint32_t at = 0; is_same && at < size_of(value); at += 8)
      is_same = load_published(words[at / 8]) == word_at(bytes_of(value), at);
    return is_same;
#else
    return same_bytes(kept, value);
#endif
  }

  template <class Keys, class Key>
  MILLRACE_SHARED bool has_keys(uint32_t group, const Keys& shape, Key key) const {
    Word* stored = keys + size_t{group} * shape.key_count;
    for (uint32_t i = 0; i < shape.key_count; ++i) {
      const Word kept = load_published(stored[i]);
      const Word value = key(i);
      if (kept != value &&
          (shape.keys[i] == Shape::kWord || kept == kNull || value == kNull || !is_copy_of(kept, value)))
        return false;
    }
    return true;
  }

  // kNoGroup for a thread that finds no room, or has no group to add.
  template <class Team, class Keys, class Key>
  MILLRACE_SHARED uint32_t add(const Keys& shape, Key key, bool has_group) const {
    const auto is_copied = [&](uint32_t i) { return shape.keys[i] != Shape::kWord && key(i) != kNull; };
    const uint64_t group = Team::take(counters->groups, has_group);
    has_group &= group < capacity;
    uint64_t bytes = 0;
    for (uint32_t i = 0; has_group && i < shape.key_count; ++i) bytes += is_copied(i) ? room_for(key(i)) : 0;
    uint64_t at = Team::take(counters->arena_bytes, bytes);
    if (!has_group) return kNoGroup;
    Word* stored = keys + group * shape.key_count;
    if (bytes > 0 && at + bytes > arena_size) {
      stored[0] = kUnfit;
      return kNoGroup;
    }
    // Empty strings need no room, even in an arena that is full.
    if (bytes == 0) at = 0;
    for (uint32_t i = 0; i < shape.key_count; ++i) stored[i] = is_copied(i) ? keep_at(at, key(i)) : key(i);
    return group;
  }
};

}  // namespace millrace::kernels
