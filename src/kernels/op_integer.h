// Operators on booleans and integers, and so on decimals, dates and times as far as they are integers.
#pragma once

#include "kernels/arena.h"
#include "protocol/tables.h"

namespace millrace::kernels {

// What an operator gets besides its operands.
struct Extra {
  int immediate;
  Cell* cell;
  const Arena* arena = nullptr;
};

MILLRACE_SHARED Word within_bits(Word value, int bits) {
  const int spare = 64 - bits;
  return static_cast<Word>(static_cast<uint64_t>(value) << spare) >> spare == value ? value : kUnfit;
}

MILLRACE_SHARED Word checked(Int128 value, int bits) {
  return value == static_cast<Word>(value) ? within_bits(static_cast<Word>(value), bits) : kUnfit;
}

template <class T>
MILLRACE_SHARED int three_way(T a, T b) {
  return static_cast<int>(a > b) - static_cast<int>(a < b);
}

// PostgreSQL evaluates every argument of a strict function, from the left, before it looks for NULLs.
MILLRACE_SHARED Word strict_outcome(Word a, Word b, Word c = 0) {
  return is_poison(a) ? a : is_poison(b) ? b : is_poison(c) ? c : kNull;
}

MILLRACE_SHARED const Word* table_of(Word word) { return reinterpret_cast<const Word*>(bytes_of(word).data); }

MILLRACE_SHARED Bytes contents_of(Word table) {
  return {reinterpret_cast<const uint8_t*>(table_of(table) + 1),
          static_cast<uint32_t>(table_of(table)[0] * sizeof(Word))};
}

// `value = ANY(list)`, given how the value compares with an element.
template <class Compare>
MILLRACE_SHARED Word among(Word value, Word list, Compare compare) {
  if (is_poison(value) || is_special(list)) return strict_outcome(value, list);
  const Word* table = table_of(list);
  Word end = table[0] + 1;
  if (end == 1) return 0;
  if (value == kNull) return kNull;
  const bool has_null = table[end - 1] == kNull;
  end -= has_null;
  for (Word begin = 1; begin < end;) {
    const Word middle = (begin + end) / 2;
    const int side = compare(table[middle]);
    if (side == 0) return 1;
    if (side < 0) {
      end = middle;
    } else {
      begin = middle + 1;
    }
  }
  return has_null ? kNull : 0;
}

namespace op {

MILLRACE_SHARED Word equal(Word a, Word b, Extra) { return a == b; }
MILLRACE_SHARED Word not_equal(Word a, Word b, Extra) { return a != b; }
MILLRACE_SHARED Word less(Word a, Word b, Extra) { return a < b; }
MILLRACE_SHARED Word less_equal(Word a, Word b, Extra) { return a <= b; }
MILLRACE_SHARED Word greater(Word a, Word b, Extra) { return a > b; }
MILLRACE_SHARED Word greater_equal(Word a, Word b, Extra) { return a >= b; }
MILLRACE_SHARED Word logical_not(Word a, Extra) { return a == 0; }

MILLRACE_SHARED Word add(Word a, Word b, Extra bits) { return checked(Int128{a} + b, bits.immediate); }
MILLRACE_SHARED Word subtract(Word a, Word b, Extra bits) { return checked(Int128{a} - b, bits.immediate); }
MILLRACE_SHARED Word multiply(Word a, Word b, Extra bits) { return checked(Int128{a} * b, bits.immediate); }
MILLRACE_SHARED Word negate(Word a, Extra bits) { return checked(-Int128{a}, bits.immediate); }
MILLRACE_SHARED Word absolute(Word a, Extra bits) { return a < 0 ? negate(a, bits) : a; }
MILLRACE_SHARED Word narrow(Word a, Extra bits) { return within_bits(a, bits.immediate); }
MILLRACE_SHARED Word bit_and(Word a, Word b, Extra) { return a & b; }
MILLRACE_SHARED Word bit_or(Word a, Word b, Extra) { return a | b; }

MILLRACE_SHARED_CALL Word divide(Word a, Word b, Extra bits) {
  return b == 0 ? kUnfit : b == -1 ? negate(a, bits) : a / b;
}

MILLRACE_SHARED_CALL Word modulo(Word a, Word b, Extra) { return b == 0 ? kUnfit : b == -1 ? 0 : a % b; }

// Halves go away from zero, as in numeric.
MILLRACE_SHARED_CALL Word divide_rounding(Word a, Word b, Extra) {
  if (b <= 0) return kUnfit;
  const Word rest = a % b;
  const Word size = rest < 0 ? -rest : rest;
  return a / b + (size >= b - size ? three_way<Word>(a, 0) : 0);
}

// The right operand of these was not evaluated in PostgreSQL if the left one decides, so its poison does not count.
MILLRACE_SHARED Word logical_and(Word a, Word b, Extra) {
  if (a == 0 || is_poison(a)) return a;
  return b == 0 || is_special(b) ? b : a;
}

MILLRACE_SHARED Word logical_or(Word a, Word b, Extra) {
  if (a != 0 && a != kNull) return a;
  return b != 0 ? b : a;
}

MILLRACE_SHARED Word is_null(Word a, Extra) { return is_poison(a) ? a : a == kNull; }
MILLRACE_SHARED Word coalesce(Word a, Word b, Extra) { return a == kNull ? b : a; }

MILLRACE_SHARED Word choose(Word condition, Word then, Word otherwise, Extra) {
  return is_poison(condition) ? condition : condition != 0 && condition != kNull ? then : otherwise;
}

MILLRACE_SHARED_CALL Word among_words(Word value, Word list, Extra) {
  return among(value, list, [=](Word element) { return three_way(value, element); });
}

}  // namespace op
}  // namespace millrace::kernels
