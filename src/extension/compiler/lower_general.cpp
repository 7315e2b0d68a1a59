// Lowerings of comparisons, and of functions of integers, floats and text.

#include "extension/compiler/lowerings.h"

extern "C" {
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"
}

namespace millrace {
namespace {

bool is_equality(Op op) { return op == Op::equal || op == Op::not_equal; }

Value apply_to_all(const Call& call, Op op, int immediate) {
  const std::span<const Value> all = call.arguments;
  if (all.size() == 1) return call.builder.apply(op, call.result, {all[0]}, immediate);
  if (all.size() == 2) return call.builder.apply(op, call.result, {all[0], all[1]}, immediate);
  return call.builder.apply(op, call.result, {all[0], all[1], all[2]}, immediate);
}

// How far into its first argument an operator looks, or 0 if that may be all the way.
Word characters_read(Op op, const Call& call) {
  if (op != Op::text_left && op != Op::text_from_for) return 0;
  Word characters = 0;
  for (const Value number : call.arguments.subspan(1)) {
    const Word known = call.builder.word_of(number).value_or(-1);
    if (known < 0 || known > kMaxBytes) return 0;
    characters += known;
  }
  return characters;
}

Value trimmed(Builder& builder, Value text) {
  std::optional<Bytes> known = builder.bytes_of(text);
  if (!known) return builder.apply(Op::trim_padding, text.repr, {text});
  while (known->size > 0 && known->data[known->size - 1] == ' ') --known->size;

  return builder.constant(Encoded{0, known}, text.repr);
}

Value compare_numerics(Builder& builder, Op op, Value a, Value b) {
  a = constant_like(builder, a, b.repr);
  b = constant_like(builder, b, a.repr);
  if (a.repr.kind == Repr::kDecimal && a.repr == b.repr) return builder.apply(op, kBoolean, {a, b});
  const Value side = builder.apply(Op::wide_compare, kBigint, {builder.to_wide(a), builder.to_wide(b)});
  return builder.apply(op, kBoolean, {side, builder.constant(0)});
}

}  // namespace

Oid Call::type_of(int argument) const { return getBaseType(exprType(items<Node>(expressions)[argument])); }

bool equals_by_bytes(Oid collation) { return OidIsValid(collation) && get_collation_isdeterministic(collation); }

std::optional<Comparison> comparison_of(Oid function, Oid collation) {
  const Function* found = find_function(function);
  if (found == nullptr || found->lower != lower::comparison) return std::nullopt;
  const Comparison comparison{found->op, static_cast<Order>(found->detail)};
  constexpr Oid kTextComparisons[] = {F_TEXTEQ, F_TEXTNE, F_TEXT_LT, F_TEXT_LE, F_TEXT_GT, F_TEXT_GE};
  if (comparison.order == Order::kPadded || std::ranges::count(kTextComparisons, function) > 0) {
    if (!equals_by_bytes(collation) || (!is_equality(comparison.op) && !compat::collates_as_c(collation)))
      return std::nullopt;
  }
  return comparison;
}

std::optional<Order> order_of_type(Oid type, Oid collation) {
  const Oid less = lookup_type_cache(getBaseType(type), TYPECACHE_LT_OPR)->lt_opr;
  const std::optional<Comparison> comparison =
      OidIsValid(less) ? comparison_of(get_opcode(less), collation) : std::nullopt;
  return comparison ? std::optional(comparison->order) : std::nullopt;
}

Value compare(Builder& builder, Comparison comparison, Value a, Value b) {
  Op three_way = is_equality(comparison.op) ? Op::bytes_differ : Op::bytes_compare;
  switch (comparison.order) {
    case Order::kWord: return builder.apply(comparison.op, kBoolean, {a, b});
    case Order::kWide: return compare_numerics(builder, comparison.op, a, b);
    case Order::kFloat: three_way = Op::float_compare; break;
    case Order::kInterval: three_way = Op::interval_compare; break;
    case Order::kPadded:
      a = trimmed(builder, a);
      b = trimmed(builder, b);
      break;
    case Order::kBytes: break;
  }
  return builder.apply(comparison.op, kBoolean, {builder.apply(three_way, kBigint, {a, b}), builder.constant(0)});
}

namespace lower {

Value plain(const Function& function, const Call& call) { return apply_to_all(call, function.op, function.detail); }

Value swapped(const Function& function, const Call& call) {
  return call.builder.apply(function.op, call.result, {call.arguments[1], call.arguments[0]}, function.detail);
}

Value by_side(const Function& function, const Call& call) {
  const Value side =
      call.builder.apply(static_cast<Op>(function.detail), kBigint, {call.arguments[0], call.arguments[1]});
  return call.builder.apply(function.op, kBoolean, {side, call.builder.constant(0)});
}

Value identity(const Function& /*function*/, const Call& call) {
  return call.result.is_numeric() ? call.arguments[0] : call.arguments[0].as(call.result);
}

Value comparison(const Function& function, const Call& call) {
  const std::optional<Comparison> how = comparison_of(function.oid, call.collation);
  return how ? compare(call.builder, *how, call.arguments[0], call.arguments[1]) : Value{};
}

Value integer(const Function& function, const Call& call) {
  const int bytes = call.result.kind == Repr::kInteger ? call.result.length : call.result.kind == Repr::kFloat4 ? 4 : 8;
  return apply_to_all(call, function.op, 8 * bytes);
}

Value floating(const Function& function, const Call& call) {
  const Value result = apply_to_all(call, function.op, 0);
  return call.result.kind == Repr::kFloat4 ? call.builder.apply(Op::float_narrow, call.result, {result}) : result;
}

Value text(const Function& function, const Call& call) {
  const auto has = [&](TextFlags flag) { return (function.detail & flag) != 0; };
  const bool multibyte = has(kCharacters) && pg_database_encoding_max_length() > 1;
  if ((multibyte && GetDatabaseEncoding() != PG_UTF8) || (has(kCollated) && !equals_by_bytes(call.collation)))
    return {};
  Value arguments[3] = {};
  std::ranges::copy(call.arguments, arguments);
  Call narrowed = call;
  narrowed.arguments = {arguments, call.arguments.size()};
  arguments[0] = has(kTrimmed) ? trimmed(call.builder, arguments[0])
                               : call.builder.start_of(arguments[0], characters_read(function.op, call) *
                                                                         (multibyte ? MAX_MULTIBYTE_CHAR_LEN : 1));
  const Value result = apply_to_all(narrowed, function.op, multibyte);
  return has(kNegated) ? call.builder.apply(Op::logical_not, kBoolean, {result}) : result;
}

}  // namespace lower
}  // namespace millrace
