// Operators that read a value from text, or write it as text. They read only the usual spelling, and hand back the
// others, which PostgreSQL may well accept.
#pragma once

#include "kernels/op_text.h"
#include "kernels/op_time.h"

namespace millrace::kernels {

class Scanner {
 public:
  MILLRACE_SHARED explicit Scanner(Word text) : text_(bytes_of(text)) {}

  MILLRACE_SHARED bool has_ended() const { return at_ == text_.size; }

  MILLRACE_SHARED bool take(char wanted) {
    const bool is_next = !has_ended() && text_.data[at_] == static_cast<uint8_t>(wanted);
    at_ += is_next;
    return is_next;
  }

  // Appends at most so many digits to a number, and says how many there were.
  template <class Number>
  MILLRACE_SHARED int take_digits(Number& number, int most) {
    int count = 0;
    for (; count < most && !has_ended() && text_.data[at_] - uint32_t{'0'} < 10; ++count)
      number = number * 10 + (text_.data[at_++] - '0');
    return count;
  }

  // False unless two digits follow, which are below `end`.
  MILLRACE_SHARED bool take_pair(int& number, int end) { return take_digits(number = 0, 2) == 2 && number < end; }

  // -1 for any other character.
  MILLRACE_SHARED int take_hex_digit() {
    const uint32_t byte = has_ended() ? 0 : text_.data[at_++];
    return byte - '0' < 10           ? static_cast<int>(byte - '0')
           : (byte | 0x20) - 'a' < 6 ? static_cast<int>(byte & 7) + 9
                                     : -1;
  }

