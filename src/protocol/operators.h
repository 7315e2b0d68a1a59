// The operators of the register machine. This one table gives the planner its opcodes, the engine its checks and
// the interpreter its dispatch: operator NAME is the function kernels::op::NAME.
#pragma once

#include <cstdint>

#include "protocol/word.h"

namespace millrace {

// What an operand or a result is, as far as memory safety cares.
enum class Shape : uint8_t {
  kNone,
  kWord,
  kBytes,
  kCell,     // Bytes that are a Cell; as a result, written to the instruction's own cell
  kTable,    // a constant that addresses a count and then that many words
  kTexts,    // a kTable whose words are Bytes, as offsets from the table
  kAnything  // the operator passes it on unread
};

// X(name, result, first, second, third). A strict operator never sees NULL or poison.
// clang-format off
#define MILLRACE_STRICT_OPERATORS(X)                        \
  X(equal,                  kWord,  kWord,  kWord,  kNone)  \
  X(not_equal,              kWord,  kWord,  kWord,  kNone)  \
  X(less,                   kWord,  kWord,  kWord,  kNone)  \
  X(less_equal,             kWord,  kWord,  kWord,  kNone)  \
  X(greater,                kWord,  kWord,  kWord,  kNone)  \
  X(greater_equal,          kWord,  kWord,  kWord,  kNone)  \
  X(logical_not,            kWord,  kWord,  kNone,  kNone)  \
  X(add,                    kWord,  kWord,  kWord,  kNone)  \
  X(subtract,               kWord,  kWord,  kWord,  kNone)  \
  X(multiply,               kWord,  kWord,  kWord,  kNone)  \
  X(divide,                 kWord,  kWord,  kWord,  kNone)  \
  X(modulo,                 kWord,  kWord,  kWord,  kNone)  \
  X(divide_rounding,        kWord,  kWord,  kWord,  kNone)  \
  X(negate,                 kWord,  kWord,  kNone,  kNone)  \
  X(absolute,               kWord,  kWord,  kNone,  kNone)  \
  X(narrow,                 kWord,  kWord,  kNone,  kNone)  \
  X(bit_and,                kWord,  kWord,  kWord,  kNone)  \
  X(bit_or,                 kWord,  kWord,  kWord,  kNone)  \
  X(hash_word,              kWord,  kWord,  kNone,  kNone)  \
  X(hash_bytes,             kWord,  kBytes, kNone,  kNone)  \
  X(float_compare,          kWord,  kWord,  kWord,  kNone)  \
  X(float_add,              kWord,  kWord,  kWord,  kNone)  \
  X(float_subtract,         kWord,  kWord,  kWord,  kNone)  \
  X(float_multiply,         kWord,  kWord,  kWord,  kNone)  \
  X(float_divide,           kWord,  kWord,  kWord,  kNone)  \
  X(float_negate,           kWord,  kWord,  kNone,  kNone)  \
  X(float_absolute,         kWord,  kWord,  kNone,  kNone)  \
  X(float_round,            kWord,  kWord,  kNone,  kNone)  \
  X(float_narrow,           kWord,  kWord,  kNone,  kNone)  \
  X(float_summand,          kWord,  kWord,  kNone,  kNone)  \
  X(float_to_integer,       kWord,  kWord,  kNone,  kNone)  \
  X(integer_to_float,       kWord,  kWord,  kNone,  kNone)  \
  X(wide_compare,           kWord,  kCell,  kCell,  kNone)  \
  X(wide_add,               kCell,  kCell,  kCell,  kNone)  \
  X(wide_subtract,          kCell,  kCell,  kCell,  kNone)  \
  X(wide_multiply,          kCell,  kCell,  kCell,  kNone)  \
  X(wide_divide,            kCell,  kCell,  kCell,  kNone)  \
  X(wide_modulo,            kCell,  kCell,  kCell,  kNone)  \
  X(wide_negate,            kCell,  kCell,  kNone,  kNone)  \
  X(wide_absolute,          kCell,  kCell,  kNone,  kNone)  \
  X(wide_round,             kCell,  kCell,  kWord,  kNone)  \
  X(wide_limit_digits,      kCell,  kCell,  kNone,  kNone)  \
  X(wide_scale,             kWord,  kCell,  kNone,  kNone)  \
  X(wide_low_limb,          kWord,  kCell,  kNone,  kNone)  \
  X(wide_high_limb,         kWord,  kCell,  kNone,  kNone)  \
  X(wide_to_integer,        kWord,  kCell,  kNone,  kNone)  \
  X(wide_to_float,          kWord,  kCell,  kNone,  kNone)  \
  X(decimal_to_wide,        kCell,  kWord,  kNone,  kNone)  \
  X(float_to_wide,          kCell,  kWord,  kNone,  kNone)  \
  X(bytes_compare,          kWord,  kBytes, kBytes, kNone)  \
  X(bytes_differ,           kWord,  kBytes, kBytes, kNone)  \
  X(trim_padding,           kBytes, kBytes, kNone,  kNone)  \
  X(text_length,            kWord,  kBytes, kNone,  kNone)  \
  X(text_from,              kBytes, kBytes, kWord,  kNone)  \
  X(text_from_for,          kBytes, kBytes, kWord,  kWord)  \
  X(text_left,              kBytes, kBytes, kWord,  kNone)  \
  X(text_right,             kBytes, kBytes, kWord,  kNone)  \
  X(starts_with,            kWord,  kBytes, kBytes, kNone)  \
  X(like,                   kWord,  kBytes, kBytes, kNone)  \
  X(date_add_days,          kWord,  kWord,  kWord,  kNone)  \
  X(date_subtract,          kWord,  kWord,  kWord,  kNone)  \
  X(date_to_timestamp,      kWord,  kWord,  kNone,  kNone)  \
  X(timestamp_to_date,      kWord,  kWord,  kNone,  kNone)  \
  X(timestamp_to_time,      kWord,  kWord,  kNone,  kNone)  \
  X(timestamp_add,          kWord,  kWord,  kCell,  kTable) \
  X(timestamp_subtract,     kCell,  kWord,  kWord,  kNone)  \
  X(timestamp_truncate,     kWord,  kWord,  kTable, kNone)  \
  X(timestamp_field,        kWord,  kWord,  kNone,  kNone)  \
  X(timestamp_to_local,     kWord,  kWord,  kTable, kNone)  \
  X(timestamp_to_utc,       kWord,  kWord,  kTable, kNone)  \
  X(time_add,               kWord,  kWord,  kCell,  kNone)  \
  X(time_subtract,          kCell,  kWord,  kWord,  kNone)  \
  X(interval_compare,       kWord,  kCell,  kCell,  kNone)  \
  X(interval_add,           kCell,  kCell,  kCell,  kNone)  \
  X(interval_negate,        kCell,  kCell,  kNone,  kNone)  \
  X(interval_field,         kWord,  kCell,  kNone,  kNone)  \
  X(interval_multiply,      kCell,  kCell,  kWord,  kNone)  \
  X(interval_divide,        kCell,  kCell,  kWord,  kNone)  \
  X(timestamp_bin,          kWord,  kCell,  kWord,  kWord)  \
  X(timestamp_format,       kBytes, kWord,  kTable, kNone)  \
  X(float_root,             kWord,  kWord,  kNone,  kNone)  \
  X(float_sign,             kWord,  kWord,  kNone,  kNone)  \
  X(float_bucket,           kWord,  kWord,  kWord,  kWord)  \
  X(wide_root,              kCell,  kCell,  kNone,  kNone)  \
  X(wide_bucket,            kWord,  kCell,  kCell,  kWord)  \
  X(regex_match,            kWord,  kBytes, kTable, kNone)  \
  X(map_case,               kBytes, kBytes, kTable, kNone)  \
  X(concatenate,            kBytes, kBytes, kBytes, kNone)  \
  X(text_position,          kWord,  kBytes, kBytes, kNone)  \
  X(text_part,              kBytes, kBytes, kBytes, kWord)  \
  X(text_replace,           kBytes, kBytes, kBytes, kBytes) \
  X(text_trim,              kBytes, kBytes, kBytes, kNone)  \
  X(text_to_integer,        kWord,  kBytes, kNone,  kNone)  \
  X(text_to_wide,           kCell,  kBytes, kNone,  kNone)  \
  X(text_to_boolean,        kWord,  kBytes, kNone,  kNone)  \
  X(text_to_uuid,           kCell,  kBytes, kNone,  kNone)  \
  X(text_to_timestamp,      kWord,  kBytes, kTable, kNone)  \
  X(wide_to_text,           kBytes, kCell,  kNone,  kNone)  \
  X(uuid_to_text,           kBytes, kBytes, kNone,  kNone)  \
  X(jsonb_path,             kBytes, kBytes, kTexts, kNone)  \
  X(jsonb_exists,           kWord,  kBytes, kBytes, kNone)  \
  X(jsonb_contains,         kWord,  kBytes, kBytes, kNone)  \
  X(jsonb_differ,           kWord,  kBytes, kBytes, kNone)  \
  X(jsonb_to_wide,          kCell,  kBytes, kNone,  kNone)  \
  X(jsonb_to_boolean,       kWord,  kBytes, kNone,  kNone)  \
  X(array_overlap,          kWord,  kBytes, kBytes, kNone)  \
  X(array_contains,         kWord,  kBytes, kBytes, kNone)  \
  X(array_count,            kWord,  kBytes, kNone,  kNone)  \
  X(inet_compare,           kWord,  kBytes, kBytes, kNone)  \
  X(inet_relation,          kWord,  kBytes, kBytes, kNone)

// These decide for themselves what NULL and poison mean.
#define MILLRACE_LENIENT_OPERATORS(X)                           \
  X(logical_and,    kWord,     kWord,     kWord,     kNone)     \
  X(logical_or,     kWord,     kWord,     kWord,     kNone)     \
  X(is_null,        kWord,     kAnything, kNone,     kNone)     \
  X(coalesce,       kAnything, kAnything, kAnything, kNone)     \
  X(choose,         kAnything, kWord,     kAnything, kAnything) \
  X(among_words,    kWord,     kWord,     kTable,    kNone)     \
  X(among_texts,    kWord,     kBytes,    kTexts,    kNone)     \
  X(jsonb_found,    kBytes,    kBytes,    kNone,     kNone)     \
  X(jsonb_text,     kBytes,    kBytes,    kNone,     kNone)     \
  X(array_has_word, kWord,     kWord,     kBytes,    kNone)     \
  X(array_has_text, kWord,     kBytes,    kBytes,    kNone)
// clang-format on

enum class Op : uint8_t {
#define MILLRACE_ENUMERATE(name, ...) name,
  MILLRACE_STRICT_OPERATORS(MILLRACE_ENUMERATE) MILLRACE_LENIENT_OPERATORS(MILLRACE_ENUMERATE)
#undef MILLRACE_ENUMERATE
  // What follows steers rows and computes nothing. `index` is Instruction::index.
  load,    // column `index` of the source row; `immediate` is a Reading. If first is a constant other than 0, only so
           // many bytes of a text are wanted, and a compressed one may end with the character that they end in.
  filter,  // keeps the rows where first `immediate` second, the immediate being one of the six comparisons
  probe,   // finds the first candidate of join `immediate`
  fetch,   // column `index` of the current candidate of join `immediate`
  match,   // applies the kind of join `immediate`, given the residual qual in first
  emit,    // starts an output row
  store,   // writes first as column `index` of the output row in second
  aggregate,  // finds each row's group and updates its accumulators
  // A *fork* is the stretch from `fork` to its `rejoin`, in which rows that have their value drop out. It holds only
  // operators, loads, fetches and other forks, and what it computes is lost at its end, but for the fork's own result.
  fork,
  settle,  // rows whose first is poison, or is of the Truths in `immediate`, drop out. The fork's result, in third, is
           // then that poison or second. `index` is the number of the rejoin.
  rejoin,  // first is the result for the rows that are left, and all rows go on

