#include "extension/planner/paths.h"

#include "extension/pg/settings.h"
#include "extension/planner/level.h"

extern "C" {
#include "optimizer/pathnode.h"
}

namespace millrace {
namespace {

CustomScan* make_plan(const CustomPath* path, const CustomScanMethods& methods, List* targets) {
  statement.has_our_nodes = true;
  CustomScan* scan = makeNode(CustomScan);
  scan->scan.plan.targetlist = targets;
  scan->flags = path->flags;
  scan->custom_private = static_cast<List*>(copyObjectImpl(path->custom_private));
  scan->methods = &methods;
  return scan;
}

// The size of all the partitions that the plan may read of the table to which this one belongs.
BlockNumber family_blocks(const PlannerInfo* root, const RelOptInfo* rel) {
  if (rel->top_parent_relids == nullptr) return 0;
  std::optional<BlockNumber>& known =
      facts_of(root->simple_rel_array[bms_singleton_member(rel->top_parent_relids)]).family_blocks;
  if (known) return *known;
  double blocks = 0;
  for (RelOptInfo* other : std::span(root->simple_rel_array, root->simple_rel_array_size)) {
    if (other != nullptr && bms_equal(other->top_parent_relids, rel->top_parent_relids) && !IS_DUMMY_REL(other))
      blocks += other->pages;
  }
  return known.emplace(std::min<double>(blocks, MaxBlockNumber));
}

// The quals are the given clauses, in the order for which those of the device were chosen.
template <const CustomScanMethods* kPlan>
Plan* plan_leaf(PlannerInfo* root, RelOptInfo* rel, CustomPath* path, List* targets, List* /*clauses*/,
                List* /*plans*/) {
  CustomScan* scan = make_plan(path, *kPlan, targets);
  scan->scan.scanrelid = rel->relid;
  leaf_plan(scan->custom_private).family_blocks = family_blocks(root, rel);
  leaf_plan(scan->custom_private).blocks = rel->pages;
  scan->custom_exprs = list_copy(find_facts(rel)->table->quals);
  return &scan->scan.plan;
}

Plan* plan_pipeline(PlannerInfo* /*root*/, RelOptInfo* /*rel*/, CustomPath* path, List* targets, List* /*clauses*/,
                    List* plans) {
  CustomScan* scan = make_plan(path, IsA(linitial(path->custom_paths), AggPath) ? kAggregatePlan : kJoinPlan, targets);
  scan->custom_plans = plans;
  scan->custom_scan_tlist = static_cast<List*>(copyObjectImpl(items<Plan>(plans)[0]->targetlist));
  return &scan->scan.plan;
}

constexpr CustomPathMethods kScanPath{"MillraceScan", plan_leaf<&kScanPlan>, nullptr};
constexpr CustomPathMethods kSourcePath{"MillraceSource", plan_leaf<&kSourcePlan>, nullptr};
constexpr CustomPathMethods kPipelinePath{"MillracePipeline", plan_pipeline, nullptr};

CustomPath* make_path(RelOptInfo* rel, const CustomPathMethods& methods, double rows, Estimate estimate, int workers) {
  CustomPath* custom = makeNode(CustomPath);
  Path& path = custom->path;
  path.pathtype = T_CustomScan;
  path.parent = rel;
  path.pathtarget = rel->reltarget;
  path.parallel_aware = workers > 0;
  path.parallel_safe = rel->consider_parallel;
  path.parallel_workers = workers;
  path.rows = std::max(1.0, std::rint(rows / parallel_divisor(workers)));
  path.total_cost = estimate.total(workers);
  path.startup_cost = std::min(estimate.startup, path.total_cost);
  custom->methods = &methods;
  custom->custom_private =
      lappend(NIL, pack(NodePlan{path.total_cost, estimate.in_backend(workers), head_start_for(estimate.startup)}));
  return custom;
}

Path* make_leaf_path(RelOptInfo* rel, const CustomPathMethods& methods, const TableScan& scan, Estimate estimate,
                     int workers) {
  CustomPath* path = make_path(rel, methods, rel->rows, estimate, workers);
  path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
  path->custom_private = lappend(lappend(path->custom_private, pack(scan.plan)), scan.device_numbers);
  return &path->path;
}

bool beats_serial(const RelOptInfo* rel, const Rivals& rivals, Cost serial) {
  return serial < rivals.best(rel->rows).likely;
}
bool beats_partial(const Rivals& rivals, Cost partial) { return partial > 0 && partial < rivals.partial.likely; }

// Contested, a path costs what its rival does, and so the plan keeps the shape that PostgreSQL would give it. Otherwise
// it keeps its true distance from the rival, whose cost is too high by `excess`.
void set_price(Path* path, bool contested, const Rival& rival, Cost excess) {
  path->total_cost = contested ? just_under(rival.cost) : std::min(path->total_cost + excess, just_under(rival.cost));
  // A scan that may be stopped starts as PostgreSQL's does.
  const bool starts_at_once = castNode(CustomPath, path)->methods == &kScanPath;
  if (contested) path->startup_cost = std::max(rival.startup, starts_at_once ? 0 : path->startup_cost);
  path->startup_cost = std::min(path->startup_cost, path->total_cost);
}

}  // namespace

bool is_ours(const Path* path) {
  const CustomPathMethods* methods = IsA(path, CustomPath) ? castConstNode(CustomPath, path)->methods : nullptr;
  return methods == &kScanPath || methods == &kSourcePath || methods == &kPipelinePath;
}

Path* make_scan_path(RelOptInfo* rel, const TableScan& scan, Estimate estimate, int workers) {
  return make_leaf_path(rel, kScanPath, scan, estimate, workers);
}

Path* make_source_path(RelOptInfo* rel, const TableScan& scan, Estimate estimate, int workers) {
  return make_leaf_path(rel, kSourcePath, scan, estimate, workers);
}

Path* make_pipeline_path(RelOptInfo* rel, Path* fallback, double rows, Estimate estimate) {
  CustomPath* custom = make_path(rel, kPipelinePath, rows, estimate, fallback->parallel_workers);
  custom->path.pathtarget = fallback->pathtarget;
  custom->path.parallel_safe &= fallback->parallel_safe;
  custom->custom_paths = lappend(NIL, fallback);
  compat::set_disabled_nodes(&custom->path, settings::force ? 0 : compat::disabled_nodes(fallback));
  return &custom->path;
}

// add_path() takes costs within 1% for equal.
Cost just_under(Cost rival) { return rival * 0.98; }

bool beats_rivals(const RelOptInfo* rel, const Rivals& rivals, Cost serial, Cost partial) {
  note_costs(serial, partial, rivals.serial.cost, rivals.best(rel->rows).likely);
  return settings::force || beats_serial(rel, rivals, serial) || beats_partial(rivals, partial);
}

void offer_paths(PlannerInfo* root, RelOptInfo* rel, const Rivals& rivals, Path* serial, Path* partial) {
  if (settings::force) {
    rel->pathlist = rel->partial_pathlist = NIL;
    add_path(rel, serial);
    if (partial != nullptr) add_partial_path(rel, partial);
    return;
  }
  const bool contested = is_contested(root, rel);
  const Rival best = rivals.best(rel->rows);
  const Cost excess =
      std::max({rivals.serial.cost - rivals.serial.likely, rivals.partial.cost - rivals.partial.likely, 0.0});
  const Cost gathered = partial == nullptr ? HUGE_VAL : partial->total_cost + gathering_cost(rel->rows);
  if (beats_serial(rel, rivals, serial->total_cost)) {
    // Priced as a parallel plan, it would take the workers from the index lookups above it too.
    const bool has_joins_above = contested && !bms_is_subset(root->all_baserels, rel->relids);
    set_price(serial, contested, serial->total_cost <= gathered && !has_joins_above ? best : rivals.serial, excess);
    add_path(rel, serial);
  }
  if (partial != nullptr && beats_partial(rivals, partial->total_cost)) {
    set_price(partial, contested || gathered >= best.likely, rivals.partial, excess);
    add_partial_path(rel, partial);
  }
}

}  // namespace millrace
