// The passes around a sieve's program. Each is called for disjoint ranges of [0, count), in any order and at once.
#pragma once

#include "kernels/evaluation.h"
#include "kernels/group_state.h"
#include "protocol/sieve.h"

namespace millrace::kernels {

inline constexpr uint32_t kMaxHeldTables = 8;

// The partial groups of a job, numbered through all of its tables. Those of one SQL group are a *chain*.
struct GroupSet {
  struct Part {
    const Word* keys;
    GroupState state;
  };

  GroupShape shape;
  uint32_t ends[kMaxHeldTables];
  GroupTableView tables[kMaxHeldTables];
  // These two are null if each chain has one part.
  uint32_t* links;     // the next part, plus 1
  uint8_t* is_linked;  // to a chain that another part begins

  MILLRACE_SHARED Part operator[](uint32_t number) const {
    uint32_t index = 0;
    while (number >= ends[index]) ++index;
    const GroupTableView& table = tables[index];
    const uint32_t group = number - (index == 0 ? 0 : ends[index - 1]);
    return {table.keys + size_t{group} * shape.key_count,
            {table.state(group, 0), table.stripes, table.word_stride, table.stripe_stride}};
  }

  // kNoGroup after the last.
  MILLRACE_SHARED uint32_t next(uint32_t number) const { return links == nullptr ? kNoGroup : links[number] - 1; }

  // A group whose rows were all deferred may not even have its keys.
  MILLRACE_SHARED bool is_void(uint32_t number) const { return (*this)[number].state.count(0) == 0; }

  MILLRACE_SHARED bool begins_chain(uint32_t number) const {
    return (links == nullptr || is_linked[number] == 0) && !is_void(number);
  }
};

// Makes the chains. The buckets, and the set's links, start as zeroes.
struct LinkGroups {
  uint32_t count;
  uint32_t first;
  GroupSet groups;
  GroupEquality equality;
  uint32_t* buckets;  // the first part of a chain, plus 1
  uint32_t bucket_count;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    for (uint32_t number = first + begin; number < first + end; ++number) {
      const uint32_t head = groups.is_void(number) ? number : enter(number);
      if (head == number) continue;
      groups.links[number] = atomic_exchange(groups.links[head], number + 1);
      groups.is_linked[number] = 1;
    }
  }

 private:
  // Returns the first part to have come with these keys.
  MILLRACE_SHARED uint32_t enter(uint32_t number) const {
    const Word* keys = groups[number].keys;
    uint64_t hash = 0;
    for (uint32_t i = 0; i < equality.count; ++i) {
      const Word key = keys[equality.keys[i]];
      hash = mix_key(hash, key == kNull ? Order::kWord : equality.orders[i], key);
    }
    for (uint32_t bucket = finish(hash);; ++bucket) {
      uint32_t& place = buckets[bucket & (bucket_count - 1)];
      uint32_t found = load_relaxed(place);
      if (found == 0 && compare_exchange(place, found, number + 1)) return number;
      if (are_equal(keys, groups[found - 1].keys)) return found - 1;
    }
  }

