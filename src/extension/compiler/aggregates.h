// Aggregates: what each one accumulates on the device, and the partial state that PostgreSQL's Finalize Aggregate
// gets from that.
#pragma once

#include "extension/compiler/compiler.h"
#include "protocol/sieve.h"

namespace millrace {

struct AggregateFunction;
std::span<const Oid> all_aggregates();
// Nothing unless the aggregate is a minimum or a maximum.
std::optional<Accumulate> extreme_of(Oid aggregate);

// The columns of a sieve's program.
class GroupValues {
 public:
  Value load(Builder& builder, GroupValue value, Repr repr);
  GroupValue of(const Column& column) const { return values_[column.attribute]; }

 private:
  Vec<GroupValue> values_;
};

// The target list of a Partial Aggregate.
class PartialGroups {
 public:
  // Adds the sink to the program. What is not an Aggref is a key.
  void compile(Compiler& compiler, std::span<Expr* const> outputs, const Scope* scope);

  bool operator==(const PartialGroups&) const = default;
  uint32_t key_count() const { return key_count_; }
  // Whether the engine splits the groups further than their keys do.
  bool has_hidden_keys() const { return has_hidden_keys_; }
  // `row` is a partial group in the buffer `base`. Allocates in the current memory context.
  void decode(const Word* row, const uint8_t* base, TupleTableSlot* slot) const;

  // Where among the keys of a partial group an output is, and in which representation.
  std::pair<uint32_t, Repr> key_at(uint32_t output) const { return {outputs_[output].word, outputs_[output].repr}; }

  // How the engine finishes a key, a count, a sum or an extreme. For a mean it is the sum, and for a spread nothing.
  std::optional<std::pair<GroupValue, Repr>> value_at(uint32_t number) const;
  // A key, or an aggregate as Finalize Aggregate would give it. Invalid if the device cannot finish it.
  Value finish(Builder& builder, GroupValues& values, uint32_t number) const;

 private:
  // The words of an exact sum; with a wide argument, of its two limbs.
  struct Sum {
    uint32_t low;
    std::optional<uint32_t> high;

    bool operator==(const Sum&) const = default;
  };

  struct Output {
    const AggregateFunction* function;  // null for a key
    Repr repr;
    uint32_t word;  // a key, an extreme or a float's sum
    Accumulator extreme;
    std::optional<uint32_t> nulls;
    uint32_t moments;
    Sum sum;
    Sum squares;
    std::optional<uint32_t> scale_key;  // wide values are grouped by their scale too, so that each sum has one

    bool operator==(const Output&) const = default;
  };

  static Sum add_sum(Builder& builder, uint32_t tag, Value value);
  static Output add_aggregate(Compiler& compiler, Aggref* call, uint32_t tag, const Scope* scope);
  NullableDatum state_of(const Output& output, const Word* row, const uint8_t* base) const;

  Vec<Output> outputs_;
  uint32_t key_count_ = 0;
  bool has_hidden_keys_ = false;
};

}  // namespace millrace
