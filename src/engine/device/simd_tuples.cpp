// Highway compiles this file once for each kind of vector.

#include "engine/device/simd_tuples.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/simd_tuples.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle)
// It must come second.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace millrace::engine::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<int32_t, kStride>;
using Vector = hn::Vec<Tag>;
using Mask = hn::Mask<Tag>;

HWY_INLINE Vector all(uint32_t value) { return hn::Set(Tag(), static_cast<int32_t>(value)); }
HWY_INLINE Vector load(const uint32_t* from) { return hn::LoadU(Tag(), reinterpret_cast<const int32_t*>(from)); }
HWY_INLINE void store(Vector vector, uint32_t* to) { hn::StoreU(vector, Tag(), reinterpret_cast<int32_t*>(to)); }
HWY_INLINE Mask has_bits(Vector vector, uint32_t bits, uint32_t set) {
  return hn::Eq(hn::And(vector, all(bits)), all(set));
}

template <int kBits>
HWY_INLINE Vector shift_down(Vector vector) {
  return hn::BitCast(Tag(), hn::ShiftRight<kBits>(hn::BitCast(hn::RebindToUnsigned<Tag>(), vector)));
}

// Highway 1.0's Iota() goes through the stack, and the load from there stalls all that follows.
constexpr uint32_t kLanes[kStride] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// A vector of tuples, and which of them are still as expected.
struct Rows {
  const uint8_t* base;
  Vector starts;
  Vector sizes;
  Mask fine;

  HWY_INLINE Rows(const Tuples& tuples, uint32_t row)
      : base(tuples.base),
        starts(load(tuples.starts + row)),
        sizes(load(tuples.sizes + row)),
        fine(hn::Lt(load(kLanes), all(tuples.count - row))) {}

  HWY_INLINE void need(Mask holds) { fine = hn::And(fine, holds); }
  HWY_INLINE void refuse(Mask holds) { fine = hn::AndNot(holds, fine); }

  // The four bytes before `end`, which is past the header's first. Rows that have failed read those at `base`.
  HWY_INLINE Vector before(Vector end) {
    refuse(hn::Gt(end, sizes));
    const Vector offsets = hn::IfThenElseZero(fine, hn::Add(starts, hn::Sub(end, all(4))));
    return hn::GatherOffset(Tag(), reinterpret_cast<const int32_t*>(base), offsets);
  }
};

struct Integer {
  HWY_INLINE Vector operator()(Rows& rows, Vector at) const { return rows.before(hn::Add(at, all(4))); }
};

struct SmallBigint {
  HWY_INLINE Vector operator()(Rows& rows, Vector at) const {
    const Vector low = rows.before(hn::Add(at, all(4)));
    const Vector high = rows.before(hn::Add(at, all(8)));
    rows.need(hn::Eq(high, hn::BroadcastSignBit(low)));
    return low;
  }
};

// Of up to three digits in base 10,000, the trailing zeroes included.
class ShortDecimal {
 public:
  explicit ShortDecimal(uint32_t scale)
      : header_(0x8000 | scale << 7), fraction_((scale + 3) / 4 + 1), unit_(kUnits[scale % 4]) {}

