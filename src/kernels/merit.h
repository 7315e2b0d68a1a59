// A sort key as one number, for finding the first rows of an order without sorting them.
//
// A value that sorts earlier never has less merit, and equal values have the same. Unequal ones may have the same too,
// so only a row with strictly less merit than another is known to come after it.
#pragma once

#include "kernels/keys.h"

namespace millrace::kernels {

// The position of the first digit, above the first 16 digits.
MILLRACE_SHARED Word abbreviate(Wide number) {
  constexpr int kDigits = 16;
  const Uint128 size = magnitude(number.mantissa);
  if (size == 0) return 0;
  int digits = 1;
  for (Uint128 next = 10; next <= size; next *= 10) ++digits;
  const Uint128 leading = digits > kDigits ? size / power(10, digits - kDigits) : size * power(10, kDigits - digits);
  const auto whole = static_cast<Word>((digits - number.scale + kMaxWideScale) * power(10, kDigits) + leading);
  return number.mantissa < 0 ? -whole : whole;
}

MILLRACE_SHARED Word abbreviate(Bytes bytes) {
  uint64_t prefix = 0;
  for (uint32_t i = 0; i < sizeof prefix; ++i) prefix = prefix << 8 | (i < bytes.size ? bytes.data[i] : 0);
  return static_cast<Word>(prefix) ^ INT64_MIN;
}

// A Word that rises with the value.
MILLRACE_SHARED_CALL Word abbreviate(Order order, Word value) {
  constexpr int kBitsPastWord = 12;
  switch (order) {
    case Order::kFloat: return is_nan(float_of(value)) ? INT64_MAX : value < 0 ? -(value & INT64_MAX) : value;
    case Order::kPadded: return abbreviate(bytes_of(op::trim_padding(value, {})));
    case Order::kWide: return abbreviate(wide_at(value));
    case Order::kInterval: return static_cast<Word>(span_of(interval_at(value)) >> kBitsPastWord);
    default: return abbreviate(bytes_of(value));
  }
}

// `direction` is a set of Direction flags.
MILLRACE_SHARED uint64_t merit_of(Word value, Order order, uint32_t direction) {
  if (value == kNull) return (direction & kNullsFirst) != 0 ? UINT64_MAX : 0;
  const auto rising = static_cast<uint64_t>((order == Order::kWord ? value : abbreviate(order, value)) ^ INT64_MIN);
  return (direction & kDescending) != 0 ? rising : ~rising;
}

}  // namespace millrace::kernels