  MILLRACE_SHARED bool are_equal(const Word* these, const Word* those) const {
    for (uint32_t i = 0; i < equality.count; ++i) {
      const Word a = these[equality.keys[i]];
      const Word b = those[equality.keys[i]];
      if (a != b && (a == kNull || b == kNull || compare(equality.orders[i], a, b) != 0)) return false;
    }
    return true;
  }
};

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
      out[i] = is_head ? value_of(first + i, i) : kNull;
    }
    if (tally != nullptr) add_together(tally->chains, chains);
  }

 private:
  using Kind = GroupValue::Kind;

  MILLRACE_SHARED Word arguments_of(const GroupState& state) const {
    return state.count(0) - (value.nulls == 0 ? 0 : state.count(value.nulls));
  }

  MILLRACE_SHARED Word value_of(uint32_t head, uint32_t row) const {
    if (value.kind == Kind::kKey) return key_of(head);
    if (value.kind == Kind::kExtreme) return extreme_of(head);
    Word arguments = 0;
    for (uint32_t part = head; part != kNoGroup; part = groups.next(part))
      arguments += arguments_of(groups[part].state);
    if (value.kind == Kind::kCount) return arguments;
    if (arguments == 0) return kNull;
    return value.kind == Kind::kSum       ? sum_of(head)
           : value.kind == Kind::kWideSum ? wide_sum_of(head, row)
                                          : float_sum_of(head);
  }

  // Of equal values that differ, such as 1.0 and 1.00, there is no telling which PostgreSQL will keep.
  MILLRACE_SHARED Word key_of(uint32_t head) const {
    const Word key = groups[head].keys[value.key];
    for (uint32_t part = groups.next(head); part != kNoGroup; part = groups.next(part)) {
      if (!is_same(groups.shape.keys[value.key], key, groups[part].keys[value.key])) return kUnfit;
    }
    return key;
  }

  MILLRACE_SHARED Word extreme_of(uint32_t head) const {
    const Order order = value.extreme.order;
    const Word better = value.extreme.kind == Accumulate::kMinimum ? -1 : 1;
    Word best = kNull;
    bool is_ambiguous = false;
    for (uint32_t part = head; part != kNoGroup; part = groups.next(part)) {
      const Word other = groups[part].state.extreme(value.word, value.extreme);
      const Word verdict = other == kNull ? -better : best == kNull ? better : compare(order, other, best);
      if (verdict == better) best = other;
      is_ambiguous = verdict != better && (is_ambiguous || (verdict == 0 && !is_same(shape_of(order), best, other)));
    }
    return is_ambiguous ? kUnfit : best;
  }

  MILLRACE_SHARED Word sum_of(uint32_t head) const {
    Int128 total = 0;
    for (uint32_t part = head; part != kNoGroup; part = groups.next(part)) total += groups[part].state.sum(value.word);
    return total == static_cast<Word>(total) ? fit(static_cast<Word>(total)) : kUnfit;
  }

  MILLRACE_SHARED Word wide_sum_of(uint32_t head, uint32_t row) const {
    Wide total{0, 0};
    for (uint32_t number = head; number != kNoGroup; number = groups.next(number)) {
      const GroupSet::Part part = groups[number];
      if (arguments_of(part.state) == 0) continue;
      const Int128 low = part.state.sum(value.word);
      const Int128 high = part.state.sum(value.high_limb);
      const auto scale = static_cast<uint64_t>(part.keys[value.key]);
      if (scale > kMaxWideScale || (magnitude(high) >> (kWideBits - kLimbBits) | magnitude(low) >> kWideBits) != 0)
        return kUnfit;
      Wide more{high * (Int128{1} << kLimbBits) + low, static_cast<int>(scale)};
      if (!align_scales(total, more)) return kUnfit;
      total.mantissa += more.mantissa;
      if (magnitude(total.mantissa) >> kWideBits != 0) return kUnfit;
    }
    cells[row] = cell_of(total);
    return bytes_word(cells + row, sizeof(Cell));
  }

  // The order in which PostgreSQL adds more than two parts could change the rounding.
  MILLRACE_SHARED Word float_sum_of(uint32_t head) const {
    const auto rounded = [&](double sum) { return value.kind == Kind::kFloat4Sum ? static_cast<float>(sum) : sum; };
    const uint32_t second = groups.next(head);
    if (second != kNoGroup && groups.next(second) != kNoGroup) return kUnfit;
    const double sum = rounded(groups[head].state.float_sum(value.word));
    return fit(
        float_word(second == kNoGroup ? sum : rounded(sum + rounded(groups[second].state.float_sum(value.word)))));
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
        add_together(tally->kept_chains, 1U);
        uint32_t length = 0;
        for (uint32_t part = head; part != kNoGroup; part = groups.next(part)) ++length;
        uint32_t* out = kept + add_together(tally->kept_parts, length);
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
    if (size_of(value) % 8 != 0) reinterpret_cast<Word*>(to)[size_of(value) / 8] = 0;
    copy_bytes(to, bytes_of(value));
    return offset_word(out_size - from_end, size_of(value));
  }
};

}  // namespace millrace::kernels
