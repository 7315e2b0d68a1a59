// Assembles a program. Each value is computed once, and gets its register only at the end.
#pragma once

#include "extension/compiler/values.h"

namespace millrace {

struct Value {
  static constexpr uint32_t kInvalid = ~0U;
  static constexpr uint32_t kConstant = 1U << 30;

  uint32_t id = kInvalid;  // an instruction's number, or kConstant plus a constant's
  Repr repr = kBigint;
  bool is_literal = false;  // unlike a late value, it is the same for every participant at all times

  // False for what the device cannot compute. That spreads to whatever is made from it.
  explicit operator bool() const { return id != kInvalid; }
  bool is_constant() const { return id != kInvalid && id >= kConstant; }
  Value literal() const { return {id, repr, true}; }
  Value as(Repr other) const { return {id, other}; }
};

struct JoinKey {
  Value value;
  Order order;
};

class Builder {
 public:
  Value constant(Encoded value, Repr repr);
  Value constant(Word word, Repr repr = kBigint) { return constant(Encoded{word}, repr).literal(); }
  // `bytes` follow the words, and are what the offsets of a Shape::kTexts refer to.
  Value table(Shape shape, std::span<const Word> words, std::span<const uint8_t> bytes = {});
  std::optional<Word> word_of(Value value) const;
  std::optional<Bytes> bytes_of(Value value) const;

  Value apply(Op op, Repr result, std::initializer_list<Value> operands, int immediate = 0);
  Value load(Column column, Value missing, Repr repr);
  void filter(Value condition);

  // A join is probe(), the fetches and operators of its residual qual, and match(). Joins are numbered from 0.
  void probe(JoinKind kind, std::span<const JoinKey> keys);
  Value fetch(uint32_t join, uint32_t column, Repr repr);
  void match(std::optional<Value> residual);

  void start_row(Sink sink);
  void store(Value value);

  // These two return where in a partial group the key is, and where among the words after the keys the accumulator.
  // Calls with the same tag share one. Equal values would not do: the layout must not depend on what late values hold.
  uint32_t group_by(uint32_t tag, Value key);
  uint32_t accumulate(uint32_t tag, Accumulate kind, Value argument, Order order = Order::kWord);
  void aggregate();
  uint32_t key_count() const { return group_keys_.size(); }

  void fail() { failed_ = true; }
  // Sets all of the program but its attributes. False if any value was invalid, or the program is past a limit.
  bool finish(Program& program) const;
  std::span<const uint8_t> constant_bytes() const { return {bytes_.begin(), bytes_.size()}; }

 private:
  struct Step {
    Op op;
    uint8_t immediate;
    uint16_t index;
    std::array<uint32_t, 3> operands;
    bool after_match;  // a left join's candidate may change at its match

    bool operator==(const Step&) const = default;
  };

  struct Constant {
    Word word;
    Shape shape;
  };

  struct PendingJoin {
    Join join;
    std::array<uint32_t, kMaxJoinKeys> keys;
    uint32_t probe_step;
  };

  struct Gathered {
    uint32_t tag;
    uint32_t value;
    Shape shape;
    Accumulator accumulator;

    bool operator==(const Gathered& other) const { return tag == other.tag && accumulator == other.accumulator; }
  };

  class Allocation;

  Value add_constant(Constant constant, Repr repr);
  Value add(Step step, Repr repr, bool reuse);
  uint32_t use(Value value);
  uint32_t filler() { return constant(0).id; }
  template <class Visit>
  void each_operand(uint32_t step, Visit visit) const;

  Vec<Step> steps_;
  Vec<Constant> constants_;
  Vec<uint8_t> bytes_;
  Vec<Column> columns_;
  Vec<PendingJoin> joins_;
  uint32_t matched_ = 0;
  Sink sink_ = Sink::kRows;
  uint32_t row_ = 0;
  Vec<Shape> output_;
  Vec<Gathered> group_keys_;
  Vec<Gathered> accumulators_;
  bool failed_ = false;
};

}  // namespace millrace
