#include "extension/planner/rivals.h"

#include "extension/client/board.h"
#include "extension/planner/level.h"
#include "extension/planner/paths.h"

extern "C" {
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "storage/bufmgr.h"
#include "utils/spccache.h"
}

namespace millrace {
namespace {

// A descent to a leaf, measured in a nested loop over a primary key: about a microsecond.
constexpr Cost kIndexDescent = 0.3;

bool has_parameter(Node* node, void* /*context*/) {
  return node != nullptr && (IsA(node, Param) || compat::walk(node, has_parameter, nullptr));
}

// Whether the planner had to guess how much of an index is read.
bool is_guessed(const Path* path) {
  if (IsA(path, IndexPath)) {
    return std::ranges::any_of(
        items<IndexClause>(castConstNode(IndexPath, path)->indexclauses),
        [](const IndexClause* each) { return has_parameter(as_node(each->rinfo->clause), nullptr); });
  }
  return std::ranges::any_of(items<Path>(IsA(path, BitmapAndPath) ? castConstNode(BitmapAndPath, path)->bitmapquals
                                                                  : castConstNode(BitmapOrPath, path)->bitmapquals),
                             is_guessed);
}

// What is left of a lookup's cost once its pages are in shared_buffers, where repeating it puts them.
Cost likely_lookup(const Path* path, Path* index) {
  if (is_guessed(index)) return std::min(path->total_cost, kIndexDescent);
  Cost unused = 0;
  Selectivity share = 0;
  cost_bitmap_tree_node(index, &unused, &share);
  const RelOptInfo* rel = path->parent;
  const double rows = share * rel->tuples / parallel_divisor(path->parallel_workers);
  const Cost work = std::min(path->total_cost, kIndexDescent + rows * (cpu_index_tuple_cost + cpu_tuple_cost +
                                                                       rel->baserestrictcost.per_tuple));
  double random_page = 0;
  double sequential_page = 0;
  get_tablespace_page_costs(rel->reltablespace, &random_page, &sequential_page);
  return work +
         (path->total_cost - work) * std::min(1.0, kBufferedPage * sequential_page / std::max(random_page, 1e-9));
}

// PostgreSQL does not share the cost of pages among workers, who do share reading them from memory.
Cost likely_scan(const Path* path) {
  const RelOptInfo* rel = path->parent;
  const RelFacts* facts = find_facts(rel);
  const Cost page = sequential_page_cost(rel);
  const Cost likely_page =
      facts != nullptr && facts->table != nullptr ? facts->table->plan.rates.page : page * kBufferedPage;
  return std::max(path->total_cost - rel->pages * page, 0.0) +
         rel->pages * likely_page / parallel_divisor(path->parallel_workers);
}

Cost likely_gather(PlannerInfo* root, const Path* path, const Path* partial) {
  return path->total_cost - partial->total_cost + likely_partial_cost(root, partial);
}

Cost likely_nested_loop(PlannerInfo* root, const JoinPath& join) {
  const Path* outer = join.outerjoinpath;
  const Path* inner = join.innerjoinpath;
  const Cost loops = std::max(join.path.total_cost - outer->total_cost, 0.0);
  return likely_cost(root, outer) + loops * likely_cost(root, inner) / std::max(inner->total_cost, 1e-9);
}

}  // namespace

List* inputs_of(const Path* path) {
  const auto only = [](Path* input) { return lappend(NIL, input); };
  switch (nodeTag(path)) {
    case T_NestPath:
    case T_MergePath:
    case T_HashPath:
      return lappend(only(as<const JoinPath>(path)->outerjoinpath), as<const JoinPath>(path)->innerjoinpath);
    case T_AppendPath: return castConstNode(AppendPath, path)->subpaths;
    case T_MergeAppendPath: return castConstNode(MergeAppendPath, path)->subpaths;
    case T_CustomPath: return is_ours(path) ? castConstNode(CustomPath, path)->custom_paths : NIL;
    case T_SubqueryScanPath: return only(castConstNode(SubqueryScanPath, path)->subpath);
    case T_MaterialPath: return only(castConstNode(MaterialPath, path)->subpath);
    case T_MemoizePath: return only(castConstNode(MemoizePath, path)->subpath);
    case T_UniquePath: return only(castConstNode(UniquePath, path)->subpath);
    case T_ProjectionPath: return only(castConstNode(ProjectionPath, path)->subpath);
    case T_GatherPath: return only(castConstNode(GatherPath, path)->subpath);
    case T_GatherMergePath: return only(castConstNode(GatherMergePath, path)->subpath);
    case T_GroupPath: return only(castConstNode(GroupPath, path)->subpath);
    case T_UpperUniquePath: return only(castConstNode(UpperUniquePath, path)->subpath);
    case T_AggPath: return only(castConstNode(AggPath, path)->subpath);
    case T_WindowAggPath: return only(castConstNode(WindowAggPath, path)->subpath);
    case T_LimitPath: return only(castConstNode(LimitPath, path)->subpath);
    case T_SortPath:
    case T_IncrementalSortPath: return only(as<const SortPath>(path)->subpath);
    default: return NIL;
  }
}

Cost likely_cost(PlannerInfo* root, const Path* path) {
  check_stack_depth();
  if (is_ours(path)) return node_plan(castConstNode(CustomPath, path)->custom_private).likely_cost;
  if (path->pathtype == T_SeqScan) return likely_scan(path);
  switch (nodeTag(path)) {
    case T_IndexPath: return likely_lookup(path, const_cast<Path*>(path));
    case T_BitmapHeapPath: return likely_lookup(path, castConstNode(BitmapHeapPath, path)->bitmapqual);
    case T_NestPath: return likely_nested_loop(root, *as<const JoinPath>(path));
    case T_GatherPath: return likely_gather(root, path, castConstNode(GatherPath, path)->subpath);
    case T_GatherMergePath: return likely_gather(root, path, castConstNode(GatherMergePath, path)->subpath);
    // These stop at the first row that they find in an index.
    case T_MinMaxAggPath: return path->total_cost * kBufferedPage / DEFAULT_RANDOM_PAGE_COST;
    case T_HashPath:
      // From its second run on, it has its table already.
      if (const Path* outer = as<const JoinPath>(path)->outerjoinpath; level_of(root).is_correlated)
        return likely_cost(root, outer) + std::max(path->total_cost - path->startup_cost - outer->total_cost, 0.0);
      break;
    default: break;
  }
  Cost costs = 0;
  Cost likely = 0;
  for (const Path* input : items<Path>(inputs_of(path))) {
    costs += input->total_cost;
    likely += likely_cost(root, input);
  }
  // A node may cost less than its inputs, if it reads only part of them or shares them among workers.
  return costs > path->total_cost ? path->total_cost * likely / costs : path->total_cost - costs + likely;
}

Cost likely_partial_cost(PlannerInfo* root, const Path* path) {
  return likely_cost(root, path) *
         std::max(1.0, parallel_divisor(path->parallel_workers) / std::max(board().cores, 2U));
}

Cost gathering_cost(double rows) { return parallel_setup_cost + parallel_tuple_cost * rows; }

bool Rivals::update(PlannerInfo* root, const RelOptInfo* rel) {
  const auto take_cheapest = [&](Rival& rival, const List* paths, Cost (*estimate)(PlannerInfo*, const Path*)) {
    // The lists are in the order of their costs.
    for (const Path* path : items<Path>(paths)) {
      if (path->param_info != nullptr || is_ours(path)) continue;
      if (rival.cost > 0 && rival.cost <= path->total_cost) return false;
      rival = {path->total_cost, path->startup_cost, estimate(root, path)};
      return true;
    }
    return false;
  };
  const bool has_new_serial = take_cheapest(serial, rel->pathlist, likely_cost);
  return take_cheapest(partial, rel->partial_pathlist, likely_partial_cost) || has_new_serial;
}

Rival Rivals::best(double rows) const {
  const Cost gathering = gathering_cost(rows);
  if (partial.cost == 0 || serial.cost <= partial.cost + gathering) return serial;
  return {partial.cost + gathering, partial.startup + parallel_setup_cost, partial.likely + gathering};
}

bool is_contested(const PlannerInfo* root, const RelOptInfo* rel) {
  for (int index = -1; (index = bms_next_member(rel->relids, index)) >= 0;) {
    const RelOptInfo* table = root->simple_rel_array[index];
    if (table == nullptr) continue;  // an outer join
    if (std::ranges::any_of(items<Path>(table->pathlist),
                            [](const Path* path) { return path->param_info != nullptr || path->pathkeys != NIL; })) {
      return true;
    }
  }
  return false;
}

}  // namespace millrace
