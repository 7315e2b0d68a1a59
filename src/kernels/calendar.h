// The proleptic Gregorian calendar, in days since 2000-01-01. Year 0 is 1 BC.
#pragma once

#include "protocol/word.h"

namespace millrace::kernels {

inline constexpr Word kMicrosPerSecond = 1'000'000;
inline constexpr Word kMicrosPerMinute = 60 * kMicrosPerSecond;
inline constexpr Word kMicrosPerHour = 60 * kMicrosPerMinute;
inline constexpr Word kMicrosPerDay = 24 * kMicrosPerHour;

// PostgreSQL's ranges; each end is the first value outside.
inline constexpr Word kFirstDay = -2'451'545;
inline constexpr Word kEndOfDates = 2'145'031'949;
inline constexpr Word kEndOfTimestampDays = 106'751'983;

MILLRACE_SHARED Word floor_divide(Word a, Word b) { return a / b - (a % b < 0); }
MILLRACE_SHARED Word floor_modulo(Word a, Word b) { return a % b + (a % b < 0 ? b : 0); }

struct CivilDate {
  Word year;
  int month;
  int day;
};

// Both directions count in 400-year cycles of years that start in March, which puts the leap day last.
inline constexpr Word kDaysPerCycle = 146'097;
inline constexpr Word kMarchOf2000 = 60;

MILLRACE_SHARED_CALL Word days_of(CivilDate date) {
  const Word years = date.year - 2000 - (date.month < 3);
  const Word year = floor_modulo(years, 400);
  const int month = (date.month + 9) % 12;
  return kMarchOf2000 + floor_divide(years, 400) * kDaysPerCycle + year * 365 + year / 4 - year / 100 +
         (153 * month + 2) / 5 + date.day - 1;
}

MILLRACE_SHARED_CALL CivilDate civil_of(Word days) {
  const auto in_cycle = static_cast<int>(floor_modulo(days - kMarchOf2000, kDaysPerCycle));
  const int year = (in_cycle - in_cycle / 1460 + in_cycle / 36'524 - in_cycle / 146'096) / 365;
  const int in_year = in_cycle - (year * 365 + year / 4 - year / 100);
  const int month = (5 * in_year + 2) / 153;
  return {2000 + floor_divide(days - kMarchOf2000, kDaysPerCycle) * 400 + year + (month >= 10), (month + 2) % 12 + 1,
          in_year - (153 * month + 2) / 5 + 1};
}

// Monday is 0.
MILLRACE_SHARED Word weekday_of(Word days) { return floor_modulo(days + 5, 7); }

// Lands on the month's last day if the month is too short.
MILLRACE_SHARED Word add_months(Word days, Word months) {
  const CivilDate from = civil_of(days);
  const Word target = from.year * 12 + from.month - 1 + months;
  const auto first_of = [](Word month) {
    return days_of({floor_divide(month, 12), static_cast<int>(floor_modulo(month, 12)) + 1, 1});
  };
  const Word wanted = first_of(target) + from.day - 1;
  const Word last = first_of(target + 1) - 1;
  return wanted < last ? wanted : last;
}

}  // namespace millrace::kernels