  HWY_INLINE Vector operator()(Rows& rows, Vector at) const {
    const Vector lead = rows.before(hn::Add(at, all(3)));
    const Vector first = hn::And(shift_down<8>(lead), all(0xFF));
    const Vector header = shift_down<16>(lead);
    const Vector count = hn::Sub(shift_down<2>(first), all(1));
    const Vector places = hn::Add(hn::ShiftRight<25>(hn::ShiftLeft<25>(header)), all(fraction_));
    const Vector zeroes = hn::Sub(places, count);
    rows.need(hn::And(has_bits(first, 3, 3), has_bits(header, 0xDF80, header_)));
    rows.refuse(hn::Or(hn::Lt(hn::Or(count, zeroes), all(0)), hn::Gt(places, all(3))));

    const Vector pair = rows.before(hn::Add(at, shift_down<1>(first)));
    const Vector last = hn::IfThenElseZero(hn::Gt(count, all(0)), shift_down<16>(pair));
    const Vector middle = hn::IfThenElseZero(hn::Gt(count, all(1)), hn::And(pair, all(0xFFFF)));
    Vector high = hn::IfThenElse(hn::Eq(zeroes, all(1)), middle, hn::IfThenElseZero(hn::Eq(zeroes, all(2)), last));
    if (const Mask is_full = hn::And(rows.fine, hn::Eq(count, all(3))); !hn::AllFalse(Tag(), is_full))
      high =
          hn::IfThenElse(is_full, shift_down<16>(rows.before(hn::Add(at, hn::IfThenElseZero(is_full, all(5))))), high);
    const Mask is_flush = hn::Eq(zeroes, all(0));
    const Vector next = hn::IfThenElse(is_flush, middle, hn::IfThenElseZero(hn::Eq(zeroes, all(1)), last));
    const Vector lowest = hn::IfThenElseZero(is_flush, last);

    const Vector whole = hn::Add(hn::Mul(high, all(10'000)), next);
    const Vector rest = shift_down<16>(hn::Mul(lowest, all((unit_ << 16) / 10'000 + 1)));
    // The decimals past the scale are zeroes, and that quotient is then exact.
    rows.need(hn::And(hn::Lt(whole, all(INT32_MAX / unit_)), hn::Lt(lowest, all(10'000))));
    rows.need(hn::Eq(hn::Mul(rest, all(10'000 / unit_)), lowest));
    const Vector mantissa = hn::Add(hn::Mul(whole, all(unit_)), rest);
    return hn::IfThenElse(has_bits(header, 0x2000, 0), mantissa, hn::Neg(mantissa));
  }

 private:
  static constexpr uint32_t kUnits[] = {10'000, 10, 100, 1000};

  uint32_t header_;
  uint32_t fraction_;
  uint32_t unit_;  // the last digit counts for less than this
};

// Sets each row's offset to step(rows, offset, row). That of a row that fails is past any tuple's end from then on.
// A whole walk in one loop would wait for each of its gathers in turn.
template <class Step>
HWY_INLINE void advance(const Tuples tuples, uint32_t* offsets, Step step) {
  for (uint32_t row = 0; row < tuples.count; row += hn::Lanes(Tag())) {
    Rows rows(tuples, row);
    const Vector at = step(rows, load(offsets + row), row);
    store(hn::IfThenElse(rows.fine, at, all(1 << 24)), offsets + row);
  }
}

// The padding and the attributes of fixed length in a leg.
HWY_INLINE Vector pass_fixed(kernels::Leg leg, Vector at) {
  return hn::Add(hn::AndNot(all(leg.padding_mask), hn::Add(at, all(leg.padding_mask))), all(leg.bytes));
}

struct Start {
  Tuples tuples;
  uint32_t from;
  uint32_t to;
  kernels::Leg rest;

  HWY_INLINE Vector operator()(Rows& rows, Vector /*at*/, uint32_t row) const {
    const Vector cursors = from == 0 ? all(kernels::Shortcut::kPlainStart) : load(tuples.cursors + row);
    rows.need(hn::And(hn::Gt(load(tuples.attributes + row), all(to)), hn::Eq(shift_down<16>(cursors), all(from))));
    return pass_fixed(rest, hn::And(cursors, all(0xFFFF)));
  }
};

struct PassVarlena {
  kernels::Leg rest;

  HWY_INLINE Vector operator()(Rows& rows, Vector at, uint32_t /*row*/) const {
    const Vector header = shift_down<24>(rows.before(hn::Add(at, all(1))));
    rows.need(hn::And(has_bits(header, 1, 1), hn::Gt(header, all(1))));
    return pass_fixed(rest, hn::Add(at, shift_down<1>(header)));
  }
};

struct PassFixed {
  kernels::Leg leg;

  HWY_INLINE Vector operator()(Rows& /*rows*/, Vector at, uint32_t /*row*/) const { return pass_fixed(leg, at); }
};

// As Shortcut::follow, as far as the attribute's start.
void walk(const Tuples& tuples, const kernels::Shortcut& way, uint32_t* offsets) {
  const bool starts_fixed = way.legs[0].varlenas == 0;
  advance(tuples, offsets, Start{tuples, way.from, way.to, starts_fixed ? way.legs[0] : kernels::Leg{}});
  for (const kernels::Leg leg : std::span(way.legs, way.leg_count).subspan(starts_fixed)) {
    if (leg.varlenas == 0) advance(tuples, offsets, PassFixed{leg});
    for (uint32_t left = leg.varlenas; left > 0; --left)
      advance(tuples, offsets, PassVarlena{left == 1 ? leg : kernels::Leg{}});
  }
}

// The marks start as the rows' offsets.
template <class Read>
bool read_all(const Tuples tuples, uint32_t attribute, const Read read, int32_t* values, uint32_t* marks) {
  Vector any_missed = all(0);
  for (uint32_t row = 0; row < tuples.count; row += hn::Lanes(Tag())) {
    Rows rows(tuples, row);
    const Mask present = rows.fine;
    const Vector at = load(marks + row);
    hn::StoreU(read(rows, at), Tag(), values + row);
    const Vector moved = hn::Add(at, all(kernels::cursor_at(attribute, 0)));
    store(hn::IfThenElse(rows.fine, moved, load(tuples.cursors + row)), tuples.cursors + row);
    const Vector missed = hn::VecFromMask(Tag(), hn::AndNot(rows.fine, present));
    store(missed, marks + row);
    any_missed = hn::Or(any_missed, missed);
  }
  std::fill(marks + tuples.count, marks + round_up(tuples.count, kStride), 0);
  return hn::AllFalse(Tag(), hn::MaskFromVec(any_missed));
}

}  // namespace

void count_attributes(const Tuples& tuples) {
  for (uint32_t row = 0; row < tuples.count; row += hn::Lanes(Tag())) {
    Rows rows(tuples, row);
    const Vector masks = rows.before(all(22));
    const Vector start = shift_down<24>(rows.before(all(23)));
    rows.need(hn::And(has_bits(masks, 1 << 16, 0), hn::Eq(start, all(kernels::Shortcut::kPlainStart))));
    store(hn::IfThenElseZero(rows.fine, hn::And(masks, all(0x7FF))), tuples.attributes + row);
  }
}

bool decode(const Tuples& tuples, const Column& column, const kernels::Shortcut& way, int32_t* values,
            uint32_t* marks) {
  walk(tuples, way, marks);
  if (column.form == Form::kDecimal) return read_all(tuples, way.to, ShortDecimal(column.scale), values, marks);
  return way.length == 4 ? read_all(tuples, way.to, Integer(), values, marks)
                         : read_all(tuples, way.to, SmallBigint(), values, marks);
}

}  // namespace millrace::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::engine::simd {

HWY_EXPORT(count_attributes);
HWY_EXPORT(decode);

void count_attributes(const Tuples& tuples) { HWY_DYNAMIC_DISPATCH(count_attributes)(tuples); }

bool can_decode(const Column& column, const kernels::Shortcut& way) {
  constexpr uint32_t kMostScale = 8;
  return way.leg_count > 0 && ((column.form == Form::kInteger && (way.length == 4 || way.length == 8)) ||
                               (column.form == Form::kDecimal && way.length < 0 && column.scale <= kMostScale));
}

bool decode(const Tuples& tuples, const Column& column, const kernels::Shortcut& way, int32_t* values,
            uint32_t* marks) {
  return HWY_DYNAMIC_DISPATCH(decode)(tuples, column, way, values, marks);
}

}  // namespace millrace::engine::simd
#endif
