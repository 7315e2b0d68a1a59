#include "extension/planner/hooks.h"

#include "extension/pg/settings.h"
#include "extension/planner/doubt.h"
#include "extension/planner/finish.h"
#include "extension/planner/level.h"
#include "extension/planner/plan_steps.h"
#include "extension/planner/plan_whole.h"

extern "C" {
#include "catalog/objectaccess.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "tcop/tcopprot.h"
#include "utils/inval.h"
}

namespace millrace {
namespace {

planner_hook_type next_planner = nullptr;
get_relation_info_hook_type next_info_hook = nullptr;
set_rel_pathlist_hook_type next_rel_hook = nullptr;
set_join_pathlist_hook_type next_join_hook = nullptr;
create_upper_paths_hook_type next_upper_hook = nullptr;
object_access_hook_type next_access_hook = nullptr;

PlannedStmt* plan_query(Query* query, const char* text, int options, ParamListInfo parameters) {
  if (statement.is_plain()) swap_plain_settings();
  const Statement enclosing = std::exchange(statement, {options});
  // A function that the planner folds may plan queries of its own.
  Inquiry* const enclosing_inquiry = inquiry;
  if (inquiry != nullptr && inquiry->query != query) inquiry = nullptr;
  PlannedStmt* volatile plan = nullptr;
  PG_TRY();
  {
    const PlannerCall call{next_planner != nullptr ? next_planner : standard_planner, text, options, parameters};
    Query* copy = copy_for_whole(query, options);
    statement.wants_likely_cost = copy != nullptr;
    plan = copy != nullptr ? plan_only_whole(copy, call) : nullptr;
    if (plan == nullptr) {
      plan = call.planner(query, text, options, parameters);
      if (statement.has_our_nodes) finish_plan(plan, options);
      if (copy != nullptr) offer_whole(plan, statement.likely_cost, copy, call);
    }
  }
  PG_FINALLY();
  {
    statement = enclosing;
    if (statement.is_plain()) swap_plain_settings();
    inquiry = enclosing_inquiry;
  }
  PG_END_TRY();
  return plan;
}

void on_relation_info(PlannerInfo* root, Oid table, bool is_parent, RelOptInfo* rel) {
  if (next_info_hook != nullptr) next_info_hook(root, table, is_parent, rel);
  if (is_parent && statement.is_plain()) hide_partitions(root, rel);
}

void on_relation(PlannerInfo* root, RelOptInfo* rel, Index index, RangeTblEntry* entry) {
  if (next_rel_hook != nullptr) next_rel_hook(root, rel, index, entry);
  if (entry->rtekind != RTE_RELATION) return;
  if (statement.is_plain()) return size_partitions(root, rel, entry);
  open_note(Step::kScan, root, rel);
  if (!settings::enabled) return note_obstacle({"millrace.enabled is off", "Set millrace.enabled to on."});
  add_scan_paths(root, rel, entry);
}

void on_join(PlannerInfo* root, RelOptInfo* rel, RelOptInfo* outer, RelOptInfo* inner, JoinType type,
             JoinPathExtraData* extra) {
  if (next_join_hook != nullptr) next_join_hook(root, rel, outer, inner, type, extra);
  if (statement.is_plain()) return;
  ++statement.joins_tried;
  open_note(Step::kJoin, root, rel);
  add_join_paths({root, rel, outer, inner, type, extra});
}

void on_upper(PlannerInfo* root, UpperRelationKind stage, RelOptInfo* input, RelOptInfo* rel, void* extra) {
  if (next_upper_hook != nullptr) next_upper_hook(root, stage, input, rel, extra);
  if (statement.is_plain() && stage == UPPERREL_FINAL) add_traits(*statement.plain_traits, root->parse);
  if (statement.is_plain()) return;
  if (stage == UPPERREL_FINAL && root->parent_root == nullptr && statement.wants_likely_cost)
    statement.likely_cost = doubted_cost(root, rel);
  if (stage == UPPERREL_DISTINCT) return add_distinct_paths(root, input, rel);
  if (stage != UPPERREL_GROUP_AGG) return;
  open_note(Step::kAggregate, root, input);
  add_aggregate_paths(root, input, rel, static_cast<GroupPathExtraData*>(extra));
}

// No plan names an object of the extension, so dropping it would not by itself make any connection plan again.
void on_access(ObjectAccessType access, Oid catalog, Oid object, int part, void* argument) {
  if (next_access_hook != nullptr) next_access_hook(access, catalog, object, part, argument);
  if (access == OAT_DROP && catalog == ExtensionRelationId && object == get_extension_oid("pg_millrace", true))
    CacheInvalidateRelcacheAll();
}

}  // namespace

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
  next_info_hook = std::exchange(get_relation_info_hook, on_relation_info);
  next_rel_hook = std::exchange(set_rel_pathlist_hook, on_relation);
  next_join_hook = std::exchange(set_join_pathlist_hook, on_join);
  next_upper_hook = std::exchange(create_upper_paths_hook, on_upper);
  next_access_hook = std::exchange(object_access_hook, on_access);
}

}  // namespace millrace
