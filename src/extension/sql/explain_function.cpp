// millrace_explain(): plans a query as EXPLAIN does, and sets the planner's notes beside the plan that it chose.

#include "extension/executor/nodes.h"
#include "extension/pg/set_result.h"
#include "extension/planner/hooks.h"
#include "extension/planner/level.h"
#include "extension/scan/router.h"

extern "C" {
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "rewrite/rewriteHandler.h"
#include "storage/bufmgr.h"
#include "tcop/tcopprot.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

PG_FUNCTION_INFO_V1(millrace_explain);
}

namespace millrace {
namespace {

constexpr const char* kStepNames[] = {"scan", "join", "aggregate"};

const char* table_scan_name(const Plan* plan) {
  switch (nodeTag(plan)) {
    case T_SeqScan:
    case T_SampleScan: return "sequential scan";
    case T_IndexScan:
    case T_IndexOnlyScan: return "index scan";
    case T_BitmapHeapScan: return "bitmap scan";
    case T_TidScan:
    case T_TidRangeScan: return "TID scan";
    case T_ForeignScan:
    case T_CustomScan: return "scan";
    default: return nullptr;
  }
}

// The map itself is counted, since pg_class does not follow loads and updates.
double visible_share(Relation relation) {
  BlockNumber visible = 0;
  visibilitymap_count(relation, &visible, nullptr);
  const BlockNumber blocks = RelationGetNumberOfBlocks(relation);
  return blocks == 0 ? 1 : static_cast<double>(visible) / blocks;
}

// What lies at and below a node of the plan.
struct Subtree {
  const PlannerInfo* root = nullptr;  // the outermost query level that has tables here
  Relids tables = nullptr;            // of that level
  List* names = NIL;                  // of all of the tables
  bool in_pipeline = false;           // it stands in for work that the engine does
  bool has_our_groups = false;
  bool is_aggregated = false;

  void add(const Subtree& other) {
    names = list_concat_unique(names, other.names);
    has_our_groups |= other.has_our_groups;
    is_aggregated |= other.is_aggregated;
    if (other.root == nullptr) return;
    if (root == nullptr || other.root->query_level < root->query_level) {
      root = other.root;
      tables = other.tables;
    } else {
      tables = root == other.root                            ? bms_union(tables, other.tables)
               : root->query_level < other.root->query_level ? tables
                                                             : nullptr;
    }
  }
};

class Report {
 public:
  Report(const SetResult& result, const Inquiry& planning) : result_(result), notes_(planning.notes) {}

  // True if the engine does it, so that the rest of the plan only stands by.
  bool report_whole(const std::optional<WholeNote>& note) const {
    if (note) add_row("query", nullptr, note->obstacle, note->cost, note->other_cost);
    return note && !note->obstacle;
  }

  Subtree visit(PlanState* node) {
    const Plan* plan = node->plan;
    if (bms_is_member(plan->plan_node_id, seen_)) return {};
    seen_ = bms_add_member(seen_, plan->plan_node_id);
    Subtree tree = visit_children(node);
    if (is_plan_of(plan, kJoinPlan) || is_plan_of(plan, kAggregatePlan)) {
      tree.in_pipeline = false;
      tree.has_our_groups = is_plan_of(plan, kAggregatePlan);
    } else if (IsA(plan, ForeignScan)) {
      for (int index = -1; (index = bms_next_member(castConstNode(ForeignScan, plan)->fs_relids, index)) >= 0;)
        report_scan(node, index, tree);
    } else if (table_scan_name(plan) != nullptr) {
      report_scan(node, as<const Scan>(plan)->scanrelid, tree);
    } else if (IsA(plan, HashJoin) || IsA(plan, MergeJoin) || IsA(plan, NestLoop)) {
      report_upper(Step::kJoin, plan, tree, tree.in_pipeline);
    } else if (IsA(plan, Group) || (IsA(plan, Agg) && !DO_AGGSPLIT_SKIPFINAL(castConstNode(Agg, plan)->aggsplit))) {
      report_upper(Step::kAggregate, plan, tree, std::exchange(tree.has_our_groups, false));
      tree.is_aggregated = true;
    }
    return tree;
  }

