// Assembles a program. Each value is computed once, and gets its register only at the end.
#pragma once

#include "extension/compiler/refusal.h"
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
  // The program will never run, so its tables need not be worked out.
  bool is_only_planned = false;
  Value constant(Encoded value, Repr repr);
  Value constant(Word word, Repr repr = kBigint) { return constant(Encoded{word}, repr).literal(); }
  Value table(std::span<const Word> words) { return table(Shape::kTable, words, {}); }
  Value texts(std::span<const Bytes> texts, bool ends_in_null = false);
  // Takes the room of a table of that many bytes, for a program that will never run.
  Value unfilled_table(Shape shape, size_t size);
  std::optional<Word> word_of(Value value) const;
  // A copy, since the builder's own moves as it gains constants.
  std::optional<Bytes> bytes_of(Value value) const;

  Value apply(Op op, Repr result, std::initializer_list<Value> operands, int immediate = 0);
  // A decimal as a wide numeric. Any other value stays as it is.
  Value to_wide(Value value);
  Value load(Column column, Value missing, Repr repr, Reading reading = Reading::kValue);
  // As jsonb_path. If the document is a table's, the result is a column of its own. Only with `is_null_if_absent` may
  // it be absent where the document is NULL.
  Value follow_path(Value document, std::span<const Bytes> steps, bool is_null_if_absent);
  // A text that has at least the first so many bytes of this one. Of a compressed value, no more is expanded.
  Value start_of(Value text, Word bytes);
  // As Op::recall.
  Value recall(uint16_t answers, std::span<const Value> keys, Value attempt);
  uint32_t question_count() const { return questions_.size(); }
  // A column of an earlier stage. The finished program then needs describe_stage().
  Value load_from_stage(uint16_t number, Repr repr);
  void filter(Value condition);
  // `direction` is a set of Direction flags.
  void contend(Value key, Order order, int direction, uint32_t leader_count);

  // Between fork() and rejoin(), rows drop out as they are settled: see Op::fork. Numerics of different scales become
  // wide ones.
  void fork();
  void settle(Value condition, int truths, Value result);
  Value rejoin(Value result);
  // False for a value from a fork that has ended, or from the residual qual of a join that has matched.
  bool is_at_hand(Value value) const;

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

  // The first refusal stands, and makes every later value invalid.
  void refuse(Refusal refusal) { refusal_ = refusal_.value_or(refusal); }
  const std::optional<Refusal>& refusal() const { return refusal_; }

  // For taking back a filter, with its refusal.
  struct Mark {
    uint32_t steps;
    uint32_t constants;
    uint32_t bytes;
    size_t unfilled_bytes;
    uint32_t columns;
  };

  Mark mark() const { return {steps_.size(), constants_.size(), bytes_.size(), unfilled_bytes_, columns_.size()}; }
  void roll_back(Mark mark);

  // Sets all of a zeroed program but its attributes, unless there is a refusal then.
  void finish(Program& program);
  std::span<const uint8_t> constant_bytes() const { return {bytes_.begin(), bytes_.size()}; }

 private:
  struct Step {
    Op op;
    uint8_t immediate;
    uint16_t index;
    std::array<uint32_t, 3> operands;
    bool after_match = false;  // a left join's candidate may change at its match

    bool operator==(const Step&) const = default;
  };

  struct Placed : Step {
    uint32_t next_alike;  // the last step before it in the same bucket, plus 1
    bool is_lost;         // its fork has ended
  };

  // One of the values that a fork may end with, and the step that takes it.
  struct Outcome {
    uint32_t step;
    Value value;
    Value as_wide;
  };

  struct Fork {
    uint32_t step;
    uint32_t first_outcome;
  };

  static constexpr uint32_t kBuckets = 256;

  struct Constant {
    Word word;
    Shape shape;
  };

  struct PendingJoin {
    Join join;
    std::array<uint32_t, kMaxJoinKeys> keys;
    uint32_t probe_step;
    uint32_t match_step;
  };

  struct PendingQuestion {
    uint16_t answers;
    QuestionShape shape;
    std::array<uint32_t, kMaxQuestionKeys> keys;

    bool operator==(const PendingQuestion&) const = default;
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
  // `bytes` follow the words, and are what the offsets of a Shape::kTexts refer to.
  Value table(Shape shape, std::span<const Word> words, std::span<const uint8_t> bytes);
  void drop_unread_documents(Program& program) const;
  Value add(Step step, Repr repr, bool reuse);
  static bool is_constant(uint32_t id) { return id >= Value::kConstant; }
  static uint32_t bucket_of(const Step& step);
  void add_outcome(Op op, Value condition, int truths, Value result);
  Repr unify(std::span<Outcome> outcomes);
  bool has_room_for(size_t bytes) const { return bytes_.size() + unfilled_bytes_ + bytes <= kMaxConstantBytes; }
  uint32_t use(Value value);
  uint32_t filler() { return constant(0).id; }
  template <class Visit>
  void each_operand(uint32_t step, Visit visit) const;

  Vec<Placed> steps_;
  uint16_t last_alike_[kBuckets] = {};  // as Placed::next_alike
  Vec<Fork> forks_;
  Vec<Outcome> outcomes_;
  Vec<Constant> constants_;
  Vec<uint8_t> bytes_;
  size_t unfilled_bytes_ = 0;
  Vec<Column> columns_;
  Vec<PendingJoin> joins_;
  Vec<PendingQuestion> questions_;
  uint32_t matched_ = 0;
  Sink sink_ = Sink::kRows;
  uint32_t leader_count_ = 0;
  uint32_t row_ = 0;
  Vec<Shape> output_;
  Vec<Gathered> group_keys_;
  Vec<Gathered> accumulators_;
  std::optional<Refusal> refusal_;
};

// Makes a program read column N of an earlier stage wherever it reads attribute N.
void describe_stage(Program& program);

}  // namespace millrace
