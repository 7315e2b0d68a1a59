#include "extension/query/aggregation.h"

#include "extension/query/formulas.h"
#include "extension/query/percentiles.h"
#include "extension/query/windows.h"

namespace millrace::query {
namespace {

// Expressions of calls, and those calls.
struct Formulas {
  List* values = NIL;
  List* calls = NIL;

  void add(Expr* value) {
    values = lappend(values, value);
    each_node(value, [&](Node* node) {
      if (IsA(node, Aggref)) add_once(calls, node);
      return !IsA(node, Aggref);
    });
  }

  // For a view whose outputs end with the calls.
  View apply(View grouped) const {
    const int keys = list_length(grouped.outputs) - list_length(calls);
    List* results = rewrite(values, [&](Node* node) {
      return IsA(node, Aggref) ? list_nth(grouped.outputs, keys + position_in(calls, node)) : nullptr;
    });
    grouped.outputs = list_concat(list_truncate(list_copy(grouped.outputs), keys), results);
    return grouped;
  }
};

// What gives a call's result from its results over parts of the rows.
Expr* over_parts(const Aggref* whole, Expr* part) {
  // On the device, the sum of integers is one function for every width.
  Expr* sum = &aggregate_call(F_SUM_INT4, INT8OID, part)->xpr;
  if (whole->aggfnoid == F_COUNT_ || whole->aggfnoid == F_COUNT_ANY) return coalesce(sum, bigint(0));
  if (whole->aggfnoid == F_SUM_INT2 || whole->aggfnoid == F_SUM_INT4) return sum;
  Aggref* again = aggregate_call(whole->aggfnoid == F_SUM_INT8 ? F_SUM_NUMERIC : whole->aggfnoid, whole->aggtype, part);
  again->aggcollid = whole->aggcollid;
  again->inputcollid = whole->inputcollid;
  return &again->xpr;
}

Vec<Key> keys_over(std::span<const Key> keys, const List* columns) {
  Vec<Key> result;
  for (const Key& key : keys) result.add({items<Expr>(columns)[result.size()], key.order});
  return result;
}

Expr* distinct_argument(const Aggref* call) {
  return call->aggfilter != nullptr ? when(call->aggfilter, argument_of(call)) : argument_of(call);
}

// The finest groups have several distinct arguments as keys. Each of those gets rows of its own, with the others NULL.
View spread_arguments(WholeQuery& query, View finest, std::span<const Key> all_keys, uint32_t key_count) {
  const Shared shared = share(query, finest);
  const int argument_end = static_cast<int>(all_keys.size());
  Vec<View> arms;
  for (int own = static_cast<int>(key_count); own <= argument_end; ++own) {
    const bool has_parts = own == argument_end;
    if (has_parts && list_length(finest.outputs) == argument_end) break;
    View arm = read(query, shared);
    List* values = list_copy(arm.outputs);
    if (!has_parts) {
      Vec<Key> keys = keys_over(all_keys.first(key_count), values);
      keys.add({items<Expr>(values)[own], all_keys[own].order});
      arm = group(query, arm, keys, NIL, Total::kNo);
    }
    for (int i = 0; i < list_length(values); ++i) {
      void*& value = lfirst(list_nth_cell(values, i));
      value = i < static_cast<int>(key_count) ? list_nth(arm.outputs, i)
              : has_parts                     ? (i >= argument_end ? value : null_like(value))
              : i == own                      ? llast(arm.outputs)
                                              : null_like(value);
    }
    arms.add({arm.rel, values});
  }
  return unite(query, arms, finest.outputs);
}

// First by the keys and the distinct arguments, and then by the keys.
View group_distinct(WholeQuery& query, View input, std::span<const Key> keys, List* calls, Total total) {
  List* arguments = NIL;
  List* plain = NIL;
  Vec<Key> finer;
  for (const Key& key : keys) finer.add(key);
  for (Aggref* call : items<Aggref>(calls)) {
    if (call->aggdistinct == NIL) {
      plain = lappend(plain, call);
    } else if (Expr* argument = distinct_argument(call);
               add_once(arguments, argument) == static_cast<int>(finer.size() - keys.size())) {
      finer.add({argument, order_of_equality(items<SortGroupClause>(call->aggdistinct)[0]->eqop,
                                             exprCollation(as_node(argument)))});
      if (!finer.last().order) query.refuse({Refusal::kExpression, &call->xpr});
    }
  }
  if (arguments == NIL) return group(query, input, keys, calls, total);

  View finest = group(query, input, finer, plain, Total::kNo);
  if (list_length(arguments) > 1) finest = spread_arguments(query, finest, finer, keys.size());
  Formulas formulas;
  for (Aggref* call : items<Aggref>(calls)) {
    if (call->aggdistinct == NIL) {
      formulas.add(over_parts(call, items<Expr>(finest.outputs)[finer.size() + position_in(plain, call)]));
      continue;
    }
    Aggref* once =
        aggregate_call(call->aggfnoid, call->aggtype,
                       items<Expr>(finest.outputs)[keys.size() + position_in(arguments, distinct_argument(call))]);
    once->aggcollid = call->aggcollid;
    once->inputcollid = call->inputcollid;
    formulas.add(&once->xpr);
  }
  return formulas.apply(group(query, finest, keys_over(keys, finest.outputs), formulas.calls, total));
}

}  // namespace

View aggregate(WholeQuery& query, View input, std::span<const Key> keys, List* calls, Total total) {
  Percentiles percentiles(query, input, keys);
  Formulas formulas;
  for (Aggref* call : items<Aggref>(calls)) {
    if (call->aggorder != NIL && !is_percentile(call)) query.refuse({Refusal::kExpression, &call->xpr});
    for (Expr* value : items<Expr>(is_percentile(call) ? percentiles.add(call) : list_of({formula_of(call)})))
      formulas.add(value);
  }
  View view = formulas.apply(group_distinct(query, input, keys, formulas.calls, total));
  if (std::ranges::none_of(items<Aggref>(calls), is_percentile)) return view;

  // Their operators raise errors that a percentile does not, so the backend must never be left to evaluate them.
  view = unite(query, {&view, 1}, view.outputs);
  List* rest = list_copy_tail(view.outputs, static_cast<int>(keys.size()));
  view.outputs = list_truncate(view.outputs, static_cast<int>(keys.size()));
  for (Aggref* call : items<Aggref>(calls)) {
    const int count = is_percentile(call) ? list_length(percentiles.fractions_of(call)) : 1;
    List* own = list_truncate(list_copy(rest), count);
    rest = list_copy_tail(rest, count);
    const bool counts = call->aggfnoid == F_COUNT_ || call->aggfnoid == F_COUNT_ANY;
    view.outputs = lappend(view.outputs, is_percentile(call) ? assemble_percentiles(call, own)
                                         : counts            ? coalesce(linitial(own), bigint(0))
                                                             : linitial(own));
  }
  return view;
}

Vec<View> aggregate_sets(WholeQuery& query, View input, std::span<const Key> keys, List* calls,
                         std::span<Bitmapset* const> sets) {
  // Where the calls can be done in parts, each set starts from the finest groups, and otherwise from the rows.
  const bool has_parts = std::ranges::all_of(
      items<Aggref>(calls), [](const Aggref* call) { return call->aggdistinct == NIL && call->aggorder == NIL; });
  Formulas formulas;
  if (has_parts) {
    for (Aggref* call : items<Aggref>(calls)) formulas.add(formula_of(call));
    input = group(query, input, keys, formulas.calls, Total::kNo);
  } else {
    input = {input.rel};
    for (const Key& key : keys) input.outputs = lappend(input.outputs, key.value);
    input.outputs = list_concat(input.outputs, calls);
  }

  const Shared shared = share(query, input);
  Vec<View> views;
  for (const Bitmapset* set : sets) {
    const View source = read(query, shared);
    const auto is_in_set = [&](uint32_t key) { return !keys[key].order || bms_is_member(static_cast<int>(key), set); };
    Vec<Key> own;
    for (uint32_t i = 0; i < keys.size(); ++i) {
      if (is_in_set(i)) own.add({items<Expr>(source.outputs)[i], keys[i].order});
    }
    const Total total = bms_is_empty(set) ? Total::kYes : Total::kNo;
    List* rest = list_copy_tail(source.outputs, static_cast<int>(keys.size()));
    View view{};
    if (has_parts) {
      Formulas again;
      for (int i = 0; i < list_length(rest); ++i)
        again.add(over_parts(items<Aggref>(formulas.calls)[i], items<Expr>(rest)[i]));
      view = formulas.apply(again.apply(group(query, source, own, again.calls, total)));
    } else {
      view = aggregate(query, source, own, rest, total);
    }
    for (uint32_t i = 0; i < keys.size(); ++i) {
      if (!is_in_set(i)) view.outputs = list_insert_nth(view.outputs, static_cast<int>(i), null_like(keys[i].value));
    }
    views.add(view);
  }
  return views;
}

View combine_sets(WholeQuery& query, View input, std::span<const Key> keys, Expr* is_right, SetOpCmd command) {
  Vec<Key> finer;
  for (const Key& key : keys) finer.add(key);
  // With ALL, a row's Nth copy on the left meets its Nth on the right.
  if (command == SETOPCMD_INTERSECT_ALL || command == SETOPCMD_EXCEPT_ALL) {
    finer.add({is_right, Order::kWord});
    Windowing windowing(query, input, finer, {}, {});
    finer.last().value = &windowing.add({WindowColumn::Kind::kRows})->xpr;
    input = windowing.finish();
  }
  View view =
      group(query, input, finer,
            list_of({aggregate_call(F_BOOL_AND, BOOLOID, is_right), aggregate_call(F_BOOL_OR, BOOLOID, is_right)}),
            Total::kNo);
  Expr* only_right = items<Expr>(view.outputs)[finer.size()];
  Expr* any_right = items<Expr>(view.outputs)[finer.size() + 1];
  const bool intersects = command == SETOPCMD_INTERSECT || command == SETOPCMD_INTERSECT_ALL;
  filter(view, intersects ? list_of({any_right, make_notclause(only_right)}) : list_of({make_notclause(any_right)}));
  view.outputs = list_truncate(view.outputs, static_cast<int>(keys.size()));
  return view;
}

}  // namespace millrace::query