 private:
  Bytes text_;
  uint32_t at_ = 0;
};

MILLRACE_SHARED_CALL void put_wide_number(Arena::Sink& sink, Wide number) {
  constexpr int kPlaces = 19;
  constexpr uint64_t kLimb = 10'000'000'000'000'000'000U;
  const Uint128 size = magnitude(number.mantissa);
  uint64_t high = size < kLimb ? 0 : static_cast<uint64_t>(size / kLimb);
  auto low = static_cast<uint64_t>(size - Uint128{high} * kLimb);
  int digits = high != 0 ? kPlaces : 0;
  for (uint64_t rest = high != 0 ? high : low; rest != 0; rest /= 10) ++digits;
  digits = digits > number.scale ? digits : number.scale + 1;

  if (number.mantissa < 0) sink.put('-');
  sink.size += digits + (number.scale > 0);
  if (sink.to == nullptr) return;
  uint8_t* to = sink.to + sink.size;
  for (int place = 0; place < digits; ++place) {
    if (place == number.scale && place > 0) *--to = '.';
    uint64_t& limb = place < kPlaces ? low : high;
    *--to = '0' + limb % 10;
    limb /= 10;
  }
}

MILLRACE_SHARED void put_name(Arena::Sink& sink, const char* names, Word number, FormatItem item) {
  for (; number > 0; ++names) number -= *names == ' ';
  uint32_t count = 0;
  for (; count < item.longest && names[count] != ' '; ++count) {
    const bool is_upper = item.letters == FormatItem::Letters::kUpper ||
                          (item.letters == FormatItem::Letters::kCapitalized && count == 0);
    sink.put(names[count] - (is_upper ? 'a' - 'A' : 0));
  }
  for (; count < item.width; ++count) sink.put(' ');
}

namespace op {

MILLRACE_SHARED_CALL Word text_to_integer(Word text, Extra bits) {
  Scanner scanner(text);
  const bool is_negative = scanner.take('-');
  uint64_t size = 0;
  if (scanner.take_digits(size, 19) == 0 || !scanner.has_ended()) return kUnfit;
  return checked(is_negative ? -Int128{size} : Int128{size}, bits.immediate);
}

// A negative zero is unfit, since the result may go on to be a float.
MILLRACE_SHARED_CALL Word text_to_wide(Word text, Extra extra) {
  constexpr int kMostDigits = 35;
  Scanner scanner(text);
  const bool is_negative = scanner.take('-');
  Int128 size = 0;
  const int whole = scanner.take_digits(size, kMostDigits);
  const int scale = scanner.take('.') ? scanner.take_digits(size, kMostDigits - whole) : 0;
  if (whole + scale == 0 || !scanner.has_ended() || (is_negative && size == 0)) return kUnfit;
  return put_wide({is_negative ? -size : size, scale}, extra);
}

MILLRACE_SHARED_CALL Word text_to_boolean(Word text, Extra) {
  Scanner scanner(text);
  const bool is_true = scanner.take('t');
  if (!is_true && !scanner.take('f')) return kUnfit;
  for (const char* rest = is_true ? "rue" : "alse"; *rest != 0 && scanner.take(*rest);) ++rest;
  return scanner.has_ended() ? is_true : kUnfit;
}

MILLRACE_SHARED_CALL Word text_to_uuid(Word text, Extra extra) {
  Scanner scanner(text);
  auto* to = reinterpret_cast<uint8_t*>(extra.cell);
  for (int i = 0; i < 16; ++i) {
    if (i >= 4 && i <= 10 && i % 2 == 0) scanner.take('-');
    const int high = scanner.take_hex_digit();
    const int low = scanner.take_hex_digit();
    if (high < 0 || low < 0) return kUnfit;
    to[i] = high << 4 | low;
  }
  return scanner.has_ended() ? bytes_word(to, sizeof(Cell)) : kUnfit;
}

// ISO 8601, which every DateStyle reads alike. The immediate is a TimeText.
MILLRACE_SHARED_CALL Word text_to_timestamp(Word text, Word zone, Extra extra) {
  Scanner scanner(text);
  CivilDate date{};
  if (scanner.take_digits(date.year, 4) != 4 || !scanner.take('-') || !scanner.take_pair(date.month, 13) ||
      !scanner.take('-') || !scanner.take_pair(date.day, 32) || date.year == 0 || date.month == 0)
    return kUnfit;
  const Word day = days_of(date);
  if (civil_of(day).day != date.day) return kUnfit;

  int hour = 0;
  int minute = 0;
  int second = 0;
  Word fraction = 0;
  if (!scanner.has_ended()) {
    if ((!scanner.take('T') && !scanner.take(' ')) || !scanner.take_pair(hour, 24) || !scanner.take(':') ||
        !scanner.take_pair(minute, 60) || !scanner.take(':') || !scanner.take_pair(second, 60))
      return kUnfit;
    const int places = scanner.take('.') ? scanner.take_digits(fraction, 6) : 6;
    if (places == 0) return kUnfit;
    fraction *= static_cast<Word>(power(10, 6 - places));
  }
  const Word local =
      day * kMicrosPerDay + hour * kMicrosPerHour + minute * kMicrosPerMinute + second * kMicrosPerSecond + fraction;

  const bool has_offset = !scanner.has_ended();
  Word offset = 0;
  if (has_offset && !scanner.take('Z')) {
    const int sign = scanner.take('+') ? 1 : scanner.take('-') ? -1 : 0;
    minute = 0;
    if (sign == 0 || !scanner.take_pair(hour, 16) || (scanner.take(':') && !scanner.take_pair(minute, 60)))
      return kUnfit;
    offset = sign * (hour * kMicrosPerHour + minute * kMicrosPerMinute);
  }
  if (!scanner.has_ended()) return kUnfit;
  const auto wanted = static_cast<TimeText>(extra.immediate);
  if (wanted != TimeText::kTimestamptz) return wanted == TimeText::kDate ? day : local;
  return has_offset ? local - offset : timestamp_to_utc(local, zone, extra);
}

MILLRACE_SHARED_CALL Word wide_to_text(Word number, Extra extra) {
  return extra.arena->build([&](Arena::Sink& sink) {
    put_wide_number(sink, wide_at(number));
    return true;
  });
}

MILLRACE_SHARED_CALL Word uuid_to_text(Word uuid, Extra extra) {
  return extra.arena->build([&](Arena::Sink& sink) {
    for (uint32_t i = 0; i < size_of(uuid); ++i) {
      if (i >= 4 && i <= 10 && i % 2 == 0) sink.put('-');
      sink.put("0123456789abcdef"[bytes_of(uuid).data[i] >> 4]);
      sink.put("0123456789abcdef"[bytes_of(uuid).data[i] & 15]);
    }
    return true;
  });
}

// For the years 2 to 9998, in which no field has a sign or outgrows its width.
MILLRACE_SHARED_CALL Word timestamp_format(Word timestamp, Word table, Extra extra) {
  if (!is_ordinary(timestamp)) return kUnfit;
  const Word day = floor_divide(timestamp, kMicrosPerDay);
  const CivilDate date = civil_of(day);
  if (date.year < 2 || date.year > 9998) return kUnfit;
  const auto field = [&](TimeField wanted) -> uint64_t {
    return wanted == TimeField::kYear    ? date.year
           : wanted == TimeField::kMonth ? date.month
           : wanted == TimeField::kDay   ? date.day
                                         : timestamp_field(timestamp, {static_cast<int>(wanted), nullptr});
  };
  const auto* items = reinterpret_cast<const FormatItem*>(table_of(table) + 1);
  return extra.arena->build([&](Arena::Sink& sink) {
    for (Word i = 0; i < table_of(table)[0] && sink.size <= kMaxBytes; ++i) {
      using enum TimeField;
      using Kind = FormatItem::Kind;
      const FormatItem item = items[i];
      switch (item.kind) {
        case Kind::kByte: sink.put(item.width); break;
        case Kind::kNumber:
          sink.put_number(item.field == kSecond ? field(kSecond) / kMicrosPerSecond : field(item.field), item.width);
          break;
        case Kind::kTwoDigitYear: sink.put_number(date.year % 100, item.width); break;
        case Kind::kHourOfTwelve: sink.put_number((field(kHour) + 11) % 12 + 1, item.width); break;
        case Kind::kFraction:
          sink.put_number(field(kSecond) % kMicrosPerSecond / (item.field == kMillisecond ? 1000 : 1), item.width);
          break;
        case Kind::kWeekday: sink.put_number(field(kDayOfWeek) + 1, item.width); break;
        case Kind::kMeridiem: put_name(sink, "am pm ", field(kHour) >= 12, item); break;
        default:
          put_name(sink,
                   item.field == kMonth
                       ? "january february march april may june july august september october november december "
                       : "monday tuesday wednesday thursday friday saturday sunday ",
                   item.field == kMonth ? date.month - 1 : weekday_of(day), item);
      }
    }
    return true;
  });
}

}  // namespace op
}  // namespace millrace::kernels
