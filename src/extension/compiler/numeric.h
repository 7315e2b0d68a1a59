// Makes numerics, and the serialised states of the aggregates over them, from exact integers.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

// A two's-complement integer wide enough for any sum of wide mantissas.
struct Exact {
  std::array<uint64_t, 4> limbs;

  explicit Exact(Int128 value);
  // high * 2^kLimbBits + low
  Exact(Int128 high, Int128 low);
};

Datum make_numeric(const Exact& mantissa, int scale);

// Which serial function's output to build.
enum class NumericState : uint8_t {
  kInt8Average,  // int8_avg_serialize
  kPolynomial,   // numeric_poly_serialize
  kAverage,      // numeric_avg_serialize
  kVariance,     // numeric_serialize
};

struct NumericSums {
  int64 count;
  int scale;  // of every value; the squares have twice that
  Exact sum;
  Exact squares;
};

Datum serialize_state(NumericState state, const NumericSums& sums);

}  // namespace millrace
