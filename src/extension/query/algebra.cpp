#include "extension/query/algebra.h"

extern "C" {
#include "utils/lsyscache.h"
}

namespace millrace::query {
namespace {

Bitmapset* ids_of(const List* columns) {
  Bitmapset* ids = nullptr;
  for (const Var* column : items<Var>(columns)) ids = bms_add_member(ids, column->varattno);
  return ids;
}

// An inner join with the distinct keys leaves the order of the joins free.
bool join_distinct_keys(WholeQuery& query, JoinRel& outer, JoinRel& inner, List* conditions) {
  const auto is_key = [&](Expr* each) { return split_equality(query, each, inner.columns).has_value(); };
  if (conditions == NIL || !std::ranges::all_of(items<Expr>(conditions), is_key)) return false;
  inner.conditions = list_concat(inner.conditions, conditions);
  merge(outer, *group(query, {&inner}, {}, NIL, Total::kForEachOuterRow).rel);
  return true;
}

double estimate_groups(const WholeQuery& query, const GroupsRel& groups) {
  constexpr double kUnknownDomain = 200;
  double product = 1;
  for (const Key& key : groups.keys) {
    const double domain = query.domain_of(key.value);
    if (key.order) product *= domain > 0 ? domain : kUnknownDomain;
  }
  return std::min(product, std::max(groups.input->rows, 1.0));
}

// Conditions on the outer row that are alike in every arm can wait until after the union, which gains the columns that
// they read. Any others stay where they are.
List* lift_correlated(WholeQuery& query, UnionRel& all) {
  List* columns = NIL;
  List* lifted = NIL;
  Vec<List*> own;
  bool are_alike = true;
  for (const UnionRel::Arm& arm : all.arms) {
    auto& rel = rel_as<JoinRel>(*arm.input);
    List* before = list_copy(rel.conditions);
    List*& read = *own.extend(1);
    List* conditions = rewrite(take_correlated(query, rel), [&](Node* node) -> void* {
      if (!IsA(node, Var) || !bms_is_member(castNode(Var, node)->varattno, rel.columns)) return nullptr;
      const int position = add_once(read, node);
      if (position == list_length(columns)) columns = lappend(columns, query.add_column(as<Expr>(node)));
      const Var* column = items<Var>(columns)[position];
      are_alike &= column->vartype == exprType(node) && column->vartypmod == exprTypmod(node) &&
                   column->varcollid == exprCollation(node);
      return list_nth(columns, position);
    });
    rel.conditions = before;
    if (&arm == all.arms.begin()) lifted = conditions;
    are_alike &= equal(conditions, lifted);
  }
  if (!are_alike) return NIL;
  for (uint32_t i = 0; i < own.size(); ++i) {
    take_correlated(query, rel_as<JoinRel>(*all.arms[i].input));
    all.arms[i].values = list_concat_copy(all.arms[i].values, own[i]);
  }
  all.outputs = list_concat(all.outputs, columns);
  return lifted;
}

}  // namespace

View view_of(Rel* rel, List* outputs) {
  auto* join = make_rel<JoinRel>(rel->rows, rel->bulk);
  join->inputs.add(rel);
  join->columns = bms_copy(rel->columns);
  return {join, outputs};
}

void filter(View& view, List* conditions) { view.rel->conditions = list_concat(view.rel->conditions, conditions); }

List* take_correlated(const WholeQuery& query, JoinRel& rel) {
  List* correlated = NIL;
  for (Expr* condition : items<Expr>(std::exchange(rel.conditions, NIL))) {
    List*& list = bms_is_subset(query.columns_in(condition), rel.columns) ? rel.conditions : correlated;
    list = lappend(list, condition);
  }
  return correlated;
}

Vec<Correlation> take_liftable(const WholeQuery& query, JoinRel& rel) {
  Vec<Correlation> liftable;
  for (Expr* condition : items<Expr>(take_correlated(query, rel))) {
    if (const std::optional<Equality> equality = split_equality(query, condition, rel.columns)) {
      liftable.add({condition, Key{equality->left, equality->order}});
    } else if (bms_overlap(query.columns_in(condition), rel.columns)) {
      rel.conditions = lappend(rel.conditions, condition);
    } else {
      liftable.add({condition, std::nullopt});
    }
  }
  return liftable;
}

std::optional<Equality> split_equality(const WholeQuery& query, Expr* condition, const Bitmapset* columns) {
  std::optional<Equality> equality = equality_of(condition);
  for (int turn = 0; equality && turn < 2; ++turn, std::swap(equality->left, equality->right)) {
    const Bitmapset* left = query.columns_in(equality->left);
    const Bitmapset* right = query.columns_in(equality->right);
    if (!bms_is_empty(left) && !bms_is_empty(right) && bms_is_subset(left, columns) && !bms_overlap(right, columns))
      return equality;
  }
  return std::nullopt;
}

void merge(JoinRel& outer, const JoinRel& inner) {
  for (Rel* input : inner.inputs) outer.inputs.add(input);
  for (const Attachment& attachment : inner.attachments) outer.attachments.add(attachment);
  outer.conditions = list_concat(outer.conditions, inner.conditions);
  outer.columns = bms_add_members(outer.columns, inner.columns);
  outer.bulk = std::max(outer.bulk, inner.bulk);
}

Var* attach(WholeQuery& query, JoinRel& outer, JoinKind kind, JoinRel& inner, List* conditions) {
  query.has_work = true;
  conditions = list_concat(take_correlated(query, inner), conditions);
  Var* present = query.add_column(BOOLOID, -1, InvalidOid, "matched");
  if (kind == JoinKind::kSemi && join_distinct_keys(query, outer, inner, conditions)) return present;
  outer.attachments.add({kind, &inner, conditions, present});
  outer.columns = bms_add_member(outer.columns, present->varattno);
  if (passes_every_match(kind)) outer.columns = bms_add_members(outer.columns, inner.columns);
  outer.bulk = std::max(outer.bulk, inner.bulk);
  return present;
}

List* padded(const WholeQuery& query, List* values, const JoinRel& inner, Var* present) {
  List* result = NIL;
  for (Expr* value : items<Expr>(values)) {
    const bool is_column = IsA(without_labels(value), Var) && bms_overlap(query.columns_in(value), inner.columns);
    result = lappend(result, is_column ? value : when(present, value));
  }
  return result;
}

View full_join(WholeQuery& query, View left, View right, List* conditions) {
  const Shared lefts = share(query, left);
  const Shared rights = share(query, right);
  const auto between = [&](const View& a, const View& b) {
    const List* both = list_concat_copy(a.outputs, b.outputs);
    return rewrite(conditions, [&](Node* node) {
      return IsA(node, Var) && castNode(Var, node)->varno == INDEX_VAR
                 ? list_nth(both, castNode(Var, node)->varattno - 1)
                 : nullptr;
    });
  };

  View matched = read(query, lefts);
  const View inner = read(query, rights);
  Var* present = attach(query, *matched.rel, JoinKind::kLeft, *inner.rel, between(matched, inner));
  matched.outputs = list_concat_copy(matched.outputs, padded(query, inner.outputs, *inner.rel, present));

  View unmatched = read(query, rights);
  const View others = read(query, lefts);
  attach(query, *unmatched.rel, JoinKind::kAnti, *others.rel, between(others, unmatched));
  List* nulls = NIL;
  for (const Expr* value : items<Expr>(others.outputs)) nulls = lappend(nulls, null_like(value));
  unmatched.outputs = list_concat(nulls, unmatched.outputs);

  const View arms[] = {matched, unmatched};
  return unite(query, arms, matched.outputs);
}

View unite(WholeQuery& query, std::span<const View> arms, const List* models) {
  auto* all = make_rel<UnionRel>(0, 0);
  for (const View& arm : arms) {
    all->arms.add({arm.rel, list_truncate(list_copy(arm.outputs), list_length(models))});
    all->rows += arm.rel->rows;
    all->bulk += arm.rel->bulk;
  }
  for (int i = 0; i < list_length(models); ++i) {
    Var* column = query.add_column(items<Expr>(arms[0].outputs)[i]);
    column->vartypmod = exprTypmod(items<Node>(models)[i]);
    all->outputs = lappend(all->outputs, column);
  }
  List* outputs = list_copy(all->outputs);
  List* conditions = lift_correlated(query, *all);
  all->columns = ids_of(all->outputs);
  View view = view_of(all, outputs);
  filter(view, conditions);
  return view;
}

Shared share(const WholeQuery& query, View view) { return {view, take_correlated(query, *view.rel)}; }

View read(WholeQuery& query, const Shared& shared) {
  const JoinRel& source = *shared.view.rel;
  auto* reading = make_rel<ReadingRel>(source.rows, source.rows);
  reading->shared = shared.view.rel;
  const auto copy = [&](Node* node) -> Var* {
    if (!IsA(node, Var) || !bms_is_member(castNode(Var, node)->varattno, source.columns)) return nullptr;
    const Definition* known =
        std::ranges::find_if(reading->copies, [&](Definition each) { return equal(each.value, node); });
    if (known != reading->copies.end()) return known->column;
    reading->copies.add({query.add_column(as<Expr>(node)), as<Expr>(node)});
    reading->columns = bms_add_member(reading->columns, reading->copies.last().column->varattno);
    return reading->copies.last().column;
  };
  List* outputs = rewrite(shared.view.outputs, copy);
  List* conditions = rewrite(shared.correlated, copy);
  List* order = NIL;
  for (const SortBy* sort : items<SortBy>(shared.view.order))
    order = lappend(order, make<SortBy>(SortBy{rewrite(sort->value, copy), sort->sort_operator, sort->collation,
                                               sort->nulls_first}));

  View view{view_of(reading, NIL).rel, outputs, order, shared.view.has_unknown_order};
  filter(view, conditions);
  return view;
}

View group(WholeQuery& query, View input, std::span<const Key> keys, List* calls, Total total) {
  query.has_work = true;
  auto* groups = make_rel<GroupsRel>(1, input.rel->bulk);
  groups->input = input.rel;
  groups->is_total = total == Total::kYes;
  const auto add_key = [&](Key key) {
    groups->keys.add(key);
    groups->key_columns = lappend(groups->key_columns, query.add_column(key.value));
    return llast(groups->key_columns);
  };
  List* outputs = NIL;
  for (const Key& key : keys) outputs = lappend(outputs, add_key(key));

  List* above = NIL;
  for (const Correlation& each : total == Total::kYes ? Vec<Correlation>() : take_liftable(query, *input.rel)) {
    void* column = each.key ? add_key(*each.key) : nullptr;
    above = lappend(above, rewrite(each.condition, [&](Node* node) {
                      return each.key && equal(node, each.key->value) ? column : nullptr;
                    }));
  }
  groups->columns = ids_of(groups->key_columns);

  for (Aggref* each : items<Aggref>(calls)) {
    Var* column = query.add_column(&each->xpr, get_func_name(each->aggfnoid));
    groups->aggregates.add({column, &each->xpr});
    groups->columns = bms_add_member(groups->columns, column->varattno);
    const bool counts = each->aggfnoid == F_COUNT_ || each->aggfnoid == F_COUNT_ANY;
    outputs = lappend(outputs, counts && total == Total::kForEachOuterRow ? coalesce(column, bigint(0)) : &column->xpr);
  }
  groups->rows = estimate_groups(query, *groups);
  View view = view_of(groups, outputs);
  filter(view, above);
  return view;
}

}  // namespace millrace::query
