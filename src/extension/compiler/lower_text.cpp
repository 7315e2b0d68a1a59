// Lowerings of the functions that match text by a collation, make new text, or cast to and from it.
#include "extension/compiler/automaton.h"
#include "extension/compiler/case_map.h"
#include "extension/compiler/lowerings.h"
#include "extension/compiler/time_format.h"
#include "extension/compiler/zones.h"

extern "C" {
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
}

namespace millrace::lower {
namespace {

constexpr Repr kText{Repr::kText};

bool is_utf8() { return GetDatabaseEncoding() == PG_UTF8; }
bool knows_characters() { return is_utf8() || pg_database_encoding_max_length() == 1; }
bool is_text(Oid type) { return type == TEXTOID || type == VARCHAROID || type == UNKNOWNOID; }

Bytes bytes_of(std::string_view text) { return {as<const uint8_t>(text.begin()), static_cast<uint32_t>(text.size())}; }
Value text_constant(Builder& builder, std::string_view text) {
  return builder.constant(Encoded{0, bytes_of(text)}, kText);
}

Value negated_if(const Function& function, Builder& builder, Value test) {
  return (function.detail & kNegated) != 0 ? builder.apply(Op::logical_not, kBoolean, {test}) : test;
}

Value in_case(Builder& builder, Value text, Oid collation, bool to_upper) {
  constexpr size_t kUsualMapBytes = 16 << 10;
  if (!knows_characters() || !OidIsValid(collation)) return {};
  const Value map = builder.is_only_planned ? builder.unfilled_table(Shape::kTable, kUsualMapBytes)
                                            : builder.table(case_map(collation, to_upper));
  return builder.apply(Op::map_case, kText, {text, map}, is_utf8());
}

Value to_text(Builder& builder, Value value, Oid type) {
  if (is_text(type)) return value;
  switch (type) {
    case INT2OID:
    case INT4OID:
    case INT8OID: return builder.apply(Op::wide_to_text, kText, {builder.to_wide(value.as({Repr::kDecimal}))});
    case NUMERICOID: return builder.apply(Op::wide_to_text, kText, {builder.to_wide(value)});
    case UUIDOID: return builder.apply(Op::uuid_to_text, kText, {value});
    case DATEOID:
      if (DateStyle != USE_ISO_DATES) return {};
      return format_time(builder, builder.apply(Op::date_to_timestamp, kBigint, {value}), bytes_of("YYYY-MM-DD"));
    default: return {};
  }
}

Value from_text(Builder& builder, Value text, Oid type) {
  const Repr repr = repr_of(type, -1);
  const auto as_time = [&](TimeText kind) {
    const Value zone = kind == TimeText::kTimestamptz ? session_zone(builder) : no_zone(builder);
    return builder.apply(Op::text_to_timestamp, repr, {text, zone}, static_cast<int>(kind));
  };
  switch (type) {
    case INT2OID:
    case INT4OID:
    case INT8OID: return builder.apply(Op::text_to_integer, repr, {text}, 8 * repr.length);
    case NUMERICOID: return builder.apply(Op::text_to_wide, repr, {text});
    case FLOAT4OID:
    case FLOAT8OID:
      return builder.apply(Op::wide_to_float, repr, {builder.apply(Op::text_to_wide, kWide, {text})},
                           type == FLOAT4OID ? 32 : 64);
    case BOOLOID: return builder.apply(Op::text_to_boolean, repr, {text});
    case UUIDOID: return builder.apply(Op::text_to_uuid, repr, {text});
    case DATEOID: return as_time(TimeText::kDate);
    case TIMESTAMPOID: return as_time(TimeText::kTimestamp);
    case TIMESTAMPTZOID: return as_time(TimeText::kTimestamptz);
    default: return {};
  }
}

}  // namespace

Value change_case(const Function& function, const Call& call) {
  return in_case(call.builder, call.arguments[0], call.collation, function.detail != 0);
}

// In UTF-8, PostgreSQL puts both sides in lower case.
Value ilike(const Function& function, const Call& call) {
  Builder& builder = call.builder;
  if (!is_utf8() || !equals_by_bytes(call.collation)) return {};
  const std::optional<Bytes> known = builder.bytes_of(call.arguments[1]);
  const Value pattern = known && known->size < kMaxBytes / 4
                            ? builder.constant(Encoded{0, millrace::change_case(*known, call.collation, false)}, kText)
                            : in_case(builder, call.arguments[1], call.collation, false);
  const Value text = in_case(builder, call.arguments[0], call.collation, false);
  return negated_if(function, builder, builder.apply(Op::like, kBoolean, {text, pattern}, 1));
}

Value regex(const Function& function, const Call& call) {
  Builder& builder = call.builder;
  const std::optional<Bytes> pattern = builder.bytes_of(call.arguments[1]);
  if (!pattern || !knows_characters() || !equals_by_bytes(call.collation)) return {};
  const std::span words =
      automaton_for({*pattern, call.collation, (function.detail & kCaseless) != 0}, !builder.is_only_planned);
  if (words.empty()) return {};
  return negated_if(function, builder,
                    builder.apply(Op::regex_match, kBoolean, {call.arguments[0], builder.table(words)}, is_utf8()));
}

Value trim(const Function& function, const Call& call) {
  if (!knows_characters()) return {};
  const Value characters = call.arguments.size() == 2 ? call.arguments[1] : text_constant(call.builder, " ");
  return call.builder.apply(Op::text_trim, kText, {call.arguments[0], characters},
                            function.detail | (is_utf8() ? kTrimUtf8 : 0));
}

Value concat(const Function& /*function*/, const Call& call) {
  Builder& builder = call.builder;
  Value whole{};
  for (int i = 0; i < list_length(call.expressions) && !call.is_variadic; ++i) {
    const Value text = to_text(builder, call.arguments[i], call.type_of(i));
    const Value part = builder.apply(Op::coalesce, kText, {text, text_constant(builder, "")});
    whole = i == 0 ? part : builder.apply(Op::concatenate, kText, {whole, part});
  }
  return whole;
}

Value text_of_boolean(const Function& /*function*/, const Call& call) {
  Builder& builder = call.builder;
  const Value value = call.arguments[0];
  const Value unless_true = builder.apply(
      Op::choose, kText,
      {builder.apply(Op::logical_not, kBoolean, {value}), text_constant(builder, "false"), builder.constant(kNull)});
  return builder.apply(Op::choose, kText, {value, text_constant(builder, "true"), unless_true});
}

// Only an explicit cast cuts whatever is too long.
Value varchar_typmod(const Function& /*function*/, const Call& call) {
  Builder& builder = call.builder;
  const Word typmod = builder.word_of(call.arguments[1]).value_or(0);
  if (!knows_characters() || is_special(typmod) || typmod < VARHDRSZ || builder.word_of(call.arguments[2]) != 1)
    return {};
  return builder.apply(Op::text_left, kText, {call.arguments[0], builder.constant(typmod - VARHDRSZ)}, is_utf8());
}

Value via_text(Builder& builder, Value value, Oid from, Oid to) {
  return is_text(to) ? to_text(builder, value, from) : is_text(from) ? from_text(builder, value, to) : Value{};
}

}  // namespace millrace::lower
