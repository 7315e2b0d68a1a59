// Paths for the aggregation of a candidate: ours gives partial states, and PostgreSQL's Finalize Aggregate the rest.

#include "extension/pg/settings.h"
#include "extension/planner/grouping.h"
#include "extension/planner/level.h"
#include "extension/planner/plan_steps.h"

extern "C" {
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/planner.h"
#include "optimizer/prep.h"
#include "optimizer/tlist.h"
#include "utils/selfuncs.h"
}

namespace millrace {
namespace {

// Adds what the Finalize Aggregate needs for an expression. Any column that is not an Aggref splits our groups
// further, so the columns inside a grouped expression must stay out.
bool add_inputs(Node* node, void* context) {
  auto* target = static_cast<PathTarget*>(context);
  if (node == nullptr || list_member(target->exprs, node)) return false;
  if (!IsA(node, Aggref) && !IsA(node, Var) && !IsA(node, PlaceHolderVar))
    return compat::walk(node, add_inputs, context);
  add_column_to_pathtarget(target, as<Expr>(node), 0);
  return false;
}

PathTarget* partial_target(PlannerInfo* root, const PathTarget* final_target, Node* having) {
  PathTarget* target = create_empty_pathtarget();
  for (int i = 0; i < list_length(final_target->exprs); ++i) {
    const Index reference = get_pathtarget_sortgroupref(final_target, i);
    if (reference != 0 && get_sortgroupref_clause_noerr(reference, compat::group_clauses(root)) != nullptr) {
      add_column_to_pathtarget(target, items<Expr>(final_target->exprs)[i], reference);
    }
  }
  add_inputs(as_node(final_target->exprs), target);
  add_inputs(having, target);
  ListCell* cell = nullptr;
  foreach (cell, target->exprs) {
    if (!IsA(lfirst(cell), Aggref)) continue;
    Aggref* partial = makeNode(Aggref);
    *partial = *lfirst_node(Aggref, cell);
    mark_partial_aggref(partial, AGGSPLIT_INITIAL_SERIAL);
    lfirst(cell) = partial;
  }
  return set_pathtarget_cost_width(root, target);
}

std::optional<Obstacle> obstacle_to_grouping(PlannerInfo* root, const GroupPathExtraData* extra) {
  if (root->parse->groupingSets != NIL)
    return {{"it has grouping sets", "Aggregate by all of the keys in a subquery, and roll its result up."}};
  if (root->parse->hasTargetSRFs) return {{"its select list returns sets", "Aggregate in a subquery."}};
  if (compat::group_clauses(root) == NIL) return std::nullopt;
  if (!enable_hashagg && !settings::force) return {{"enable_hashagg is off", "Set enable_hashagg to on."}};
  // An aggregate with DISTINCT or ORDER BY clears the flag too, and the compiler names that.
  if ((extra->flags & GROUPING_CAN_USE_HASH) == 0 && root->numOrderedAggs == 0)
    return {{"its keys cannot be hashed", "Group by columns of other types."}};
  return std::nullopt;
}

}  // namespace

void add_aggregate_paths(PlannerInfo* root, RelOptInfo* input, RelOptInfo* rel, GroupPathExtraData* extra) {
  const RelFacts* candidates = find_candidates(input);
  if (candidates == nullptr) return;
  if (IS_OTHER_REL(rel))
    return note_obstacle({"it is done partition by partition", "Set enable_partitionwise_aggregate to off."},
                         Note::kWrongKind);
  if (const std::optional<Obstacle> obstacle = obstacle_to_grouping(root, extra)) return note_obstacle(*obstacle);
  PathTarget* target = partial_target(root, rel->reltarget, extra->havingQual);
  if (root->numOrderedAggs > 0 && add_deduplicating_paths(root, input, rel, extra, target)) return;
  if (const std::optional<Refusal> refusal = refusal_of(candidates->serial.recipe(Sink::kGroups, target->exprs)))
    return note_refusal(*refusal);
  if ((extra->flags & GROUPING_CAN_PARTIAL_AGG) == 0)
    return note_obstacle({"PostgreSQL cannot do it in parts", "Give it a GROUP BY or an aggregate."});

  List* clauses = compat::group_clauses(root);
  // A GROUP BY whose keys all turned out constant still gives no row for no input.
  const AggStrategy strategy = clauses != NIL ? AGG_HASHED : root->parse->groupClause != NIL ? AGG_SORTED : AGG_PLAIN;
  const double groups = clauses == NIL ? 1
                                       : estimate_num_groups(root, get_sortgrouplist_exprs(clauses, extra->targetList),
                                                             input->rows, nullptr, nullptr);
  Grouping grouping{root, input, rel, input->reltarget, target, clauses, strategy, groups};
  get_agg_clause_costs(root, AGGSPLIT_INITIAL_SERIAL, &grouping.partial_costs);
  grouping.offer(*candidates, [&](const Candidate& candidate) {
    return grouping.make_final_path(candidate, rel->reltarget, castNode(List, extra->havingQual));
  });
}

}  // namespace millrace
