#include "extension/planner/level.h"

#include "extension/client/board.h"
#include "extension/pg/settings.h"
#include "extension/planner/side_table.h"

extern "C" {
#include "commands/extension.h"
#include "common/hashfn.h"
#include "optimizer/cost.h"
}

namespace millrace {

Statement statement;

namespace {

// Compiling takes about half a microsecond for each operator, and PostgreSQL's search may visit thousands of joins.
constexpr double kCompileBudget = 2000;

std::optional<Obstacle> obstacle_of(const PlannerInfo* root) {
  if (root->rowMarks != NIL && root->parse->commandType != CMD_SELECT) {
    return {{"the query changes rows, and may have to recheck those that it joins them to",
             "Do the reading in a materialized CTE, and change the rows by key."}};
  }
  if (root->rowMarks != NIL) {
    return {{"the query locks or rechecks its rows",
             "Leave FOR UPDATE or FOR SHARE out, or read the table in a materialized CTE."}};
  }
  if (compat::snapshots_can_be_too_old())
    return {{"old_snapshot_threshold is set", "Set old_snapshot_threshold to -1 and restart the server."}};
  if (!enable_seqscan) return {{"enable_seqscan is off", "Set enable_seqscan to on."}};
  if (!settings::force && !board().ready) return {{"the engine is not running", "See millrace_check()."}};
  if (!OidIsValid(get_extension_oid("pg_millrace", true)))
    return {{"the extension is not created in this database", "Run CREATE EXTENSION pg_millrace."}};
  return std::nullopt;
}

struct Survey {
  uint64_t shape;
  bool inspects_storage;
};

bool survey_node(Node* node, void* context) {
  if (node == nullptr || IsA(node, Query)) return false;
  auto& survey = *static_cast<Survey*>(context);
  survey.shape = hash_combine64(survey.shape, shape_of_node(node));
  survey.inspects_storage |= IsA(node, FuncExpr) && compat::shows_storage(castNode(FuncExpr, node)->funcid);
  return compat::walk(node, survey_node, context);
}

Survey survey_of(const Query* query) {
  Survey survey{};
  for (Node* part : {as_node(query->targetList), as_node(query->jointree), query->havingQual})
    survey_node(part, &survey);
  return survey;
}

// PostgreSQL lets a cursor without NO SCROLL go backwards if its plan happens to allow that, and with SCROLL it would
// put a Materialize over our scan, which WHERE CURRENT OF cannot see through. An ORDER BY does not rule either out: a
// constant key or an index may leave it without a Sort.
bool may_be_scrolled(const PlannerInfo* root) {
  const int options = statement.cursor_options;
  if (settings::forward_cursors && (options & CURSOR_OPT_SCROLL) == 0) return false;
  const Query* query = root->parse;
  return (options & (CURSOR_OPT_FAST_PLAN | CURSOR_OPT_SCROLL)) != 0 && (options & CURSOR_OPT_NO_SCROLL) == 0 &&
         !query->hasAggs && query->groupClause == NIL && bms_membership(root->all_baserels) != BMS_MULTIPLE;
}

Level study(const PlannerInfo* root) {
  Level level{};
  level.obstacle = obstacle_of(root);
  if (level.obstacle) return level;
  const Query* query = root->parse;
  const Survey own = survey_of(query);
  level.shape = own.shape;
  level.inspects_storage = own.inspects_storage;
  for (const PlannerInfo* outer = root->parent_root; outer != nullptr; outer = outer->parent_root) {
    level.inspects_storage |= survey_of(outer->parse).inspects_storage;
    level.is_correlated |= outer->plan_params != NIL;
  }
  level.may_be_scrolled = may_be_scrolled(root);
  level.may_stop_early =
      root->tuple_fraction > 0 && !query->hasAggs && query->groupClause == NIL && query->sortClause == NIL;
  level.compile_budget = kCompileBudget;
  return level;
}

}  // namespace

uint64_t shape_of_node(const Node* node) {
  const uint32 detail = IsA(node, Var) ? castConstNode(Var, node)->varno << 16 | castConstNode(Var, node)->varattno
                        : IsA(node, FuncExpr) ? castConstNode(FuncExpr, node)->funcid
                        : IsA(node, OpExpr)   ? castConstNode(OpExpr, node)->opno
                        : IsA(node, Aggref)   ? castConstNode(Aggref, node)->aggfnoid
                                              : 0;
  // A custom plan has a constant where the generic one has a parameter.
  return uint64_t{IsA(node, Param) ? T_Const : nodeTag(node)} << 32 | detail;
}

Level& level_of(PlannerInfo* root) {
  using Levels = SideTable<PlannerInfo, Level>;
  Level* known = Levels::find(root);
  return known != nullptr ? *known : Levels::add(root, study(root));
}

}  // namespace millrace
