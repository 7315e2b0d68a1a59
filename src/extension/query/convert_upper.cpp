// The conversion of the nodes that sort, cut, group and window their input.

#include "extension/query/aggregation.h"
#include "extension/query/converter.h"
#include "extension/query/ranks.h"
#include "extension/query/windows.h"

extern "C" {
#include "catalog/pg_operator.h"
#include "utils/lsyscache.h"
}

namespace millrace::query {
namespace {

// The nodes of one type in a plan node's own expressions.
List* calls_in(const Plan* plan, NodeTag tag) {
  List* calls = NIL;
  each_node(list_of({plan->targetlist, plan->qual}), [&](Node* node) {
    if (nodeTag(node) == tag) add_once(calls, node);
    return nodeTag(node) != tag;
  });
  return calls;
}

// The keys of a grouping, and which of its input's outputs each is.
struct KeyColumns {
  Vec<Key> keys;
  Vec<AttrNumber> numbers;  // none for a rank, whose value is taken from any of the group's rows

  // What a node reads of its input outside aggregates is the same throughout a group, or may be any row's.
  void add_others(const Plan* plan, const View& rows) {
    each_node(list_of({plan->targetlist, plan->qual}), [&](Node* node) {
      if (IsA(node, Var) && numbers.add_once(castNode(Var, node)->varattno) == keys.size())
        keys.add({items<Expr>(rows.outputs)[numbers.last() - 1], std::nullopt});
      return !IsA(node, Aggref) && !IsA(node, GroupingFunc);
    });
  }

  // The input's outputs as they are after the grouping, whose own outputs start with the keys.
  List* outputs_after(const View& rows, const View& grouped) const {
    List* outputs = NIL;
    for (const Expr* value : items<Expr>(rows.outputs)) outputs = lappend(outputs, null_like(value));
    for (uint32_t i = 0; i < keys.size(); ++i) {
      if (numbers[i] != InvalidAttrNumber)
        lfirst(list_nth_cell(outputs, numbers[i] - 1)) = list_nth(grouped.outputs, static_cast<int>(i));
    }
    return outputs;
  }

