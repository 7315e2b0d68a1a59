// Ordering and hashing of values, for joins, groups, minima and maxima.
#pragma once

#include "kernels/op_float.h"
#include "kernels/op_text.h"
#include "kernels/op_time.h"
#include "protocol/program.h"

namespace millrace::kernels {

MILLRACE_SHARED uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E37'79B9'7F4A'7C15;
  return hash ^ hash >> 32;
}

// The low bits of a mix depend little on the high bits of its last value.
MILLRACE_SHARED uint32_t finish(uint64_t hash) { return (hash * 0xBF58'476D'1CE4'E5B9) >> 32; }

MILLRACE_SHARED uint64_t mix_bytes(uint64_t hash, Bytes bytes) {
  hash = mix(hash, bytes.size);
  for (uint32_t at = 0; at < bytes.size; at += 8) hash = mix(hash, word_at(bytes, at));
  return hash;
}

MILLRACE_SHARED_CALL Word compare_unlike_words(Order order, Word a, Word b) {
  switch (order) {
    case Order::kFloat: return op::float_compare(a, b, {});
    case Order::kPadded: return op::bytes_compare(op::trim_padding(a, {}), op::trim_padding(b, {}), {});
    case Order::kWide: return op::wide_compare(a, b, {});
    case Order::kInterval: return op::interval_compare(a, b, {});
    default: return op::bytes_compare(a, b, {});
  }
}

MILLRACE_SHARED Word compare(Order order, Word a, Word b) {
  return order == Order::kWord ? three_way(a, b) : compare_unlike_words(order, a, b);
}

// Whether two values, which may be NULL, are stored alike.
MILLRACE_SHARED bool is_same(Shape shape, Word a, Word b) {
  return a == b || (shape != Shape::kWord && a != kNull && b != kNull && same_bytes(a, b));
}

MILLRACE_SHARED_CALL uint64_t mix_unlike_word(uint64_t hash, Order order, Word value) {
  switch (order) {
    case Order::kFloat: return mix(hash, float_of(value) == 0 || is_nan(float_of(value)) ? 0 : value);
    case Order::kPadded: return mix_bytes(hash, bytes_of(op::trim_padding(value, {})));
    case Order::kWide: return mix(hash, static_cast<uint64_t>(without_trailing_zeros(wide_at(value)).mantissa));
    case Order::kInterval: return mix(hash, static_cast<uint64_t>(span_of(interval_at(value))));
    default: return mix_bytes(hash, bytes_of(value));
  }
}

// Values that compare as equal mix alike.
MILLRACE_SHARED uint64_t mix_key(uint64_t hash, Order order, Word value) {
  return order == Order::kWord ? mix(hash, value) : mix_unlike_word(hash, order, value);
}

// For sharing keys out among parts. They have a seed of their own, so that a part still fills a table evenly.
namespace op {
MILLRACE_SHARED Word hash_word(Word value, Extra) { return finish(mix(1, value)) >> 20; }
MILLRACE_SHARED_CALL Word hash_bytes(Word value, Extra) { return finish(mix_bytes(1, bytes_of(value))) >> 20; }
}  // namespace op

}  // namespace millrace::kernels
