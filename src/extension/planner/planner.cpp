#include "extension/planner/planner.h"

#include "extension/compiler/aggregates.h"
#include "extension/pg/settings.h"

extern "C" {
#include "catalog/objectaccess.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "tcop/tcopprot.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
}

namespace millrace {
namespace {

planner_hook_type next_planner = nullptr;
set_rel_pathlist_hook_type next_rel_hook = nullptr;
set_join_pathlist_hook_type next_join_hook = nullptr;
create_upper_paths_hook_type next_upper_hook = nullptr;
object_access_hook_type next_access_hook = nullptr;

int cursor_options = 0;

// An entry lives as long as its relation, which the genetic optimiser makes a short while.
struct Entry {
  const RelOptInfo* rel;
  Candidates candidates;
};

HTAB* entries = nullptr;

Plan* plan_pipeline(PlannerInfo* /*root*/, RelOptInfo* /*rel*/, CustomPath* path, List* targets, List* /*clauses*/,
                    List* plans) {
  CustomScan* scan = makeNode(CustomScan);
  scan->scan.plan.targetlist = targets;
  scan->custom_plans = plans;
  scan->custom_private = path->custom_private;
  scan->custom_scan_tlist = static_cast<List*>(copyObjectImpl(items<Plan>(plans)[0]->targetlist));
  scan->methods = IsA(linitial(path->custom_paths), AggPath) ? &kAggregatePlan : &kJoinPlan;
  return &scan->scan.plan;
}

constexpr CustomPathMethods kPipelinePath{"MillracePipeline", plan_pipeline, nullptr};

void compile_joins(Compiler& compiler, const PlannedJoin* join) {
  if (join == nullptr) return;
  compile_joins(compiler, join->below);
  Vec<JoinKey> keys;
  for (Expr* key : items<Expr>(join->outer_keys)) keys.add({compiler.compile(key, nullptr), Order::kWord});
  compiler.builder().probe(join->kind, keys);
  compiler.builder().match(compiler.all_of(join->residual, nullptr));
  compiler.filter(join->filters, nullptr);
}

PlannedStmt* plan_query(Query* query, const char* text, int options, ParamListInfo parameters) {
  const int enclosing = std::exchange(cursor_options, options);
  // A function that the planner folds may plan queries of its own.
  Inquiry* const enclosing_inquiry = inquiry;
  if (inquiry != nullptr && inquiry->query != query) inquiry = nullptr;
  PlannedStmt* volatile plan = nullptr;
  PG_TRY();
  { plan = (next_planner != nullptr ? next_planner : standard_planner)(query, text, options, parameters); }
  PG_FINALLY();
  {
    cursor_options = enclosing;
    inquiry = enclosing_inquiry;
  }
  PG_END_TRY();
  return plan;
}

// A note about a step whose input is not the engine's would only repeat what the input's own says.
bool is_worth_a_note(const RelOptInfo* input) {
  const Candidates* candidates = inquiry == nullptr ? nullptr : find_candidates(input);
  return candidates != nullptr && candidates->serial.fallback != nullptr;
}

void on_relation(PlannerInfo* root, RelOptInfo* rel, Index index, RangeTblEntry* entry) {
  if (next_rel_hook != nullptr) next_rel_hook(root, rel, index, entry);
  if (entry->rtekind != RTE_RELATION) return;
  open_note(Step::kScan, root, rel);
  if (!settings::enabled) return note_obstacle({"millrace.enabled is off", "Set millrace.enabled to on."});
  add_scan_paths(root, rel, entry);
}

void on_join(PlannerInfo* root, RelOptInfo* rel, RelOptInfo* outer, RelOptInfo* inner, JoinType type,
             JoinPathExtraData* extra) {
  if (next_join_hook != nullptr) next_join_hook(root, rel, outer, inner, type, extra);
  open_note(Step::kJoin, root, rel);
  add_join_paths(root, rel, outer, inner, type, extra);
  if (is_worth_a_note(outer)) conclude_join(rel, type, extra);
}

void on_upper(PlannerInfo* root, UpperRelationKind stage, RelOptInfo* input, RelOptInfo* rel, void* extra) {
  if (next_upper_hook != nullptr) next_upper_hook(root, stage, input, rel, extra);
  if (stage != UPPERREL_GROUP_AGG) return;
  open_note(Step::kAggregate, root, input);
  add_aggregate_paths(root, input, rel, static_cast<GroupPathExtraData*>(extra));
  if (is_worth_a_note(input)) conclude_aggregate(rel, static_cast<GroupPathExtraData*>(extra));
}

// No plan names an object of the extension, so dropping it would not by itself make any connection plan again.
void on_access(ObjectAccessType access, Oid catalog, Oid object, int part, void* argument) {
  if (next_access_hook != nullptr) next_access_hook(access, catalog, object, part, argument);
  if (access == OAT_DROP && catalog == ExtensionRelationId && object == get_extension_oid("pg_millrace", true))
    CacheInvalidateRelcacheAll();
}

}  // namespace

Candidates* find_candidates(const RelOptInfo* rel) {
  auto* entry = entries == nullptr ? nullptr : static_cast<Entry*>(hash_search(entries, &rel, HASH_FIND, nullptr));
  return entry == nullptr ? nullptr : &entry->candidates;
}

Candidates& candidates_for(RelOptInfo* rel) {
  if (Candidates* known = find_candidates(rel)) return *known;
  if (entries == nullptr) {
    HASHCTL shape{};
    shape.keysize = sizeof(RelOptInfo*);
    shape.entrysize = sizeof(Entry);
    entries = hash_create("pg_millrace candidates", 64, &shape, HASH_ELEM | HASH_BLOBS);
  }
  MemoryContext memory = GetMemoryChunkContext(rel);
  auto* removal = within(memory, [] { return make<MemoryContextCallback>(); });
  removal->arg = rel;
  removal->func = [](void* key) { hash_search(entries, &key, HASH_REMOVE, nullptr); };
  MemoryContextRegisterResetCallback(memory, removal);
  return static_cast<Entry*>(hash_search(entries, &rel, HASH_ENTER, nullptr))->candidates = {};
}

bool compiles(const Candidate& candidate, List* outputs, bool groups) {
  MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "pg_millrace trial", ALLOCSET_DEFAULT_SIZES);
  const bool fits = within(memory, [&] {
    LateValues late_values(nullptr);
    Compiler compiler(late_values, nullptr);
    compiler.filter(candidate.quals, nullptr);
    compile_joins(compiler, candidate.last_join);
    if (groups) {
      PartialGroups().compile(compiler, items<Expr>(outputs), nullptr);
    } else {
      compiler.builder().start_row(Sink::kRows);
      for (Expr* output : items<Expr>(outputs))
        compiler.builder().store(compiler.compile(output, nullptr, Use::kPassOn));
    }
    if (compiler.finish() != nullptr) return true;
    // A scan tries its quals in many combinations, and notes those that are left at the end.
    if (groups || candidate.last_join != nullptr) note_culprit(compiler.culprit());
    return false;
  });
  MemoryContextDelete(memory);
  return fits;
}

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
  return custom;
}

