#include "extension/compiler/time_format.h"

#include "protocol/tables.h"

namespace millrace {
namespace {

using enum FormatItem::Kind;
using enum FormatItem::Letters;
using enum TimeField;

struct Pattern {
  const char* name;
  FormatItem item;
};

// A name comes before those that it starts with. A number's may also be written in lower case.
// clang-format off
constexpr Pattern kPatterns[] = {
  {"YYYY", {kNumber, kYear, 4}}, {"YY", {kTwoDigitYear, kYear, 2}}, {"IYYY", {kNumber, kIsoYear, 4}},
  {"Q", {kNumber, kQuarter, 1}}, {"MM", {kNumber, kMonth, 2}}, {"IW", {kNumber, kWeek, 2}},
  {"DDD", {kNumber, kDayOfYear, 3}}, {"DD", {kNumber, kDay, 2}}, {"ID", {kNumber, kIsoDayOfWeek, 1}},
  {"HH24", {kNumber, kHour, 2}}, {"HH12", {kHourOfTwelve, kHour, 2}}, {"HH", {kHourOfTwelve, kHour, 2}},
  {"MI", {kNumber, kMinute, 2}}, {"SS", {kNumber, kSecond, 2}},
  {"MS", {kFraction, kMillisecond, 3}}, {"US", {kFraction, kMicrosecond, 6}},
  {"AM", {kMeridiem, kHour, 2, 2, kUpper}}, {"PM", {kMeridiem, kHour, 2, 2, kUpper}},
  {"am", {kMeridiem, kHour, 2, 2, kLower}}, {"pm", {kMeridiem, kHour, 2, 2, kLower}},
  {"MONTH", {kName, kMonth, 9, 9, kUpper}}, {"Month", {kName, kMonth, 9}}, {"month", {kName, kMonth, 9, 9, kLower}},
  {"MON", {kName, kMonth, 3, 3, kUpper}}, {"Mon", {kName, kMonth, 3, 3}}, {"mon", {kName, kMonth, 3, 3, kLower}},
  {"DAY", {kName, kDay, 9, 9, kUpper}}, {"Day", {kName, kDay, 9}}, {"day", {kName, kDay, 9, 9, kLower}},
  {"DY", {kName, kDay, 3, 3, kUpper}}, {"Dy", {kName, kDay, 3, 3}}, {"dy", {kName, kDay, 3, 3, kLower}},
  {"D", {kWeekday, kDayOfWeek, 1}},
};
// clang-format on

// PostgreSQL's patterns that start as one of those does.
constexpr const char* kLongerPatterns[] = {"SSSS", "IDDD"};

bool starts_with(const char* text, const char* name, bool may_be_lower) {
  const size_t length = strlen(name);
  return strncmp(text, name, length) == 0 ||
         (may_be_lower && std::ranges::equal(std::span(text, strnlen(text, length)), std::span(name, length), {}, {},
                                             [](char letter) { return static_cast<char>(pg_ascii_tolower(letter)); }));
}

// Moves past one pattern.
std::optional<FormatItem> take_pattern(const char*& at) {
  const bool fills = starts_with(at, "FM", true);
  at += fills ? 2 : 0;
  if (std::ranges::any_of(kLongerPatterns, [&](const char* name) { return starts_with(at, name, true); }))
    return std::nullopt;
  for (auto [name, item] : kPatterns) {
    if (!starts_with(at, name, item.kind != kName && item.kind != kMeridiem)) continue;
    at += strlen(name);
    if (fills && item.kind != kFraction) item.width = 0;
    return item;
  }
  return std::nullopt;
}

}  // namespace

Value format_time(Builder& builder, Value timestamp, Bytes format) {
  constexpr uint32_t kLongest = 200;
  // An empty one gives NULL.
  if (format.size == 0 || format.size > kLongest) return {};
  Vec<Word> items;
  bool is_quoted = false;
  for (const char* at = pnstrdup(as<const char>(format.data), format.size); *at != 0;) {
    if (*at == '\\') return {};
    if (*at == '"') {
      is_quoted = !is_quoted;
      ++at;
      continue;
    }
    const bool is_letter = pg_ascii_tolower(*at) != pg_ascii_toupper(*at);
    const std::optional<FormatItem> item =
        is_letter && !is_quoted ? take_pattern(at) : FormatItem{kByte, kDay, static_cast<uint8_t>(*at++)};
    if (!item) return {};
    items.add(std::bit_cast<Word>(*item));
  }
  return builder.apply(Op::timestamp_format, {Repr::kText}, {timestamp, builder.table(items)});
}

}  // namespace millrace
