#include "extension/planner/doubt.h"

#include "extension/client/board.h"
#include "extension/planner/costs.h"
#include "extension/planner/paths.h"
#include "extension/planner/rivals.h"

extern "C" {
#include "access/amapi.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
}

namespace millrace {
namespace {

struct Doubt {
  double growth = 1;  // of the path's rows, over their estimate
  Cost extra = 0;
};

// One turn of a loop.
struct Lookup {
  double pages = 0;
  double correlation = 0;
  int keys = 0;  // that come from the outer row
};

Lookup lookup_of(PlannerInfo* root, const Path* inner) {
  const Path* access = IsA(inner, BitmapHeapPath) ? castConstNode(BitmapHeapPath, inner)->bitmapqual : inner;
  if (!IsA(access, IndexPath) || inner->param_info == nullptr) return {};
  IndexPath index = *castConstNode(IndexPath, access);
  Lookup lookup;
  Cost startup = 0;
  Cost total = 0;
  Selectivity share = 0;
  double index_pages = 0;
  reinterpret_cast<amcostestimate_function>(index.indexinfo->amcostestimate)(root, &index, 1, &startup, &total, &share,
                                                                             &lookup.correlation, &index_pages);
  const RelOptInfo* table = inner->parent;
  const double in_order = lookup.correlation * lookup.correlation;
  lookup.pages = std::max(1.0, share * (in_order * table->pages + (1 - in_order) * table->tuples));
  if (inner->pathtype == T_IndexOnlyScan) lookup.pages *= 1 - table->allvisfrac;
  for (const IndexClause* clause : items<IndexClause>(index.indexclauses))
    lookup.keys += clause->rinfo->mergeopfamilies != NIL && clause->rinfo->can_join;
  return lookup;
}

// PostgreSQL takes it that a loop reads no page twice, and likely_cost() that all of them are in shared_buffers.
Cost cost_of_pages(const RelOptInfo* table, const Lookup& lookup, double visits, double participants) {
  const double distinct = std::min<double>(visits * participants, table->pages);
  // The rest of the query wants some buffers too.
  const double missing =
      table->pages > static_cast<BlockNumber>(NBuffers) ? std::max(0.0, 1 - NBuffers / (2 * distinct + 1)) : 0;
  const double in_order = lookup.correlation * lookup.correlation;
  const double reads = missing * (in_order * distinct / participants + (1 - in_order) * visits);
  return (visits * kBufferedPage + reads) * sequential_page_cost(table);
}

Doubt study(PlannerInfo* root, const Path* path);

Doubt study_loop(PlannerInfo* root, const JoinPath& join) {
  const Path* outer = join.outerjoinpath;
  const Path* inner = join.innerjoinpath;
  Doubt doubt = study(root, outer);
  doubt.extra += (doubt.growth - 1) * std::max(likely_cost(root, &join.path) - likely_cost(root, outer), 0.0);
  Lookup lookup = lookup_of(root, inner);
  if (lookup.keys == 0) return doubt;

  if (join.jointype == JOIN_SEMI || join.jointype == JOIN_ANTI) lookup.pages = std::min(lookup.pages, 1.0);
  doubt.extra += cost_of_pages(inner->parent, lookup, outer->rows * doubt.growth * lookup.pages,
                               parallel_divisor(join.path.parallel_workers));
  // The selectivities of several keys have been multiplied, but they are most likely one foreign key.
  if (lookup.keys > 1 && join.jointype == JOIN_INNER) {
    const double passing = inner->parent->rows / std::max(inner->parent->tuples, 1.0);
    doubt.growth *= std::max(1.0, outer->rows * passing / std::max(join.path.rows, 1.0));
  }
  return doubt;
}

Doubt study(PlannerInfo* root, const Path* path) {
  check_stack_depth();
  if (IsA(path, NestPath)) return study_loop(root, *as<const JoinPath>(path));
  if (IsA(path, SubqueryScanPath)) root = path->parent->subroot != nullptr ? path->parent->subroot : root;
  Doubt doubt;
  Cost inputs = 0;
  for (const Path* input : items<Path>(inputs_of(path))) {
    const Doubt each = study(root, input);
    doubt = {std::max(doubt.growth, each.growth), doubt.extra + each.extra};
    inputs += input->total_cost;
  }
  // As under a LIMIT.
  if (inputs > path->total_cost && !is_ours(path)) doubt.extra *= path->total_cost / inputs;
  if (IsA(path, GatherPath) || IsA(path, GatherMergePath)) {
    const int workers = items<Path>(inputs_of(path))[0]->parallel_workers;
    doubt.extra *= std::max(1.0, parallel_divisor(workers) / std::max(board().cores, 2U));
  }
  if (IsA(path, AggPath) || IsA(path, LimitPath)) doubt.growth = 1;
  return doubt;
}

}  // namespace

Cost doubted_cost(PlannerInfo* root, const RelOptInfo* rel) {
  if (rel->pathlist == NIL) return 0;
  const Path* best = items<Path>(rel->pathlist)[0];
  if (IsA(best, ModifyTablePath)) best = castConstNode(ModifyTablePath, best)->subpath;
  Cost cost = likely_cost(root, best) + study(root, best).extra;
  // No path has these yet.
  for (const SubPlan* plan : items<SubPlan>(root->init_plans)) {
    PlannerInfo* subroot = items<PlannerInfo>(root->glob->subroots)[plan->plan_id - 1];
    const Path* path = fetch_upper_rel(subroot, UPPERREL_FINAL, nullptr)->cheapest_total_path;
    if (path == nullptr) continue;
    const double share = std::min(1.0, (plan->startup_cost + plan->per_call_cost) / std::max(path->total_cost, 1e-9));
    cost += share * (likely_cost(subroot, path) + study(subroot, path).extra);
  }
  return cost;
}

}  // namespace millrace
