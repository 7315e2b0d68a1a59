// Operators on numerics of any scale. Each gives PostgreSQL's digits and display scale, or kUnfit.
#pragma once

#include <cmath>

#include "kernels/op_integer.h"

namespace millrace::kernels {

MILLRACE_SHARED const Cell& cell_at(Word word) { return *reinterpret_cast<const Cell*>(bytes_of(word).data); }
MILLRACE_SHARED Wide wide_at(Word word) { return wide_of(cell_at(word)); }
MILLRACE_SHARED Uint128 magnitude(Int128 value) { return value < 0 ? -static_cast<Uint128>(value) : value; }

MILLRACE_SHARED int bit_length(Uint128 value) {
  const auto high = static_cast<uint64_t>(value >> 64);
  const uint64_t top = high != 0 ? high : static_cast<uint64_t>(value);
#ifdef __CUDA_ARCH__
  return (high != 0 ? 128 : 64) - __clzll(static_cast<long long>(top));
#else
  return (high != 0 ? 128 : 64) - (top == 0 ? 64 : __builtin_clzll(top));
#endif
}

MILLRACE_SHARED Uint128 power(uint32_t base, int exponent) {
  Uint128 result = 1;
  for (int i = 0; i < exponent; ++i) result *= base;
  return result;
}

// Multiplies by 10^places. On success the magnitude is below 2^126, so that a sum of two cannot overflow.
MILLRACE_SHARED bool shift_places(Int128& mantissa, int places) {
  for (int i = 0; i < places; ++i) {
    if (magnitude(mantissa) >> 122 != 0) return false;
    mantissa *= 10;
  }
  return true;
}

MILLRACE_SHARED bool align_scales(Wide& a, Wide& b) {
  Wide& coarse = a.scale < b.scale ? a : b;
  const int scale = a.scale < b.scale ? b.scale : a.scale;
  const bool fits = shift_places(coarse.mantissa, scale - coarse.scale);
  if (fits) coarse.scale = scale;
  return fits;
}

MILLRACE_SHARED Word put_wide(Wide value, Extra extra) {
  if (magnitude(value.mantissa) >> kWideBits != 0 || value.scale > kMaxWideScale) return kUnfit;
  *extra.cell = cell_of(value);
  return bytes_word(extra.cell, sizeof(Cell));
}

MILLRACE_SHARED_CALL Int128 rounded_quotient(Int128 dividend, Int128 divisor, Rounding rounding) {
  const bool negative = (dividend < 0) != (divisor < 0);
  const Uint128 size = magnitude(divisor);
  Uint128 quotient = magnitude(dividend) / size;
  const Uint128 rest = magnitude(dividend) - quotient * size;
  if (rounding == Rounding::kNearest) {
    quotient += rest >= size - rest;
  } else if (rounding == (negative ? Rounding::kDown : Rounding::kUp)) {
    quotient += rest != 0;
  }
  return negative ? -static_cast<Int128>(quotient) : static_cast<Int128>(quotient);
}

MILLRACE_SHARED Wide without_trailing_zeros(Wide value) {
  while (value.scale > 0 && value.mantissa % 10 == 0) value = {value.mantissa / 10, value.scale - 1};
  return value;
}

// The first base-10,000 digit and its weight, from which PostgreSQL picks a quotient's scale.
struct LeadingDigit {
  int value;
  int weight;
};

MILLRACE_SHARED_CALL LeadingDigit leading_digit(Wide number) {
  const Uint128 size = magnitude(number.mantissa);
  if (size == 0) return {0, 0};
  int digits = 1;
  for (Uint128 next = 10; next <= size; next *= 10) ++digits;
  const int weight = (digits - 1 - number.scale) >> 2;
  const int drop = number.scale + 4 * weight;
  return {static_cast<int>(drop >= 0 ? size / power(10, drop) : size * power(10, -drop)), weight};
}

namespace op {

MILLRACE_SHARED_CALL Word wide_compare(Word left, Word right, Extra) {
  Wide a = wide_at(left);
  Wide b = wide_at(right);
  if (align_scales(a, b)) return three_way(a.mantissa, b.mantissa);
  // The one that could not be scaled up is by far the larger in magnitude.
  return a.scale < b.scale ? three_way<Int128>(a.mantissa, 0) : three_way<Int128>(0, b.mantissa);
}

MILLRACE_SHARED_CALL Word wide_add(Word left, Word right, Extra extra) {
  Wide a = wide_at(left);
  Wide b = wide_at(right);
  return align_scales(a, b) ? put_wide({a.mantissa + b.mantissa, a.scale}, extra) : kUnfit;
}

MILLRACE_SHARED_CALL Word wide_subtract(Word left, Word right, Extra extra) {
  Wide a = wide_at(left);
  Wide b = wide_at(right);
  return align_scales(a, b) ? put_wide({a.mantissa - b.mantissa, a.scale}, extra) : kUnfit;
}

MILLRACE_SHARED_CALL Word wide_multiply(Word left, Word right, Extra extra) {
  const Wide a = wide_at(left);
  const Wide b = wide_at(right);
  if (bit_length(magnitude(a.mantissa)) + bit_length(magnitude(b.mantissa)) > 126) return kUnfit;
  return put_wide({a.mantissa * b.mantissa, a.scale + b.scale}, extra);
}

MILLRACE_SHARED_CALL Word wide_divide(Word left, Word right, Extra extra) {
  Wide a = wide_at(left);
  const Wide b = wide_at(right);
  if (b.mantissa == 0) return kUnfit;
  const LeadingDigit x = leading_digit(a);
  const LeadingDigit y = leading_digit(b);
  int scale = 16 - 4 * (x.weight - y.weight - (x.value <= y.value));
  if (scale < a.scale) scale = a.scale;
  if (scale < b.scale) scale = b.scale;
  if (!shift_places(a.mantissa, scale - a.scale + b.scale)) return kUnfit;
  return put_wide({rounded_quotient(a.mantissa, b.mantissa, Rounding::kNearest), scale}, extra);
}

MILLRACE_SHARED_CALL Word wide_modulo(Word left, Word right, Extra extra) {
  Wide a = wide_at(left);
  Wide b = wide_at(right);
  if (b.mantissa == 0 || !align_scales(a, b)) return kUnfit;
  return put_wide({a.mantissa - rounded_quotient(a.mantissa, b.mantissa, Rounding::kTowardZero) * b.mantissa, a.scale},
                  extra);
}

MILLRACE_SHARED_CALL Word wide_negate(Word a, Extra extra) {
  return put_wide({-wide_at(a).mantissa, wide_at(a).scale}, extra);
}

MILLRACE_SHARED_CALL Word wide_absolute(Word a, Extra extra) {
  return put_wide({static_cast<Int128>(magnitude(wide_at(a).mantissa)), wide_at(a).scale}, extra);
}

MILLRACE_SHARED_CALL Word wide_round(Word value, Word places, Extra rounding) {
  Wide a = wide_at(value);
  if (places > kMaxWideScale || places < a.scale - 37) return kUnfit;
  const int scale = static_cast<int>(places);
  if (scale < a.scale) {
    a = {rounded_quotient(a.mantissa, static_cast<Int128>(power(10, a.scale - scale)),
                          static_cast<Rounding>(rounding.immediate)),
         scale};
  }
  const int shown = scale < 0 ? 0 : scale;
  return shift_places(a.mantissa, shown - a.scale) ? put_wide({a.mantissa, shown}, rounding) : kUnfit;
}

MILLRACE_SHARED_CALL Word wide_limit_digits(Word a, Extra digits) {
  const bool fits = digits.immediate > 37 || magnitude(wide_at(a).mantissa) < power(10, digits.immediate);
  return fits ? put_wide(wide_at(a), digits) : kUnfit;
}

// To at least 16 digits.
MILLRACE_SHARED_CALL Word wide_root(Word value, Extra extra) {
  Wide a = wide_at(value);
  const int wanted = 15 - 2 * leading_digit(a).weight;
  const int scale = wanted > a.scale ? wanted : a.scale;
  if (a.mantissa < 0 || !shift_places(a.mantissa, 2 * scale - a.scale)) return kUnfit;
  const auto square = static_cast<Uint128>(a.mantissa);
  if (square == 0) return put_wide({0, scale}, extra);
  // One of Newton's steps from a double's guess ends at most 1 too high.
  const auto guess = static_cast<uint64_t>(sqrt(ldexp(static_cast<double>(static_cast<uint64_t>(square >> 64)), 64) +
                                                static_cast<double>(static_cast<uint64_t>(square))));
  Uint128 root = (guess + square / guess) / 2;
  root -= root * root > square;
  return put_wide({static_cast<Int128>(root + (square - root * root > root)), scale}, extra);
}

// As float_bucket. Some versions of PostgreSQL round the quotient, which matters just short of a bucket's end.
MILLRACE_SHARED_CALL Word wide_bucket(Word distance, Word width, Word count, Extra) {
  Wide part = wide_at(distance);
  Wide whole = wide_at(width);
  if (whole.mantissa == 0 || count <= 0 || count >= INT32_MAX || !align_scales(part, whole)) return kUnfit;
  if (part.mantissa != 0 && (part.mantissa < 0) != (whole.mantissa < 0)) return 0;
  const Uint128 size = magnitude(whole.mantissa);
  if (magnitude(part.mantissa) >= size) return count + 1;
  if (bit_length(size) > 96) return kUnfit;
  const Uint128 scaled = magnitude(part.mantissa) * count;
  const Uint128 bucket = scaled / size + 1;
  return bucket * size - scaled <= size >> 20 ? kUnfit : static_cast<Word>(bucket);
}

MILLRACE_SHARED Word wide_scale(Word a, Extra) { return wide_at(a).scale; }
MILLRACE_SHARED Word wide_high_limb(Word a, Extra) { return static_cast<Word>(wide_at(a).mantissa >> kLimbBits); }

MILLRACE_SHARED Word wide_low_limb(Word a, Extra) {
  return static_cast<Word>(wide_at(a).mantissa & ((Word{1} << kLimbBits) - 1));
}

MILLRACE_SHARED_CALL Word wide_to_integer(Word value, Extra bits) {
  const Wide a = wide_at(value);
  if (a.scale > 37) return 0;
  return checked(rounded_quotient(a.mantissa, static_cast<Int128>(power(10, a.scale)), Rounding::kNearest),
                 bits.immediate);
}

// Rounds once, as strtod does: the quotient keeps more bits than a double, and a last one for whatever it lost.
MILLRACE_SHARED_CALL Word wide_to_float(Word value, Extra bits) {
  const Wide a = wide_at(value);
  if (a.mantissa == 0) return float_word(0);
  if (a.scale > 27) return kUnfit;
  const int up = 127 - bit_length(magnitude(a.mantissa));
  const Uint128 dividend = magnitude(a.mantissa) << up;
  const Uint128 divisor = power(5, a.scale);
  const Uint128 quotient = dividend / divisor;
  const int down = bit_length(quotient) - 62;
  const bool inexact = quotient * divisor != dividend || quotient >> down << down != quotient;
  const Word top = static_cast<Word>(quotient >> down) | inexact;
  const double size =
      ldexp(bits.immediate == 32 ? static_cast<float>(top) : static_cast<double>(top), down - up - a.scale);
  return float_word(a.mantissa < 0 ? -size : size);
}

MILLRACE_SHARED Word decimal_to_wide(Word a, Extra scale) { return put_wide({a, scale.immediate}, scale); }

// PostgreSQL prints the float with `immediate` significant digits and parses that.
MILLRACE_SHARED_CALL Word float_to_wide(Word a, Extra digits) {
  const double size = fabs(float_of(a));
  if (size == 0) return put_wide({0, 0}, digits);
  if (!(size >= 1e-15 && size < 1e15) || digits.immediate < 1 || digits.immediate > 15) return kUnfit;
  const Uint128 fraction = (a & ((Word{1} << 52) - 1)) | Word{1} << 52;
  const int exponent = static_cast<int>(a >> 52 & 0x7FF) - 1075;
  const Uint128 least = power(10, digits.immediate - 1);
  // 0.30103 is a little above log10(2), so the first scale tried is never too large.
  for (int scale = digits.immediate - 2 - (exponent + 53) * 30'103 / 100'000;; ++scale) {
    Uint128 dividend = fraction * power(5, scale);
    Uint128 divisor = power(5, -scale);
    if (exponent + scale >= 0) {
      dividend <<= exponent + scale;
    } else {
      divisor <<= -(exponent + scale);
    }
    Uint128 quotient = dividend / divisor;
    if (quotient < least) continue;
    const Uint128 twice_rest = (dividend - quotient * divisor) * 2;
    quotient += twice_rest > divisor || (twice_rest == divisor && (quotient & 1) != 0);
    const auto mantissa = static_cast<Int128>(quotient * power(10, -scale));
    return put_wide(without_trailing_zeros({a < 0 ? -mantissa : mantissa, scale < 0 ? 0 : scale}), digits);
  }
}

}  // namespace op
}  // namespace millrace::kernels
