#include "extension/query/percentiles.h"

#include "extension/compiler/lowerings.h"
#include "extension/query/ranks.h"
#include "extension/query/windows.h"

extern "C" {
#include "utils/array.h"
}

namespace millrace::query {
namespace {

bool takes_array(const Aggref* call) { return exprType(items<Node>(call->aggdirectargs)[0]) == FLOAT8ARRAYOID; }

bool interpolates(const Aggref* call) {
  return call->aggfnoid == F_PERCENTILE_CONT_FLOAT8_FLOAT8 || call->aggfnoid == F_PERCENTILE_CONT__FLOAT8_FLOAT8;
}

Expr* apply(Oid function, void* a, void* b) { return call(function, FLOAT8OID, {a, b}); }

}  // namespace

bool is_percentile(const Aggref* call) {
  return interpolates(call) || call->aggfnoid == F_PERCENTILE_DISC_FLOAT8_ANYELEMENT ||
         call->aggfnoid == F_PERCENTILE_DISC__FLOAT8_ANYELEMENT;
}

List* Percentiles::fractions_of(Aggref* call) const {
  constexpr int kMostFractions = 32;
  Expr* given = items<Expr>(call->aggdirectargs)[0];
  std::span<const double> values;
  double only = 0;
  if (IsA(given, Const) && !castNode(Const, given)->constisnull) {
    const Datum datum = castNode(Const, given)->constvalue;
    if (!takes_array(call)) {
      only = DatumGetFloat8(datum);
      values = {&only, 1};
    } else if (ArrayType* array = DatumGetArrayTypeP(datum);
               ARR_NDIM(array) == 1 && !ARR_HASNULL(array) && ARR_LBOUND(array)[0] == 1) {
      values = {as<const double>(ARR_DATA_PTR(array)), static_cast<size_t>(ARR_DIMS(array)[0])};
    }
  }
  if (values.empty() || values.size() > kMostFractions ||
      !std::ranges::all_of(values, [](double each) { return each >= 0 && each <= 1; })) {
    if (!query_.awaits(given)) query_.refuse("a percentile whose fractions are not a few constants from 0 to 1");
    return list_of({float8(0.5)});
  }
  List* fractions = NIL;
  for (const double value : values) fractions = lappend(fractions, float8(value));
  return fractions;
}

Percentiles::Numbering Percentiles::numbering_by(const Key& order) {
  for (const Numbering& known : numberings_) {
    if (equal(known.order.value, order.value) && known.order.order == order.order &&
        known.order.direction == order.direction)
      return known;
  }
  Windowing windowing(query_, input_, keys_, {&order, 1}, {});
  const auto as_float = [](void* number) { return call(F_FLOAT8_INT8, FLOAT8OID, {number}); };
  numberings_.add(
      {order, as_float(windowing.add({WindowColumn::Kind::kRows})),
       as_float(windowing.add({WindowColumn::Kind::kCount, WindowColumn::Edge::kLastOfPartition}, order.value))});
  input_ = windowing.finish();
  return numberings_.last();
}

List* Percentiles::add(Aggref* call) {
  Expr* value = call->aggfilter != nullptr ? when(call->aggfilter, argument_of(call)) : argument_of(call);
  const std::optional<Key> order =
      key_of({value, items<SortGroupClause>(call->aggorder)[0]->sortop, exprCollation(as_node(value)), false});
  const bool is_ranked = order && is_rank(order->value);
  // The value of a rank may be that of an equal row in another group.
  if (!order || (is_ranked && (exprType(as_node(value)) != TEXTOID || !equals_by_bytes(exprCollation(as_node(value))))))
    query_.refuse("a percentile of this type, or under this collation");
  const Numbering rows = numbering_by(order.value_or(Key{value, Order::kWord}));
  const auto pick = [&](Expr* picked, Expr* wanted) {
    Aggref* only = aggregate_call(F_MIN_FLOAT8, exprType(as_node(picked)), picked,
                                  query::call(F_FLOAT8EQ, BOOLOID, {rows.number, wanted}));
    only->aggcollid = only->inputcollid = exprCollation(as_node(picked));
    return only;
  };
  const auto rounded = [](Oid function, Expr* number) { return query::call(function, FLOAT8OID, {number}); };

  List* results = NIL;
  for (Const* fraction : items<Const>(fractions_of(call))) {
    if (!interpolates(call)) {
      const bool is_first = DatumGetFloat8(fraction->constvalue) == 0;
      Expr* wanted = is_first ? float8(1) : rounded(F_CEIL_FLOAT8, apply(F_FLOAT8MUL, fraction, rows.count));
      Expr* picked = &pick(is_ranked ? order->value : value, wanted)->xpr;
      results = lappend(results, is_ranked ? value_of_rank(picked, order->value) : picked);
      continue;
    }
    Expr* place = apply(F_FLOAT8MUL, fraction, apply(F_FLOAT8MI, rows.count, float8(1)));
    Expr* before = rounded(F_FLOOR_FLOAT8, place);
    Expr* lower_row = apply(F_FLOAT8PL, before, float8(1));
    Aggref* lower = pick(value, lower_row);
    Aggref* upper = pick(value, apply(F_FLOAT8PL, rounded(F_CEIL_FLOAT8, place), float8(1)));
    Aggref* weight = pick(apply(F_FLOAT8MI, place, before), lower_row);
    Expr* between = apply(F_FLOAT8PL, lower, apply(F_FLOAT8MUL, weight, apply(F_FLOAT8MI, upper, lower)));
    results = lappend(results, when(query::call(F_FLOAT8EQ, BOOLOID, {weight, float8(0)}), lower, between));
  }
  return results;
}

Expr* assemble_percentiles(const Aggref* call, List* values) {
  if (!takes_array(call)) return items<Expr>(values)[0];
  ArrayExpr* array = makeNode(ArrayExpr);
  array->array_typeid = call->aggtype;
  array->array_collid = call->aggcollid;
  array->element_typeid = exprType(items<Node>(values)[0]);
  array->elements = values;
  array->location = -1;
  return when(is_not_null(linitial(values)), array);
}

}  // namespace millrace::query
