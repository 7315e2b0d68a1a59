// PostgreSQL's stored form of a numeric. The backend reads constants with it and the kernels read columns.
#pragma once

#include "protocol/word.h"

namespace millrace {

struct StoredNumeric {
  const uint8_t* digits;  // base 10,000, most significant first, possibly unaligned
  int count;
  int weight;
  int scale;
  bool negative;

  MILLRACE_SHARED int digit(int i) const { return i < count ? digits[2 * i] | digits[2 * i + 1] << 8 : 0; }
};

// False for NaN, the infinities and anything malformed.
MILLRACE_SHARED bool parse_numeric(Bytes payload, StoredNumeric& out) {
  if (payload.size < 2) return false;
  const int header = payload.data[0] | payload.data[1] << 8;
  if ((header & 0xC000) == 0x8000) {
    out = {payload.data + 2, static_cast<int>(payload.size - 2) / 2, (header & 0x3F) - (header & 0x40),
           header >> 7 & 0x3F, (header & 0x2000) != 0};
    return true;
  }
  if ((header & 0xC000) == 0xC000 || payload.size < 4) return false;
  out = {payload.data + 4, static_cast<int>(payload.size - 4) / 2,
         static_cast<int16_t>(payload.data[2] | payload.data[3] << 8), header & 0x3FFF, (header & 0x4000) != 0};
  return true;
}

// The value times 10^scale. False unless that is a whole number whose magnitude is below 2^kBits.
template <class Signed, class Unsigned, int kBits>
MILLRACE_SHARED bool numeric_mantissa(const StoredNumeric& number, Signed& out) {
  constexpr Unsigned kLimit = Unsigned{1} << kBits;
  const int whole = number.weight + 1 + number.scale / 4;  // the digits of which all four places count
  const int places = number.scale % 4;
  if (number.count > whole + (places != 0) && number.count > 0) return false;
  Unsigned value = 0;
  for (int i = 0; i < whole; ++i) {
    if (value >= kLimit / 10'000) return false;
    value = value * 10'000 + number.digit(i);
  }
  if (places != 0 && whole >= 0) {
    const uint32_t last = number.digit(whole);
    if (places == 2) {
      if (value >= kLimit / 100) return false;
      value = value * 100 + last / 100;
    } else if (places == 1) {
      if (value >= kLimit / 10) return false;
      value = value * 10 + last / 1000;
    } else {
      if (value >= kLimit / 1000) return false;
      value = value * 1000 + last / 10;
    }
  }
  if (value >= kLimit) return false;
  out = number.negative ? -static_cast<Signed>(value) : static_cast<Signed>(value);
  return true;
}

// A numeric whose display scale the plan knows is just its mantissa.
MILLRACE_SHARED Word decode_decimal(Bytes payload, int scale) {
  StoredNumeric number{};
  Word mantissa = 0;
  if (!parse_numeric(payload, number) || number.scale != scale) return kUnfit;
  return numeric_mantissa<Word, uint64_t, 63>(number, mantissa) ? fit(mantissa) : kUnfit;
}

MILLRACE_SHARED_CALL Word decode_wide(Bytes payload, Cell* cell) {
  StoredNumeric number{};
  Int128 mantissa = 0;
  if (!parse_numeric(payload, number) || number.scale > kMaxWideScale) return kUnfit;
  if (!numeric_mantissa<Int128, Uint128, kWideBits>(number, mantissa)) return kUnfit;
  *cell = cell_of({mantissa, number.scale});
  return bytes_word(cell, sizeof(Cell));
}

}  // namespace millrace
