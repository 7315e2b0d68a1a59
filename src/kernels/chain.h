// From the partial groups of a job to SQL's groups, and their values. A pass is called for disjoint ranges of [0,
// count), in any order and at once.
#pragma once

#include "kernels/group_state.h"
#include "kernels/group_table.h"
#include "protocol/stage.h"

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

struct ChainValue {
  const GroupSet& groups;
  GroupValue value;
  bool is_final;  // otherwise a Finalize Aggregate follows, and what it might compute differently is kUnfit

  MILLRACE_SHARED Word of(uint32_t head, Cell* cell) const {
    if (value.kind == Kind::kKey) return key_of(head);
    if (value.kind == Kind::kExtreme) return extreme_of(head);
    Word arguments = 0;
    for (uint32_t part = head; part != kNoGroup; part = groups.next(part))
      arguments += arguments_of(groups[part].state);
    if (value.kind == Kind::kCount) return arguments;
    if (arguments == 0) return kNull;
    return value.kind == Kind::kSum || value.kind == Kind::kWidenedSum ? sum_of(head, cell)
           : value.kind == Kind::kWideSum                              ? wide_sum_of(head, cell)
                                                                       : float_sum_of(head);
  }

 private:
  using Kind = GroupValue::Kind;

  MILLRACE_SHARED Word arguments_of(const GroupState& state) const {
    return state.count(0) - (value.nulls == 0 ? 0 : state.count(value.nulls));
  }

  // Of equal values that differ, such as 1.0 and 1.00, there is no telling which PostgreSQL will keep.
  MILLRACE_SHARED Word key_of(uint32_t head) const {
    const Word key = groups[head].keys[value.key];
    for (uint32_t part = groups.next(head); !is_final && part != kNoGroup; part = groups.next(part)) {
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
    return is_ambiguous && !is_final ? kUnfit : best;
  }

  MILLRACE_SHARED Word sum_of(uint32_t head, Cell* cell) const {
    Int128 total = 0;
    for (uint32_t part = head; part != kNoGroup; part = groups.next(part)) total += groups[part].state.sum(value.word);
    if (value.kind == Kind::kWidenedSum) return put_wide({total, value.key}, {0, cell});
    return total == static_cast<Word>(total) ? fit(static_cast<Word>(total)) : kUnfit;
  }

  MILLRACE_SHARED Word wide_sum_of(uint32_t head, Cell* cell) const {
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
    return put_wide(total, {0, cell});
  }

  // The order in which PostgreSQL adds more than two parts could change the rounding.
  MILLRACE_SHARED Word float_sum_of(uint32_t head) const {
    const auto rounded = [&](double sum) { return value.kind == Kind::kFloat4Sum ? static_cast<float>(sum) : sum; };
    double sum = rounded(groups[head].state.float_sum(value.word));
    for (uint32_t part = groups.next(head), parts = 2; part != kNoGroup; part = groups.next(part), ++parts) {
      if (parts > 2 && !is_final) return kUnfit;
      sum = rounded(sum + rounded(groups[part].state.float_sum(value.word)));
    }
    return fit(float_word(sum));
  }
};

// The first parts of the chains. `found` starts as zero.
struct ListChains {
  uint32_t count;
  GroupSet groups;
  uint32_t* heads;
  uint32_t* found;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    uint32_t chains = 0;
    for (uint32_t part = begin; part < end; ++part) chains += groups.begins_chain(part);
    uint32_t* out = heads + atomic_add(*found, chains);
    for (uint32_t part = begin; part < end; ++part) {
      if (chains == end - begin || groups.begins_chain(part)) *out++ = part;
    }
  }
};

// Writes one column of the chains' rows.
struct CollectColumn {
  uint32_t count;
  GroupSet groups;
  GroupValue value;
  const uint32_t* heads;
  Word* out;
  uint32_t row_words;
  Cell* cells;
  uint32_t* unfit;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    const ChainValue chains{groups, value, true};
    for (uint32_t row = begin; row < end; ++row) {
      const Word word = out[size_t{row} * row_words] = chains.of(heads[row], cells + row);
      if (is_poison(word)) atomic_or(*unfit, 1U);
    }
  }
};

}  // namespace millrace::kernels