Path* make_pipeline_path(RelOptInfo* rel, Path* fallback, double rows, Estimate estimate) {
  CustomPath* custom = make_path(rel, kPipelinePath, rows, estimate, fallback->parallel_workers);
  custom->path.pathtarget = fallback->pathtarget;
  custom->path.parallel_safe &= fallback->parallel_safe;
  custom->custom_paths = lappend(NIL, fallback);
  compat::set_disabled_nodes(&custom->path, settings::force ? 0 : compat::disabled_nodes(fallback));
  return &custom->path;
}

void offer_paths(RelOptInfo* rel, Path* serial, Path* partial) {
  note_costs(rel, serial->total_cost, partial == nullptr ? 0 : partial->total_cost);
  if (settings::force) rel->pathlist = rel->partial_pathlist = NIL;
  add_path(rel, serial);
  if (partial != nullptr) add_partial_path(rel, partial);
}

// PostgreSQL lets a cursor without NO SCROLL go backwards if its plan happens to allow that, and with SCROLL it would
// put a Materialize over our scan, which WHERE CURRENT OF cannot see through. An ORDER BY does not rule either out: a
// constant key or an index may leave it without a Sort.
bool may_be_scrolled(const PlannerInfo* root) {
  if (settings::forward_cursors && (cursor_options & CURSOR_OPT_SCROLL) == 0) return false;
  const Query* query = root->parse;
  return (cursor_options & (CURSOR_OPT_FAST_PLAN | CURSOR_OPT_SCROLL)) != 0 &&
         (cursor_options & CURSOR_OPT_NO_SCROLL) == 0 && !query->hasAggs && query->groupClause == NIL &&
         bms_membership(root->all_baserels) != BMS_MULTIPLE;
}

PlannedStmt* plan_with_notes(Inquiry& wanted, const char* text) {
  Inquiry* const enclosing = std::exchange(inquiry, &wanted);
  PlannedStmt* volatile plan = nullptr;
  PG_TRY();
  { plan = pg_plan_query(wanted.query, text, wanted.cursor_options, nullptr); }
  PG_FINALLY();
  { inquiry = enclosing; }
  PG_END_TRY();
  return plan;
}

void install_planner_hooks() {
  next_planner = std::exchange(planner_hook, plan_query);
  next_rel_hook = std::exchange(set_rel_pathlist_hook, on_relation);
  next_join_hook = std::exchange(set_join_pathlist_hook, on_join);
  next_upper_hook = std::exchange(create_upper_paths_hook, on_upper);
  next_access_hook = std::exchange(object_access_hook, on_access);
}

}  // namespace millrace