 private:
  Subtree visit_children(PlanState* node) {
    for (List* subplans : {node->initPlan, node->subPlan}) {
      for (SubPlanState* subplan : items<SubPlanState>(subplans)) visit(subplan->planstate);
    }
    std::pair<Report*, Subtree> context(this, {});
    bool (*walker)(PlanState*, void*) = [](PlanState* child, void* data) {
      auto& [report, tree] = *static_cast<decltype(context)*>(data);
      const Subtree below = report->visit(child);
      tree.add(below);
      tree.in_pipeline |= below.in_pipeline;
      return false;
    };
    compat::walk(node, walker, &context);
    return context.second;
  }

  void add_row(const char* step, const char* relation, std::optional<Obstacle> obstacle, Cost ours = 0,
               Cost theirs = 0) const {
    const auto figure = [](Cost cost) {
      return cost > 0 ? std::optional(Float8GetDatum(std::round(cost * 100) / 100)) : std::nullopt;
    };
    result_.add({text_or_null(step), text_or_null(relation), BoolGetDatum(!obstacle),
                 text_or_null(obstacle ? obstacle->reason : nullptr),
                 text_or_null(obstacle ? obstacle->remedy : nullptr), figure(ours), figure(theirs)});
  }

  // For a step that the engine could have done.
  void add_cost_row(const Note& note, const char* relation, const char* rival, const Plan* plan) const {
    const Cost ours = plan->parallel_aware && note.partial_cost > 0 ? note.partial_cost : note.serial_cost;
    const char* reason =
        ours >= plan->total_cost
            ? psprintf("PostgreSQL's %s costs %.2f, and the engine's at least %.2f", rival, plan->total_cost, ours)
        : note.serial_cost >= note.postgres_likely_cost
            ? psprintf(
                  "PostgreSQL's %s costs %.2f, but about %.2f with its pages in memory, and the engine's at least %.2f",
                  rival, plan->total_cost, note.postgres_likely_cost, ours)
            : psprintf(
                  "PostgreSQL's %s costs %.2f and the engine's %.2f, but suits the plan better: it starts sooner, "
                  "is in order, or runs in parallel",
                  rival, plan->total_cost, ours);
    add_row(kStepNames[static_cast<int>(note.step)], relation,
            Obstacle{reason, "If the estimates are wrong, run VACUUM ANALYZE. To compare times, set millrace.force."},
            ours, plan->total_cost);
  }

  void report_scan(PlanState* node, Index index, Subtree& tree) const {
    const Alias* alias = index == 0 ? nullptr : exec_rt_fetch(index, node->state)->eref;
    Note* const* found = std::ranges::find(notes_, alias, &Note::alias);
    if (alias == nullptr || found == notes_.end()) return;
    const Note& note = **found;
    char* name = DatumGetCString(DirectFunctionCall1(regclassout, exec_rt_fetch(index, node->state)->relid));
    tree.add({note.root, note.tables, lappend(NIL, makeString(name))});
    tree.in_pipeline = is_plan_of(node->plan, kSourcePlan);

    const bool ours = tree.in_pipeline || is_plan_of(node->plan, kScanPlan);
    if (ours) {
      add_row("scan", name, std::nullopt, node->plan->total_cost, note.postgres_cost);
    } else if (note.obstacle) {
      add_row("scan", name, note.obstacle);
    } else {
      add_cost_row(note, name, table_scan_name(node->plan), node->plan);
    }
    for (const Obstacle& obstacle : note.backend_quals) add_row("filter", name, obstacle);
    if (ours) report_route(as<ScanState>(node)->ss_currentRelation, name);
  }

  void report_route(Relation relation, const char* name) const {
    if (const char* reason = gate_obstacle(relation, GetActiveSnapshot())) {
      const char* remedy = !RelationIsPermanent(relation) ? "Keep the data in an ordinary, logged table."
                           : IsolationIsSerializable()    ? "Use REPEATABLE READ if that is enough."
                                                          : "Commit before querying the table.";
      add_row("direct route", name, Obstacle{reason, remedy});
    } else if (const double share = visible_share(relation); share < 0.5) {
      add_row("direct route", name,
              Obstacle{psprintf("only %.0f%% of its blocks are all-visible", share * 100),
                       psprintf("Run VACUUM %s.", name)});
    }
  }

