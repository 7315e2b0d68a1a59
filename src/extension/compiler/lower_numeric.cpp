// Lowerings of functions of numerics. While the scale is known they are integer arithmetic on mantissas.

#include "extension/compiler/lowerings.h"

namespace millrace {
namespace {

Repr decimal(int scale) { return {Repr::kDecimal, static_cast<uint8_t>(scale)}; }
bool is_decimal(Value value) { return value.repr.kind == Repr::kDecimal; }

Word power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

// To a scale no smaller than it has.
Value rescale(Builder& builder, Value value, int scale) {
  value = constant_like(builder, value, decimal(scale));
  if (value.repr.scale == scale) return value;
  return builder.apply(Op::multiply, decimal(scale), {value, builder.constant(power_of_ten(scale - value.repr.scale))},
                       64);
}

Value round_to(Builder& builder, Value value, Value places, Rounding rounding) {
  const Word scale = places.is_literal ? builder.word_of(places).value_or(-1) : -1;
  if (is_decimal(value) && scale >= 0 && scale <= kMaxDecimalScale) {
    const int to = static_cast<int>(scale);
    if (to >= value.repr.scale) return rescale(builder, value, to);
    if (rounding == Rounding::kNearest || rounding == Rounding::kTowardZero) {
      return builder.apply(rounding == Rounding::kNearest ? Op::divide_rounding : Op::divide, decimal(to),
                           {value, builder.constant(power_of_ten(value.repr.scale - to))}, 64);
    }
  }
  return builder.apply(Op::wide_round, kWide, {builder.to_wide(value), places}, static_cast<int>(rounding));
}

}  // namespace

Value constant_like(Builder& builder, Value value, Repr model) {
  if (model.kind != Repr::kDecimal || !value.is_constant() || value.repr == model) return value;
  const std::optional<Word> word = builder.word_of(value);
  if (word && is_special(*word)) return value.as(model);
  Wide number =
      word ? Wide{*word, value.repr.scale} : wide_of(*as<const Cell>(builder.bytes_of(value).value_or(Bytes{}).data));
  const auto fits = [&] { return number.mantissa == static_cast<Word>(number.mantissa); };
  for (; number.scale > model.scale && number.mantissa % 10 == 0; --number.scale) number.mantissa /= 10;
  for (; number.scale < model.scale && fits(); ++number.scale) number.mantissa *= 10;
  if (number.scale != model.scale || !fits() || is_special(static_cast<Word>(number.mantissa))) return value;
  return builder.constant(static_cast<Word>(number.mantissa), model);
}

namespace lower {

Value numeric(const Function& function, const Call& call) {
  Builder& builder = call.builder;
  const Value a = call.arguments.front();
  const Value b = call.arguments.back();
  if (is_decimal(a) && is_decimal(b)) {
    const int finer = std::max(a.repr.scale, b.repr.scale);
    const auto aligned = [&](Op op) {
      return builder.apply(op, decimal(finer), {rescale(builder, a, finer), rescale(builder, b, finer)}, 64);
    };
    switch (function.op) {
      case Op::wide_add: return aligned(Op::add);
      case Op::wide_subtract: return aligned(Op::subtract);
      case Op::wide_modulo: return aligned(Op::modulo);
      case Op::wide_negate: return builder.apply(Op::negate, a.repr, {a}, 64);
      case Op::wide_absolute: return builder.apply(Op::absolute, a.repr, {a}, 64);
      case Op::wide_multiply:
        if (a.repr.scale + b.repr.scale > kMaxDecimalScale) break;
        return builder.apply(Op::multiply, decimal(a.repr.scale + b.repr.scale), {a, b}, 64);
      default: break;
    }
  }
  if (call.arguments.size() == 1) return builder.apply(function.op, kWide, {builder.to_wide(a)});
  return builder.apply(function.op, kWide, {builder.to_wide(a), builder.to_wide(b)});
}

// A bigint is often cast because its products would overflow.
Value numeric_from_integer(const Function& /*function*/, const Call& call) {
  const Value number = call.arguments[0].as(decimal(0));
  return call.arguments[0].repr.length == 8 ? call.builder.to_wide(number) : number;
}

Value numeric_cast(const Function& function, const Call& call) {
  const Value wide = call.builder.to_wide(call.arguments[0]);
  return integer(function, {call.builder, {&wide, 1}, call.collation, call.result});
}

Value numeric_typmod(const Function& /*function*/, const Call& call) {
  Builder& builder = call.builder;
  const Word typmod = builder.word_of(call.arguments[1]).value_or(kUnfit);
  const std::optional<NumericTypmod> limits =
      is_special(typmod) ? std::nullopt : millrace::numeric_typmod(static_cast<int32>(typmod));
  if (!limits || limits->scale < 0) return {};
  const Value rounded = round_to(builder, call.arguments[0], builder.constant(limits->scale), Rounding::kNearest);
  return builder.apply(Op::wide_limit_digits, kWide, {builder.to_wide(rounded)}, std::min(limits->precision, 255));
}

Value numeric_sign(const Function& /*function*/, const Call& call) {
  Builder& builder = call.builder;
  const Value zero = builder.to_wide(builder.constant(0, decimal(0)));
  return builder.apply(Op::wide_compare, decimal(0), {builder.to_wide(call.arguments[0]), zero});
}

Value bucket(const Function& function, const Call& call) {
  Builder& builder = call.builder;
  const Value first = builder.to_wide(call.arguments[1]);
  const auto from_first = [&](Value value) {
    return builder.apply(function.op == Op::wide_bucket ? Op::wide_subtract : Op::float_subtract, first.repr,
                         {builder.to_wide(value), first});
  };
  return builder.apply(function.op, call.result,
                       {from_first(call.arguments[0]), from_first(call.arguments[2]), call.arguments[3]});
}

Value numeric_round(const Function& function, const Call& call) {
  const Value places = call.arguments.size() == 2 ? call.arguments[1] : call.builder.constant(0);
  return round_to(call.builder, call.arguments[0], places, static_cast<Rounding>(function.detail));
}

}  // namespace lower
}  // namespace millrace
