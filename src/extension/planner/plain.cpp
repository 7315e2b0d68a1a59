#include "extension/planner/plain.h"

#include "extension/planner/level.h"

extern "C" {
#include "common/hashfn.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
}

namespace millrace {
namespace {

constexpr bool* kTurnedOff[] = {
    &enable_indexscan,       &enable_indexonlyscan, &enable_bitmapscan,         &enable_tidscan,
    &enable_mergejoin,       &enable_nestloop,      &enable_partitionwise_join, &enable_partitionwise_aggregate,
    &enable_incremental_sort};
constexpr bool* kTurnedOn[] = {&enable_hashjoin, &enable_hashagg, &enable_sort};

struct Study {
  Traits& traits;
  bool is_conditional;
};

bool study(Node* node, void* context) {
  if (node == nullptr) return false;
  Study below = *static_cast<Study*>(context);
  Traits& traits = below.traits;
  traits.shape = hash_combine64(traits.shape, shape_of_node(node));
  ++traits.nodes;
  traits.operators += IsA(node, OpExpr) || IsA(node, FuncExpr);
  if (IsA(node, RangeTblEntry)) {
    const auto* entry = castNode(RangeTblEntry, node);
    traits.shape = hash_combine64(traits.shape, entry->relid);
    traits.relations += entry->rtekind == RTE_RELATION;
    traits.has_work |= entry->rtekind == RTE_VALUES || entry->rtekind == RTE_CTE;
    // Which rows make a stage fail would tell of those that are hidden.
    if (entry->securityQuals != NIL || entry->security_barrier)
      traits.obstacle = "row-level security, or a view with security_barrier";
    return false;
  }
  if (IsA(node, FuncExpr) && compat::shows_storage(castNode(FuncExpr, node)->funcid))
    traits.obstacle = "a function that tells how values are stored";
  traits.may_skip_subquery |= IsA(node, SubLink) && below.is_conditional;
  below.is_conditional |= IsA(node, CaseExpr) || is_orclause(node) ||
                          (IsA(node, CoalesceExpr) && !IsA(linitial(castNode(CoalesceExpr, node)->args), SubLink));
  if (!IsA(node, Query)) return compat::walk(node, study, &below);

  auto* query = castNode(Query, node);
  traits.sorts |= query->sortClause != NIL;
  traits.has_work |= traits.sorts || query->hasAggs || query->hasWindowFuncs || query->groupClause != NIL ||
                     query->distinctClause != NIL;
  if (query->rowMarks != NIL || query->hasModifyingCTE) traits.obstacle = "rows that it locks or changes";
  return compat::walk(query, study, &below);
}

}  // namespace

void add_traits(Traits& traits, Query* query) {
  Study top{traits, false};
  study(as_node(query), &top);
}

void swap_plain_settings() {
  bool* other = statement.other_settings;
  for (bool* setting : kTurnedOff) std::swap(*setting, *other++);
  for (bool* setting : kTurnedOn) std::swap(*setting, *other++);
}

std::pair<PlannedStmt*, Traits> plan_plainly(Query* query, const PlannerCall& call) {
  static_assert(std::size(kTurnedOff) + std::size(kTurnedOn) == std::extent_v<decltype(Statement::other_settings)>);
  Traits traits;
  std::fill_n(statement.other_settings + std::size(kTurnedOff), std::size(kTurnedOn), true);
  statement.plain_traits = &traits;
  swap_plain_settings();
  PlannedStmt* volatile plan = nullptr;
  PG_TRY();
  { plan = call.planner(query, call.text, 0, call.parameters); }
  PG_FINALLY();
  {
    swap_plain_settings();
    statement.plain_traits = nullptr;
  }
  PG_END_TRY();
  return {plan, traits};
}

}  // namespace millrace
