// Operators on dates, times, timestamps and intervals. Versions of PostgreSQL differ on infinite intervals and at
// the edges of the ranges, so all of that is handed back.
#pragma once

#include "kernels/calendar.h"
#include "kernels/op_wide.h"

namespace millrace::kernels {

struct Interval {
  Word time;
  Word days;
  Word months;
};

MILLRACE_SHARED Interval interval_at(Word word) {
  const Cell& cell = cell_at(word);
  return {static_cast<Word>(cell.low), static_cast<int32_t>(cell.high), cell.high >> 32};
}

MILLRACE_SHARED bool is_moderate(Interval value) {
  return within_bits(value.time, 62) != kUnfit && within_bits(value.days, 31) != kUnfit &&
         within_bits(value.months, 31) != kUnfit;
}

MILLRACE_SHARED Word put_interval(Interval value, Extra extra) {
  if (!is_moderate(value)) return kUnfit;
  *extra.cell = {static_cast<uint64_t>(value.time), value.months * (Word{1} << 32) | static_cast<uint32_t>(value.days)};
  return bytes_word(extra.cell, sizeof(Cell));
}

// The length by which intervals compare.
MILLRACE_SHARED Int128 span_of(Interval value) {
  return Int128{value.months * 30 + value.days} * kMicrosPerDay + value.time;
}

MILLRACE_SHARED bool is_infinite_date(Word date) { return date == INT32_MIN || date == INT32_MAX; }
MILLRACE_SHARED bool is_infinite_timestamp(Word timestamp) { return timestamp == INT64_MIN || timestamp == INT64_MAX; }

// About 140,000 years either way, less what PostgreSQL lacks before 4713 BC. False for kUnfit too.
MILLRACE_SHARED bool is_ordinary(Word timestamp) {
  return timestamp > (kFirstDay + 2) * kMicrosPerDay && timestamp < Word{1} << 62;
}

MILLRACE_SHARED Word timestamp_at(Word days, Word time) {
  const Word timestamp = checked(Int128{days} * kMicrosPerDay + time, 64);
  return is_ordinary(timestamp) ? timestamp : kUnfit;
}

// The zone's pair that is in force at an instant, or null outside its table. Another pair always follows it.
MILLRACE_SHARED_CALL const Word* zone_period(Word instant, Word zone) {
  const Word* pairs = table_of(zone) + 1;
  Word last = pairs[-1] / 2 - 1;
  if (last < 1 || instant < pairs[0] || instant >= pairs[2 * last]) return nullptr;
  Word first = 0;
  while (last - first > 1) {
    const Word middle = (first + last) / 2;
    (instant < pairs[2 * middle] ? last : first) = middle;
  }
  return pairs + 2 * first;
}

MILLRACE_SHARED bool is_zoneless(Word zone) { return table_of(zone)[0] == 0; }

// POSIX zones may be a week from UTC.
inline constexpr Word kGreatestOffset = 8 * kMicrosPerDay;

MILLRACE_SHARED bool is_offset(Word offset) { return offset > -kGreatestOffset && offset < kGreatestOffset; }

// PostgreSQL's arithmetic, step for step: fractions of a month spill into days, and those of a day into the time.
template <class Scale>
MILLRACE_SHARED Word scale_interval(Interval value, Extra extra, Scale scale) {
  constexpr double kSecondsPerDay = 86'400;
  const auto to_micros = [](double number) { return rint(number * 1e6) / 1e6; };
  const double months = scale(static_cast<double>(value.months));
  const double days = scale(static_cast<double>(value.days));
  const double time = scale(static_cast<double>(value.time));
  if (!is_moderate(value) || !(fabs(months) < 0x1p29 && fabs(days) < 0x1p29 && fabs(time) < 0x1p60)) return kUnfit;
  const double more_days = to_micros((months - trunc(months)) * 30);
  double seconds = to_micros((days - trunc(days) + more_days - trunc(more_days)) * kSecondsPerDay);
  const double spilled = trunc(seconds / kSecondsPerDay);
  seconds -= spilled * kSecondsPerDay;
  return put_interval({static_cast<Word>(rint(time + seconds * 1e6)),
                       static_cast<Word>(trunc(days) + spilled + trunc(more_days)), static_cast<Word>(months)},
                      extra);
}

namespace op {

MILLRACE_SHARED Word date_add_days(Word date, Word days, Extra backwards) {
  if (is_infinite_date(date)) return date;
  const Int128 result = backwards.immediate != 0 ? Int128{date} - days : Int128{date} + days;
  return result >= kFirstDay && result < kEndOfDates ? static_cast<Word>(result) : kUnfit;
}

MILLRACE_SHARED Word date_subtract(Word a, Word b, Extra) {
  return is_infinite_date(a) || is_infinite_date(b) ? kUnfit : checked(Int128{a} - b, 32);
}

MILLRACE_SHARED Word date_to_timestamp(Word date, Extra) {
  if (date >= kFirstDay && date < kEndOfTimestampDays) return date * kMicrosPerDay;
  return date == INT32_MIN ? INT64_MIN : date == INT32_MAX ? INT64_MAX : kUnfit;
}

MILLRACE_SHARED_CALL Word timestamp_to_date(Word timestamp, Extra) {
  if (is_infinite_timestamp(timestamp)) return timestamp < 0 ? INT32_MIN : INT32_MAX;
  return floor_divide(timestamp, kMicrosPerDay);
}

MILLRACE_SHARED_CALL Word timestamp_to_time(Word timestamp, Extra) {
  return is_ordinary(timestamp) ? floor_modulo(timestamp, kMicrosPerDay) : kUnfit;
}

MILLRACE_SHARED_CALL Word timestamp_to_local(Word timestamp, Word zone, Extra) {
  if (is_infinite_timestamp(timestamp)) return timestamp;
  if (!is_ordinary(timestamp)) return kUnfit;
  if (is_zoneless(zone)) return timestamp;
  const Word* period = zone_period(timestamp, zone);
  return period != nullptr && is_offset(period[1]) ? timestamp + period[1] : kUnfit;
}

// As in PostgreSQL, only the first change of offset from a day before counts, even if another follows within hours.
// A local time that this change skips or repeats is the later of the two instants that it could be.
MILLRACE_SHARED_CALL Word timestamp_to_utc(Word local, Word zone, Extra) {
  if (is_infinite_timestamp(local)) return local;
  if (!is_ordinary(local)) return kUnfit;
  if (is_zoneless(zone)) return local;
  const Word* period = zone_period(local - kMicrosPerDay, zone);
  if (period == nullptr || zone_period(local + kGreatestOffset, zone) == nullptr) return kUnfit;
  if (!is_offset(period[1]) || !is_offset(period[3])) return kUnfit;
  const Word change = period[2];
  const Word before = local - period[1];
  const Word after = local - period[3];
  if (before < change && after < change) return before;
  return (before >= change && after >= change) || after > before ? after : before;
}

// Months and then days move the local date; the time part moves the instant.
MILLRACE_SHARED_CALL Word timestamp_add(Word timestamp, Word interval, Word zone, Extra extra) {
  const Interval step = interval_at(interval);
  if (!is_ordinary(timestamp) || !is_moderate(step)) return kUnfit;
  for (int part = 0; part < 2; ++part) {
    if ((part == 0 ? step.months : step.days) == 0) continue;
    const Word local = timestamp_to_local(timestamp, zone, extra);
    if (!is_ordinary(local)) return kUnfit;
    const Word day = floor_divide(local, kMicrosPerDay);
    const Word moved = part == 0 ? add_months(day, step.months) : day + step.days;
    timestamp = timestamp_to_utc(timestamp_at(moved, local - day * kMicrosPerDay), zone, extra);
  }
  return is_ordinary(timestamp) ? timestamp_at(0, timestamp + step.time) : kUnfit;
}

MILLRACE_SHARED_CALL Word timestamp_subtract(Word a, Word b, Extra extra) {
  if (!is_ordinary(a) || !is_ordinary(b)) return kUnfit;
  return put_interval({(a - b) % kMicrosPerDay, (a - b) / kMicrosPerDay, 0}, extra);
}

// Below a day the result keeps the argument's offset from UTC; from a day up the offset is found anew.
MILLRACE_SHARED_CALL Word timestamp_truncate(Word timestamp, Word zone, Extra extra) {
  if (is_infinite_timestamp(timestamp)) return timestamp;
  const Word local = timestamp_to_local(timestamp, zone, extra);
  if (!is_ordinary(local)) return kUnfit;
  const auto field = static_cast<TimeField>(extra.immediate);
  switch (field) {
    case TimeField::kMicrosecond: return timestamp;
    case TimeField::kMillisecond: return timestamp - floor_modulo(local, 1000);
    case TimeField::kSecond: return timestamp - floor_modulo(local, kMicrosPerSecond);
    case TimeField::kMinute: return timestamp - floor_modulo(local, kMicrosPerMinute);
    case TimeField::kHour: return timestamp - floor_modulo(local, kMicrosPerHour);
    default: break;
  }
  Word day = floor_divide(local, kMicrosPerDay);
  if (field == TimeField::kWeek) {
    day -= weekday_of(day);
  } else if (field != TimeField::kDay) {
    const CivilDate date = civil_of(day);
    switch (field) {
      case TimeField::kMonth: day = days_of({date.year, date.month, 1}); break;
      case TimeField::kQuarter: day = days_of({date.year, (date.month - 1) / 3 * 3 + 1, 1}); break;
      case TimeField::kYear: day = days_of({date.year, 1, 1}); break;
      case TimeField::kDecade: day = days_of({date.year - floor_modulo(date.year, 10), 1, 1}); break;
      case TimeField::kCentury: day = days_of({date.year - floor_modulo(date.year - 1, 100), 1, 1}); break;
      case TimeField::kMillennium: day = days_of({date.year - floor_modulo(date.year - 1, 1000), 1, 1}); break;
      default: return kUnfit;
    }
  }
  return timestamp_to_utc(timestamp_at(day, 0), zone, extra);
}

MILLRACE_SHARED_CALL Word timestamp_field(Word timestamp, Extra extra) {
  if (!is_ordinary(timestamp)) return kUnfit;
  const Word day = floor_divide(timestamp, kMicrosPerDay);
  const Word time = timestamp - day * kMicrosPerDay;
  const auto field = static_cast<TimeField>(extra.immediate);
  switch (field) {
    case TimeField::kMicrosecond:
    case TimeField::kMillisecond:
    case TimeField::kSecond: return time % kMicrosPerMinute;
    case TimeField::kMinute: return time / kMicrosPerMinute % 60;
    case TimeField::kHour: return time / kMicrosPerHour;
    case TimeField::kDayOfWeek: return (weekday_of(day) + 1) % 7;
    case TimeField::kIsoDayOfWeek: return weekday_of(day) + 1;
    case TimeField::kEpoch: return timestamp + 10'957 * kMicrosPerDay;
    default: break;
  }
  // An ISO week belongs to the year of its Thursday.
  const bool iso = field == TimeField::kWeek || field == TimeField::kIsoYear;
  const Word reference = iso ? day - weekday_of(day) + 3 : day;
  const CivilDate date = civil_of(reference);
  const auto era = [&](Word length) { return date.year > 0 ? (date.year - 1) / length + 1 : date.year / length - 1; };
  switch (field) {
    case TimeField::kDay: return date.day;
    case TimeField::kWeek: return (reference - days_of({date.year, 1, 1})) / 7 + 1;
    case TimeField::kMonth: return date.month;
    case TimeField::kQuarter: return (date.month + 2) / 3;
    case TimeField::kYear:
    case TimeField::kIsoYear: return era(1);
    case TimeField::kDecade: return floor_divide(date.year, 10);
    case TimeField::kCentury: return era(100);
    case TimeField::kMillennium: return era(1000);
    case TimeField::kDayOfYear: return day - days_of({date.year, 1, 1}) + 1;
    default: return kUnfit;
  }
}

MILLRACE_SHARED_CALL Word time_add(Word time, Word interval, Extra) {
  const Interval step = interval_at(interval);
  return is_moderate(step) && is_ordinary(time) ? floor_modulo(time + step.time, kMicrosPerDay) : kUnfit;
}

MILLRACE_SHARED_CALL Word time_subtract(Word a, Word b, Extra extra) {
  return put_interval({checked(Int128{a} - b, 64), 0, 0}, extra);
}

MILLRACE_SHARED_CALL Word interval_compare(Word a, Word b, Extra) {
  return three_way(span_of(interval_at(a)), span_of(interval_at(b)));
}

MILLRACE_SHARED_CALL Word interval_add(Word left, Word right, Extra extra) {
  const Interval a = interval_at(left);
  const Interval b = interval_at(right);
  if (!is_moderate(a) || !is_moderate(b)) return kUnfit;
  return put_interval({a.time + b.time, a.days + b.days, a.months + b.months}, extra);
}

MILLRACE_SHARED_CALL Word interval_negate(Word value, Extra extra) {
  const Interval a = interval_at(value);
  return is_moderate(a) ? put_interval({-a.time, -a.days, -a.months}, extra) : kUnfit;
}

MILLRACE_SHARED_CALL Word interval_multiply(Word value, Word factor, Extra extra) {
  return scale_interval(interval_at(value), extra, [=](double part) { return part * float_of(factor); });
}

MILLRACE_SHARED_CALL Word interval_divide(Word value, Word divisor, Extra extra) {
  return scale_interval(interval_at(value), extra, [=](double part) { return part / float_of(divisor); });
}

// Older releases of PostgreSQL put the start of a bin before the origin into the bin before.
MILLRACE_SHARED_CALL Word timestamp_bin(Word stride, Word timestamp, Word origin, Extra) {
  const Interval step = interval_at(stride);
  if (!is_ordinary(timestamp) || !is_ordinary(origin) || !is_moderate(step) || step.months != 0) return kUnfit;
  const Word length = checked(span_of(step), 62);
  if (length == kUnfit || length <= 0) return kUnfit;
  const Word rest = floor_modulo(timestamp - origin, length);
  return (rest == 0 && timestamp < origin) || !is_ordinary(timestamp - rest) ? kUnfit : timestamp - rest;
}

MILLRACE_SHARED_CALL Word interval_field(Word value, Extra extra) {
  const Interval a = interval_at(value);
  if (!is_moderate(a)) return kUnfit;
  switch (static_cast<TimeField>(extra.immediate)) {
    case TimeField::kMicrosecond:
    case TimeField::kMillisecond:
    case TimeField::kSecond: return a.time % kMicrosPerMinute;
    case TimeField::kMinute: return a.time / kMicrosPerMinute % 60;
    case TimeField::kHour: return a.time / kMicrosPerHour;
    case TimeField::kDay: return a.days;
    case TimeField::kMonth: return a.months % 12;
    case TimeField::kYear: return a.months / 12;
    case TimeField::kEpoch: {
      const Word quarter_days = a.months / 12 * 1461 + a.months % 12 * 120 + a.days * 4;
      return checked(Int128{quarter_days} * (kMicrosPerDay / 4) + a.time, 64);
    }
    default: return kUnfit;
  }
}

}  // namespace op
}  // namespace millrace::kernels
