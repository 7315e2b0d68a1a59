#include "extension/compiler/functions.h"

#include "extension/compiler/lowerings.h"

extern "C" {
#include "utils/fmgroids.h"
}

namespace millrace {
namespace {

using namespace lower;
using enum Op;
using enum Order;
using enum Coverage;

template <class Enum>
constexpr int number(Enum value) {
  return static_cast<int>(value);
}

// clang-format off
#define EQUALITY(prefix, suffix, lowering, detail)                     \
  {prefix##EQ##suffix, lowering, Op::equal, number(detail)},           \
  {prefix##NE##suffix, lowering, not_equal, number(detail)}
#define INEQUALITY(prefix, suffix, lowering, detail)                   \
  {prefix##LT##suffix, lowering, less, number(detail)},                \
  {prefix##LE##suffix, lowering, less_equal, number(detail)},          \
  {prefix##GT##suffix, lowering, greater, number(detail)},             \
  {prefix##GE##suffix, lowering, greater_equal, number(detail)}
#define COMPARISONS(prefix, order)                                     \
  EQUALITY(prefix, , comparison, order), INEQUALITY(prefix, , comparison, order)
#define TIME_COMPARISONS(prefix, suffix, first, second)                \
  EQUALITY(prefix, suffix, time_comparison, moments(first, second)),   \
  INEQUALITY(prefix, suffix, time_comparison, moments(first, second))
#define INTEGERS(prefix)                                               \
  COMPARISONS(prefix, kWord), {prefix##PL, integer, add}, {prefix##MI, integer, subtract}, \
  {prefix##MUL, integer, multiply}, {prefix##DIV, integer, divide}
#define ONE_INTEGER(prefix)                                            \
  INTEGERS(prefix), {prefix##MOD, integer, modulo}, {prefix##UM, integer, negate}, {prefix##UP, identity}, \
  {prefix##ABS, integer, absolute}, {prefix##AND, plain, bit_and}, {prefix##OR, plain, bit_or}
#define FLOATS(prefix)                                                 \
  COMPARISONS(prefix, kFloat), {prefix##PL, floating, float_add}, {prefix##MI, floating, float_subtract}, \
  {prefix##MUL, floating, float_multiply}, {prefix##DIV, floating, float_divide}
#define ONE_FLOAT(prefix)                                              \
  FLOATS(prefix), {prefix##UM, plain, float_negate}, {prefix##UP, identity}, {prefix##ABS, plain, float_absolute}

#define TRIMS(prefix, ends) {prefix##_TEXT, trim, {}, ends}, {prefix##_TEXT_TEXT, trim, {}, ends, kMostValues}
#define MATCHES(prefix)                                                                                             \
  {prefix##ICLIKE, ilike, {}, 0, kMostValues}, {prefix##ICNLIKE, ilike, {}, kNegated, kMostValues},                 \
  {prefix##REGEXEQ, regex, {}, 0, kMostValues}, {prefix##REGEXNE, regex, {}, kNegated, kMostValues},                \
  {prefix##ICREGEXEQ, regex, {}, kCaseless, kMostValues}, {prefix##ICREGEXNE, regex, {}, kCaseless | kNegated, kMostValues}

constexpr Function kUnsorted[] = {
  COMPARISONS(F_BOOL, kWord), EQUALITY(F_OID, , comparison, kWord), EQUALITY(F_CHAR, , comparison, kWord),
  EQUALITY(F_ENUM_, , comparison, kWord), COMPARISONS(F_UUID_, kBytes), {F_INT4_BOOL, identity},

  ONE_INTEGER(F_INT2), ONE_INTEGER(F_INT4), ONE_INTEGER(F_INT8),
  INTEGERS(F_INT24), INTEGERS(F_INT42), INTEGERS(F_INT28), INTEGERS(F_INT82), INTEGERS(F_INT48), INTEGERS(F_INT84),
  {F_ABS_INT2, integer, absolute}, {F_ABS_INT4, integer, absolute}, {F_ABS_INT8, integer, absolute},
  {F_MOD_INT2_INT2, integer, modulo}, {F_MOD_INT4_INT4, integer, modulo}, {F_MOD_INT8_INT8, integer, modulo},
  {F_INT4_INT2, identity}, {F_INT8_INT2, identity}, {F_INT8_INT4, identity},
  {F_INT2_INT4, integer, narrow}, {F_INT2_INT8, integer, narrow}, {F_INT4_INT8, integer, narrow},

  ONE_FLOAT(F_FLOAT4), ONE_FLOAT(F_FLOAT8), FLOATS(F_FLOAT48), FLOATS(F_FLOAT84),
  {F_ABS_FLOAT4, plain, float_absolute}, {F_ABS_FLOAT8, plain, float_absolute},
  {F_ROUND_FLOAT8, plain, float_round, number(Rounding::kNearest)},
  {F_TRUNC_FLOAT8, plain, float_round, number(Rounding::kTowardZero)},
  {F_FLOOR_FLOAT8, plain, float_round, number(Rounding::kDown)},
  {F_CEIL_FLOAT8, plain, float_round, number(Rounding::kUp)},
  {F_CEILING_FLOAT8, plain, float_round, number(Rounding::kUp)},
  {F_FLOAT8_FLOAT4, identity}, {F_FLOAT4_FLOAT8, plain, float_narrow},
  {F_FLOAT4_INT2, integer, integer_to_float}, {F_FLOAT4_INT4, integer, integer_to_float},
  {F_FLOAT4_INT8, integer, integer_to_float}, {F_FLOAT8_INT2, integer, integer_to_float},
  {F_FLOAT8_INT4, integer, integer_to_float}, {F_FLOAT8_INT8, integer, integer_to_float},
  {F_INT2_FLOAT4, integer, float_to_integer}, {F_INT2_FLOAT8, integer, float_to_integer},
  {F_INT4_FLOAT4, integer, float_to_integer}, {F_INT4_FLOAT8, integer, float_to_integer},
  {F_INT8_FLOAT4, integer, float_to_integer}, {F_INT8_FLOAT8, integer, float_to_integer},

  COMPARISONS(F_NUMERIC_, Order::kWide),
  {F_NUMERIC_ADD, numeric, wide_add}, {F_NUMERIC_SUB, numeric, wide_subtract},
  {F_NUMERIC_MUL, numeric, wide_multiply}, {F_NUMERIC_DIV, numeric, wide_divide},
  {F_NUMERIC_MOD, numeric, wide_modulo}, {F_MOD_NUMERIC_NUMERIC, numeric, wide_modulo},
  {F_NUMERIC_UMINUS, numeric, wide_negate}, {F_NUMERIC_UPLUS, identity},
  {F_NUMERIC_ABS, numeric, wide_absolute}, {F_ABS_NUMERIC, numeric, wide_absolute},
  {F_ROUND_NUMERIC_INT4, numeric_round, wide_round, number(Rounding::kNearest)},
  {F_TRUNC_NUMERIC_INT4, numeric_round, wide_round, number(Rounding::kTowardZero)},
  {F_FLOOR_NUMERIC, numeric_round, wide_round, number(Rounding::kDown)},
  {F_CEIL_NUMERIC, numeric_round, wide_round, number(Rounding::kUp)},
  {F_CEILING_NUMERIC, numeric_round, wide_round, number(Rounding::kUp)},
  {F_NUMERIC_NUMERIC_INT4, lower::numeric_typmod},
  {F_NUMERIC_INT2, numeric_from_integer}, {F_NUMERIC_INT4, numeric_from_integer}, {F_NUMERIC_INT8, numeric_from_integer},
  {F_NUMERIC_FLOAT4, plain, float_to_wide, 6}, {F_NUMERIC_FLOAT8, plain, float_to_wide, 15},
  {F_INT2_NUMERIC, numeric_cast, wide_to_integer}, {F_INT4_NUMERIC, numeric_cast, wide_to_integer},
  {F_INT8_NUMERIC, numeric_cast, wide_to_integer},
  {F_FLOAT4_NUMERIC, numeric_cast, wide_to_float}, {F_FLOAT8_NUMERIC, numeric_cast, wide_to_float},

  EQUALITY(F_TEXT, , comparison, kBytes), INEQUALITY(F_TEXT_, , comparison, kBytes),
  COMPARISONS(F_BPCHAR, kPadded), COMPARISONS(F_BYTEA, kBytes), {F_TEXT_BPCHAR, plain, trim_padding},
  {F_TEXTLIKE, lower::text, like, kCharacters | kCollated}, {F_TEXTNLIKE, lower::text, like, kCharacters | kCollated | kNegated},
  {F_BPCHARLIKE, lower::text, like, kCharacters | kCollated}, {F_BPCHARNLIKE, lower::text, like, kCharacters | kCollated | kNegated},
  {F_BYTEALIKE, lower::text, like}, {F_BYTEANLIKE, lower::text, like, kNegated},
  {F_STARTS_WITH, lower::text, starts_with, kCollated},
  {F_LENGTH_TEXT, lower::text, text_length, kCharacters}, {F_LENGTH_BPCHAR, lower::text, text_length, kCharacters | kTrimmed},
  {F_CHAR_LENGTH_TEXT, lower::text, text_length, kCharacters}, {F_CHAR_LENGTH_BPCHAR, lower::text, text_length, kCharacters | kTrimmed},
  {F_CHARACTER_LENGTH_TEXT, lower::text, text_length, kCharacters},
  {F_CHARACTER_LENGTH_BPCHAR, lower::text, text_length, kCharacters | kTrimmed},
  {F_OCTET_LENGTH_TEXT, lower::text, text_length}, {F_OCTET_LENGTH_BPCHAR, lower::text, text_length},
  {F_OCTET_LENGTH_BYTEA, lower::text, text_length}, {F_LENGTH_BYTEA, lower::text, text_length},
  {F_SUBSTRING_TEXT_INT4, lower::text, text_from, kCharacters}, {F_SUBSTRING_TEXT_INT4_INT4, lower::text, text_from_for, kCharacters},
  {F_SUBSTR_TEXT_INT4, lower::text, text_from, kCharacters}, {F_SUBSTR_TEXT_INT4_INT4, lower::text, text_from_for, kCharacters},
  {F_SUBSTRING_BYTEA_INT4, lower::text, text_from}, {F_SUBSTRING_BYTEA_INT4_INT4, lower::text, text_from_for},
  {F_SUBSTR_BYTEA_INT4, lower::text, text_from}, {F_SUBSTR_BYTEA_INT4_INT4, lower::text, text_from_for},
  {F_STRPOS, lower::text, text_position, kCharacters | kCollated}, {F_POSITION_TEXT_TEXT, lower::text, text_position, kCharacters | kCollated},
  {F_SPLIT_PART, lower::text, text_part, kCharacters | kCollated}, {F_REPLACE, lower::text, text_replace, kCharacters | kCollated},
  {F_TEXTCAT, plain, concatenate}, {F_BYTEACAT, plain, concatenate}, {F_CONCAT, concat},
  {F_TEXT_BOOL, text_of_boolean}, {F_VARCHAR_VARCHAR_INT4_BOOL, varchar_typmod},
  TRIMS(F_BTRIM, kTrimStart | kTrimEnd), TRIMS(F_LTRIM, kTrimStart), TRIMS(F_RTRIM, kTrimEnd),
  {F_LOWER_TEXT, change_case, {}, 0, kMostValues}, {F_UPPER_TEXT, change_case, {}, 1, kMostValues},
  MATCHES(F_TEXT), MATCHES(F_BPCHAR), {F_REGEXP_LIKE_TEXT_TEXT, regex, {}, 0, kMostValues},
  {F_LEFT, lower::text, text_left, kCharacters}, {F_RIGHT, lower::text, text_right, kCharacters},

  COMPARISONS(F_DATE_, kWord), COMPARISONS(F_TIME_, kWord), COMPARISONS(F_INTERVAL_, Order::kInterval),
  COMPARISONS(F_TIMESTAMP_, kWord), COMPARISONS(F_TIMESTAMPTZ_, kWord),
  TIME_COMPARISONS(F_DATE_, _TIMESTAMP, kDate, kTimestamp), TIME_COMPARISONS(F_TIMESTAMP_, _DATE, kTimestamp, kDate),
  TIME_COMPARISONS(F_DATE_, _TIMESTAMPTZ, kDate, kTimestamptz), TIME_COMPARISONS(F_TIMESTAMPTZ_, _DATE, kTimestamptz, kDate),
  TIME_COMPARISONS(F_TIMESTAMP_, _TIMESTAMPTZ, kTimestamp, kTimestamptz),
  TIME_COMPARISONS(F_TIMESTAMPTZ_, _TIMESTAMP, kTimestamptz, kTimestamp),
  {F_TIMESTAMP_DATE, time_cast, {}, moments(kDate, kTimestamp)}, {F_TIMESTAMPTZ_DATE, time_cast, {}, moments(kDate, kTimestamptz)},
  {F_DATE_TIMESTAMP, time_cast, {}, moments(kTimestamp, kDate)}, {F_DATE_TIMESTAMPTZ, time_cast, {}, moments(kTimestamptz, kDate)},
  {F_TIME_TIMESTAMP, time_cast, {}, moments(kTimestamp, kTime)}, {F_TIME_TIMESTAMPTZ, time_cast, {}, moments(kTimestamptz, kTime)},
  {F_TIMESTAMPTZ_TIMESTAMP, time_cast, {}, moments(kTimestamp, kTimestamptz)},
  {F_TIMESTAMP_TIMESTAMPTZ, time_cast, {}, moments(kTimestamptz, kTimestamp)},
  {F_DATE_PLI, plain, date_add_days}, {F_DATE_MII, plain, date_add_days, 1}, {F_DATE_MI, plain, date_subtract},
  {F_TIMESTAMP_MI, plain, timestamp_subtract}, {F_TIMESTAMPTZ_MI, plain, timestamp_subtract},
  {F_TIME_MI_TIME, plain, time_subtract}, {F_INTERVAL_UM, plain, interval_negate},
  {F_DATE_PL_INTERVAL, time_arithmetic, add, kDate}, {F_DATE_MI_INTERVAL, time_arithmetic, subtract, kDate},
  {F_TIMESTAMP_PL_INTERVAL, time_arithmetic, add, kTimestamp}, {F_TIMESTAMP_MI_INTERVAL, time_arithmetic, subtract, kTimestamp},
  {F_TIMESTAMPTZ_PL_INTERVAL, time_arithmetic, add, kTimestamptz},
  {F_TIMESTAMPTZ_MI_INTERVAL, time_arithmetic, subtract, kTimestamptz},
  {F_TIME_PL_INTERVAL, time_arithmetic, add, kTime}, {F_TIME_MI_INTERVAL, time_arithmetic, subtract, kTime},
  {F_INTERVAL_PL, time_arithmetic, add, lower::kInterval}, {F_INTERVAL_MI, time_arithmetic, subtract, lower::kInterval},
  {F_EXTRACT_TEXT_DATE, extract, {}, kDate}, {F_EXTRACT_TEXT_TIME, extract, {}, kTime},
  {F_EXTRACT_TEXT_TIMESTAMP, extract, {}, kTimestamp}, {F_EXTRACT_TEXT_TIMESTAMPTZ, extract, {}, kTimestamptz},
  {F_EXTRACT_TEXT_INTERVAL, extract, {}, lower::kInterval}, {F_DATE_PART_TEXT_INTERVAL, extract, {}, lower::kInterval},
  {F_DATE_PART_TEXT_TIMESTAMP, extract, {}, kTimestamp}, {F_DATE_PART_TEXT_TIMESTAMPTZ, extract, {}, kTimestamptz},
  {F_DATE_PART_TEXT_TIME, extract, {}, kTime},
  {F_DATE_TRUNC_TEXT_TIMESTAMP, date_trunc, {}, kTimestamp}, {F_DATE_TRUNC_TEXT_TIMESTAMPTZ, date_trunc, {}, kTimestamptz},
  {F_DATE_TRUNC_TEXT_TIMESTAMPTZ_TEXT, date_trunc, {}, kTimestamptz, kMostValues},
  {F_TIMEZONE_TEXT_TIMESTAMPTZ, at_time_zone, timestamp_to_local, 0, kMostValues},
  {F_TIMEZONE_TEXT_TIMESTAMP, at_time_zone, timestamp_to_utc, 0, kMostValues},
  {F_DATE_BIN_INTERVAL_TIMESTAMP_TIMESTAMP, plain, timestamp_bin, 0, kMostValues},
  {F_DATE_BIN_INTERVAL_TIMESTAMPTZ_TIMESTAMPTZ, plain, timestamp_bin, 0, kMostValues},
  {F_TO_CHAR_TIMESTAMP_TEXT, to_char, {}, kTimestamp, kMostValues}, {F_TO_CHAR_TIMESTAMPTZ_TEXT, to_char, {}, kTimestamptz, kMostValues},
  {F_TO_TIMESTAMP_FLOAT8, from_epoch, {}, 0, kMostValues},
  {F_INTERVAL_MUL, plain, interval_multiply}, {F_MUL_D_INTERVAL, swapped, interval_multiply}, {F_INTERVAL_DIV, plain, interval_divide},

  {F_SQRT_FLOAT8, plain, float_root}, {F_DSQRT, plain, float_root}, {F_SQRT_NUMERIC, numeric, wide_root, 0, kMostValues},
  {F_SIGN_FLOAT8, plain, float_sign}, {F_SIGN_NUMERIC, numeric_sign},
  {F_WIDTH_BUCKET_FLOAT8_FLOAT8_FLOAT8_INT4, bucket, float_bucket, 0, kMostValues},
  {F_WIDTH_BUCKET_NUMERIC_NUMERIC_NUMERIC_INT4, bucket, wide_bucket, 0, kMostValues},

  {F_JSONB_OBJECT_FIELD, jsonb_field, jsonb_found}, {F_JSONB_OBJECT_FIELD_TEXT, jsonb_field, jsonb_text},
  {F_JSONB_ARRAY_ELEMENT, jsonb_element, jsonb_found}, {F_JSONB_ARRAY_ELEMENT_TEXT, jsonb_element, jsonb_text},
  {F_JSONB_EXTRACT_PATH, jsonb_extract, jsonb_found}, {F_JSONB_EXTRACT_PATH_TEXT, jsonb_extract, jsonb_text},
  {F_JSONB_EXISTS, plain, jsonb_exists}, {F_JSONB_EXISTS_ANY, jsonb_keys, logical_or}, {F_JSONB_EXISTS_ALL, jsonb_keys, logical_and},
  {F_JSONB_CONTAINS, jsonb_containment, {}, 0}, {F_JSONB_CONTAINED, jsonb_containment, {}, 1},
  {F_JSONB_EQ, by_side, Op::equal, number(jsonb_differ), kMostValues}, {F_JSONB_NE, by_side, not_equal, number(jsonb_differ), kMostValues},
  {F_NUMERIC_JSONB, plain, jsonb_to_wide, 0, kMostValues}, {F_BOOL_JSONB, plain, jsonb_to_boolean, 0, kMostValues},
  {F_INT2_JSONB, jsonb_cast, wide_to_integer, 0, kMostValues}, {F_INT4_JSONB, jsonb_cast, wide_to_integer, 0, kMostValues},
  {F_INT8_JSONB, jsonb_cast, wide_to_integer, 0, kMostValues}, {F_FLOAT4_JSONB, jsonb_cast, wide_to_float, 0, kMostValues},
  {F_FLOAT8_JSONB, jsonb_cast, wide_to_float, 0, kMostValues},

  {F_ARRAYOVERLAP, arrays, array_overlap}, {F_ARRAYCONTAINS, arrays, array_contains}, {F_ARRAYCONTAINED, arrays, array_contains, 1},
  {F_CARDINALITY, plain, array_count},

  EQUALITY(F_NETWORK_, , comparison, kBytes), INEQUALITY(F_NETWORK_, , by_side, inet_compare),
  {F_NETWORK_SUB, plain, inet_relation, number(Subnet::kWithin)}, {F_NETWORK_SUBEQ, plain, inet_relation, number(Subnet::kWithinOrEqual)},
  {F_NETWORK_SUP, swapped, inet_relation, number(Subnet::kWithin)}, {F_NETWORK_SUPEQ, swapped, inet_relation, number(Subnet::kWithinOrEqual)},
  {F_NETWORK_OVERLAP, plain, inet_relation, number(Subnet::kOverlaps)},
};
// clang-format on

constexpr auto kFunctions = [] {
  std::array sorted = std::to_array(kUnsorted);
  std::ranges::sort(sorted, {}, &Function::oid);
  return sorted;
}();

static_assert(std::ranges::adjacent_find(kFunctions, {}, &Function::oid) == kFunctions.end());

}  // namespace

const Function* find_function(Oid oid) {
  const Function* found = std::ranges::lower_bound(kFunctions, oid, {}, &Function::oid);
  return found != kFunctions.end() && found->oid == oid ? found : nullptr;
}

std::span<const Function> all_functions() { return kFunctions; }

}  // namespace millrace
