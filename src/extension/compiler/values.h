// How PostgreSQL's values become Words, and back.
#pragma once

#include "extension/pg/pool.h"
#include "protocol/program.h"

namespace millrace {

struct Repr {
  enum Kind : uint8_t {
    kInteger,  // any type passed by value, but for the floats
    kFloat4,
    kFloat8,
    kDecimal,  // a numeric whose display scale is known when the query starts, as its mantissa
    kWide,
    kText,  // text, and any other varlena that may have a short header, without its header
    kInterval,
    kVerbatim,  // any other type passed by reference
  };

  Kind kind;
  uint8_t scale = 0;
  int16_t length = 0;  // of the type, for kInteger and kVerbatim

  bool operator==(const Repr&) const = default;
  bool is_numeric() const { return kind == kDecimal || kind == kWide; }
  Form form() const;
  Shape shape() const { return shape_of(form()); }
};

// Beyond this a decimal leaves too few digits before the point to be worth trying.
inline constexpr int kMaxDecimalScale = 9;

inline constexpr Repr kBoolean{Repr::kInteger, 0, 1};
inline constexpr Repr kBigint{Repr::kInteger, 0, 8};
inline constexpr Repr kWide{Repr::kWide};

Repr repr_of(Oid type, int32 typmod);

// How values are ordered in this representation, if their type is in that order.
inline std::optional<Order> order_for(Repr repr, Order order) {
  if (repr.kind == Repr::kDecimal) return Order::kWord;
  return repr.shape() == shape_of(order) ? std::optional(order) : std::nullopt;
}

struct NumericTypmod {
  int precision;
  int scale;
};

std::optional<NumericTypmod> numeric_typmod(int32 typmod);

// A Word; or where the representation is Bytes, those, in the current memory context or in the datum.
struct Encoded {
  Word word;
  std::optional<Bytes> bytes = {};
};

// Gives kUnfit for what the device cannot hold.
Encoded encode(NullableDatum value, Repr repr);
// `base` is the buffer that the word came in. The result may point into it.
NullableDatum decode(Word word, Repr repr, const uint8_t* base);

}  // namespace millrace
