#include "extension/compiler/aggregates.h"

#include "extension/compiler/functions.h"
#include "extension/compiler/numeric.h"

extern "C" {
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
}

namespace millrace {

// Aggregates with the same transition function may share one state, so each of them gives all of it.
enum class State : uint8_t { kCount, kMinimum, kMaximum, kBigintSum, kBigintPair, kFloatSum, kFloatTriple, kNumeric };

// What it makes of that state.
enum class Result : uint8_t { kState, kMean, kSpread };

struct AggregateFunction {
  Oid oid;
  State state;
  Result result = Result::kState;
  NumericState numeric = {};
};

namespace {

using enum State;
using enum Result;

// clang-format off
#define EXTREMES(type) {F_MIN_##type, kMinimum}, {F_MAX_##type, kMaximum}
#define SPREADS(type, ...)                                                                                     \
  {F_VARIANCE_##type, __VA_ARGS__}, {F_VAR_SAMP_##type, __VA_ARGS__}, {F_VAR_POP_##type, __VA_ARGS__},          \
  {F_STDDEV_##type, __VA_ARGS__}, {F_STDDEV_SAMP_##type, __VA_ARGS__}, {F_STDDEV_POP_##type, __VA_ARGS__}

constexpr AggregateFunction kAggregates[] = {
  {F_COUNT_, kCount}, {F_COUNT_ANY, kCount}, {F_BOOL_AND, kMinimum}, {F_EVERY, kMinimum}, {F_BOOL_OR, kMaximum},
  EXTREMES(INT2), EXTREMES(INT4), EXTREMES(INT8), EXTREMES(FLOAT4), EXTREMES(FLOAT8), EXTREMES(NUMERIC),
  EXTREMES(DATE), EXTREMES(TIME), EXTREMES(TIMESTAMP), EXTREMES(TIMESTAMPTZ), EXTREMES(INTERVAL),
  EXTREMES(TEXT), EXTREMES(BPCHAR),
  {F_SUM_INT2, kBigintSum}, {F_AVG_INT2, kBigintPair, kMean},
  {F_SUM_INT4, kBigintSum}, {F_AVG_INT4, kBigintPair, kMean},
  {F_SUM_INT8, kNumeric, kState, NumericState::kInt8Average}, {F_AVG_INT8, kNumeric, kMean, NumericState::kInt8Average},
  {F_SUM_NUMERIC, kNumeric, kState, NumericState::kAverage}, {F_AVG_NUMERIC, kNumeric, kMean, NumericState::kAverage},
  {F_SUM_FLOAT4, kFloatSum}, {F_AVG_FLOAT4, kFloatTriple, kMean},
  {F_SUM_FLOAT8, kFloatSum}, {F_AVG_FLOAT8, kFloatTriple, kMean},
  SPREADS(INT2, kNumeric, kSpread, NumericState::kPolynomial),
  SPREADS(INT4, kNumeric, kSpread, NumericState::kPolynomial),
  SPREADS(INT8, kNumeric, kSpread, NumericState::kVariance),
  SPREADS(NUMERIC, kNumeric, kSpread, NumericState::kVariance),
  SPREADS(FLOAT4, kFloatTriple, kSpread), SPREADS(FLOAT8, kFloatTriple, kSpread),
};
// clang-format on

constexpr uint32_t kTagsPerOutput = 4;

Int128 total_at(const Word* words) { return Int128{words[1]} * (Int128{1} << 64) + words[0]; }

Datum array_of(Oid type, std::initializer_list<Datum> values) {
  return PointerGetDatum(construct_array(const_cast<Datum*>(values.begin()), static_cast<int>(values.size()), type, 8,
                                         true, TYPALIGN_DOUBLE));
}

}  // namespace

std::span<const Oid> all_aggregates() {
  static constexpr auto kOids = [] {
    std::array<Oid, std::size(kAggregates)> oids{};
    std::ranges::transform(kAggregates, oids.begin(), &AggregateFunction::oid);
    return oids;
  }();
  return kOids;
}

std::optional<Accumulate> extreme_of(Oid aggregate) {
  const AggregateFunction* found = std::ranges::find(kAggregates, aggregate, &AggregateFunction::oid);
  if (found == std::end(kAggregates) || (found->state != kMinimum && found->state != kMaximum)) return std::nullopt;
  return found->state == kMinimum ? Accumulate::kMinimum : Accumulate::kMaximum;
}

PartialGroups::Sum PartialGroups::add_sum(Builder& builder, uint32_t tag, Value value) {
  if (value.repr.kind != Repr::kWide) return {builder.accumulate(tag, Accumulate::kSum, value), std::nullopt};
  return {builder.accumulate(tag, Accumulate::kSum, builder.apply(Op::wide_low_limb, kBigint, {value})),
          builder.accumulate(tag + 1, Accumulate::kSum, builder.apply(Op::wide_high_limb, kBigint, {value}))};
}

PartialGroups::Output PartialGroups::add_aggregate(Compiler& compiler, Aggref* call, uint32_t tag, const Scope* scope) {
  Builder& builder = compiler.builder();
  Output output{};
  output.function = std::ranges::find(kAggregates, call->aggfnoid, &AggregateFunction::oid);
  if (output.function == std::end(kAggregates) || call->aggdistinct != NIL || call->aggorder != NIL) {
    builder.refuse({Refusal::kExpression, &call->xpr});
    return {};
  }
  const State state = output.function->state;
  if (call->args == NIL && call->aggfilter == nullptr) return output;

  Expr* argument = call->args == NIL ? nullptr : items<TargetEntry>(call->args)[0]->expr;
  const Value passes = call->aggfilter == nullptr ? Value{} : compiler.compile(call->aggfilter, scope);
  const Use use = state == kCount ? Use::kPresence : Use::kCompute;
  Value value = argument == nullptr
                    ? builder.apply(Op::choose, kBigint, {passes, builder.constant(1), builder.constant(kNull)})
                : call->aggfilter != nullptr ? compiler.only_if(passes, argument, scope, use)
                                             : compiler.compile(argument, scope, use);
  output.repr = value.repr;

  if (state == kMinimum || state == kMaximum) {
    const std::optional<Order> order = order_of_type(exprType(as_node(argument)), call->inputcollid);
    if (!order) builder.refuse({Refusal::kExpression, &call->xpr});
    output.extreme = {state == kMinimum ? Accumulate::kMinimum : Accumulate::kMaximum,
                      value.repr.kind == Repr::kDecimal ? Order::kWord : order.value_or(Order::kWord)};
    output.word = builder.accumulate(tag, output.extreme.kind, value, output.extreme.order);
    return output;
  }
  if (state == kFloatSum || state == kFloatTriple) {
    value = builder.apply(Op::float_summand, value.repr, {value},
                          state == kFloatSum && value.repr.kind == Repr::kFloat4 ? 32 : 64);
  }
  output.nulls = builder.accumulate(tag, Accumulate::kNulls, value);
  if (state == kFloatSum || state == kFloatTriple) {
    output.word = builder.accumulate(tag + (state == kFloatTriple), Accumulate::kFloatSum, value);
    if (state == kFloatTriple) output.moments = builder.accumulate(tag, Accumulate::kMoments, value);
  } else if (state != kCount) {
    output.sum = add_sum(builder, tag, value);
    if (value.repr.kind == Repr::kWide)
      output.scale_key = builder.group_by(tag, builder.apply(Op::wide_scale, kBigint, {value}));
  }
  if (state == kNumeric && output.function->numeric == NumericState::kPolynomial) {
    output.squares = add_sum(builder, tag + 2, builder.apply(Op::multiply, kBigint, {value, value}, 64));
  } else if (state == kNumeric && output.function->numeric == NumericState::kVariance) {
    const Value wide = builder.to_wide(value.repr.is_numeric() ? value : value.as({Repr::kDecimal}));
    output.squares = add_sum(builder, tag + 2, builder.apply(Op::wide_multiply, kWide, {wide, wide}));
  }
  return output;
}

void PartialGroups::compile(Compiler& compiler, std::span<Expr* const> outputs, const Scope* scope) {
  for (Expr* expression : outputs) {
    if (compiler.builder().refusal()) return;
    if (IsA(expression, Aggref)) {
      // Aggregates of the same input share what they can.
      auto* call = castNode(Aggref, expression);
      const auto first = std::ranges::find_if(outputs, [&](Expr* other) {
        return IsA(other, Aggref) && equal(castNode(Aggref, other)->args, call->args) &&
               equal(castNode(Aggref, other)->aggfilter, call->aggfilter);
      });
      outputs_.add(add_aggregate(compiler, call, (first - outputs.begin()) * kTagsPerOutput, scope));
      continue;
    }
    const Value key = compiler.compile(expression, scope);
    const uint32_t tag = outputs_.size() * kTagsPerOutput;
    Output& output = *outputs_.extend(1);
    output.repr = key.repr;
    output.word = compiler.builder().group_by(tag, key);
  }
  compiler.builder().aggregate();
  key_count_ = compiler.builder().key_count();
  has_hidden_keys_ = std::ranges::any_of(outputs_, [](const Output& output) { return output.scale_key.has_value(); });
}

NullableDatum PartialGroups::state_of(const Output& output, const Word* row, const uint8_t* base) const {
  const Word* words = row + key_count_;
  const int64 count = words[0] - (output.nulls ? words[*output.nulls] : 0);
  const auto exact = [&](Sum sum) {
    return sum.high ? Exact(total_at(words + *sum.high), total_at(words + sum.low)) : Exact(total_at(words + sum.low));
  };
  switch (output.function->state) {
    case kCount: return {Int64GetDatum(count), false};
    case kMinimum:
    case kMaximum: return millrace::decode(words[output.word], output.repr, base);
    case kBigintSum: return {Int64GetDatum(words[output.sum.low]), count == 0};
    case kBigintPair: return {array_of(INT8OID, {Int64GetDatum(count), Int64GetDatum(words[output.sum.low])}), false};
    case kFloatSum: return millrace::decode(count == 0 ? kNull : words[output.word], output.repr, base);
    case kFloatTriple: {
      const double distances = float_of(words[output.moments + 2]);
      const double spread =
          count == 0 ? 0 : float_of(words[output.moments + 3]) - distances * distances / static_cast<double>(count);
      return {
          array_of(FLOAT8OID, {Float8GetDatum(static_cast<double>(count)), Float8GetDatum(float_of(words[output.word])),
                               Float8GetDatum(std::max(spread, 0.0))}),
          false};
    }
    case kNumeric: break;
  }
  if (count == 0) return {0, true};
  const int scale = output.scale_key ? static_cast<int>(row[*output.scale_key]) : output.repr.scale;
  return {serialize_state(output.function->numeric, {count, scale, exact(output.sum),
                                                     output.squares.low == 0 ? Exact(0) : exact(output.squares)}),
          false};
}

Value GroupValues::load(Builder& builder, GroupValue value, Repr repr) {
  const auto number = static_cast<uint16_t>(values_.add_once(value));
  if (number >= kMaxGroupValues) return {};
  return builder.load_from_stage(number, repr);
}

std::optional<std::pair<GroupValue, Repr>> PartialGroups::value_at(uint32_t number) const {
  using Kind = GroupValue::Kind;
  const Output& output = outputs_[number];
  const auto word = static_cast<uint16_t>(output.word);
  if (output.function == nullptr) return {{{Kind::kKey, static_cast<uint8_t>(word)}, output.repr}};
  const State state = output.function->state;
  if (output.function->result == kSpread) return std::nullopt;
  if (state == kMinimum || state == kMaximum)
    return {{{.kind = Kind::kExtreme, .extreme = output.extreme, .word = word}, output.repr}};

  const auto nulls = static_cast<uint16_t>(output.nulls.value_or(0));
  if (state == kCount) return {{{.kind = Kind::kCount, .nulls = nulls}, kBigint}};
  if (state == kFloatSum || state == kFloatTriple) {
    const Repr repr{state == kFloatSum ? output.repr.kind : Repr::kFloat8};
    return {{{.kind = repr.kind == Repr::kFloat4 ? Kind::kFloat4Sum : Kind::kFloat8Sum, .word = word, .nulls = nulls},
             repr}};
  }
  const GroupValue total{.kind = output.sum.high ? Kind::kWideSum : Kind::kSum,
                         .key = static_cast<uint8_t>(output.scale_key.value_or(0)),
                         .word = static_cast<uint16_t>(output.sum.low),
                         .high_limb = static_cast<uint16_t>(output.sum.high.value_or(0)),
                         .nulls = nulls};
  return {{total, state == kBigintSum ? kBigint : output.sum.high ? kWide : Repr{Repr::kDecimal, output.repr.scale}}};
}

Value PartialGroups::finish(Builder& builder, GroupValues& values, uint32_t number) const {
  const std::optional<std::pair<GroupValue, Repr>> how = value_at(number);
  if (!how) return {};
  const auto [value, repr] = *how;
  const Value sum = values.load(builder, value, repr);
  if (outputs_[number].function == nullptr || outputs_[number].function->result != kMean) return sum;
  const Value count = values.load(builder, {.kind = GroupValue::Kind::kCount, .nulls = value.nulls}, kBigint);
  if (repr.kind == Repr::kFloat8)
    return builder.apply(Op::float_divide, repr, {sum, builder.apply(Op::integer_to_float, repr, {count}, 64)});
  return builder.apply(Op::wide_divide, kWide, {builder.to_wide(sum), builder.to_wide(count.as({Repr::kDecimal}))});
}

void PartialGroups::decode(const Word* row, const uint8_t* base, TupleTableSlot* slot) const {
  for (uint32_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    const NullableDatum value = output.function == nullptr ? millrace::decode(row[output.word], output.repr, base)
                                                           : state_of(output, row, base);
    slot->tts_values[i] = value.value;
    slot->tts_isnull[i] = value.isnull;
  }
}

}  // namespace millrace
