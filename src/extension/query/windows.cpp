#include "extension/query/windows.h"

#include "extension/compiler/aggregates.h"
#include "extension/compiler/functions.h"
#include "extension/query/formulas.h"
#include "extension/query/ranks.h"

extern "C" {
#include "catalog/pg_operator.h"
#include "utils/lsyscache.h"
}

namespace millrace::query {
namespace {

using Kind = WindowColumn::Kind;
using Edge = WindowColumn::Edge;

// Where a frame ends, if it begins with its partition and leaves nothing out.
std::optional<Edge> end_of(int frame) {
  if ((frame & FRAMEOPTION_START_UNBOUNDED_PRECEDING) == 0 || (frame & FRAMEOPTION_EXCLUSION) != 0) return std::nullopt;
  if ((frame & FRAMEOPTION_END_UNBOUNDED_FOLLOWING) != 0) return Edge::kLastOfPartition;
  if ((frame & FRAMEOPTION_END_CURRENT_ROW) == 0) return std::nullopt;
  return (frame & FRAMEOPTION_ROWS) != 0 ? Edge::kRow : Edge::kLastPeer;
}

Expr* ratio(void* a, void* b) {
  return call(F_FLOAT8DIV, FLOAT8OID, {call(F_FLOAT8_INT8, FLOAT8OID, {a}), call(F_FLOAT8_INT8, FLOAT8OID, {b})});
}

// PostgreSQL's sum starts from 0, and it adds up the squares too. A value whose square might overflow fails the stage.
Expr* term_of_mean(Expr* value) {
  return when(is_not_null(call(F_FLOAT8MUL, FLOAT8OID, {value, float8(1e170)})),
              call(F_FLOAT8PL, FLOAT8OID, {value, float8(0)}));
}

Expr* less_one(void* number) { return call(F_INT8MI, INT8OID, {number, bigint(1)}); }

}  // namespace

Windowing::Windowing(WholeQuery& query, View input, std::span<const Key> partition, std::span<const Key> order,
                     std::span<const Key> peers)
    : query_(query), input_(input), window_(make_rel<WindowRel>(input.rel->rows, input.rel->bulk)) {
  query.has_work = true;
  window_->input = input.rel;
  window_->columns = bms_copy(input.rel->columns);
  for (const auto& [condition, key] : take_liftable(query, *input.rel)) {
    correlated_ = lappend(correlated_, condition);
    if (!key) continue;
    window_->partition.add(*key);
    window_->order.add(*key);
  }
  for (const Key& key : partition) {
    if (!key.order) continue;
    window_->partition.add(key);
    window_->order.add(key);
  }
  for (const Key& key : order) window_->order.add(key);
  for (const Key& key : peers) window_->peers.add(key);
}

Var* Windowing::add(WindowColumn how, Expr* argument) {
  constexpr const char* kNames[] = {"position", "row_number", "dense_rank", "value", "count",
                                    "sum",      "sum",        "sum",        "min",   "max"};
  const char* name = kNames[static_cast<int>(how.kind)];
  const bool is_like_argument = how.kind == Kind::kValue || how.kind == Kind::kFloatSum || how.kind >= Kind::kMinimum;
  Var* column = is_like_argument
                    ? query_.add_column(argument, name)
                    : query_.add_column(how.kind == Kind::kWideSum ? NUMERICOID : INT8OID, -1, InvalidOid, name);
  window_->functions.add({{column, argument}, how});
  window_->columns = bms_add_member(window_->columns, column->varattno);
  return column;
}

Expr* Windowing::add_aggregate(const Aggref* whole, Edge edge) {
  Expr* argument = argument_of(whole) != nullptr ? argument_of(whole) : boolean(true);
  if (whole->aggfilter != nullptr) argument = when(whole->aggfilter, argument);
  switch (whole->aggfnoid) {
    case F_COUNT_:
    case F_COUNT_ANY: return &add({Kind::kCount, edge}, argument)->xpr;
    case F_SUM_INT2:
    case F_SUM_INT4: return &add({Kind::kSum, edge}, argument)->xpr;
    case F_SUM_INT8:
    case F_SUM_NUMERIC: return &add({Kind::kWideSum, edge}, argument)->xpr;
    case F_SUM_FLOAT4:
      return call(F_FLOAT4_FLOAT8, FLOAT4OID,
                  {add({Kind::kFloatSum, edge}, call(F_FLOAT8_FLOAT4, FLOAT8OID, {argument}))});
    case F_SUM_FLOAT8: return &add({Kind::kFloatSum, edge}, argument)->xpr;
    default: break;
  }
  const std::optional<Accumulate> extreme = extreme_of(whole->aggfnoid);
  const std::optional<Order> order =
      extreme ? order_of_type(exprType(as_node(argument)), whole->inputcollid) : std::nullopt;
  if (!order) return nullptr;
  return &add({extreme == Accumulate::kMinimum ? Kind::kMinimum : Kind::kMaximum, edge, 0, *order}, argument)->xpr;
}

Expr* Windowing::add_shifted(WindowFunc* function, int direction) {
  const std::span arguments = items<Expr>(function->args);
  int32 distance = 1;
  if (arguments.size() > 1) {
    const auto* given = as<const Const>(query_.awaits(arguments[1]) ? integer(1) : arguments[1]);
    if (!IsA(given, Const) || given->constisnull || DatumGetInt32(given->constvalue) == INT32_MIN) return nullptr;
    distance = DatumGetInt32(given->constvalue);
  }
  Var* value = add({.kind = Kind::kValue, .offset = direction * distance}, arguments[0]);
  if (arguments.size() < 3) return &value->xpr;
  return when(is_null(add({.kind = Kind::kRows, .offset = direction * distance})), arguments[2], value);
}

Expr* Windowing::add_function(WindowFunc* function, int frame) {
  const auto rows_through = [&](Edge edge) { return &add({Kind::kRows, edge})->xpr; };
  const auto lower = [&]() -> Expr* {
    switch (function->winfnoid) {
      case F_ROW_NUMBER: return rows_through(Edge::kRow);
      case F_RANK_: return rows_through(Edge::kFirstPeer);
      case F_DENSE_RANK_: return &add({Kind::kPeerGroups})->xpr;
      case F_CUME_DIST_: return ratio(rows_through(Edge::kLastPeer), rows_through(Edge::kLastOfPartition));
      case F_PERCENT_RANK_: {
        Expr* others = less_one(rows_through(Edge::kLastOfPartition));
        return when(call(F_INT8GT, BOOLOID, {others, bigint(0)}),
                    ratio(less_one(rows_through(Edge::kFirstPeer)), others), float8(0));
      }
      case F_LAG_ANYELEMENT:
      case F_LAG_ANYELEMENT_INT4:
      case F_LAG_ANYCOMPATIBLE_INT4_ANYCOMPATIBLE: return add_shifted(function, -1);
      case F_LEAD_ANYELEMENT:
      case F_LEAD_ANYELEMENT_INT4:
      case F_LEAD_ANYCOMPATIBLE_INT4_ANYCOMPATIBLE: return add_shifted(function, 1);
      default: break;
    }
    const std::optional<Edge> edge = end_of(frame);
    Expr* argument = function->args == NIL ? nullptr : items<Expr>(function->args)[0];
    if (!edge) return nullptr;
    if (function->winfnoid == F_FIRST_VALUE) return &add({Kind::kValue, Edge::kFirstOfPartition}, argument)->xpr;
    if (function->winfnoid == F_LAST_VALUE) return &add({Kind::kValue, *edge}, argument)->xpr;

    if (function->winfnoid == F_AVG_FLOAT4) argument = call(F_FLOAT8_FLOAT4, FLOAT8OID, {argument});
    const bool is_float_mean = function->winfnoid == F_AVG_FLOAT4 || function->winfnoid == F_AVG_FLOAT8;
    Aggref* whole = aggregate_call(is_float_mean ? F_AVG_FLOAT8 : function->winfnoid, function->wintype,
                                   is_float_mean ? term_of_mean(argument) : argument, function->aggfilter);
    whole->inputcollid = function->inputcollid;
    bool is_known = true;
    Expr* formula = rewrite(formula_of(whole), [&](Node* node) -> Expr* {
      Expr* column = IsA(node, Aggref) ? add_aggregate(castNode(Aggref, node), *edge) : nullptr;
      is_known &= column != nullptr || !IsA(node, Aggref);
      return column;
    });
    return is_known ? formula : nullptr;
  };
  if (Expr* result = lower()) return result;
  query_.refuse(psprintf("window function %s, with these arguments and this frame", get_func_name(function->winfnoid)));
  return null_like(function);
}

View Windowing::finish() {
  Var* position = add({Kind::kPosition});
  View view = view_of(window_, input_.outputs);
  filter(view, correlated_);
  view.has_unknown_order = input_.has_unknown_order;
  if (input_.order != NIL)
    view.order =
        lappend(list_copy(input_.order), make<SortBy>(SortBy{&position->xpr, Int8LessOperator, InvalidOid, false}));
  return view;
}

Vec<Key> order_within(WholeQuery& query, const View& view, std::span<const Key> partition) {
  if (view.has_unknown_order) query.refuse("an order that comes from reading sorted inputs in turn");
  Vec<Key> keys;
  for (const SortBy* sort : items<SortBy>(view.order)) {
    if (std::ranges::any_of(partition, [&](const Key& key) {
          return equal(is_rank(key.value) ? operand_of_rank(key.value) : key.value, sort->value);
        }))
      continue;
    if (const std::optional<Key> key = key_of(*sort)) {
      keys.add(*key);
    } else {
      query.refuse("a sort below the top of the query, by this type or under this collation");
    }
  }
  return keys;
}

View apply_cut(WholeQuery& query, View view) {
  if (!view.cut) return view;
  const auto [offset, count, ties] = *std::exchange(view.cut, std::nullopt);
  // PostgreSQL stops as soon as it has enough.
  if (view.order == NIL) query.refuse("a subquery with a LIMIT and no ORDER BY");
  Windowing windowing(query, view, {}, order_within(query, view, {}), order_within(query, {nullptr, NIL, ties}, {}));
  Var* number = windowing.add({Kind::kRows});
  List* conditions =
      offset > 0 ? list_of({call(F_INT8GT, BOOLOID, {number, bigint(static_cast<int64>(offset))})}) : NIL;
  if (count) {
    const uint64_t last = *count == 0 ? 0 : std::min<uint64_t>(offset + *count, INT64_MAX);
    Var* rank = ties != NIL ? windowing.add({Kind::kRows, Edge::kFirstPeer}) : number;
    conditions = lappend(conditions, call(F_INT8LE, BOOLOID, {rank, bigint(static_cast<int64>(last))}));
    windowing.want_only(last);
  }
  view = windowing.finish();
  const bool is_correlated = view.rel->conditions != NIL;
  const double rows =
      std::min(view.rel->rows, is_correlated ? HUGE_VAL : static_cast<double>(count.value_or(INT64_MAX)));
  view.rel->rows = view.rel->inputs[0]->rows = std::max(rows, 1.0);
  filter(view, conditions);
  return view;
}

View first_of_each(WholeQuery& query, View view, std::span<const Key> keys) {
  Windowing windowing(query, view, keys, order_within(query, view, keys), {});
  Var* number = windowing.add({Kind::kRows});
  view = windowing.finish();
  filter(view, list_of({call(F_INT8EQ, BOOLOID, {number, bigint(1)})}));
  return view;
}

}  // namespace millrace::query
