#include "extension/sql/findings.h"

#include "extension/client/board.h"
#include "extension/executor/nodes.h"
#include "extension/pg/settings.h"
#include "extension/planner/level.h"
#include "extension/scan/router.h"

extern "C" {
#include "access/tableam.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "optimizer/cost.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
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

// PostgreSQL's steps of which the engine has its own only in whole queries.
const char* whole_query_step(const Plan* plan) {
  switch (nodeTag(plan)) {
    case T_Sort:
    case T_IncrementalSort: return "sort";
    case T_WindowAgg: return "window";
    case T_Unique: return "distinct";
    case T_SetOp: return "set operation";
    case T_Gather:
    case T_GatherMerge: return "gather";
    default: return nullptr;
  }
}

char* name_of(Oid table) { return DatumGetCString(DirectFunctionCall1(regclassout, table)); }

// The table that the query names.
Oid family_of(const Note& note, Oid scanned) {
  const RangeTblEntry* parent = note.root->simple_rte_array[bms_next_member(note.tables, -1)];
  return parent->rtekind == RTE_RELATION ? parent->relid : compat::root_of(scanned);
}

const char* listed(const List* tables) {
  StringInfoData names;
  initStringInfo(&names);
  for (int i = 0; i < list_length(tables); ++i)
    appendStringInfo(&names, "%s%s", i > 0 ? ", " : "", name_of(list_nth_oid(tables, i)));
  return names.data;
}

// What lies at and below a node of the plan.
struct Subtree {
  const PlannerInfo* root = nullptr;  // the outermost query level that has tables here
  Relids tables = nullptr;            // of that level
  List* scanned = NIL;                // the OIDs of all of the tables
  List* families = NIL;
  List* sources = NIL;         // the findings on the scans whose node of ours is still to come
  Cost partial_aggregate = 0;  // attributed, but to a finding that is still to come
  Cost attributed = 0;         // to findings
  bool in_pipeline = false;    // it stands in for work that the engine does
  bool has_our_groups = false;
  bool is_aggregated = false;

  // What the node costs beyond what has been attributed, which this then has too.
  Cost claim(const Plan* plan, Cost most = HUGE_VAL) {
    const Cost cost = std::clamp(plan->total_cost - attributed, 0.0, most);
    attributed += cost;
    return cost;
  }

  void add(const Subtree& other) {
    scanned = list_concat_unique_oid(scanned, other.scanned);
    families = list_concat_unique_oid(families, other.families);
    sources = list_concat(sources, other.sources);
    attributed += other.attributed;
    partial_aggregate += other.partial_aggregate;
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
  explicit Report(const Inquiry& planning) : notes_(planning.notes), whole_(planning.whole) {}

  Vec<Finding> examine(PlanState* top) {
    if (whole_)
      findings_.add({Finding::kQuery, "query", nullptr, nullptr, whole_->obstacle, whole_->cost, whole_->other_cost});
    Subtree tree = visit(top);
    add_work("other", tree, tree.claim(top->plan),
             Obstacle{"PostgreSQL does the rest of the plan", "EXPLAIN shows its steps."});
    return findings_;
  }

 private:
  Subtree visit(PlanState* node) {
    const Plan* plan = node->plan;
    if (bms_is_member(plan->plan_node_id, seen_)) return {};
    seen_ = bms_add_member(seen_, plan->plan_node_id);
    const uint32_t first = findings_.size();
    Subtree tree = visit_children(node);
    const Cost output_cost = tree.in_pipeline ? 0 : tree.claim(plan, cost_of_output(plan));
    if (is_plan_of(plan, kJoinPlan) || is_plan_of(plan, kAggregatePlan)) {
      tree.in_pipeline = false;
      tree.has_our_groups = is_plan_of(plan, kAggregatePlan);
      charge_scans(std::exchange(tree.sources, NIL), tree.claim(plan));
    } else if (IsA(plan, ForeignScan)) {
      for (int index = -1; (index = bms_next_member(castConstNode(ForeignScan, plan)->fs_relids, index)) >= 0;)
        report_scan(node, index, tree);
    } else if (table_scan_name(plan) != nullptr) {
      report_scan(node, as<const Scan>(plan)->scanrelid, tree);
    } else if (IsA(plan, HashJoin) || IsA(plan, MergeJoin) || IsA(plan, NestLoop)) {
      report_upper(Step::kJoin, plan, tree, tree.in_pipeline);
    } else if (IsA(plan, Group) || (IsA(plan, Agg) && !DO_AGGSPLIT_SKIPFINAL(castConstNode(Agg, plan)->aggsplit))) {
      if (tree.has_our_groups) add_work("finishing groups", tree, tree.claim(plan), not_whole());
      report_upper(Step::kAggregate, plan, tree, std::exchange(tree.has_our_groups, false));
      tree.is_aggregated = true;
    } else if (IsA(plan, Agg) && !tree.in_pipeline) {
      tree.partial_aggregate += tree.claim(plan);
    } else if (IsA(plan, Limit) && tree.attributed > plan->total_cost) {
      for (Finding& below : std::span(findings_.begin() + first, findings_.end()))
        below.own_cost *= plan->total_cost / tree.attributed;
      tree.attributed = plan->total_cost;
    } else if (const char* step = tree.in_pipeline ? nullptr : whole_query_step(plan)) {
      add_work(step, tree, tree.claim(plan), not_whole());
    }
    add_work(
        "expressions", tree, output_cost,
        Obstacle{"PostgreSQL computes the select list, for each row", "Return fewer rows, or aggregate them first."});
    return tree;
  }

  // The engine joins and aggregates as it scans, so that costs each scan in proportion to its size.
  void charge_scans(const List* scans, Cost cost) {
    const auto scan = [&](int i) -> Finding& { return findings_[list_nth_int(scans, i)]; };
    double blocks = 0;
    for (int i = 0; i < list_length(scans); ++i) blocks += scan(i).blocks + 1.0;
    for (int i = 0; i < list_length(scans); ++i) scan(i).own_cost += cost * (scan(i).blocks + 1.0) / blocks;
  }

  static Cost cost_of_output(const Plan* plan) {
    QualCost cost{};
    if (!is_plan_of(plan, kSourcePlan)) cost_qual_eval(&cost, plan->targetlist, nullptr);
    return cost.per_tuple * plan->plan_rows;
  }

  Obstacle not_whole() const {
    static constexpr char kReason[] = "the engine does this only in a query that it runs whole";
    if (whole_ && whole_->obstacle)
      return {psprintf("%s, and %s", kReason, whole_->obstacle->reason), whole_->obstacle->remedy};
    if (!settings::whole_queries) return {kReason, "Turn millrace.whole_queries on."};
    return {kReason, "If the estimates are wrong, run VACUUM ANALYZE. To compare times, set millrace.force."};
  }

  Subtree visit_children(PlanState* node) {
    std::pair<Report*, Subtree> context(this, {});
    for (List* subplans : {node->initPlan, node->subPlan}) {
      for (SubPlanState* subplan : items<SubPlanState>(subplans))
        context.second.attributed += visit(subplan->planstate).attributed;
    }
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

  void add_work(const char* step, const Subtree& tree, Cost cost, Obstacle obstacle) {
    if (cost > 0) findings_.add({Finding::kWork, step, nullptr, listed(tree.families), obstacle, 0, 0, cost});
  }

  // For a step that the engine could have done.
  static void blame_cost(Finding& finding, const Note& note, const char* rival, const Plan* plan) {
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
    finding.obstacle = {reason,
                        "If the estimates are wrong, run VACUUM ANALYZE. To compare times, set millrace.force."};
    finding.ours = ours;
    finding.theirs = plan->total_cost;
  }

  void report_scan(PlanState* node, Index index, Subtree& tree) {
    const Alias* alias = index == 0 ? nullptr : exec_rt_fetch(index, node->state)->eref;
    Note* const* found = std::ranges::find(notes_, alias, &Note::alias);
    if (alias == nullptr || found == notes_.end()) return;
    const Note& note = **found;
    const Oid scanned = exec_rt_fetch(index, node->state)->relid;
    const Oid family = family_of(note, scanned);
    tree.add({note.root, note.tables, lappend_oid(NIL, scanned), lappend_oid(NIL, family)});
    tree.in_pipeline = is_plan_of(node->plan, kSourcePlan);

    Relation relation = as<ScanState>(node)->ss_currentRelation;
    const bool is_heap = relation != nullptr && relation->rd_tableam == GetHeapamTableAmRoutine();
    Finding detail{Finding::kOfScan, "filter", name_of(scanned), name_of(family), std::nullopt};
    detail.scanned = scanned;
    Finding scan = detail;
    scan.kind = Finding::kScan;
    scan.step = "scan";
    scan.own_cost = tree.claim(node->plan);
    scan.blocks = is_heap ? RelationGetNumberOfBlocks(relation) : 0;
    const bool ours = tree.in_pipeline || is_plan_of(node->plan, kScanPlan);
    if (ours) {
      scan.ours = node->plan->total_cost;
      scan.theirs = note.postgres_cost;
    } else if (note.obstacle) {
      scan.obstacle = note.obstacle;
    } else {
      blame_cost(scan, note, table_scan_name(node->plan), node->plan);
    }
    const auto place = static_cast<int>(findings_.add(scan));
    if (tree.in_pipeline) tree.sources = lappend_int(tree.sources, place);
    for (const Obstacle& obstacle : note.backend_quals) {
      detail.obstacle = obstacle;
      findings_.add(detail);
    }
    if (ours || (is_heap && runs_whole(findings_))) report_route(relation, scan.blocks, detail);
  }

  void report_route(Relation relation, BlockNumber blocks, Finding route) {
    route.step = "direct route";
    route.is_of_route = true;
    if (const char* reason = gate_obstacle(relation, GetActiveSnapshot())) {
      const char* remedy = !RelationIsPermanent(relation) ? "Keep the data in an ordinary, logged table."
                           : IsolationIsSerializable()    ? "Use REPEATABLE READ if that is enough."
                                                          : "Commit before querying the table.";
      route.obstacle = {reason, remedy};
      findings_.add(route);
    } else if (const double share = visible_share(relation); share < 0.5) {
      route.obstacle = {psprintf("only %.0f%% of its blocks are all-visible", share * 100),
                        psprintf("Run VACUUM %s.", route.relation)};
      route.is_moot = settings::use_cache && cached_blocks(compat::table_id(relation), nullptr).all > blocks / 2;
      findings_.add(route);
    }
  }

  static Obstacle blame_input(Step step, const Subtree& tree) {
    if (tree.root != nullptr && level_of(const_cast<PlannerInfo*>(tree.root)).inspects_storage)
      return {"the query asks how values are stored, as pg_column_size() does", "Ask that in a query of its own."};
    if (step == Step::kJoin) return {"neither side is a table or join that the engine could do whole", kSeeAbove};
    if (tree.root != nullptr && tree.root->parse->distinctClause != NIL && tree.is_aggregated)
      return {"DISTINCT over groups is left to PostgreSQL", "Leave it out if the groups differ anyway."};
    return {"its input is not a table or join that the engine could do whole", kSeeAbove};
  }

  void report_upper(Step step, const Plan* plan, Subtree& tree, bool ours) {
    if (tree.scanned == NIL) return;
    const Note* best = nullptr;
    for (const Note* note : notes_) {
      if (note->step != step || note->root != tree.root || !bms_equal(note->tables, tree.tables)) continue;
      if (!note->obstacle && note->progress != Note::kOffered) continue;
      if (best == nullptr || note->progress >= best->progress) best = note;
    }
    const char* label = kStepNames[static_cast<int>(step)];
    Finding finding{Finding::kStep, label, listed(tree.scanned), listed(tree.families), std::nullopt};
    finding.own_cost = ours ? 0 : tree.claim(plan);
    if (step == Step::kAggregate) finding.own_cost += std::exchange(tree.partial_aggregate, 0);
    if (ours) {
      finding.ours = step == Step::kJoin || best == nullptr ? 0 : plan->total_cost;
      finding.theirs = step == Step::kJoin || best == nullptr ? 0 : best->postgres_cost;
    } else if (best == nullptr || (step == Step::kAggregate && tree.is_aggregated)) {
      finding.obstacle = blame_input(step, tree);
    } else if (best->obstacle) {
      finding.obstacle = best->obstacle;
    } else {
      blame_cost(finding, *best, label, plan);
    }
    findings_.add(finding);
  }

  const Vec<Note*>& notes_;
  const std::optional<WholeNote>& whole_;
  Vec<Finding> findings_;
  Bitmapset* seen_ = nullptr;
};

}  // namespace

Vec<Finding> examine_plan(PlanState* plan, const Inquiry& planning) { return Report(planning).examine(plan); }

}  // namespace millrace
