// A program: what one scan does with each row of one table. It is code without loops over registers of one Word.
#pragma once

#include <cstdint>

#include "protocol/operators.h"
#include "protocol/word.h"

namespace millrace {

// Past any of these the planner stands aside.
inline constexpr uint32_t kMaxInstructions = 1024;
inline constexpr uint32_t kMaxRegisters = 58;  // a cell counts as two
inline constexpr uint32_t kMaxConstants = 512;
inline constexpr uint32_t kMaxConstantBytes = 1 << 20;
inline constexpr uint32_t kMaxLateValues = 64;
inline constexpr uint32_t kMaxAttributes = 1600;
inline constexpr uint32_t kMaxColumns = 256;
inline constexpr uint32_t kMaxJoins = 8;
inline constexpr uint32_t kMaxJoinKeys = 8;
inline constexpr uint32_t kMaxForkDepth = 16;
inline constexpr uint32_t kMaxGroupKeys = 32;
inline constexpr uint32_t kMaxAccumulators = 128;
inline constexpr uint32_t kMaxLeaders = 10'000;
inline constexpr uint32_t kMaxQuestions = 32;
inline constexpr uint32_t kMaxQuestionKeys = 7;

// A register, or from kFirstConstant on, a constant.
using Operand = uint16_t;
inline constexpr Operand kFirstConstant = 64;

struct alignas(16) Instruction {
  Op op;
  uint8_t result;
  uint8_t immediate;
  uint8_t cell;
  Operand operands[3];
  uint16_t index;
};

// How one attribute lies in a tuple. Dropped attributes are listed too.
struct Attribute {
  int16_t length;  // -1 for a varlena
  uint16_t alignment;
};

// How an attribute becomes a Word.
enum class Form : uint8_t {
  kInteger,   // any type passed by value, sign-extended
  kFloat4,    // widened to a double
  kDecimal,   // a numeric of the given scale, as its mantissa
  kWide,      // a numeric of any scale, in a cell
  kPayload,   // the bytes of a varlena, decompressed; unfit if it is out of line
  kCell,      // an interval
  kVerbatim,  // the stored bytes of any type passed by reference, header included

};

constexpr Shape shape_of(Form form) {
  if (form == Form::kWide || form == Form::kCell) return Shape::kCell;
  return form == Form::kPayload || form == Form::kVerbatim ? Shape::kBytes : Shape::kWord;
}

struct Column {
  uint32_t type;       // the type's OID, which only tells cache entries apart
  uint16_t attribute;  // from 0
  Operand missing;     // the constant that a tuple too short to have the attribute holds
  Form form;
  uint8_t scale;
  Operand path = 0;  // if not 0, a constant: the column is what jsonb_path gives for it
};

// How two values are ordered, and so when they are equal.
enum class Order : uint8_t { kWord, kFloat, kBytes, kPadded, kWide, kInterval };

MILLRACE_SHARED constexpr Shape shape_of(Order order) {
  if (order == Order::kWide || order == Order::kInterval) return Shape::kCell;
  return order == Order::kBytes || order == Order::kPadded ? Shape::kBytes : Shape::kWord;
}

// The words of a row. In a buffer, each Bytes word is an offset into that buffer, aligned to 8.
struct RowShape {
  uint32_t count;
  Shape columns[kMaxColumns];

  bool operator==(const RowShape&) const = default;
};

// The inner side of a join: rows that start with their keys.
struct JoinTableShape {
  uint32_t key_count;
  Order keys[kMaxJoinKeys];
  RowShape row;
};

enum class JoinKind : uint8_t {
  kInner,
  kLeft,
  kSemi,
  kAnti,
  kMark,    // a left join that stops at the first match
  kSingle,  // a left join that hands back a row with a second match
};

// Whether a row may go on once for each of its matches.
MILLRACE_SHARED constexpr bool passes_every_match(JoinKind kind) {
  return kind == JoinKind::kInner || kind == JoinKind::kLeft || kind == JoinKind::kSingle;
}

struct Join {
  JoinKind kind;
  bool has_residual;
  uint8_t candidate;  // the register of the current inner row
  uint8_t progress;   // the register of the loop over duplicates
  uint8_t key_count;
  Order orders[kMaxJoinKeys];
  Operand keys[kMaxJoinKeys];
};

enum class Accumulate : uint8_t {
  kNulls,     // 1 word: how many arguments were NULL
  kSum,       // 2 words: a signed low word, and how often that wrapped
  kFloatSum,  // 1 word
  kMoments,   // 4 words: a count, a pivot, and the sums of the distances from it and of their squares
  kMinimum,   // 1 word, NULL if there was no argument
  kMaximum,
};

MILLRACE_SHARED constexpr uint32_t words_of(Accumulate kind) {
  return kind == Accumulate::kMoments ? 4 : kind == Accumulate::kSum ? 2 : 1;
}

MILLRACE_SHARED constexpr bool is_extreme(Accumulate kind) {
  return kind == Accumulate::kMinimum || kind == Accumulate::kMaximum;
}

struct Accumulator {
  Accumulate kind;
  Order order;
  MILLRACE_SHARED constexpr bool keeps_bytes() const { return is_extreme(kind) && shape_of(order) != Shape::kWord; }

  bool operator==(const Accumulator&) const = default;
};

// A partial group leaves the engine as its keys, its row count, and then the words of each accumulator. Keys are
// compared as stored: values that are equal but stored differently meet in PostgreSQL's Finalize Aggregate.
struct GroupShape {
  uint32_t key_count;
  uint32_t accumulator_count;
  Shape keys[kMaxGroupKeys];
  Accumulator accumulators[kMaxAccumulators];

  bool operator==(const GroupShape&) const = default;
};

constexpr uint32_t state_words(const GroupShape& shape) {
  uint32_t words = 1;
  for (uint32_t i = 0; i < shape.accumulator_count; ++i) words += words_of(shape.accumulators[i].kind);
  return words;
}

// A *question* is an expression that only PostgreSQL can evaluate, as a function of its *keys*.
struct QuestionShape {
  uint8_t key_count;
  Shape keys[kMaxQuestionKeys];
  Shape answer;

  bool operator==(const QuestionShape&) const = default;
};

struct Question {
  uint16_t answers;  // their number, which the backend chooses
  QuestionShape shape;
  Operand keys[kMaxQuestionKeys];
};

enum class Sink : uint8_t { kRows, kGroups, kJoinTable, kKeptRows };

struct Program {
  Sink sink;
  uint32_t instruction_count;
  uint32_t register_count;
  uint32_t cell_count;
  uint32_t constant_count;
  uint32_t constant_bytes;
  uint32_t attribute_count;
  uint32_t column_count;
  uint32_t join_count;
  uint32_t leader_count;  // for Op::contend
  uint32_t question_count;

  Instruction instructions[kMaxInstructions];
  Word constants[kMaxConstants];  // any but a kWord is an offset into the bytes that follow the program
  Shape constant_shapes[kMaxConstants];
  Attribute attributes[kMaxAttributes];
  Column columns[kMaxColumns];
  Join joins[kMaxJoins];
  Question questions[kMaxQuestions];

  RowShape output;  // for any sink but kGroups; an output row also starts with the position of its source row
  GroupShape group;
  Operand group_keys[kMaxGroupKeys];
  Operand arguments[kMaxAccumulators];
};

}  // namespace millrace