  // Groups that are made from sorted rows come in their order.
  void keep_order(const View& rows, View& grouped) const {
    grouped.has_unknown_order = rows.has_unknown_order;
    Bitmapset* sorted = nullptr;
    for (const SortBy* sort : items<SortBy>(rows.order)) {
      const Key* key = std::ranges::find_if(keys, [&](const Key& each) { return equal(each.value, sort->value); });
      if (key == keys.end()) {
        for (const Key& each : keys)
          grouped.has_unknown_order |= each.order && !bms_is_member(static_cast<int>(&each - keys.begin()), sorted);
        return;
      }
      for (const Key& each : keys) {
        if (equal(without_ranks(as_node(each.value)), sort->value))
          sorted = bms_add_member(sorted, static_cast<int>(&each - keys.begin()));
      }
      grouped.order =
          lappend(grouped.order, make<SortBy>(SortBy{items<Expr>(grouped.outputs)[key - keys.begin()],
                                                     sort->sort_operator, sort->collation, sort->nulls_first}));
    }
  }
};

KeyColumns key_columns(Vec<Key> keys, const AttrNumber* numbers) {
  KeyColumns columns{keys, {}};
  for (uint32_t i = 0; i < keys.size(); ++i)
    columns.numbers.add(is_rank(keys[i].value) ? InvalidAttrNumber : numbers[i]);
  return columns;
}

}  // namespace

Vec<Key> Converter::keys_of(const View& rows, int count, const AttrNumber* columns, const Oid* operators,
                            const Oid* collations, bool may_rank) {
  Vec<Key> keys;
  for (int i = 0; i < count; ++i) {
    const std::optional<Order> order = order_of_equality(operators[i], collations[i]);
    Expr* value = items<Expr>(rows.outputs)[columns[i] - 1];
    const Oid less = order || !may_rank ? InvalidOid : get_ordering_op_for_equality_op(operators[i], true);
    if (!order && !OidIsValid(less)) query_.refuse("a key of this type, or under this collation");
    keys.add({OidIsValid(less) ? rank_of(value, less, collations[i]) : value, order.value_or(Order::kWord)});
  }
  return keys;
}

View Converter::sorted(View view, int count, const AttrNumber* columns, const Oid* operators, const Oid* collations,
                       const bool* nulls_first) {
  view = {view.rel, view.outputs};
  for (int i = 0; i < count; ++i)
    view.order = lappend(view.order, make<SortBy>(SortBy{items<Expr>(view.outputs)[columns[i] - 1], operators[i],
                                                         collations[i], nulls_first[i]}));
  return view;
}

View Converter::limit(const Limit* plan) {
  View view = input(outerPlan(plan));
  const auto evaluate = [&](const Node* expression) -> std::optional<uint64_t> {
    Context none;
    Expr* value = translate(as<const Expr>(expression), none);
    if (value == nullptr || (IsA(value, Const) && castNode(Const, value)->constisnull)) return std::nullopt;
    if (IsA(value, Const) && DatumGetInt64(castNode(Const, value)->constvalue) >= 0)
      return DatumGetInt64(castNode(Const, value)->constvalue);
    if (!query_.awaits(value)) query_.refuse("a LIMIT or OFFSET that is negative, or is a subquery");
    return static_cast<uint64_t>(plan->plan.plan_rows);
  };
  view.cut = Cut{evaluate(plan->limitOffset).value_or(0), evaluate(plan->limitCount), NIL};
  for (int i = 0; plan->limitOption == LIMIT_OPTION_WITH_TIES && i < plan->uniqNumCols; ++i) {
    const Expr* value = items<Expr>(view.outputs)[plan->uniqColIdx[i] - 1];
    const std::span order = items<SortBy>(view.order);
    const auto sort = std::ranges::find_if(order, [&](const SortBy* each) { return equal(each->value, value); });
    if (sort == order.end()) return refuse(&plan->plan, "WITH TIES over a key that needs no sorting");
    view.cut->ties = lappend(view.cut->ties, *sort);
  }
  return view;
}

View Converter::aggregation(const Agg* plan, Total total) {
  const View rows = input(outerPlan(plan));
  if (plan->aggsplit != AGGSPLIT_SIMPLE) return refuse(&plan->plan, "an aggregation in parts");
  Context context{.calls = calls_in(&plan->plan, T_Aggref)};
  if (plan->groupingSets != NIL) {
    const View view = grouping_sets(plan, rows, context);
    return project(&plan->plan, view, context);
  }

  KeyColumns columns = key_columns(
      keys_of(rows, plan->numCols, plan->grpColIdx, plan->grpOperators, plan->grpCollations, true), plan->grpColIdx);
  columns.add_others(&plan->plan, rows);
  Context below{.rel = rows.rel, .outer = rows.outputs};
  View view = aggregate(query_, rows, columns.keys, translate(context.calls, below), total);
  if (plan->aggstrategy == AGG_SORTED) columns.keep_order(rows, view);
  context.outer = columns.outputs_after(rows, view);
  context.results = list_copy_tail(view.outputs, static_cast<int>(columns.keys.size()));
  if (total != Total::kForEachOuterRow) {
    context.rel = view.rel;
    return project(&plan->plan, view, context);
  }
  // An outer row that finds no group must still meet the HAVING, which therefore follows the outputs.
  view.outputs = translate(list_concat(expressions_of(plan->plan.targetlist), plan->plan.qual), context);
  return view;
}

View Converter::grouping_sets(const Agg* plan, View rows, Context& context) {
  KeyColumns columns;
  Vec<Bitmapset*> sets;
  for (const Agg* rollup : items<Agg>(lcons(const_cast<Agg*>(plan), list_copy(plan->chain)))) {
    const Vec<Key> keys =
        keys_of(rows, rollup->numCols, rollup->grpColIdx, rollup->grpOperators, rollup->grpCollations);
    for (const List* members : items<List>(rollup->groupingSets)) {
      Bitmapset* set = nullptr;
      for (int i = 0; i < list_length(members); ++i) {
        const uint32_t position = columns.numbers.add_once(rollup->grpColIdx[i]);
        if (position == columns.keys.size()) columns.keys.add(keys[i]);
        set = bms_add_member(set, static_cast<int>(position));
      }
      sets.add(set);
    }
  }
  columns.add_others(&plan->plan, rows);

  Context below{.rel = rows.rel, .outer = rows.outputs};
  const Vec<View> arms = aggregate_sets(query_, rows, columns.keys, translate(context.calls, below), sets);
  for (GroupingFunc* function : items<GroupingFunc>(calls_in(&plan->plan, T_GroupingFunc))) {
    context.calls = lappend(context.calls, function);
    for (uint32_t arm = 0; arm < arms.size(); ++arm) {
      int32 mask = 0;
      for (int i = 0; i < list_length(function->cols); ++i) {
        const auto position =
            std::ranges::find(columns.numbers, list_nth_int(function->cols, i)) - columns.numbers.begin();
        mask = mask << 1 | !bms_is_member(static_cast<int>(position), sets[arm]);
      }
      arms[arm].outputs = lappend(arms[arm].outputs, integer(mask));
    }
  }
  View view = unite(query_, arms, arms[0].outputs);
  if (plan->aggstrategy == AGG_SORTED && plan->chain == NIL) {
    columns.keep_order(rows, view);
  }
  context.rel = view.rel;
  context.outer = columns.outputs_after(rows, view);
  context.results = list_copy_tail(view.outputs, static_cast<int>(columns.keys.size()));
  return view;
}

View Converter::distinct(const Plan* plan, int count, const AttrNumber* numbers, const Oid* operators,
                         const Oid* collations) {
  const View rows = input(outerPlan(plan));
  KeyColumns columns = key_columns(keys_of(rows, count, numbers, operators, collations, true), numbers);
  const auto is_key = [&](const SortBy* sort) {
    return std::ranges::any_of(columns.keys, [&](const Key& key) { return equal(key.value, sort->value); });
  };
  const bool is_sorted_further = rows.has_unknown_order || !std::ranges::all_of(items<SortBy>(rows.order), is_key);
  columns.add_others(plan, rows);
  if (is_sorted_further && columns.keys.size() > static_cast<uint32_t>(count)) {
    const View view = first_of_each(query_, rows, std::span(columns.keys).first(count));
    return project(plan, view, {.rel = view.rel, .outer = view.outputs});
  }
  View view = group(query_, rows, columns.keys, NIL, Total::kNo);
  columns.keep_order(rows, view);
  return project(plan, view, {.rel = view.rel, .outer = columns.outputs_after(rows, view)});
}

View Converter::set_operation(const SetOp* plan) {
  const compat::SetOpKeys compared = compat::keys_of(plan);
  View rows = input(outerPlan(plan));
  const View left = rows;
  Expr* is_right = nullptr;
  if (innerPlan(plan) != nullptr) {
    View arms[] = {rows, input(innerPlan(plan))};
    for (View& arm : arms) arm.outputs = lappend(list_copy(arm.outputs), boolean(&arm != arms));
    rows = unite(query_, arms, lappend(expressions_of(plan->plan.targetlist), boolean(true)));
    is_right = items<Expr>(rows.outputs).back();
  } else {
    is_right = call(F_INT48NE, BOOLOID, {list_nth(rows.outputs, compared.side - 1), bigint(0)});
  }
  const KeyColumns columns = key_columns(
      keys_of(rows, plan->numCols, compared.columns, compared.operators, compared.collations), compared.columns);
  View view = combine_sets(query_, rows, columns.keys, is_right, plan->cmd);
  if (plan->strategy == SETOP_SORTED) {
    key_columns(keys_of(left, plan->numCols, compared.columns, compared.operators, compared.collations),
                compared.columns)
        .keep_order(left, view);
  }
  view.outputs = list_truncate(columns.outputs_after(rows, view), list_length(plan->plan.targetlist));
  return view;
}

View Converter::window(const WindowAgg* plan) {
  const View rows = input(outerPlan(plan));
  query_.may_end_early |= plan->runCondition != NIL && plan->partNumCols == 0;
  Context context{.rel = rows.rel, .outer = rows.outputs, .calls = calls_in(&plan->plan, T_WindowFunc)};
  const List* functions = [&] {
    Context below{.rel = rows.rel, .outer = rows.outputs};
    return translate(context.calls, below);
  }();

  const Vec<Key> partition =
      keys_of(rows, plan->partNumCols, plan->partColIdx, plan->partOperators, plan->partCollations, true);
  const Vec<Key> peers =
      keys_of(rows, plan->ordNumCols, plan->ordColIdx, plan->ordOperators, plan->ordCollations, true);
  // Without an ORDER BY, only a frame over the whole partition is indifferent to the order of the rows.
  const bool is_indifferent =
      peers.empty() && (plan->frameOptions & FRAMEOPTION_ROWS) == 0 &&
      std::ranges::all_of(items<WindowFunc>(functions), [](const WindowFunc* each) { return each->winagg; });
  Windowing windowing(query_, rows, partition, is_indifferent ? Vec<Key>() : order_within(query_, rows, partition),
                      peers);
  for (WindowFunc* function : items<WindowFunc>(functions))
    context.results = lappend(context.results, windowing.add_function(function, plan->frameOptions));

  View view = project(&plan->plan, windowing.finish(), context);
  // It reads the node's own outputs. The top window has those of the others among its quals.
  Context above{.scanned = view.outputs};
  if (plan->topWindow) filter(view, translate(plan->runCondition, above));
  return view;
}

}  // namespace millrace::query
