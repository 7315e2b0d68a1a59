#include "extension/planner/grouping.h"

#include "extension/compiler/functions.h"
#include "extension/pg/settings.h"
#include "extension/planner/inquiry.h"
#include "extension/planner/paths.h"

extern "C" {
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/prep.h"
#include "optimizer/tlist.h"
#include "utils/lsyscache.h"
}

namespace millrace {
namespace {

// Whether the engine's idea of a group is PostgreSQL's: every column is a key whose equal values have equal bytes.
bool has_exact_keys(const PathTarget* target, List* clauses) {
  for (int i = 0; i < list_length(target->exprs); ++i) {
    Node* column = items<Node>(target->exprs)[i];
    if (IsA(column, Aggref)) continue;
    const SortGroupClause* clause = get_sortgroupref_clause_noerr(get_pathtarget_sortgroupref(target, i), clauses);
    if (clause == nullptr || !is_exact(column, clause)) return false;
  }
  return clauses != NIL && grouping_is_sortable(clauses);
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

}  // namespace

bool is_exact(const Node* column, const SortGroupClause* clause) {
  const std::optional<Comparison> equality = comparison_of(get_opcode(clause->eqop), exprCollation(column));
  return equality && (equality->order == Order::kWord || equality->order == Order::kBytes);
}

// The estimate for several keys takes them for independent, and so tends to be a group for every row. Believing that
// would leave all those rows to one backend, which loses far more than doubting it can.
double Grouping::likely_groups() const {
  return clamp_row_est(std::max(fewest_groups, list_length(clauses) > 1 ? std::min(groups, input->rows / 8) : groups));
}

Path* Grouping::make_partial_path(const Candidate& candidate) const {
  Path* rows = &create_projection_path(root, input, candidate.fallback, row_target)->path;
  Path* fallback = &create_agg_path(root, rel, rows, partial_target, strategy, AGGSPLIT_INITIAL_SERIAL, clauses, NIL,
                                    &partial_costs, groups)
                        ->path;
  const Cost per_row = partial_costs.transCost.per_tuple + row_target->cost.per_tuple +
                       (2 * list_length(clauses) + 1) * cpu_operator_cost;
  double likely = likely_groups();
  constexpr int kWordsOfState = 2;
  // The participants share one set of groups, which one of them drains.
  const Estimate draining{
      0, estimate_transfer(likely, bytes_of_row(kWordsOfState * list_length(partial_target->exprs), 0)).backend};
  Path* ours = make_pipeline_path(rel, fallback, likely,
                                  candidate.estimate + estimate_device_work(input->rows * per_row) + draining);
  ours->startup_cost = ours->total_cost;
  node_plan(castNode(CustomPath, ours)->custom_private).futile_groups = futile_groups;
  return ours->parallel_workers == 0 ? ours
                                     : &create_gather_path(root, rel, ours, partial_target, nullptr, &likely)->path;
}

Path* Grouping::make_final_path(const Candidate& candidate, PathTarget* target, List* having) const {
  Path* ours = make_partial_path(candidate);
  // A lone participant can keep each group's states together, and then nobody needs a second table of all the groups.
  const bool adjacent = IsA(ours, CustomPath) && has_exact_keys(partial_target, clauses);
  if (adjacent) node_plan(castNode(CustomPath, ours)->custom_private).keeps_groups_together = true;
  AggClauseCosts final_costs{};
  get_agg_clause_costs(root, AGGSPLIT_FINAL_DESERIAL, &final_costs);
  return &create_agg_path(root, rel, ours, target, adjacent ? AGG_SORTED : strategy, AGGSPLIT_FINAL_DESERIAL, clauses,
                          having, &final_costs, likely_groups())
              ->path;
}

void Grouping::offer(Path* serial, Path* parallel) const {
  Path* best = parallel != nullptr && parallel->total_cost < serial->total_cost ? parallel : serial;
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