  static Obstacle blame_input(Step step, const Subtree& tree) {
    if (tree.root != nullptr && level_of(const_cast<PlannerInfo*>(tree.root)).inspects_storage)
      return {"the query asks how values are stored, as pg_column_size() does", "Ask that in a query of its own."};
    if (step == Step::kJoin)
      return {"neither side is a table or join that the engine could do whole", "See the rows above."};
    if (tree.root != nullptr && tree.root->parse->distinctClause != NIL && tree.is_aggregated)
      return {"DISTINCT over groups is left to PostgreSQL", "Leave it out if the groups differ anyway."};
    return {"its input is not a table or join that the engine could do whole", "See the rows above."};
  }

  void report_upper(Step step, const Plan* plan, const Subtree& tree, bool ours) const {
    if (tree.names == NIL) return;
    StringInfoData names;
    initStringInfo(&names);
    for (const String* name : items<String>(tree.names))
      appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "", name->sval);

    const Note* best = nullptr;
    for (const Note* note : notes_) {
      if (note->step != step || note->root != tree.root || !bms_equal(note->tables, tree.tables)) continue;
      if (!note->obstacle && note->progress != Note::kOffered) continue;
      if (best == nullptr || note->progress >= best->progress) best = note;
    }
    const char* label = kStepNames[static_cast<int>(step)];
    if (ours) {
      add_row(label, names.data, std::nullopt, step == Step::kJoin || best == nullptr ? 0 : plan->total_cost,
              step == Step::kJoin || best == nullptr ? 0 : best->postgres_cost);
    } else if (best == nullptr || (step == Step::kAggregate && tree.is_aggregated)) {
      add_row(label, names.data, blame_input(step, tree));
    } else if (best->obstacle) {
      add_row(label, names.data, best->obstacle);
    } else {
      add_cost_row(*best, names.data, label, plan);
    }
  }

  const SetResult& result_;
  const Vec<Note*>& notes_;
  Bitmapset* seen_ = nullptr;
};

// A syntax error's position is in the argument, not in the statement that called us.
void point_into_argument(void* text) {
  if (const int position = geterrposition(); position > 0) {
    errposition(0);
    internalerrposition(position);
    internalerrquery(static_cast<const char*>(text));
  }
}

void explain(const char* text, const SetResult& result) {
  List* statements = pg_parse_query(text);
  if (list_length(statements) != 1)
    ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("millrace_explain() takes exactly one query"));
  List* queries = pg_analyze_and_rewrite_fixedparams(items<RawStmt>(statements)[0], text, nullptr, 0, nullptr);
  int cursor_options = CURSOR_OPT_PARALLEL_OK;
  if (IsA(items<RawStmt>(statements)[0]->stmt, DeclareCursorStmt)) {
    const auto* cursor = castNode(DeclareCursorStmt, items<Query>(queries)[0]->utilityStmt);
    cursor_options = cursor->options;
    queries = QueryRewrite(castNode(Query, cursor->query));
  }
  for (Query* query : items<Query>(queries)) {
    if (query->commandType == CMD_UTILITY) {
      if (query->querySource != QSRC_ORIGINAL) continue;  // a rule's NOTIFY
      ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("millrace_explain() cannot take a utility command"),
              errhint("Give it a SELECT, INSERT, UPDATE, DELETE, MERGE or DECLARE."));
    }
    Inquiry planning{query, cursor_options, CurrentMemoryContext, {}};
    PlannedStmt* plan = plan_with_notes(planning, text);
    // Starting the executor checks the caller's privileges.
    QueryDesc* started =
        CreateQueryDesc(plan, text, GetActiveSnapshot(), InvalidSnapshot, None_Receiver, nullptr, nullptr, 0);
    ExecutorStart(started, EXEC_FLAG_EXPLAIN_ONLY);
    if (Report report(result, planning); !report.report_whole(planning.whole)) report.visit(started->planstate);
    ExecutorEnd(started);
    FreeQueryDesc(started);
  }
}

}  // namespace
}  // namespace millrace

Datum millrace_explain(PG_FUNCTION_ARGS) {
  char* query = text_to_cstring(PG_GETARG_TEXT_PP(0));
  ErrorContextCallback context{error_context_stack, millrace::point_into_argument, query};
  error_context_stack = &context;
  millrace::explain(query, millrace::SetResult(fcinfo));
  error_context_stack = context.previous;
  PG_RETURN_VOID();
}
