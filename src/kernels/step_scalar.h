// The instructions that compute a value, and the filter.
#pragma once

#include "kernels/batch.h"
#include "kernels/op_array.h"
#include "kernels/op_inet.h"
#include "kernels/op_jsonb.h"
#include "kernels/op_pattern.h"
#include "kernels/op_strings.h"
#include "kernels/repeats.h"

namespace millrace::kernels {

// One operator on one row.
template <auto kFunction, int kArity, bool kStrict>
MILLRACE_SHARED Word call(Word a, Word b, Word c, Extra extra) {
  if (kStrict && (is_special(a) | is_special(b) | is_special(c))) [[unlikely]]
    return strict_outcome(a, b, c);
  Word result = 0;
  if constexpr (kArity == 1) result = kFunction(a, extra);
  if constexpr (kArity == 2) result = kFunction(a, b, extra);
  if constexpr (kArity == 3) result = kFunction(a, b, c, extra);
  return kStrict ? fit(result) : result;
}

MILLRACE_SHARED constexpr int arity_of(Shape second, Shape third) {
  return 1 + (second != Shape::kNone) + (third != Shape::kNone);
}

// It takes no more of the batch than it needs, so that the loaders share one copy of every operator.
template <class Rows>
MILLRACE_SHARED_CALL void compute(const Rows rows, Op code, int immediate, Input a, Input b, Input c, Word* out,
                                  Cell* cells, const Arena* arena) {
  switch (code) {
#define MILLRACE_CASE(name, second, third, strict)                                                            \
  case Op::name: {                                                                                            \
    constexpr int kArity = arity_of(Shape::second, Shape::third);                                             \
    const auto result = [&](uint32_t row) {                                                                   \
      return call<op::name, kArity, strict>(a[row], kArity > 1 ? b[row] : 0, kArity > 2 ? c[row] : 0,         \
                                            {immediate, cells + row, arena});                                 \
    };                                                                                                        \
    if constexpr (is_lengthy(Op::name)) {                                                                     \
      Repeats repeats((b.mask | c.mask) == 0);                                                                \
      rows.each_in_turn([&](uint32_t row) { out[row] = repeats.find(a[row], [&] { return result(row); }); }); \
    } else {                                                                                                  \
      rows.each([&](uint32_t row) { out[row] = result(row); });                                               \
    }                                                                                                         \
    break;                                                                                                    \
  }
#define MILLRACE_STRICT_CASE(name, result, first, second, third) MILLRACE_CASE(name, second, third, true)
#define MILLRACE_LENIENT_CASE(name, result, first, second, third) MILLRACE_CASE(name, second, third, false)
    MILLRACE_STRICT_OPERATORS(MILLRACE_STRICT_CASE)
    MILLRACE_LENIENT_OPERATORS(MILLRACE_LENIENT_CASE)
#undef MILLRACE_LENIENT_CASE
#undef MILLRACE_STRICT_CASE
#undef MILLRACE_CASE
    default: break;
  }
}

// The words x for which `x comparison bound` holds are an interval, possibly one that wraps around.
struct WordInterval {
  uint64_t first;
  uint64_t last_distance;
  bool empty;

  MILLRACE_SHARED bool has(Word x) const { return static_cast<uint64_t>(x) - first <= last_distance; }
};

MILLRACE_SHARED WordInterval interval_where(Op comparison, Word bound) {
  const auto at = static_cast<uint64_t>(bound);
  const auto least = static_cast<uint64_t>(INT64_MIN);
  switch (comparison) {
    case Op::equal: return {at, 0, false};
    case Op::not_equal: return {at + 1, ~uint64_t{1}, false};
    case Op::less: return {least, at - 1 - least, bound == INT64_MIN};
    case Op::less_equal: return {least, at - least, false};
    case Op::greater: return {at + 1, least - 1 - (at + 1), bound == INT64_MAX};
    default: return {at, least - 1 - at, false};
  }
}

// The second operand is a constant.
template <class Batch>
MILLRACE_SHARED void filter(const Batch& batch, Instruction instruction) {
  const Input values = batch.in(instruction.operands[0]);
  const Word bound = batch.in(instruction.operands[1])[0];
  const WordInterval wanted = interval_where(static_cast<Op>(instruction.immediate), bound);
  const bool hopeless = is_special(bound) || wanted.empty;
  batch.rows.keep([&](uint32_t row) {
    const Word value = values[row];
    if (is_special(value) | hopeless) [[unlikely]] {
      const Word outcome = strict_outcome(value, bound);
      return outcome != kNull && batch.hand_back(row, outcome);
    }
    return wanted.has(value);
  });
}

}  // namespace millrace::kernels
