#include "extension/planner/finish.h"

#include "extension/executor/nodes.h"
#include "extension/planner/prune.h"

extern "C" {
#include "jit/jit.h"
#include "miscadmin.h"
#include "optimizer/planmain.h"
}

namespace millrace {
namespace {

Demand demand_on_outer(Plan* plan, Demand own) {
  switch (nodeTag(plan)) {
    case T_Sort:
    case T_Hash:
    case T_ModifyTable: return Demand::kAll;
    case T_Agg: return castNode(Agg, plan)->aggstrategy == AGG_SORTED ? own : Demand::kAll;
    case T_Limit: return castNode(Limit, plan)->limitCount == nullptr ? own : Demand::kMayStop;
    case T_WindowAgg: return castNode(WindowAgg, plan)->runCondition == NIL ? own : Demand::kMayStop;
    // It ends as soon as its inner side does.
    case T_MergeJoin: return Demand::kMayStop;
    default: return own;
  }
}

Demand demand_on_inner(Plan* plan, Demand own) {
  if (IsA(plan, MergeJoin)) return Demand::kMayStop;
  if (!IsA(plan, NestLoop)) return own;
  const ::Join& join = castNode(NestLoop, plan)->join;
  return join.inner_unique || join.jointype == JOIN_SEMI || join.jointype == JOIN_ANTI ? Demand::kMayStop : own;
}

// Returns how much of the plan's cost is not the backend's.
Cost visit(Plan* plan, Demand demand) {
  if (plan == nullptr) return 0;
  check_stack_depth();
  prune_below(plan);
  Cost spared = 0;
  const auto visit_all = [&](const List* plans) {
    for (Plan* each : items<Plan>(plans)) spared += visit(each, demand);
  };
  switch (nodeTag(plan)) {
    case T_Append: visit_all(castNode(Append, plan)->appendplans); break;
    case T_MergeAppend: visit_all(castNode(MergeAppend, plan)->mergeplans); break;
    case T_SubqueryScan: spared = visit(castNode(SubqueryScan, plan)->subplan, demand); break;
    case T_CustomScan: visit_all(castNode(CustomScan, plan)->custom_plans); break;
    default: break;
  }
  if (is_plan_of(plan, kScanPlan) || is_plan_of(plan, kJoinPlan) || is_plan_of(plan, kAggregatePlan)) {
    NodePlan& ours = node_plan(castNode(CustomScan, plan)->custom_private);
    ours.demand = demand;
    return std::max(plan->total_cost - ours.backend_cost, 0.0);
  }
  return spared + visit(outerPlan(plan), demand_on_outer(plan, demand)) +
         visit(innerPlan(plan), demand_on_inner(plan, demand));
}

}  // namespace

void finish_plan(PlannedStmt* plan, int cursor_options) {
  const bool fetches_all = (cursor_options & CURSOR_OPT_FAST_PLAN) != 0 && cursor_tuple_fraction >= 1;
  Cost spared = visit(plan->planTree, fetches_all ? Demand::kAll : Demand::kAsTheClientAsks);
  for (Plan* subplan : items<Plan>(plan->subplans)) spared += visit(subplan, Demand::kMayStop);
  const Cost in_backend = std::max(plan->planTree->total_cost - spared, 0.0);
  if (in_backend < jit_optimize_above_cost) plan->jitFlags &= ~PGJIT_OPT3;
  if (in_backend < jit_inline_above_cost) plan->jitFlags &= ~PGJIT_INLINE;
  if (in_backend < jit_above_cost) plan->jitFlags = PGJIT_NONE;
}

}  // namespace millrace
