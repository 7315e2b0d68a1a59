#include "extension/planner/prune.h"

#include "extension/compiler/recipe.h"
#include "extension/executor/nodes.h"
#include "extension/executor/pruning.h"
#include "extension/planner/level.h"

extern "C" {
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"
}

namespace millrace {
namespace {

// Whether evaluating these for fewer rows could show. A subquery may hide a volatile function.
bool may_have_effects(const void* expressions) {
  Node* node = as_node(static_cast<const Node*>(expressions));
  return contain_volatile_functions(node) || contain_subplans(node);
}

struct Substitution {
  int varno;
  const List* targets;
};

Node* substitute(Node* node, void* context) {
  const auto [varno, targets] = *static_cast<Substitution*>(context);
  if (node == nullptr || !IsA(node, Var) || castNode(Var, node)->varno != varno)
    return compat::mutate(node, substitute, context);
  return as_node(items<TargetEntry>(targets)[castNode(Var, node)->varattno - 1]->expr);
}

void rewrite(Pruning& pruning, Substitution substitution) {
  pruning.top.key = as<Expr>(substitute(as_node(pruning.top.key), &substitution));
  pruning.having = castNode(List, substitute(as_node(pruning.having), &substitution));
}

struct Needs {
  Bitmapset* parameters;  // that the executor sets
  bool leader;            // a parallel worker cannot evaluate it
};

bool find_needs(Node* node, void* context) {
  auto& needs = *static_cast<Needs*>(context);
  if (node == nullptr) return false;
  const bool is_set_by_plan = IsA(node, Param) && castNode(Param, node)->paramkind == PARAM_EXEC;
  if (is_set_by_plan) needs.parameters = bms_add_member(needs.parameters, castNode(Param, node)->paramid);
  needs.leader |= is_set_by_plan || IsA(node, CoerceToDomain) ||
                  check_functions_in_node(
                      node, [](Oid function, void*) { return func_parallel(function) != PROPARALLEL_SAFE; }, nullptr);
  return compat::walk(node, find_needs, context);
}

Needs needs_of(std::initializer_list<void*> expressions) {
  Needs needs{};
  for (void* expression : expressions) find_needs(static_cast<Node*>(expression), &needs);
  return needs;
}

// A node that has kept its rows does not ask for them again when only the count has changed.
bool is_fixed(Node* count) {
  return !contain_mutable_functions(count) && !contain_subplans(count) && needs_of({count}).parameters == nullptr;
}

void descend(Plan* plan, Pruning pruning);

// Below a Finalize Aggregate stand at most a Gather and our node.
void descend_from_groups(Agg* groups, Pruning pruning) {
  Plan* gather = IsA(outerPlan(groups), Gather) ? outerPlan(groups) : nullptr;
  Plan* ours = outerPlan(gather != nullptr ? gather : &groups->plan);
  if (!is_plan_of(ours, kAggregatePlan) || !DO_AGGSPLIT_COMBINE(groups->aggsplit) || groups->numCols == 0 ||
      may_have_effects(groups->plan.qual))
    return;
  pruning.having = groups->plan.qual;
  for (int i = 0; i < groups->numCols; ++i) {
    Expr* key = items<TargetEntry>(outerPlan(groups)->targetlist)[groups->grpColIdx[i] - 1]->expr;
    if (gather != nullptr && IsA(key, Var))
      key = items<TargetEntry>(ours->targetlist)[castNode(Var, key)->varattno - 1]->expr;
    if (!IsA(key, Var)) return;
    pruning.keys = lappend_int(pruning.keys, castNode(Var, key)->varattno);
    pruning.operators = lappend_oid(pruning.operators, groups->grpOperators[i]);
    pruning.collations = lappend_oid(pruning.collations, groups->grpCollations[i]);
  }
  descend(outerPlan(groups), pruning);
}

// The pruning's OUTER_VARs are this plan's target list.
void descend(Plan* plan, Pruning pruning) {
  if (plan == nullptr || may_have_effects(plan->targetlist)) return;
  check_stack_depth();
  // What a node gives now depends on these, and must be made anew when they change.
  const Bitmapset* parameters = needs_of({pruning.top.key, pruning.having}).parameters;
  plan->extParam = bms_add_members(plan->extParam, parameters);
  plan->allParam = bms_add_members(plan->allParam, parameters);
  rewrite(pruning, {OUTER_VAR, plan->targetlist});

  if (IsA(plan, Agg)) return descend_from_groups(castNode(Agg, plan), pruning);
  if (plan->qual != NIL) return;
  if (IsA(plan, Gather) && needs_of({pruning.top.key, pruning.having, pruning.count, pruning.offset}).leader) return;
  if (IsA(plan, Gather) || IsA(plan, Result)) return descend(outerPlan(plan), pruning);
  if (IsA(plan, Append)) {
    for (Plan* member : items<Plan>(castNode(Append, plan)->appendplans)) descend(member, pruning);
  } else if (is_plan_of(plan, kJoinPlan)) {
    rewrite(pruning, {INDEX_VAR, items<Plan>(castNode(CustomScan, plan)->custom_plans)[0]->targetlist});
  }
  const bool takes_it = is_plan_of(plan, kScanPlan) || is_plan_of(plan, kJoinPlan) ||
                        (is_plan_of(plan, kAggregatePlan) && pruning.keys != NIL);
  if (takes_it && !node_plan(castNode(CustomScan, plan)->custom_private).prunes)
    pruning.attach_to(castNode(CustomScan, plan));
}

// A column in which the rows that a LIMIT adds WITH TIES equal its last.
struct Ties {
  AttrNumber column;
  Oid equality;
  Oid collation;
};

// Only so many of this plan's rows are wanted, in the order in which it gives them.
void find_sorts(Plan* plan, Pruning pruning, std::optional<Ties> ties) {
  if (plan == nullptr || plan->qual != NIL) return;
  check_stack_depth();
  if (IsA(plan, Sort)) {
    const Sort* sort = castNode(Sort, plan);
    // The Sort may be a subquery's, if the LIMIT's own keys are constant.
    if (ties && (ties->column != sort->sortColIdx[0] || ties->collation != sort->collations[0] ||
                 ties->equality != get_equality_op_for_ordering_op(sort->sortOperators[0], nullptr)))
      return;
    Expr* key = items<TargetEntry>(plan->targetlist)[sort->sortColIdx[0] - 1]->expr;
    pruning.top = {key, sort->sortOperators[0], sort->collations[0], sort->nullsFirst[0], 0};
    return descend(outerPlan(plan), pruning);
  }
  if (ties) {
    const Expr* column = items<TargetEntry>(plan->targetlist)[ties->column - 1]->expr;
    if (!IsA(column, Var)) return;
    ties->column = castConstNode(Var, column)->varattno;
  }
  if (IsA(plan, MergeAppend)) {
    for (Plan* member : items<Plan>(castNode(MergeAppend, plan)->mergeplans)) find_sorts(member, pruning, ties);
  } else if (IsA(plan, Result) || (IsA(plan, GatherMerge) && !needs_of({pruning.count, pruning.offset}).leader)) {
    find_sorts(outerPlan(plan), pruning, ties);
  }
}

// The share of a query's rows that tie with the last one that its LIMIT wants, if its first key runs on the device.
std::optional<double> share_of_ties(PlannerInfo* root) {
  auto* first = linitial_node(SortGroupClause, root->parse->sortClause);
  Node* key = get_sortgroupclause_expr(first, root->processed_tlist);
  if (may_have_effects(root->processed_tlist) ||
      !compiles({as<Expr>(key), first->sortop, exprCollation(key), false, 1}))
    return std::nullopt;
  // Only the start of a string is compared, and strings often start alike.
  if (type_is_collatable(exprType(key))) return 1;
  return 1 / estimate_num_groups(root, lappend(NIL, key), std::numeric_limits<int32>::max(), nullptr, nullptr);
}

}  // namespace

std::optional<double> rows_under_limit(PlannerInfo* root, const RelOptInfo* rel, double pages) {
  const Bitmapset* tables = rel->top_parent_relids != nullptr ? rel->top_parent_relids : rel->relids;
  if (root->limit_tuples <= 0 || root->limit_tuples > kMaxLeaders || root->parse->sortClause == NIL ||
      !bms_is_subset(root->all_baserels, tables))
    return std::nullopt;
  Level& level = level_of(root);
  if (!level.share_of_ties) level.share_of_ties = share_of_ties(root).value_or(1);
  // At worst, each chunk's best rows beat all those before.
  constexpr double kChunkPages = (4 << 20) / double{BLCKSZ};
  const double rows = rel->rows * *level.share_of_ties + 2 * root->limit_tuples * std::ceil(pages / kChunkPages);
  return rows < rel->rows ? std::optional(rows) : std::nullopt;
}

void prune_below(Plan* plan) {
  if (IsA(plan, Agg) && plan->qual != NIL) return descend_from_groups(castNode(Agg, plan), {});
  if (!IsA(plan, Limit)) return;
  const Limit* limit = castNode(Limit, plan);
  const bool has_ties = limit->limitOption == LIMIT_OPTION_WITH_TIES;
  if (limit->limitCount == nullptr || !is_fixed(limit->limitCount) || !is_fixed(limit->limitOffset) ||
      (has_ties && limit->uniqNumCols == 0))
    return;
  find_sorts(outerPlan(plan), {as<Expr>(limit->limitCount), as<Expr>(limit->limitOffset)},
             has_ties ? std::optional(Ties{limit->uniqColIdx[0], limit->uniqOperators[0], limit->uniqCollations[0]})
                      : std::nullopt);
}

}  // namespace millrace
