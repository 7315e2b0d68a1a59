// Paths for the aggregation of a candidate: ours gives partial states, and PostgreSQL's Finalize Aggregate the rest.

#include "extension/compiler/functions.h"
#include "extension/pg/settings.h"
#include "extension/planner/level.h"
#include "extension/planner/plan_steps.h"

extern "C" {
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "optimizer/prep.h"
#include "optimizer/tlist.h"
#include "utils/lsyscache.h"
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

// Whether the engine's idea of a group is PostgreSQL's: every column is a key whose equal values have equal bytes.
bool has_exact_keys(const PathTarget* target, List* clauses) {
  for (int i = 0; i < list_length(target->exprs); ++i) {
    Node* column = items<Node>(target->exprs)[i];
    if (IsA(column, Aggref)) continue;
    const SortGroupClause* clause = get_sortgroupref_clause_noerr(get_pathtarget_sortgroupref(target, i), clauses);
    const std::optional<Comparison> equality =
        clause == nullptr ? std::nullopt : comparison_of(get_opcode(clause->eqop), exprCollation(column));
    if (!equality || (equality->order != Order::kWord && equality->order != Order::kBytes)) return false;
  }
  return clauses != NIL && grouping_is_sortable(clauses);
}

struct Grouping {
  PlannerInfo* root;
  RelOptInfo* input;
  RelOptInfo* rel;
  PathTarget* partial_target;
  List* having;
  AggStrategy strategy;
  double groups;
};

Path* make_final_path(const Grouping& grouping, const Candidate& candidate) {
  const auto& [root, input, rel, target, having, strategy, groups] = grouping;
  List* clauses = compat::group_clauses(root);
  AggClauseCosts partial_costs{};
  AggClauseCosts final_costs{};
  get_agg_clause_costs(root, AGGSPLIT_INITIAL_SERIAL, &partial_costs);
  get_agg_clause_costs(root, AGGSPLIT_FINAL_DESERIAL, &final_costs);

  Path* rows = &create_projection_path(root, input, candidate.fallback, input->reltarget)->path;
  Path* fallback =
      &create_agg_path(root, rel, rows, target, strategy, AGGSPLIT_INITIAL_SERIAL, clauses, NIL, &partial_costs, groups)
           ->path;
  const Cost per_row = partial_costs.transCost.per_tuple + input->reltarget->cost.per_tuple +
                       (2 * list_length(clauses) + 1) * cpu_operator_cost;
  // The estimate for several keys takes them for independent, and so tends to be a group for every row. Believing that
  // would leave all those rows to one backend, which loses far more than doubting it can.
  const double likely = list_length(clauses) > 1 ? clamp_row_est(std::min(groups, input->rows / 8)) : groups;
  constexpr int kWordsOfState = 2;
  // The participants share one set of groups, which one of them drains.
  const Estimate draining{
      0, estimate_transfer(likely, bytes_of_row(kWordsOfState * list_length(target->exprs), 0)).backend};
  Path* ours = make_pipeline_path(rel, fallback, likely,
                                  candidate.estimate + estimate_device_work(input->rows * per_row) + draining);
  ours->startup_cost = ours->total_cost;
  // A lone participant can keep each group's states together, and then nobody needs a second table of all the groups.
  const bool adjacent = ours->parallel_workers == 0 && has_exact_keys(target, clauses);
  node_plan(castNode(CustomPath, ours)->custom_private).keeps_groups_together = adjacent;
  if (double gathered = likely; ours->parallel_workers > 0)
    ours = &create_gather_path(root, rel, ours, target, nullptr, &gathered)->path;
  return &create_agg_path(root, rel, ours, rel->reltarget, adjacent ? AGG_SORTED : strategy, AGGSPLIT_FINAL_DESERIAL,
                          clauses, having, &final_costs, likely)
              ->path;
}

// What PostgreSQL would do. If a LIMIT stops its groups early, that takes only a share of its time.
Rival rival_of(PlannerInfo* root, const RelOptInfo* rel) {
  Rival best{};
  Cost least = HUGE_VAL;
  for (const Path* path : items<Path>(rel->pathlist)) {
    const bool may_stop = root->tuple_fraction > 0 && pathkeys_contained_in(root->sort_pathkeys, path->pathkeys);
    const double share =
        !may_stop ? 1 : std::min(1.0, root->tuple_fraction / (root->tuple_fraction >= 1 ? path->rows : 1));
    const Cost cost = path->startup_cost + share * (path->total_cost - path->startup_cost);
    if (cost >= least) continue;
    least = cost;
    best = {cost, path->startup_cost, likely_cost(root, path) * cost / std::max(path->total_cost, 1e-9)};
  }
  return best;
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
  const Grouping grouping{root, input, rel, target, castNode(List, extra->havingQual), strategy, groups};
  Path* best = make_final_path(grouping, candidates->serial);
  if (rel->consider_parallel && input->consider_parallel && candidates->partial.fallback != nullptr) {
    Path* parallel = make_final_path(grouping, candidates->partial);
    if (parallel->total_cost < best->total_cost) best = parallel;
  }
  const Rival rival = rival_of(root, rel);
  note_costs(best->total_cost, 0, rival.cost, rival.likely);
  if (settings::force) {
    rel->pathlist = rel->partial_pathlist = NIL;
  } else if (best->total_cost < rival.likely) {
    best->total_cost = std::min(best->total_cost, just_under(rival.cost));
    best->startup_cost = std::min(best->startup_cost, best->total_cost);
  } else {
    return;
  }
  add_path(rel, best);
}

}  // namespace millrace
