// The way from one attribute to a later one, worked out once for all tuples that have no NULLs and only short varlenas.
#pragma once

#include "protocol/program.h"

namespace millrace::kernels {

// An attribute's index and the offset at which it starts: where the last walk through a tuple stopped.
using Cursor = uint32_t;

MILLRACE_SHARED Cursor cursor_at(uint32_t attribute, uint32_t offset) { return attribute << 16 | offset; }

MILLRACE_SHARED bool is_short_varlena(Bytes tuple, uint32_t at) {
  return at < tuple.size && (tuple.data[at] & 1) != 0 && tuple.data[at] != 1;
}

// Some varlenas, padding, and then attributes of fixed lengths, none of which needs more alignment than the first.
struct Leg {
  uint16_t varlenas;
  uint16_t padding_mask;
  uint32_t bytes;

  // Moves `at` to its end, unless a varlena is not short.
  MILLRACE_SHARED bool pass(Bytes tuple, uint32_t& at) const {
    for (uint32_t left = varlenas; left > 0; --left) {
      if (!is_short_varlena(tuple, at)) return false;
      at += tuple.data[at] >> 1;
    }
    at = ((at + padding_mask) & ~uint32_t{padding_mask}) + bytes;
    return true;
  }
};

struct Shortcut {
  static constexpr uint32_t kMaxLegs = 7;

  uint16_t from;
  uint16_t to;
  int16_t length;      // of attribute `to`
  uint16_t leg_count;  // 0 if there is no shortcut
  Leg legs[kMaxLegs];

  static constexpr uint32_t kPlainStart = 24;

  // Whether a tuple has that attribute, no NULLs, and no padding before its data. One word of its header has all three,
  // with the number of attributes lowest.
  static MILLRACE_SHARED bool is_plain(Bytes tuple, uint32_t attribute) {
    constexpr uint64_t kStored = 0x7FF, kHasNulls = 1 << 16, kStart = uint64_t{0xFF} << 32;
    const uint64_t fields = *reinterpret_cast<const uint64_t*>(tuple.data + 16) >> 16 & (kStored | kHasNulls | kStart);
    return fields - (uint64_t{kPlainStart} << 32 | (attribute + 1)) < kStored - attribute;
  }

  // The stored bytes of attribute `to`, or 0 if the tuple is not of that kind, or the cursor is elsewhere.
  MILLRACE_SHARED Word follow(Bytes tuple, Cursor& cursor) const {
    if (leg_count == 0 || !is_plain(tuple, to)) return 0;
    if (from != 0 && cursor >> 16 != from) return 0;
    uint32_t at = from == 0 ? kPlainStart : cursor & 0xFFFF;
    for (const Leg *leg = legs, *end = legs + leg_count; leg != end; ++leg) {
      if (!leg->pass(tuple, at)) return 0;
    }
    if (length < 0 && !is_short_varlena(tuple, at)) return 0;
    const uint32_t size = length < 0 ? tuple.data[at] >> 1 : length;
    if (at + size > tuple.size) return 0;
    cursor = cursor_at(to, at);
    return bytes_word(tuple.data + at, size);
  }
};

// For a walk to attribute `to` that follows one to `previous`.
inline Shortcut find_shortcut(const Attribute* attributes, uint16_t previous, uint16_t to) {
  Shortcut way{previous <= to ? previous : uint16_t{0}, to, attributes[to].length, 1, {}};
  for (uint32_t i = way.from; i < to || (i == to && way.length >= 0); ++i) {
    const Attribute attribute = attributes[i];
    Leg* leg = &way.legs[way.leg_count - 1];
    if (leg->bytes > 0 && (attribute.length < 0 || attribute.alignment > leg->padding_mask + 1)) {
      if (way.leg_count++ == Shortcut::kMaxLegs) return {};
      ++leg;
    }
    if (attribute.length < 0) {
      ++leg->varlenas;
      continue;
    }
    if (leg->bytes == 0) leg->padding_mask = i == 0 ? 7 : attribute.alignment - 1;
    leg->bytes = round_up(leg->bytes, attribute.alignment) + (i < to ? attribute.length : 0);
  }
  return way;
}

}  // namespace millrace::kernels
