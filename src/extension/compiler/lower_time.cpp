// Lowerings of functions of dates, times and intervals.

#include "extension/compiler/lowerings.h"
#include "extension/compiler/time_format.h"
#include "extension/compiler/zones.h"

extern "C" {
#include "datatype/timestamp.h"
#include "parser/scansup.h"

#include "utils/datetime.h"
}

namespace millrace::lower {
namespace {

constexpr Repr kIntervalRepr{Repr::kInterval};

Value zone_of(Builder& builder, Moment moment) {
  return moment == kTimestamptz ? session_zone(builder) : no_zone(builder);
}

// By way of a timestamp without time zone.
Value convert(Builder& builder, Value value, Moment from, Moment to) {
  if (from == to) return value;
  if (from == kDate) value = builder.apply(Op::date_to_timestamp, kBigint, {value});
  if (from == kTimestamptz) value = builder.apply(Op::timestamp_to_local, kBigint, {value, zone_of(builder, from)});
  if (to == kTimestamptz) return builder.apply(Op::timestamp_to_utc, kBigint, {value, zone_of(builder, to)});
  if (to == kTimestamp) return value;
  return builder.apply(to == kDate ? Op::timestamp_to_date : Op::timestamp_to_time, kBigint, {value});
}

Moment first_of(const Function& function) { return static_cast<Moment>(function.detail & 15); }
Moment second_of(const Function& function) { return static_cast<Moment>(function.detail >> 4); }

// `special` admits the names that extract knows and date_trunc does not.
std::optional<TimeField> field_named(const Builder& builder, Value name, bool special) {
  const std::optional<Bytes> text = builder.bytes_of(name);
  if (!text || text->size >= NAMEDATALEN) return std::nullopt;
  char* lower = downcase_truncate_identifier(as<const char>(text->data), static_cast<int>(text->size), false);
  int code = 0;
  int type = DecodeUnits(0, lower, &code);
  if (type == UNKNOWN_FIELD && special) type = DecodeSpecial(0, lower, &code);
  if (type == RESERV && code == DTK_EPOCH) return TimeField::kEpoch;
  constexpr int kCodes[] = {DTK_MICROSEC,   DTK_MILLISEC, DTK_SECOND,  DTK_MINUTE, DTK_HOUR,   DTK_DAY,
                            DTK_WEEK,       DTK_MONTH,    DTK_QUARTER, DTK_YEAR,   DTK_DECADE, DTK_CENTURY,
                            DTK_MILLENNIUM, DTK_DOW,      DTK_ISODOW,  DTK_DOY,    DTK_ISOYEAR};
  const auto* found = std::ranges::find(kCodes, code);
  if (type != UNITS || found == std::end(kCodes)) return std::nullopt;
  return static_cast<TimeField>(found - kCodes);
}

bool has_field(Moment moment, TimeField field) {
  using enum TimeField;
  if (moment == kDate) return field > kHour;
  if (moment == kTime) return field <= kHour || field == kEpoch;
  return moment != kInterval || field <= kDay || field == kMonth || field == kYear || field == kEpoch;
}

// Days lie between a date and the timestamps next to its midnight, so `date op constant` needs no conversion of the
// dates, and the cache can skip ranges by it.
Value compare_date_with_constant(Builder& builder, Op op, Value date, Word timestamp) {
  const Word rest = timestamp % USECS_PER_DAY;
  const Word floor = timestamp / USECS_PER_DAY - (rest < 0);
  if (rest != 0) op = op == Op::less ? Op::less_equal : op == Op::greater_equal ? Op::greater : op;
  return builder.apply(op, kBoolean, {date, builder.constant(floor)});
}

}  // namespace

Value time_cast(const Function& function, const Call& call) {
  return convert(call.builder, call.arguments[0], first_of(function), second_of(function)).as(call.result);
}

Value time_comparison(const Function& function, const Call& call) {
  Builder& builder = call.builder;
  const Moment common = std::max(first_of(function), second_of(function));
  const Word known = builder.word_of(call.arguments[1]).value_or(kUnfit);
  if (second_of(function) == kTimestamp && common == kTimestamp && function.op >= Op::less && !is_special(known) &&
      IS_VALID_TIMESTAMP(known)) {
    return compare_date_with_constant(builder, function.op, call.arguments[0], known);
  }
  return builder.apply(function.op, kBoolean,
                       {convert(builder, call.arguments[0], first_of(function), common),
                        convert(builder, call.arguments[1], second_of(function), common)});
}

Value time_arithmetic(const Function& function, const Call& call) {
  Builder& builder = call.builder;
  const Moment moment = first_of(function);
  const Value step = function.op == Op::add ? call.arguments[1]
                                            : builder.apply(Op::interval_negate, kIntervalRepr, {call.arguments[1]});
  if (moment == kTime || moment == kInterval) {
    return builder.apply(moment == kTime ? Op::time_add : Op::interval_add, call.result, {call.arguments[0], step});
  }
  const Value start = convert(builder, call.arguments[0], moment, std::max(moment, kTimestamp));
  return builder.apply(Op::timestamp_add, call.result, {start, step, zone_of(builder, moment)});
}

Value extract(const Function& function, const Call& call) {
  using enum TimeField;
  Builder& builder = call.builder;
  const Moment moment = first_of(function);
  const std::optional<TimeField> field = field_named(builder, call.arguments[0], true);
  if (!field || !has_field(moment, *field)) return {};

  Value value = call.arguments[1];
  if (moment == kDate || (moment == kTimestamptz && field != kEpoch))
    value = convert(builder, value, moment, kTimestamp);
  if (moment == kTime && field == kHour) {
    value = builder.apply(Op::divide, kBigint, {value, builder.constant(USECS_PER_HOUR)}, 64);  // 24:00 is a time
  } else if (moment != kTime || field != kEpoch) {
    value = builder.apply(moment == kInterval ? Op::interval_field : Op::timestamp_field, kBigint, {value},
                          static_cast<int>(*field));
  }
  uint8_t scale = field == kMillisecond ? 3 : field == kSecond || field == kEpoch ? 6 : 0;
  if (moment == kDate && std::exchange(scale, 0) != 0) {
    value = builder.apply(Op::divide, kBigint, {value, builder.constant(USECS_PER_SEC)}, 64);
  }
  if (call.result.is_numeric()) return value.as({Repr::kDecimal, scale});

  // date_part() rounds a timestamp's epoch once, and other fractions more than once.
  if (scale != 0 && (field != kEpoch || moment == kInterval)) return {};
  value = builder.apply(Op::integer_to_float, call.result, {value}, 64);
  return scale == 0 ? value : builder.apply(Op::float_divide, call.result, {value, builder.constant(float_word(1e6))});
}

Value date_trunc(const Function& function, const Call& call) {
  const std::optional<TimeField> field = field_named(call.builder, call.arguments[0], false);
  if (!field || field > TimeField::kMillennium) return {};
  const Value zone = call.arguments.size() == 3 ? zone_named(call.builder, call.arguments[2])
                                                : zone_of(call.builder, first_of(function));
  return call.builder.apply(Op::timestamp_truncate, call.result, {call.arguments[1], zone}, static_cast<int>(*field));
}

Value at_time_zone(const Function& function, const Call& call) {
  return call.builder.apply(function.op, call.result, {call.arguments[1], zone_named(call.builder, call.arguments[0])});
}

Value to_char(const Function& function, const Call& call) {
  const std::optional<Bytes> format = call.builder.bytes_of(call.arguments[1]);
  if (!format) return {};
  return format_time(call.builder, convert(call.builder, call.arguments[0], first_of(function), kTimestamp), *format);
}

Value from_epoch(const Function& /*function*/, const Call& call) {
  Builder& builder = call.builder;
  constexpr double kEpoch = double{POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE} * SECS_PER_DAY;
  const Value seconds =
      builder.apply(Op::float_subtract, kBigint, {call.arguments[0], builder.constant(float_word(kEpoch))});
  const Value micros =
      builder.apply(Op::float_multiply, kBigint, {seconds, builder.constant(float_word(USECS_PER_SEC))});
  // So few bits keep it from being taken for an infinity, and the conversion checks the rest of its range.
  return builder.apply(Op::timestamp_to_local, call.result,
                       {builder.apply(Op::float_to_integer, kBigint, {micros}, 63), no_zone(builder)});
}

}  // namespace millrace::lower
