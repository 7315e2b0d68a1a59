// Paths for a table, and for the partitions of one together.

#include "extension/client/board.h"
#include "extension/executor/leaf.h"
#include "extension/pg/settings.h"
#include "extension/planner/planner.h"

extern "C" {
#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "commands/extension.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/memutils.h"
}

namespace millrace {
namespace {

List* real_clauses(List* clauses) {
  List* real = NIL;
  for (RestrictInfo* clause : items<RestrictInfo>(clauses))
    real = clause->pseudoconstant ? real : lappend(real, clause);
  return real;
}

bool has_late_values(Expr* qual) {
  LateValues late_values(nullptr);
  Compiler(late_values, nullptr).compile(qual, nullptr);
  return late_values.any_unset();
}

// The numbers of the clauses that run on the device, given all in the order in which PostgreSQL evaluates them.
//
// The device runs its clauses first. That cannot raise an error, since a row handed back meets all clauses in their
// order. But a clause does not overtake one that is volatile, which would then be called less often; nor one of a lower
// security level unless it is leakproof; nor any if it has a late value, which a row might then reach in vain.
List* choose_device_quals(List* clauses) {
  Candidate all{};
  List* numbers = NIL;
  for (RestrictInfo* clause : items<RestrictInfo>(clauses)) {
    numbers = lappend_int(numbers, list_length(numbers));
    all.quals = lappend(all.quals, clause->clause);
  }
  if (compiles(all, NIL, false)) return numbers;

  Candidate chosen{};
  numbers = NIL;
  std::optional<Index> overtaken;
  for (int i = 0; i < list_length(clauses); ++i) {
    RestrictInfo* clause = items<RestrictInfo>(clauses)[i];
    if (contain_volatile_functions(as<Node>(clause->clause))) break;
    const bool may_overtake =
        !overtaken || ((clause->leakproof || clause->security_level <= *overtaken) && !has_late_values(clause->clause));
    chosen.quals = lappend(chosen.quals, clause->clause);
    if (may_overtake && compiles(chosen, NIL, false)) {
      numbers = lappend_int(numbers, i);
    } else {
      chosen.quals = list_delete_last(chosen.quals);
      overtaken = std::min(overtaken.value_or(clause->security_level), clause->security_level);
    }
  }
  return numbers;
}

// The order that the plan will have: by security level, but for cheap leakproof clauses, and then by cost.
List* in_plan_order(PlannerInfo* root, List* clauses) {
  const auto rank = [&](RestrictInfo* clause) {
    QualCost cost;
    cost_qual_eval_node(&cost, as<Node>(clause), root);
    return std::pair(clause->leakproof && cost.per_tuple < 10 * cpu_operator_cost ? 0 : clause->security_level,
                     cost.per_tuple);
  };
  List* ordered = NIL;
  for (RestrictInfo* clause : items<RestrictInfo>(clauses)) {
    int place = list_length(ordered);
    while (place > 0 && rank(clause) < rank(items<RestrictInfo>(ordered)[place - 1])) --place;
    ordered = list_insert_nth(ordered, place, clause);
  }
  return ordered;
}

// The size of all the partitions that the plan may read of the table to which this one belongs.
double family_blocks(const PlannerInfo* root, const RelOptInfo* rel) {
  if (rel->top_parent_relids == nullptr) return 0;
  double blocks = 0;
  for (RelOptInfo* other : std::span(root->simple_rel_array, root->simple_rel_array_size)) {
    if (other != nullptr && bms_equal(other->top_parent_relids, rel->top_parent_relids) && !IS_DUMMY_REL(other))
      blocks += other->pages;
  }
  return blocks;
}

template <const CustomScanMethods* kPlan>
Plan* plan_leaf(PlannerInfo* root, RelOptInfo* rel, CustomPath* path, List* targets, List* clauses, List* /*plans*/) {
  CustomScan* scan = makeNode(CustomScan);
  scan->scan.scanrelid = rel->relid;
  scan->scan.plan.targetlist = targets;
  scan->scan.plan.qual = extract_actual_clauses(clauses, false);
  scan->custom_private = lappend(lappend(NIL, choose_device_quals(real_clauses(clauses))),
                                 makeInteger(static_cast<int>(std::min<double>(family_blocks(root, rel), INT_MAX))));
  scan->flags = path->flags;
  scan->methods = kPlan;
  return &scan->scan.plan;
}

constexpr CustomPathMethods kScanPath{"MillraceScan", plan_leaf<&kScanPlan>, nullptr};
constexpr CustomPathMethods kSourcePath{"MillraceSource", plan_leaf<&kSourcePlan>, nullptr};

Path* make_leaf_path(RelOptInfo* rel, const CustomPathMethods& methods, Estimate estimate, int workers) {
  CustomPath* path = make_path(rel, methods, rel->rows, estimate, workers);
  path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
  return &path->path;
}

// Why no table of this query level may be ours.
std::optional<Obstacle> query_obstacle(const PlannerInfo* root) {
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

// Whether PostgreSQL would find the table's rows by an index or by their TIDs. Its cheapest paths come first.
bool is_looked_up(const RelOptInfo* rel) {
  for (const Path* path : items<Path>(rel->pathlist)) {
    if (path->param_info == nullptr) return path->pathtype != T_SeqScan && path->pathtype != T_CustomScan;
  }
  return false;
}

std::optional<Obstacle> table_obstacle(const PlannerInfo* root, const RelOptInfo* rel, const RangeTblEntry* entry,
                                       Relation relation, Node* expressions) {
  static constexpr char kCopy[] = "Copy the data into an ordinary table.";
  if (entry->relkind == RELKIND_FOREIGN_TABLE)
    return {{"it is a foreign table", "Install pg_millrace on the foreign server, and ask there."}};
  if (entry->relkind != RELKIND_RELATION && entry->relkind != RELKIND_MATVIEW)
    return {{"it is not a plain table", kCopy}};
  if (relation->rd_tableam != GetHeapamTableAmRoutine()) return {{"its access method is not heap", kCopy}};
  if (IsCatalogRelation(relation)) return {{"it is a system catalog", kCopy}};
  if (entry->tablesample != nullptr) return {{"it is sampled", "Leave TABLESAMPLE out."}};
  if (bms_is_member(static_cast<int>(rel->relid), root->all_result_relids))
    return {{"the query changes it", "Find the rows' keys in a materialized CTE, and change the rows by key."}};
  if (IsolationIsSerializable() && is_looked_up(rel)) {
    return {{"under SERIALIZABLE a scan of the whole table would make more transactions fail than its index does",
             "Use REPEATABLE READ."}};
  }
  if (!bms_is_empty(rel->lateral_relids)) return {{"it has lateral references", "Write it as an ordinary join."}};
  Bitmapset* read = nullptr;
  pull_varattnos(expressions, rel->relid, &read);
  for (const int system : {MinTransactionIdAttributeNumber, MinCommandIdAttributeNumber,
                           MaxTransactionIdAttributeNumber, MaxCommandIdAttributeNumber}) {
    if (bms_is_member(system - FirstLowInvalidHeapAttributeNumber, read))
      return {{"the query reads xmin, xmax, cmin or cmax", "Leave these columns out."}};
  }
  if (bms_num_members(attributes_read(expressions, rel->relid, rel->max_attr)) > static_cast<int>(kMaxColumns))
    return {{"the query reads more of its columns than one program can", "Select fewer columns."}};
  return std::nullopt;
}

void note_backend_quals(List* clauses) {
  for (RestrictInfo* clause : items<RestrictInfo>(inquiry == nullptr ? NIL : clauses)) {
    LateValues late_values(nullptr);
    Compiler compiler(late_values, nullptr);
    compiler.compile(clause->clause, nullptr);
    note_backend_qual(compiler.culprit());
  }
}

struct TableScan {
  List* device_quals;
  List* backend_quals;
  int columns;
  Estimate estimate;  // up to the device's quals, and without the cost of starting
  double device_rows;
};

std::optional<TableScan> study_table(PlannerInfo* root, RelOptInfo* rel, const RangeTblEntry* entry) {
  if (entry->rtekind != RTE_RELATION) return std::nullopt;
  List* clauses = in_plan_order(root, real_clauses(rel->baserestrictinfo));
  Node* expressions = as<Node>(list_concat(extract_actual_clauses(clauses, false), rel->reltarget->exprs));
  const Bitmapset* attributes = attributes_read(expressions, rel->relid, rel->max_attr);
  Relation relation = table_open(entry->relid, NoLock);
  const std::optional<Obstacle> obstacle = table_obstacle(root, rel, entry, relation, expressions);
  if (obstacle) note_obstacle(*obstacle);
  TableScan scan{NIL, NIL, bms_num_members(attributes),
                 obstacle ? Estimate{} : estimate_blocks(rel, relation, attributes), rel->rows};
  table_close(relation, NoLock);
  if (obstacle) return std::nullopt;

  List* numbers = choose_device_quals(clauses);
  for (int i = 0; i < list_length(clauses); ++i) {
    List*& side = list_member_int(numbers, i) ? scan.device_quals : scan.backend_quals;
    side = lappend(side, list_nth(clauses, i));
  }
  if (scan.backend_quals != NIL)
    scan.device_rows = rel->tuples * clauselist_selectivity(root, scan.device_quals, 0, JOIN_INNER, nullptr);
  QualCost cost;
  cost_qual_eval(&cost, scan.device_quals, root);
  scan.estimate = scan.estimate + estimate_device_work(rel->tuples * (cpu_tuple_cost + cost.per_tuple));
  scan.estimate.startup = cost.startup;
  return scan;
}

// PostgreSQL adds a worker for each tripling of the table. The host route may need more to keep the engine busy, unless
// the table says how many it wants.
int workers_for(RelOptInfo* rel, double pages, const Estimate& scanning) {
  if (!rel->consider_parallel) return 0;
  const int usual = compute_parallel_worker(rel, pages, -1, max_parallel_workers_per_gather);
  if (usual == 0 || rel->rel_parallel_workers >= 0) return usual;
  const double useful = std::min(scanning.backend / std::max(scanning.engine, 1.0),
                                 pages / (4.0 * std::max(min_parallel_table_scan_size, 1)));
  return std::max(usual, static_cast<int>(std::min<double>(useful, max_parallel_workers_per_gather)));
}

bool calls_storage_function(Node* node, void* /*context*/) {
  if (node == nullptr) return false;
  if (IsA(node, FuncExpr) && compat::shows_storage(as<FuncExpr>(node)->funcid)) return true;
  return !IsA(node, Query) && compat::walk(node, calls_storage_function, nullptr);
}

// Join tables and groups keep a value and not its stored form, which functions such as pg_column_size() show.
bool inspects_storage(const PlannerInfo* root) {
  for (; root != nullptr; root = root->parent_root) {
    const Query* query = root->parse;
    for (Node* part : {as<Node>(query->targetList), as<Node>(query->jointree), query->havingQual}) {
      if (calls_storage_function(part, nullptr)) return true;
    }
  }
  return false;
}

void add_table_paths(PlannerInfo* root, RelOptInfo* rel, const RangeTblEntry* entry) {
  const std::optional<TableScan> scan = study_table(root, rel, entry);
  if (!scan) return;
  note_backend_quals(scan->backend_quals);
  const int workers = workers_for(rel, rel->pages, scan->estimate);
  const Estimate scanning = scan->estimate + Estimate{startup_cost()};
  Estimate rows =
      scanning + estimate_transfer(scan->device_rows,
                                   scan->backend_quals == NIL ? list_length(rel->reltarget->exprs) : scan->columns);
  if (scan->backend_quals != NIL) {
    rows = rows + Estimate{rel->baserestrictcost.startup, 0, scan->device_rows * rel->baserestrictcost.per_tuple};
  } else if (!inspects_storage(root)) {
    Candidates& candidates = candidates_for(rel);
    List* quals = extract_actual_clauses(scan->device_quals, false);
    candidates.serial = {make_leaf_path(rel, kSourcePath, scanning, 0), scanning, quals, nullptr};
    if (workers > 0)
      candidates.partial = {make_leaf_path(rel, kSourcePath, scanning, workers), scanning, quals, nullptr};
    candidates.feed = make_leaf_path(rel, kScanPath, scanning, 0);
  }
  if (scan->device_quals == NIL && !settings::force) {
    return note_obstacle({"it has no condition that runs on the device, and rows are no faster for a trip through it",
                          "Filter, join or aggregate it with what runs on the device. A filter row names each "
                          "condition that does not."});
  }
  if (may_be_scrolled(root)) {
    return note_obstacle({"its cursor may be scrolled backwards",
                          "Declare the cursor NO SCROLL, or leave SCROLL out and set millrace.forward_cursors."});
  }
  offer_paths(rel, make_leaf_path(rel, kScanPath, rows, 0),
              workers > 0 ? make_leaf_path(rel, kScanPath, rows, workers) : nullptr);
}

// The tables that survive pruning at plan time, at any depth.
void find_members(PlannerInfo* root, const RelOptInfo* parent, List*& members) {
  for (const AppendRelInfo* link : items<AppendRelInfo>(root->append_rel_list)) {
    RelOptInfo* child = link->parent_relid == parent->relid ? root->simple_rel_array[link->child_relid] : nullptr;
    if (child == nullptr || IS_DUMMY_REL(child)) continue;
    if (root->simple_rte_array[child->relid]->inh) {
      find_members(root, child, members);
    } else {
      members = lappend(members, child);
    }
  }
}

// All participants go through the partitions together, so the Append is not parallel-aware.
void add_append_candidates(PlannerInfo* root, RelOptInfo* rel) {
  List* members = NIL;
  find_members(root, rel, members);
  Candidate candidate{nullptr, {startup_cost()}, NIL, nullptr};
  double pages = 0;
  for (RelOptInfo* member : items<RelOptInfo>(members)) {
    const std::optional<TableScan> scan = study_table(root, member, root->simple_rte_array[member->relid]);
    if (!scan || scan->backend_quals != NIL) return;
    candidate.estimate = candidate.estimate + scan->estimate + Estimate{0, startup_cost() / 3};
    if (pages == 0) candidate.quals = extract_actual_clauses(scan->device_quals, false);
    pages += member->pages;
  }
  if (members == NIL) return;
  const auto append = [&](int workers) {
    List* sources = NIL;
    for (RelOptInfo* member : items<RelOptInfo>(members))
      sources = lappend(sources, make_leaf_path(member, kSourcePath, {}, workers));
    candidate.fallback = &create_append_path(root, rel, sources, NIL, NIL, nullptr, workers, false, -1)->path;
    return candidate;
  };
  candidates_for(rel).serial = append(0);
  if (const int workers = workers_for(rel, pages, candidate.estimate); workers > 0)
    candidates_for(rel).partial = append(workers);
}

}  // namespace

void add_scan_paths(PlannerInfo* root, RelOptInfo* rel, RangeTblEntry* entry) {
  if (IS_DUMMY_REL(rel)) return;
  // Small tables and index lookups end here, at the cost of one comparison.
  const auto is_quick = [](const Path* path) {
    return path->param_info == nullptr && path->total_cost < startup_cost();
  };
  const bool quick = !settings::force && std::ranges::any_of(items<Path>(rel->pathlist), is_quick);
  if (quick && inquiry == nullptr) return;
  if (const std::optional<Obstacle> obstacle = query_obstacle(root)) return note_obstacle(*obstacle);
  if (quick) {
    if (!entry->inh && study_table(root, rel, entry)) note_costs(rel, startup_cost(), 0);
  } else if (!entry->inh) {
    add_table_paths(root, rel, entry);
  } else if (rel->reloptkind == RELOPT_BASEREL) {
    add_append_candidates(root, rel);
  }
}

}  // namespace millrace