  // Drops rows that at least Program::leader_count others come before, when sorted by first. `immediate` is its Order,
  // and `index` a set of Direction flags.
  contend,
  // What PostgreSQL has answered to question `index`. Rows whose first is not kUnfit keep that instead. It may be in a
  // fork.
  recall,
};

// What a load gives of its column.
enum class Reading : uint8_t {
  kValue,
  kPresence,  // 1, or NULL
  kStored,    // a Form::kPayload as a varlena, which from a page may be compressed or out of line
};

enum Direction : uint8_t { kDescending = 1, kNullsFirst = 2 };

// Any word but 0 and NULL is true.
enum Truths : uint8_t { kIfTrue = 1, kIfFalse = 2, kIfNull = 4 };

struct Signature {
  Shape result;
  Shape operands[3];
};

inline constexpr Signature kSignatures[] = {
#define MILLRACE_SIGN(name, result, a, b, c) {Shape::result, {Shape::a, Shape::b, Shape::c}},
    MILLRACE_STRICT_OPERATORS(MILLRACE_SIGN) MILLRACE_LENIENT_OPERATORS(MILLRACE_SIGN)
#undef MILLRACE_SIGN
};

constexpr bool is_scalar(Op op) { return op < Op::load; }
constexpr bool is_comparison(Op op) { return op <= Op::greater_equal; }
constexpr const Signature& signature_of(Op op) { return kSignatures[static_cast<int>(op)]; }

// Whether it may take much longer than one pass over its operands' bytes does.
MILLRACE_SHARED constexpr bool is_lengthy(Op op) {
  return op == Op::like || op == Op::jsonb_text || (op >= Op::regex_match && op <= Op::text_trim) ||
         (op >= Op::jsonb_path && op <= Op::jsonb_contains) || op == Op::array_overlap || op == Op::array_contains;
}

constexpr bool writes_to_arena(Op op) {
  return op == Op::timestamp_format || op == Op::map_case || op == Op::concatenate || op == Op::text_replace ||
         op == Op::wide_to_text || op == Op::uuid_to_text || op == Op::jsonb_path || op == Op::jsonb_text;
}

// Immediates. Integer operators take the result's width in bits, and text operators 1 for UTF-8.
enum class Rounding : uint8_t { kNearest, kTowardZero, kDown, kUp };

enum class TimeField : uint8_t {
  kMicrosecond,  // of the minute, as a field; `second` is the same number at another scale
  kMillisecond,
  kSecond,
  kMinute,
  kHour,
  kDay,
  kWeek,
  kMonth,
  kQuarter,
  kYear,
  kDecade,
  kCentury,
  kMillennium,
  kDayOfWeek,
  kIsoDayOfWeek,
  kDayOfYear,
  kIsoYear,
  kEpoch,  // in microseconds
};

enum TrimFlags : uint8_t { kTrimUtf8 = 1, kTrimStart = 2, kTrimEnd = 4 };
enum class Subnet : uint8_t { kWithin, kWithinOrEqual, kOverlaps };
enum class TimeText : uint8_t { kDate, kTimestamp, kTimestamptz };
// For jsonb_contains: below the top of a document, an array does not contain a scalar.
inline constexpr int kBelowTop = 1;
// The operators on arrays take the length of an element, or this.
inline constexpr int kVarlenaElements = 0;

}  // namespace millrace
