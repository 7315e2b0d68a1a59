#include "extension/query/convert.h"

#include "extension/query/converter.h"
#include "extension/query/windows.h"

extern "C" {
#include "access/table.h"

#include "miscadmin.h"
#include "optimizer/optimizer.h"

#include "parser/parsetree.h"
#include "utils/rel.h"
}

namespace millrace::query {

Converter::Converter(WholeQuery& query, const PlannedStmt* statement, EState* executor)
    : query_(query),
      statement_(statement),
      executor_(executor),
      parameters_(palloc0_array(Expr*, list_length(statement->paramExecTypes))),
      init_plans_(palloc0_array(const SubPlan*, list_length(statement->paramExecTypes))),
      common_tables_(palloc0_array(Shared*, list_length(statement->subplans) + 1)) {}

View Converter::convert_top() {
  top_ = statement_->planTree;
  if (IsA(top_, ModifyTable)) {
    note_init_plans(top_);
    top_ = outerPlan(top_);
  }
  return convert(top_);
}

void Converter::note_init_plans(const Plan* plan) {
  for (const SubPlan* each : items<SubPlan>(plan->initPlan)) {
    for (int i = 0; i < list_length(each->setParam); ++i) init_plans_[list_nth_int(each->setParam, i)] = each;
  }
}

View Converter::convert(const Plan* plan) {
  check_stack_depth();
  CHECK_FOR_INTERRUPTS();
  if (query_.hindrance) return refuse(plan, nullptr);
  // Only at the top is it evaluated once for each row of the result, and in their order.
  if (plan != top_ && contain_volatile_functions(as_node(plan->targetlist))) return refuse(plan, "a volatile function");
  note_init_plans(plan);
  const View view = dispatch(plan);
  if (query_.hindrance) return refuse(plan, nullptr);
  if (correlation_ > 0 || view.cut) return view;
  view.rel->rows = std::max(plan->plan_rows, 1.0);
  if (view.rel->inputs.size() == 1 && view.rel->attachments.empty() && view.rel->inputs[0]->kind != Rel::Kind::kGroups)
    view.rel->inputs[0]->rows = view.rel->rows;
  return view;
}

View Converter::input(const Plan* plan) { return apply_cut(query_, convert(plan)); }

// The conversion goes on after a refusal, with views of the right shape.
View Converter::refuse(const Plan* plan, const char* what) {
  query_.refuse(what);
  View view = view_of(make_rel<ValuesRel>(1, 0), NIL);
  for (const TargetEntry* entry : items<TargetEntry>(plan->targetlist))
    view.outputs = lappend(view.outputs, null_like(entry->expr));
  return view;
}

View Converter::project(const Plan* plan, View view, Context context) {
  if (plan->qual != NIL) view = apply_cut(query_, view);
  if (context.rel != nullptr) context.rel = view.rel;
  filter(view, translate(plan->qual, context));
  view.outputs = translate(expressions_of(plan->targetlist), context);
  return view;
}

View Converter::dispatch(const Plan* plan) {
  switch (nodeTag(plan)) {
    case T_SeqScan: return table(as<const Scan>(plan));
    case T_ValuesScan: return values(plan, castConstNode(ValuesScan, plan)->values_lists);
    case T_Result: return result(castConstNode(Result, plan));
    case T_CteScan: return common_table(castConstNode(CteScan, plan));
    case T_SubqueryScan: {
      const View view = convert(castConstNode(SubqueryScan, plan)->subplan);
      return project(plan, view, {.rel = view.rel, .scanned = view.outputs});
    }
    case T_Hash:
    case T_Material:
    case T_Memoize: return convert(outerPlan(plan));
    case T_Append: return append(plan, castConstNode(Append, plan)->appendplans);
    case T_MergeAppend: {
      const auto* merge = castConstNode(MergeAppend, plan);
      return sorted(append(plan, merge->mergeplans), merge->numCols, merge->sortColIdx, merge->sortOperators,
                    merge->collations, merge->nullsFirst);
    }
    case T_HashJoin:
    case T_NestLoop: return join(as<const ::Join>(plan));
    case T_Sort:
    case T_IncrementalSort: {
      const auto* sort = as<const Sort>(plan);
      return sorted(input(outerPlan(plan)), sort->numCols, sort->sortColIdx, sort->sortOperators, sort->collations,
                    sort->nullsFirst);
    }
    case T_Limit: return limit(castConstNode(Limit, plan));
    case T_Agg:
      return aggregation(castConstNode(Agg, plan),
                         castConstNode(Agg, plan)->aggstrategy == AGG_PLAIN ? Total::kYes : Total::kNo);
    case T_Group: {
      const auto* group = castConstNode(Group, plan);
      return distinct(plan, group->numCols, group->grpColIdx, group->grpOperators, group->grpCollations);
    }
    case T_Unique: {
      const auto* unique = castConstNode(Unique, plan);
      return distinct(plan, unique->numCols, unique->uniqColIdx, unique->uniqOperators, unique->uniqCollations);
    }
    case T_SetOp: return set_operation(castConstNode(SetOp, plan));
    case T_WindowAgg: return window(castConstNode(WindowAgg, plan));
    case T_ProjectSet:
    case T_FunctionScan:
    case T_TableFuncScan: return refuse(plan, "a function that returns rows");
    case T_RecursiveUnion: return refuse(plan, "a recursive query");
    case T_MergeJoin: return refuse(plan, "a join whose keys cannot be hashed");
    default: return refuse(plan, "a source of rows other than a sequential scan of a table");
  }
}

View Converter::table(const Scan* scan) {
  const RangeTblEntry* entry = rt_fetch(scan->scanrelid, statement_->rtable);
  Relation relation = table_open(entry->relid, AccessShareLock);
  auto* rel = make_rel<TableRel>(scan->plan.plan_rows, scan->plan.plan_rows);
  rel->oid = entry->relid;
  rel->alias = entry->eref->aliasname;
  rel->is_partitioned = relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
  Context context{.table = rel};
  for (int i = RelationGetNumberOfAttributes(relation); i > 0; --i) context.scanned = lappend(context.scanned, nullptr);
  table_close(relation, NoLock);
  View view = view_of(rel, NIL);
  context.rel = view.rel;
  view = project(&scan->plan, view, context);
  if (query_.hindrance) return view;

  if (rel->is_partitioned) rel->restrictions = list_copy(view.rel->conditions);
  rel->leaves = query_.find_leaves(*rel, false);
  rel->tuples = rel->leaves.tuples;
  query_.tables.add(rel);
  if (!rel->leaves.are_heaps)
    return refuse(&scan->plan, "a system catalog, a foreign table, or a table whose access method is not heap");
  if (!bms_is_subset(query_.columns_in(view.rel->conditions), view.rel->columns))
    view.rel->rows = view.rel->bulk = rel->rows = rel->bulk = std::max(rel->tuples, 1.0);
  return view;
}

View Converter::values(const Plan* plan, List* lists) {
  auto* rel = make_rel<ValuesRel>(list_length(lists), 0);
  Context none;
  for (const List* row : items<List>(lists)) {
    rel->lists = lappend(rel->lists, translate(row, none));
    for (Expr* value : items<Expr>(llast_node(List, rel->lists))) {
      if (!is_row_independent(value)) return refuse(plan, "a VALUES list that is not constant");
    }
  }
  for (const Node* value : items<Node>(items<List>(rel->lists)[0])) {
    rel->outputs = lappend(rel->outputs, query_.add_column(exprType(value), -1, exprCollation(value), "column"));
    rel->columns = bms_add_member(rel->columns, llast_node(Var, rel->outputs)->varattno);
  }
  const View view = view_of(rel, NIL);
  return project(plan, view, {.rel = view.rel, .scanned = rel->outputs, .is_empty = IsA(plan, Result)});
}

View Converter::result(const Result* plan) {
  const Plan* child = outerPlan(plan);
  View view = child == nullptr                   ? values(&plan->plan, list_of({NIL}))
              : plan->resconstantqual != nullptr ? input(child)
                                                 : convert(child);
  Context context{.rel = view.rel, .outer = view.outputs};
  filter(view, translate(castNode(List, plan->resconstantqual), context));
  return child == nullptr ? view : project(&plan->plan, view, context);
}

View Converter::common_table(const CteScan* scan) {
  Shared*& shared = common_tables_[scan->ctePlanId];
  if (shared == nullptr) {
    const View rows = input(items<Plan>(statement_->subplans)[scan->ctePlanId - 1]);
    shared = make<Shared>(share(query_, rows));
  }
  const View view = read(query_, *shared);
  return project(&scan->scan.plan, view, {.rel = view.rel, .scanned = view.outputs});
}

View Converter::append(const Plan* plan, const List* children) {
  if (children == NIL) return refuse(plan, "a union of nothing");
  Vec<View> arms;
  for (const Plan* child : items<Plan>(children)) arms.add(input(child));
  View view = unite(query_, arms, expressions_of(plan->targetlist));
  view.has_unknown_order =
      std::ranges::any_of(arms, [](const View& arm) { return arm.order != NIL || arm.has_unknown_order; });
  return view;
}

View Converter::join(const ::Join* plan) {
  query_.has_work = true;
  View outer = input(outerPlan(plan));
  const List* passed = IsA(plan, NestLoop) ? castConstNode(NestLoop, plan)->nestParams : NIL;
  for (const NestLoopParam* each : items<NestLoopParam>(passed)) {
    Context context{.outer = outer.outputs};
    parameters_[each->paramno] = translate(&each->paramval->xpr, context);
  }
  if (passed != NIL && gives_one_row(innerPlan(plan)) && (plan->jointype == JOIN_INNER || plan->jointype == JOIN_LEFT))
    return join_one_row(plan, outer);
  correlation_ += passed != NIL;
  View inner = input(innerPlan(plan));
  correlation_ -= passed != NIL;

  const List* quals =
      list_concat_copy(IsA(plan, HashJoin) ? castConstNode(HashJoin, plan)->hashclauses : NIL, plan->joinqual);
  if (plan->jointype == JOIN_FULL) return join_fully(plan, quals, outer, inner);

  const auto [type, is_swapped] = compat::as_left_join(plan->jointype);
  Context context{.outer = outer.outputs, .inner = inner.outputs};
  View kept = is_swapped ? inner : outer;
  const View other = is_swapped ? outer : inner;
  if (IsA(plan, HashJoin)) kept = {kept.rel};
  if (type == JOIN_INNER) {
    merge(*kept.rel, *other.rel);
    context.rel = kept.rel;
    filter(kept, translate(quals, context));
  } else {
    const JoinKind kind = type == JOIN_LEFT ? JoinKind::kLeft : type == JOIN_SEMI ? JoinKind::kSemi : JoinKind::kAnti;
    Context within{.rel = kept.rel, .other_rel = other.rel, .outer = context.outer, .inner = context.inner};
    List* conditions = translate(quals, within);
    Var* present = attach(query_, *kept.rel, kind, *other.rel, conditions);
    List*& outputs = is_swapped ? context.outer : context.inner;
    if (kind == JoinKind::kLeft) outputs = padded(query_, outputs, *other.rel, present);
    if (kind == JoinKind::kAnti) {
      outputs = list_copy(outputs);
      for (ListCell& cell : std::span(list_head(outputs), list_length(outputs)))
        cell.ptr_value = null_like(cell.ptr_value);
    }
    context.rel = kept.rel;
  }
  return project(&plan->plan, kept, context);
}

bool Converter::gives_one_row(const Plan* plan) {
  if (IsA(plan, Material) || IsA(plan, Memoize)) return gives_one_row(outerPlan(plan));

  return IsA(plan, SubqueryScan) ? gives_one_row(castConstNode(SubqueryScan, plan)->subplan) : is_total(plan);
}

List* Converter::one_row(const Plan* plan, JoinRel& outer, List*& conditions) {
  if (IsA(plan, Material) || IsA(plan, Memoize)) return one_row(outerPlan(plan), outer, conditions);
  if (contain_volatile_functions(as_node(plan->targetlist))) query_.refuse("a volatile function");
  note_init_plans(plan);
  if (IsA(plan, SubqueryScan)) {
    Context context{.rel = &outer, .scanned = one_row(castConstNode(SubqueryScan, plan)->subplan, outer, conditions)};
    conditions = list_concat(conditions, translate(plan->qual, context));
    return translate(expressions_of(plan->targetlist), context);
  }
  const View groups = aggregation(castConstNode(Agg, plan), Total::kForEachOuterRow);
  attach(query_, outer, JoinKind::kLeft, *groups.rel, NIL);
  conditions = list_concat(conditions, list_copy_tail(groups.outputs, list_length(plan->targetlist)));
  return list_truncate(groups.outputs, list_length(plan->targetlist));
}

View Converter::join_one_row(const ::Join* plan, View outer) {
  List* conditions = NIL;
  ++correlation_;
  Context context{.rel = outer.rel, .outer = outer.outputs, .inner = one_row(innerPlan(plan), *outer.rel, conditions)};
  --correlation_;
  conditions = list_concat(conditions, translate(plan->joinqual, context));
  if (plan->jointype == JOIN_INNER) {
    filter(outer, conditions);
  } else if (conditions != NIL) {
    for (const Expr* value : items<Expr>(std::exchange(context.inner, NIL)))
      context.inner = lappend(context.inner, when(make_ands_explicit(conditions), const_cast<Expr*>(value)));
  }
  return project(&plan->plan, outer, context);
}

View Converter::join_fully(const ::Join* plan, const List* quals, View outer, View inner) {
  const int outer_count = list_length(outer.outputs);
  Context context;
  AttrNumber number = 0;
  for (const Node* value : items<Node>(list_concat_copy(outer.outputs, inner.outputs))) {
    List*& side = number < outer_count ? context.outer : context.inner;
    side = lappend(side, makeVar(INDEX_VAR, ++number, exprType(value), exprTypmod(value), exprCollation(value), 0));
  }
  const View view = full_join(query_, outer, inner, translate(quals, context));
  return project(&plan->plan, view,
                 {.rel = view.rel, .outer = view.outputs, .inner = list_copy_tail(view.outputs, outer_count)});
}

WholeQuery* convert(const PlannedStmt* plan, bool keeps_order, EState* executor) {
  auto* query = make<WholeQuery>();
  query->is_forecast = executor == nullptr;
  View& result = query->result = Converter(*query, plan, executor).convert_top();
  // PostgreSQL also sorts as a means to other ends.
  if (!keeps_order) result = {result.rel, result.outputs, NIL, false, result.cut};
  if (result.has_unknown_order) query->refuse("an order that comes from reading sorted inputs in turn");
  query->has_work |= result.order != NIL;
  if (!query->hindrance) find_needs(*query);
  return query;
}

}  // namespace millrace::query
