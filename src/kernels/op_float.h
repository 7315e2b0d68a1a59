// Operators on floats. A float4 is held as a double: rounding a double's sum, product or quotient to a float gives
// the same as computing in float.
#pragma once

#include <cmath>

#include "kernels/op_integer.h"

namespace millrace::kernels {

MILLRACE_SHARED bool is_nan(double value) { return value != value; }
MILLRACE_SHARED bool is_infinite(double value) { return fabs(value) == HUGE_VAL; }

namespace op {

// NaN equals NaN and sorts last.
MILLRACE_SHARED Word float_compare(Word a, Word b, Extra) {
  const double x = float_of(a);
  const double y = float_of(b);
  return is_nan(x) || is_nan(y) ? three_way(is_nan(x), is_nan(y)) : three_way(x, y);
}

MILLRACE_SHARED Word float_negate(Word a, Extra) { return a ^ INT64_MIN; }
MILLRACE_SHARED Word float_absolute(Word a, Extra) { return a & INT64_MAX; }

MILLRACE_SHARED Word float_add(Word a, Word b, Extra) {
  const double sum = float_of(a) + float_of(b);
  return is_infinite(sum) && !is_infinite(float_of(a)) && !is_infinite(float_of(b)) ? kUnfit : float_word(sum);
}

MILLRACE_SHARED Word float_subtract(Word a, Word b, Extra extra) { return float_add(a, float_negate(b, extra), extra); }

MILLRACE_SHARED Word float_multiply(Word a, Word b, Extra) {
  const double x = float_of(a);
  const double y = float_of(b);
  const double product = x * y;
  if (is_infinite(product) && !is_infinite(x) && !is_infinite(y)) return kUnfit;
  return product == 0 && x != 0 && y != 0 ? kUnfit : float_word(product);
}

MILLRACE_SHARED_CALL Word float_divide(Word a, Word b, Extra) {
  const double x = float_of(a);
  const double y = float_of(b);
  if (y == 0) return kUnfit;
  const double quotient = x / y;
  if (is_infinite(quotient) && !is_infinite(x)) return kUnfit;
  return quotient == 0 && x != 0 && !is_infinite(y) ? kUnfit : float_word(quotient);
}

MILLRACE_SHARED Word float_round(Word a, Extra rounding) {
  const double x = float_of(a);
  switch (static_cast<Rounding>(rounding.immediate)) {
    case Rounding::kTowardZero: return float_word(trunc(x));
    case Rounding::kDown: return float_word(floor(x));
    case Rounding::kUp: return float_word(ceil(x));
    default: return float_word(rint(x));
  }
}

MILLRACE_SHARED_CALL Word float_root(Word a, Extra) { return float_of(a) < 0 ? kUnfit : float_word(sqrt(float_of(a))); }
MILLRACE_SHARED Word float_sign(Word a, Extra) { return float_word(three_way(float_of(a), 0.0)); }

// width_bucket(), given how far the value and the second bound are from the first. Versions of PostgreSQL multiply and
// divide in different orders, so the result is unfit where that matters.
MILLRACE_SHARED_CALL Word float_bucket(Word distance, Word width, Word count, Extra) {
  const double whole = fabs(float_of(width));
  const double part = float_of(width) < 0 ? -float_of(distance) : float_of(distance);
  if (!(whole > 0 && whole < 1e290) || is_nan(part) || part == whole || count <= 0 || count >= INT32_MAX) return kUnfit;
  if (part < 0 || part > whole) return part < 0 ? 0 : count + 1;
  const auto buckets = static_cast<double>(count);
  const auto bucket = static_cast<Word>(buckets * (part / whole)) + 1;
  return bucket <= count && bucket == static_cast<Word>(buckets * part / whole + 1) ? bucket : kUnfit;
}

MILLRACE_SHARED Word float_narrow(Word a, Extra) {
  const double x = float_of(a);
  const double narrowed = static_cast<float>(x);
  return (is_infinite(narrowed) && !is_infinite(x)) || (narrowed == 0 && x != 0) ? kUnfit : float_word(narrowed);
}

// Admits only what no sum, and no sum of squares, can overflow with. Accumulators start at +0, so -0 stays out too.
MILLRACE_SHARED Word float_summand(Word a, Extra bits) {
  return fabs(float_of(a)) < (bits.immediate == 32 ? 1e22 : 1e100) && a != INT64_MIN ? a : kUnfit;
}

MILLRACE_SHARED Word float_to_integer(Word a, Extra bits) {
  const double rounded = rint(float_of(a));
  return rounded >= -0x1p63 && rounded < 0x1p63 ? within_bits(static_cast<Word>(rounded), bits.immediate) : kUnfit;
}

MILLRACE_SHARED Word integer_to_float(Word a, Extra bits) {
  return float_word(bits.immediate == 32 ? static_cast<float>(a) : static_cast<double>(a));
}

}  // namespace op
}  // namespace millrace::kernels
