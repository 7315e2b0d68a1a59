// Operators on dates, times and intervals, against the C library's calendar.

#include <ctime>

#include "fixtures.h"

namespace millrace::test {
namespace {

constexpr Word kSecond = 1'000'000;
constexpr Word kHour = 3600 * kSecond;
constexpr Word kDay = 24 * kHour;
constexpr Word kUnixSecondsAt2000 = 946'684'800;

Word timestamp_of(std::tm parts) { return (timegm(&parts) - kUnixSecondsAt2000) * kSecond; }

Word instant(int year, int month, int day, int hour = 0, int minute = 0) {
  std::tm parts{};
  std::tie(parts.tm_year, parts.tm_mon, parts.tm_mday) = std::tuple(year - 1900, month - 1, day);
  return timestamp_of(parts) + hour * kHour + Word{minute} * 60 * kSecond;
}

Word micros_of(Word timestamp) { return (timestamp % kSecond + kSecond) % kSecond; }

std::tm parts_of(Word timestamp) {
  const std::time_t seconds = (timestamp - micros_of(timestamp)) / kSecond + kUnixSecondsAt2000;
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  return parts;
}

int printed(Word timestamp, const char* format) {
  const std::tm parts = parts_of(timestamp);
  char text[32];
  std::strftime(text, sizeof text, format, &parts);
  return std::stoi(text);
}

class TimeTest : public OperatorTest {
 protected:
  // The weeks around some new years and leap days, and then any instant of the common era.
  Row timestamps() {
    Row values;
    for (const int year : {1900, 1999, 2000, 2001, 2004, 2021, 2100}) {
      for (int day = -4; day < 5; ++day)
        values.insert(values.end(), {instant(year, 1, day), instant(year, 3, day) - 1});
    }
    while (values.size() < 600) values.emplace_back(between(instant(10, 1, 1), instant(30'000, 1, 1)));
    return values;
  }

  void expect_field(Op op, TimeField field, const std::function<Word(Word)>& oracle) {
    expect_answers(op, static_cast<int>(field), singles(timestamps()),
                   [&](const Row& row) { return oracle(row[0].word); });
  }

  // Berlin in 2021.
  const Row zone_ = {instant(2021, 1, 1),      kHour, instant(2021, 3, 28, 1), 2 * kHour,
                     instant(2021, 10, 31, 1), kHour, instant(2022, 1, 1),     kHour};
};

MILLRACE_SUITE(Times, TimeTest, each_device());

TEST_P(Times, HaveTheFieldsThatStrftimePrints) {
  using enum TimeField;
  const std::pair<TimeField, const char*> formats[] = {
      {kMinute, "%M"},    {kHour, "%H"},         {kDay, "%d"},       {kWeek, "%V"},    {kMonth, "%m"},
      {kDayOfWeek, "%w"}, {kIsoDayOfWeek, "%u"}, {kDayOfYear, "%j"}, {kIsoYear, "%G"}, {kYear, "%Y"}};
  for (const auto& each : formats) {
    expect_field(Op::timestamp_field, each.first, [&](Word at) { return printed(at, each.second); });
  }
  expect_field(Op::timestamp_field, kSecond, [](Word at) { return printed(at, "%S") * test::kSecond + micros_of(at); });
  expect_field(Op::timestamp_field, kQuarter, [](Word at) { return parts_of(at).tm_mon / 3 + 1; });
  expect_field(Op::timestamp_field, kDecade, [](Word at) { return printed(at, "%Y") / 10; });
  expect_field(Op::timestamp_field, kCentury, [](Word at) { return (printed(at, "%Y") + 99) / 100; });
  expect_field(Op::timestamp_field, kMillennium, [](Word at) { return (printed(at, "%Y") + 999) / 1000; });
  expect_field(Op::timestamp_field, kEpoch, [](Word at) { return at + kUnixSecondsAt2000 * test::kSecond; });
}

TEST_P(Times, HaveNoYearZero) {
  const Rows years = singles({instant(1, 1, 1), instant(0, 6, 1), instant(-99, 6, 1), instant(-100, 6, 1), INT64_MAX});
  const auto field = [&](TimeField which) { return apply(Op::timestamp_field, static_cast<int>(which), years); };
  EXPECT_EQ(field(TimeField::kYear), (Row{1, -1, -100, -101, kUnfit}));
  EXPECT_EQ(field(TimeField::kDecade), (Row{0, 0, -10, -10, kUnfit}));
  EXPECT_EQ(field(TimeField::kCentury), (Row{1, -1, -1, -2, kUnfit}));
}

TEST_P(Times, AreTruncated) {
  const auto expect = [&](TimeField field, Word (*start)(int year, const std::tm&)) {
    expect_field(Op::timestamp_truncate, field, [&](Word at) { return start(printed(at, "%Y"), parts_of(at)); });
  };
  using Parts = const std::tm&;
  expect(TimeField::kMinute, [](int y, Parts t) { return instant(y, t.tm_mon + 1, t.tm_mday, t.tm_hour, t.tm_min); });
  expect(TimeField::kHour, [](int y, Parts t) { return instant(y, t.tm_mon + 1, t.tm_mday, t.tm_hour); });
  expect(TimeField::kDay, [](int y, Parts t) { return instant(y, t.tm_mon + 1, t.tm_mday); });
  expect(TimeField::kWeek, [](int y, Parts t) { return instant(y, t.tm_mon + 1, t.tm_mday - (t.tm_wday + 6) % 7); });
  expect(TimeField::kMonth, [](int y, Parts t) { return instant(y, t.tm_mon + 1, 1); });
  expect(TimeField::kQuarter, [](int y, Parts t) { return instant(y, t.tm_mon - t.tm_mon % 3 + 1, 1); });
  expect(TimeField::kYear, [](int y, Parts) { return instant(y, 1, 1); });
  expect(TimeField::kDecade, [](int y, Parts) { return instant(y / 10 * 10, 1, 1); });
  expect(TimeField::kCentury, [](int y, Parts) { return instant((y + 99) / 100 * 100 - 99, 1, 1); });
  expect(TimeField::kMillennium, [](int y, Parts) { return instant((y + 999) / 1000 * 1000 - 999, 1, 1); });
  expect_field(Op::timestamp_truncate, TimeField::kSecond, [](Word at) { return at - micros_of(at); });
}

TEST_P(Times, AddMonthsThenDaysThenTime) {
  Rows cases;
  for (const Value& start : timestamps()) {
    const auto months = static_cast<int>(between(-30, 30));
    const auto days = static_cast<int>(between(-40, 40));
    const Word time = between(-2 * kDay, 2 * kDay);
    std::tm parts = parts_of(start.word);
    parts.tm_mon += months;
    const int month_length = parts_of(instant(parts.tm_year + 1900, parts.tm_mon + 2, 0)).tm_mday;
    parts.tm_mday = std::min(parts.tm_mday, month_length) + days;
    cases.push_back({start, interval(time, days, months), timestamp_of(parts) + micros_of(start.word) + time});
  }
  cases.push_back({0, interval(0, 0, 1 << 29), kUnfit});
  cases.push_back({0, interval(0, -3'000'000, 0), kUnfit});
  expect_cases(Op::timestamp_add, 0, cases);
}

TEST_P(Times, FollowAZoneThroughTheHoursThatItSkipsOrRepeats) {
  const Word change = instant(2021, 3, 28, 1);
  expect_cases(Op::timestamp_to_local, 0,
               {{change - 1, change - 1 + kHour}, {change, change + 2 * kHour}, {0, kUnfit}, {INT64_MIN, INT64_MIN}},
               zone_);
  expect_cases(Op::timestamp_to_utc, 0,
               {{instant(2021, 3, 28, 3), change},
                {instant(2021, 3, 28, 2, 30), instant(2021, 3, 28, 1, 30)},
                {instant(2021, 10, 31, 2, 30), instant(2021, 10, 31, 1, 30)},
                {instant(2021, 10, 31, 3), instant(2021, 10, 31, 2)}},
               zone_);
  const Word noon = instant(2021, 3, 27, 11);
  expect_cases(Op::timestamp_add, 0,
               {{noon, interval(0, 1, 0), noon + 23 * kHour}, {noon, interval(kDay, 0, 0), noon + kDay}}, zone_);
  expect_cases(Op::timestamp_truncate, static_cast<int>(TimeField::kDay), {{noon + kDay, noon + 12 * kHour}}, zone_);
}

TEST_P(Times, KeepDatesInRangeAndInfinitiesInfinite) {
  constexpr Word kLastDate = 2'145'031'948;
  expect_cases(Op::date_add_days, 0, {{1, 2, 3}, {kLastDate, 0, kLastDate}, {kLastDate, 1, kUnfit}});
  expect_cases(Op::date_add_days, 1, {{0, 2'451'545, -2'451'545}, {0, 2'451'546, kUnfit}, {INT32_MAX, 5, INT32_MAX}});
  expect_cases(Op::date_subtract, 0, {{5, 7, -2}, {INT32_MAX, 1, kUnfit}});
  expect_cases(Op::date_to_timestamp, 0, {{-1, -kDay}, {INT32_MIN, INT64_MIN}, {kLastDate, kUnfit}});
  expect_cases(Op::timestamp_to_date, 0, {{-1, -1}, {kDay, 1}, {INT64_MAX, INT32_MAX}});
  expect_cases(Op::timestamp_to_time, 0, {{-1, kDay - 1}, {INT64_MAX, kUnfit}});
}

TEST_P(Times, MakeAndMeasureIntervals) {
  expect_cases(Op::timestamp_subtract, 0, {{0, kDay + 5, interval(-5, -1, 0)}, {INT64_MAX, 0, kUnfit}});
  expect_cases(Op::time_subtract, 0, {{0, kDay, interval(-kDay, 0, 0)}});
  expect_cases(Op::time_add, 0, {{kHour, interval(-2 * kHour, 9, 9), 23 * kHour}});
  expect_cases(Op::interval_add, 0,
               {{interval(1, -2, 3), interval(4, 1, -6), interval(5, -1, -3)},
                {interval(0, INT32_MAX, 0), interval(0, 1, 0), kUnfit}});
  expect_cases(Op::interval_negate, 0,
               {{interval(1, 2, -3), interval(-1, -2, 3)}, {interval(INT64_MIN, 0, 0), kUnfit}});
  expect_cases(Op::interval_compare, 0,
               {{interval(0, 0, 1), interval(kDay, 29, 0), 0},
                {interval(-1, 1, 0), interval(kDay, 0, 0), -1},
                {interval(0, 0, INT32_MAX), interval(INT64_MAX, INT32_MAX, 0), 1}});

  const auto field = [&](TimeField which) {
    return apply(Op::interval_field, static_cast<int>(which), {{interval(25 * kHour + 61 * kSecond, 3, -14)}})[0];
  };
  EXPECT_EQ((Row{field(TimeField::kYear), field(TimeField::kMonth), field(TimeField::kDay), field(TimeField::kHour),
                 field(TimeField::kMinute), field(TimeField::kSecond), field(TimeField::kEpoch)}),
            (Row{-1, -2, 3, 25, 1, kSecond, -36'392'339 * kSecond}));
}

}  // namespace
}  // namespace millrace::test
