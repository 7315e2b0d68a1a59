// Paths for a table, and for the partitions of one together.

#include "extension/executor/leaf.h"
#include "extension/pg/settings.h"
#include "extension/planner/level.h"
#include "extension/planner/plan_steps.h"
#include "extension/planner/prune.h"
#include "extension/planner/quals.h"
#include "extension/stats/history.h"
#include "extension/stats/short_scans.h"

extern "C" {
#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/lsyscache.h"
}

namespace millrace {
namespace {

// Whether PostgreSQL would find the table's rows by an index or by their TIDs. Its cheapest paths come first.
bool is_looked_up(const RelOptInfo* rel) {
  for (const Path* path : items<Path>(rel->pathlist)) {
    if (path->param_info == nullptr) return path->pathtype != T_SeqScan && path->pathtype != T_CustomScan;
  }
  return false;
}

std::optional<Obstacle> table_obstacle(const PlannerInfo* root, const RelOptInfo* rel, const RangeTblEntry* entry,
                                       Relation relation, Node* expressions, const Bitmapset* attributes) {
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
  if (bms_num_members(attributes) > static_cast<int>(kMaxColumns))
    return {{"the query reads more of its columns than one program can", "Select fewer columns."}};
  return std::nullopt;
}

// Scans of a table are of one kind if their queries differ only in constants.
uint64_t kind_of(const Level& level, const RangeTblEntry* entry) {
  return hash_combine64(level.shape, murmurhash32(entry->relid));
}

uint64_t history_key(const Level& level, Relation relation) {
  const TableId table = compat::table_id(relation);
  const uint64_t parts[] = {level.shape, table.database, table.file, static_cast<uint64_t>(settings::work_mem)};
  return hash_bytes_extended(as<const unsigned char>(parts), sizeof parts, 0);
}

// The partitions of a table have its quals, or fewer, so one compile can answer for thousands.
bool parents_quals_compile(PlannerInfo* root, const RelOptInfo* rel) {
  if (rel->top_parent_relids == nullptr) return false;
  const int index = bms_singleton_member(rel->top_parent_relids);
  RelOptInfo* parent = root->simple_rel_array[index];
  if (root->simple_rte_array[index]->rtekind != RTE_RELATION) return false;
  std::optional<bool>& known = facts_of(parent).quals_compile;
  if (!known)
    known = !refusal_of({.relation = nullptr, .quals = extract_actual_clauses(parent->baserestrictinfo, false)});
  return *known;
}

int width_of(Oid table, const List* columns) {
  int width = 0;
  for (const Var* column : items<Var>(columns)) {
    const int known = get_attavgwidth(table, column->varattno);
    width += known > 0 ? known : get_typavgwidth(column->vartype, column->vartypmod);
  }
  return width;
}

void split_quals(PlannerInfo* root, RelOptInfo* rel, List* clauses, List* columns, TableScan& scan) {
  if (parents_quals_compile(root, rel)) {
    for (int i = 0; i < list_length(clauses); ++i) scan.device_numbers = lappend_int(scan.device_numbers, i);
  } else {
    scan.device_numbers = choose_device_quals(clauses, columns);
  }
  scan.has_backend_quals = list_length(scan.device_numbers) < list_length(clauses);
  List* device_clauses = NIL;
  for (int i = 0; i < list_length(scan.device_numbers); ++i)
    device_clauses = lappend(device_clauses, list_nth(clauses, list_nth_int(scan.device_numbers, i)));
  scan.device_rows = rel->rows;
  scan.row_bytes = bytes_of_row(rel->reltarget);
  if (scan.has_backend_quals) {
    scan.device_rows = rel->tuples * clauselist_selectivity(root, device_clauses, 0, JOIN_INNER, nullptr);
    scan.row_bytes = bytes_of_row(list_length(columns), width_of(root->simple_rte_array[rel->relid]->relid, columns));
  }
  QualCost cost;
  cost_qual_eval(&cost, device_clauses, root);
  scan.estimate = estimate_device_work(rel->tuples * (cpu_tuple_cost + cost.per_tuple)) + Estimate{cost.startup};
}

// Null if the table cannot be ours.
const TableScan* study_table(PlannerInfo* root, RelOptInfo* rel) {
  const RangeTblEntry* entry = root->simple_rte_array[rel->relid];
  if (entry->rtekind != RTE_RELATION) return nullptr;
  if (const RelFacts* known = find_facts(rel); known != nullptr && known->table != nullptr) return known->table;
  CHECK_FOR_INTERRUPTS();
  auto* scan = make<TableScan>();
  List* clauses = quals_in_order(root, rel);
  scan->quals = extract_actual_clauses(clauses, false);
  Node* expressions = as_node(list_concat_copy(scan->quals, rel->reltarget->exprs));
  const Bitmapset* attributes = attributes_read(expressions, rel->relid, rel->max_attr);
  Relation relation = table_open(entry->relid, NoLock);
  const std::optional<Obstacle> obstacle = table_obstacle(root, rel, entry, relation, expressions, attributes);
  if (!obstacle) {
    List* columns = columns_of(relation, rel->relid, attributes);
    split_quals(root, rel, clauses, columns, *scan);
    const Whereabouts blocks = locate_blocks(rel, relation, attributes);
    scan->estimate = scan->estimate + estimate_blocks(rel, blocks);
    const uint64_t key = history_key(level_of(root), relation);
    const Outlook untried = blocks.may_hand_back ? Outlook::kWantsWorkers : Outlook::kLight;
    scan->plan = {0,
                  rates_of(rel, blocks),
                  kind_of(level_of(root), entry),
                  key,
                  settings::force ? Outlook::kLight : recall(key).value_or(untried),
                  affordable_fill(rel->pages, width_of(entry->relid, columns)),
                  level_of(root).inspects_storage};
  }
  table_close(relation, NoLock);
  if (!obstacle) return facts_of(rel).table = scan;
  note_obstacle(*obstacle);
  return nullptr;
}

void note_futile() {
  note_obstacle(
      {"the last time that a query of this shape ran in the engine, most of the work came back to the backend",
       psprintf("See \"Rows that go back\" in docs/functions.md. The engine is tried again after %d minutes, or "
                "after pg_stat_millrace_reset().",
                kOutlookMinutes)});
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

// Whether PostgreSQL's own scan would gain so much from workers that a lone backend could not stand in for it. Where it
// is a close call PostgreSQL may well go without, and then their start would be our loss.
bool gains_from_workers(const Rivals& rivals) {
  constexpr double kMargin = 1.15;
  return rivals.partial.cost > 0 && rivals.serial.cost > kMargin * (rivals.partial.cost + parallel_setup_cost);
}

bool can_stay_in_engine(PlannerInfo* root, const TableScan& scan) {
  return !scan.has_backend_quals && !level_of(root).inspects_storage;
}

void add_feed(RelOptInfo* rel, const TableScan& scan) {
  facts_of(rel).feed = make_scan_path(rel, scan, scan.estimate + Estimate{further_startup_cost()}, 0);
}

void add_candidates(PlannerInfo* root, RelOptInfo* rel, const TableScan& scan, Estimate scanning, int workers) {
  if (!can_stay_in_engine(root, scan)) return;
  RelFacts& facts = facts_of(rel);
  facts.serial = {make_source_path(rel, scan, scanning, 0), scanning, scan.quals, {}};
  if (workers > 0) facts.partial = {make_source_path(rel, scan, scanning, workers), scanning, scan.quals, {}};
  add_feed(rel, scan);
}

void add_table_paths(PlannerInfo* root, RelOptInfo* rel) {
  const TableScan* studied = study_table(root, rel);
  if (studied == nullptr) return;
  if (studied->plan.assumed == Outlook::kFutile) return note_futile();
  TableScan scan = *studied;
  const Level& level = level_of(root);
  Rivals& rivals = facts_of(rel).rivals;
  rivals.update(root, rel);
  const int workers = workers_for(rel, rel->pages, scan.estimate);
  Estimate scanning = scan.estimate + Estimate{startup_cost()};
  scanning.wants_workers = workers > 0 && scan.plan.assumed != Outlook::kLight && gains_from_workers(rivals);
  add_candidates(root, rel, scan, scanning, workers);

  const std::optional<double> wanted = scan.has_backend_quals ? std::nullopt : rows_under_limit(root, rel, rel->pages);
  scan.device_rows = wanted.value_or(scan.device_rows);
  if (scan.device_numbers == NIL && !wanted && !settings::force) {
    return note_obstacle({"it has no condition that runs on the device, and rows are no faster for a trip through it",
                          "Filter, join or aggregate it with what runs on the device. A filter row names each "
                          "condition that does not."});
  }
  if (level.may_be_scrolled) {
    return note_obstacle({"its cursor may be scrolled backwards",
                          "Declare the cursor NO SCROLL, or leave SCROLL out and set millrace.forward_cursors."});
  }
  const QualCost again = scan.has_backend_quals ? rel->baserestrictcost : QualCost{0, 0};
  Estimate rows = scanning + estimate_transfer(scan.device_rows, scan.row_bytes) +
                  Estimate{again.startup, 0, scan.device_rows * again.per_tuple};
  if (level.may_stop_early && gains_from_workers(rivals))
    rows.backend += std::min(head_start_for(startup_cost()), rivals.serial.likely);
  scan.plan.rates = with_delivery(scan.plan.rates, again.per_tuple);
  scan.plan.rates.expected_rows *= scan.device_rows / rel->rows;
  if (!beats_rivals(rel, rivals, rows.total(0), workers > 0 ? rows.total(workers) : 0)) return;
  offer_paths(root, rel, rivals, make_scan_path(rel, scan, rows, 0),
              workers > 0 ? make_scan_path(rel, scan, rows, workers) : nullptr);
}

// The tables that survive pruning at plan time, at any depth, in the order in which they were listed.
List* members_of(PlannerInfo* root, const RelOptInfo* parent) {
  List* members = NIL;
  for (const AppendRelInfo* link : items<AppendRelInfo>(root->append_rel_list)) {
    RelOptInfo* child = root->simple_rel_array[link->child_relid];
    if (child != nullptr && bms_equal(child->top_parent_relids, parent->relids) && !IS_DUMMY_REL(child) &&
        !root->simple_rte_array[child->relid]->inh && child->pathlist != NIL) {
      members = lappend(members, child);
    }
  }
  return members;
}

// All participants go through the partitions together, so the Append is not parallel-aware.
void add_append_candidates(PlannerInfo* root, RelOptInfo* rel) {
  const List* members = members_of(root, rel);
  double pages = 0;
  for (const RelOptInfo* member : items<RelOptInfo>(members)) pages += member->pages;
  Rivals& rivals = facts_of(rel).rivals;
  rivals.update(root, rel);
  Candidate candidate{nullptr, {startup_cost(), list_length(members) * further_startup_cost()}, NIL, {}};
  // Joins and groups seldom add more than a few times the scan.
  constexpr double kMostWorkAbove = 4;
  if (members == NIL || level_of(root).inspects_storage ||
      (!settings::force && candidate.estimate.engine > kMostWorkAbove * rivals.serial.likely))
    return;
  double futile_pages = 0;
  for (RelOptInfo* member : items<RelOptInfo>(members)) {
    const TableScan* scan = study_table(root, member);
    if (scan == nullptr || scan->has_backend_quals) return;
    candidate.estimate = candidate.estimate + scan->estimate;
    candidate.estimate.wants_workers |= scan->plan.assumed != Outlook::kLight && member->pages > 0;
    futile_pages += scan->plan.assumed == Outlook::kFutile ? member->pages : 0;
    if (member == linitial(members)) candidate.quals = scan->quals;
  }
  if (futile_pages > pages / 2) return;
  const int workers = workers_for(rel, pages, candidate.estimate);
  candidate.estimate.wants_workers &= workers > 0 && gains_from_workers(rivals);
  const auto append = [&](int count) {
    List* sources = NIL;
    for (RelOptInfo* member : items<RelOptInfo>(members))
      sources = lappend(sources, make_source_path(member, *study_table(root, member), {}, count));
    candidate.fallback = &create_append_path(root, rel, sources, NIL, NIL, nullptr, count, false, -1)->path;
    return candidate;
  };
  facts_of(rel).serial = append(0);
  if (workers > 0) facts_of(rel).partial = append(workers);
}

}  // namespace

Path* feed_of(PlannerInfo* root, RelOptInfo* rel) {
  const RelFacts& facts = facts_of(rel);
  // An inquiry has studied every table that it could, and would take a second refusal for the join's.
  const bool was_passed_over = facts.feed == nullptr && rel->reloptkind == RELOPT_BASEREL &&
                               !root->simple_rte_array[rel->relid]->inh &&
                               (inquiry == nullptr || facts.table != nullptr);
  if (!was_passed_over || rel->cheapest_total_path->total_cost < further_startup_cost()) return facts.feed;
  // The genetic optimiser frees what a join allocates, and comes back to the same tables.
  within(GetMemoryChunkContext(rel), [&] {
    const TableScan* studied = study_table(root, rel);
    if (studied == nullptr || studied->plan.assumed == Outlook::kFutile || !can_stay_in_engine(root, *studied)) return;
    TableScan scan = *studied;
    scan.plan.only_feeds = true;
    add_feed(rel, scan);
  });
  return facts.feed;
}

void add_scan_paths(PlannerInfo* root, RelOptInfo* rel, RangeTblEntry* entry) {
  if (IS_DUMMY_REL(rel)) return;
  // Small tables and index lookups end here.
  const auto is_quick = [&](const Path* path) {
    return path->param_info == nullptr &&
           (path->total_cost < startup_cost() ||
            ((IsA(path, IndexPath) || IsA(path, BitmapHeapPath)) && path == linitial(rel->pathlist) &&
             likely_cost(root, path) < startup_cost()));
  };
  const bool quick = !settings::force && std::ranges::any_of(items<Path>(rel->pathlist), is_quick);
  if (quick && inquiry == nullptr) return;
  if (const std::optional<Obstacle>& obstacle = level_of(root).obstacle) return note_obstacle(*obstacle);
  if (!settings::force && inquiry == nullptr && is_likely_short(kind_of(level_of(root), entry))) return;
  if (quick) {
    Rivals rivals{};
    rivals.update(root, rel);
    if (!entry->inh && study_table(root, rel) != nullptr) beats_rivals(rel, rivals, startup_cost(), 0);
  } else if (!entry->inh) {
    add_table_paths(root, rel);
  } else if (rel->reloptkind == RELOPT_BASEREL) {
    add_append_candidates(root, rel);
  }
}

}  // namespace millrace
