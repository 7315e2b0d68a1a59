#include "extension/planner/plan_whole.h"

#include "extension/client/board.h"
#include "extension/executor/nodes.h"
#include "extension/pg/settings.h"
#include "extension/planner/costs.h"
#include "extension/planner/level.h"
#include "extension/planner/whole_cost.h"
#include "extension/query/convert.h"
#include "extension/query/expressions.h"
#include "extension/stages/query_node.h"
#include "extension/stats/history.h"

extern "C" {
#include "access/table.h"
#include "access/xact.h"
#include "commands/extension.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "jit/jit.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
}

namespace millrace {
namespace {

const char* obstacle_of(const Query* query, int options, const Traits& traits) {
  if (query->commandType != CMD_SELECT && query->commandType != CMD_INSERT) return "rows that it locks or changes";
  if ((options & CURSOR_OPT_SCROLL) != 0) return "a cursor that may be scrolled";

  if (!settings::force && traits.operators > kMaxInstructions) return "more operators than a program can hold";
  return traits.obstacle;
}

// Of planning it again and converting that, as measured on long lists, on partitions and on eight-way joins. A clock
// would make plans depend on the server's load.
Cost planning_cost(const PlannedStmt* plan, const Traits& traits) {
  constexpr Cost kPerNodeAndRelation = 0.15;
  constexpr Cost kPerTable = 30;
  constexpr Cost kPerPartition = 2;
  constexpr Cost kPerJoin = 4;
  return kPerNodeAndRelation * traits.nodes * (1 + traits.relations) +
         (traits.has_partitions ? kPerPartition : kPerTable) * list_length(plan->rtable) +
         kPerJoin * statement.joins_tried;
}

// One table, joined to far smaller ones.
bool is_star(const Plan* plan) {
  constexpr double kFarSmaller = 0.1;
  const auto blocks_of = [](const Plan* leaf) {
    return leaf_plan(castConstNode(CustomScan, leaf)->custom_private).blocks;
  };
  double inner_blocks = 0;
  for (; outerPlan(plan) != nullptr; plan = outerPlan(plan)) {
    const Plan* inner = IsA(plan, HashJoin) ? outerPlan(innerPlan(plan)) : nullptr;
    if (inner == nullptr || IsA(inner, SeqScan)) continue;
    if (!is_plan_of(inner, kScanPlan)) return false;
    inner_blocks += blocks_of(inner);
  }
  if (IsA(plan, Append)) return false;
  return !is_plan_of(plan, kSourcePlan) || inner_blocks <= kFarSmaller * blocks_of(plan);
}

// Whether one node of ours does it all, and leaves the backend a few rows. Stages would be no quicker, and such a node
// is the better at rows that are handed back.
bool leaves_little(const Plan* plan, const Traits& traits) {
  constexpr double kFewRows = 10'000;
  bool is_cut = false;
  for (; IsA(plan, Limit) || IsA(plan, Sort) || IsA(plan, Agg) || IsA(plan, Unique) || IsA(plan, Gather) ||
         IsA(plan, GatherMerge) || (IsA(plan, Result) && outerPlan(plan) != nullptr);
       plan = outerPlan(plan)) {
    is_cut = IsA(plan, Limit) ? plan->plan_rows <= kFewRows : is_cut && !IsA(plan, Agg) && !IsA(plan, Unique);
  }
  if (is_plan_of(plan, kAggregatePlan))
    return plan->plan_rows <= kFewRows && is_star(items<Plan>(castConstNode(CustomScan, plan)->custom_plans)[0]);
  // A scan for the first few rows has been weighed already, with the ties among them.
  return is_cut && !traits.has_foreign_call && (IsA(plan, SeqScan) || is_plan_of(plan, kScanPlan));
}

// As execCurrentOf() looks for one.
bool has_current_row(const Plan* plan) {
  if (IsA(plan, SubqueryScan)) return has_current_row(castConstNode(SubqueryScan, plan)->subplan);
  if (IsA(plan, Append))
    return std::ranges::any_of(items<Plan>(castConstNode(Append, plan)->appendplans), has_current_row);
  if (IsA(plan, Result) || IsA(plan, Limit)) return outerPlan(plan) != nullptr && has_current_row(outerPlan(plan));
  return IsA(plan, SeqScan) || IsA(plan, IndexScan) || IsA(plan, IndexOnlyScan) || IsA(plan, BitmapHeapScan) ||
         IsA(plan, TidScan) || IsA(plan, TidRangeScan) || is_plan_of(plan, kScanPlan);
}

void decline(const char* what) {
  note_whole(
      {{psprintf("it has %s", what), "Put the rest of the query in a statement of its own, as with CREATE TABLE AS."}});
}

uint64_t history_key(const Traits& traits) {
  return hash_combine64(traits.shape, hash_combine64(MyDatabaseId, settings::work_mem));
}

// Under which it is remembered that a shape has won by far: with any estimates, for 0, or with these.
uint64_t winning_key(uint64_t shape, uint64_t estimates) {
  return hash_bytes_uint32_extended(settings::force, hash_combine64(shape, estimates));
}

// In any other condition, a constant may decide whether an index serves, and leave the estimate as it is.
bool is_plain_comparison(const Node* condition) {
  const auto* test = IsA(condition, OpExpr) ? castConstNode(OpExpr, condition) : nullptr;
  if (test == nullptr || list_length(test->args) != 2) return false;
  const RegProcedure estimator = get_oprrest(test->opno);
  constexpr RegProcedure kComparisons[] = {F_EQSEL, F_SCALARLTSEL, F_SCALARLESEL, F_SCALARGTSEL, F_SCALARGESEL};
  return std::ranges::count(kComparisons, estimator) > 0 &&
         std::ranges::any_of(items<Node>(test->args), [](const Node* operand) { return IsA(operand, Var); });
}

// What PostgreSQL's own plan would depend on, roughly.
uint64_t estimates_of(const query::WholeQuery& query, Cost cost) {
  const auto roughly = [](double number) { return static_cast<uint64_t>(std::log2(std::max(number, 1.0))); };
  uint64_t hash = hash_combine64(
      roughly(cost), query.result.cut ? roughly(static_cast<double>(query.result.cut->count.value_or(0))) : 0);
  for (const query::TableRel* table : query.tables) {
    hash = hash_combine64(hash_combine64(hash, roughly(table->rows)), roughly(table->leaves.oids.size()));
    int indexes = 0;
    for (const Oid oid : {table->oid, table->leaves.typical}) {
      if (!OidIsValid(oid)) continue;
      Relation relation = table_open(oid, NoLock);
      indexes += list_length(RelationGetIndexList(relation));
      table_close(relation, NoLock);
    }
    hash = hash_combine64(hash, indexes);
    for (const Node* condition : items<Node>(indexes > 0 ? table->restrictions : NIL)) {
      if (is_plain_comparison(condition)) continue;
      query::each_node(condition, [&](const Node* node) {
        if (const auto* value = IsA(node, Const) ? castConstNode(Const, node) : nullptr;
            value != nullptr && !value->constisnull)
          hash = hash_combine64(hash, datum_image_hash(value->constvalue, value->constbyval, value->constlen));
        return true;
      });
    }
  }
  return hash | 1;
}

struct Forecast {
  WholeCost cost;
  bool may_end_early;
  bool has_late_values;
  uint64_t estimates;
};

// Nothing if the engine cannot do the whole query, or there is nothing in it that a scan alone would not do.
std::optional<Forecast> forecast(const PlannedStmt* source, const Traits& traits, bool may_lose_order) {
  MemoryContext planner_memory = CurrentMemoryContext;
  return with_scratch_memory([&]() -> std::optional<Forecast> {
    query::WholeQuery& query = *query::convert(source, traits.sorts, nullptr);
    const bool is_scan = !query.has_work && !query.hindrance;
    if (is_scan && (!may_lose_order || query.result.cut)) return std::nullopt;
    WholeCost cost = query.hindrance ? WholeCost{} : whole_cost(query);
    if (is_scan && !cost.asks && traits.partitions.size() <= 1) return std::nullopt;
    cost.wishes = within(planner_memory, [&] { return static_cast<List*>(copyObjectImpl(cost.wishes)); });
    if (!query.hindrance)
      return Forecast{cost, query.may_end_early, query.has_late_values, estimates_of(query, cost.now)};
    if (inquiry != nullptr) {
      within(inquiry->memory, [&] {
        query.hindrance->what != nullptr ? decline(query.hindrance->what)
                                         : note_whole({describe(nullptr, query.hindrance->refusal)});
      });
    }
    return std::nullopt;
  });
}

bool is_available() {
  return !compat::snapshots_can_be_too_old() && OidIsValid(get_extension_oid("pg_millrace", true));
}

// A table's children are listed before they are locked, so one that left or joined meanwhile is in only one of the
// plans.
bool have_same_children(const PlannedStmt* first, const PlannedStmt* second) {
  const auto is_parent = [](const RangeTblEntry* entry) {
    return entry->rtekind == RTE_RELATION && entry->inh && entry->relkind != RELKIND_PARTITIONED_TABLE;
  };
  const auto children_of = [](const PlannedStmt* plan) {
    Vec<Oid> children;
    for (const RangeTblEntry* entry : items<RangeTblEntry>(plan->rtable)) {
      if (entry->rtekind == RTE_RELATION && !get_rel_relispartition(entry->relid)) children.add_once(entry->relid);
    }
    std::ranges::sort(children);
    return children;
  };
  return (std::ranges::none_of(items<RangeTblEntry>(first->rtable), is_parent) &&
          std::ranges::none_of(items<RangeTblEntry>(second->rtable), is_parent)) ||
         std::ranges::equal(children_of(first), children_of(second));
}

// An execution locks them before it takes its snapshot, and the plan is made again when one of them changes.
void depend_on(PlannedStmt* plan, std::span<const Oid> partitions) {
  Alias* alias = makeAlias("partition", NIL);
  for (const Oid partition : partitions) {
    RangeTblEntry* entry = makeNode(RangeTblEntry);
    entry->rtekind = RTE_RELATION;
    entry->relid = partition;
    entry->relkind = RELKIND_RELATION;
    entry->rellockmode = AccessShareLock;
    entry->eref = alias;
    plan->rtable = lappend(plan->rtable, entry);
    plan->relationOids = lappend_oid(plan->relationOids, partition);
  }
}

}  // namespace

PlannedStmt* plan_only_whole(Query* copy, const PlannerCall& call) {
  if (inquiry != nullptr || copy->commandType != CMD_SELECT ||
      (call.options & (CURSOR_OPT_FAST_PLAN | CURSOR_OPT_HOLD)) != 0)
    return nullptr;
  Traits traits;
  add_traits(traits, copy);
  const uint64_t key = history_key(traits);
  if (!traits.has_partitions || !recall(winning_key(key, 0)) || recall(key) == Outlook::kFutile ||
      IsolationIsSerializable() || !is_available())
    return nullptr;
  const auto [source, inlined] = plan_plainly(static_cast<Query*>(copyObjectImpl(copy)), call);
  const std::optional<Forecast> whole = inlined.obstacle == nullptr ? forecast(source, inlined, true) : std::nullopt;
  if (!whole || !recall(winning_key(key, whole->estimates))) return nullptr;

  auto* plan = make<PlannedStmt>(*source);
  const QueryPlan details{inlined.sorts, whole->has_late_values, false, false, key, whole->cost.now, HUGE_VAL, 0,
                          call.options};
  plan->planTree = make_query_plan(source->planTree, source, details, NIL, copy);
  plan->planTree->startup_cost = plan->planTree->total_cost = whole->cost.now;
  plan->jitFlags = PGJIT_NONE;
  plan->rtable = list_copy(plan->rtable);
  plan->relationOids = list_copy(plan->relationOids);
  depend_on(plan, inlined.partitions);
  return plan;
}

Query* copy_for_whole(Query* query, int options) {
  if (!settings::enabled || !settings::whole_queries || !enable_seqscan || !(settings::force || board().ready))
    return nullptr;
  Traits traits;
  add_traits(traits, query);
  if (traits.relations == 0 ||
      (traits.relations == 1 && !traits.has_work && !traits.has_partitions && !traits.has_foreign_call))
    return nullptr;
  if (const char* obstacle = obstacle_of(query, options, traits)) {
    decline(obstacle);
    return nullptr;
  }
  return static_cast<Query*>(copyObjectImpl(query));
}

void offer_whole(PlannedStmt* plan, Cost likely, Query* copy, const PlannerCall& call) {
  Plan*& top = IsA(plan->planTree, ModifyTable) ? outerPlan(plan->planTree) : plan->planTree;
  if (!settings::force && likely < least_whole_cost()) return;
  if (!is_available()) return;
  if (IsolationIsSerializable())
    return note_whole({{"the transaction is serializable", "Use REPEATABLE READ if that is enough."}});
  // PostgreSQL lets such a cursor go backwards if its plan happens to allow that.
  const bool may_scroll = (call.options & (CURSOR_OPT_FAST_PLAN | CURSOR_OPT_NO_SCROLL)) == CURSOR_OPT_FAST_PLAN &&
                          !settings::forward_cursors;
  if (may_scroll && ExecSupportsBackwardScan(top)) return decline("a cursor that may be scrolled");
  if ((call.options & CURSOR_OPT_FAST_PLAN) != 0 && has_current_row(top))
    return decline("a cursor whose row WHERE CURRENT OF may change");

  Traits traits;
  add_traits(traits, copy);
  if (plan->subplans == NIL && !settings::test_always_whole && leaves_little(top, traits)) return;
  // It is wasted if the answer is no.
  constexpr double kMostPlanningShare = 0.1;
  if (!settings::force && planning_cost(plan, traits) > kMostPlanningShare * likely + least_whole_cost() / 4) {
    return note_whole({{"planning it again as a whole would take too large a share of its time",
                        "To compare times, set millrace.force."}});
  }
  const uint64_t key = history_key(traits);
  if (!settings::force && recall(key) == Outlook::kFutile) {
    return note_whole(
        {{"the last time that a query of this shape ran in the engine, a stage failed or left too many rows to sort",
          psprintf("EXPLAIN ANALYZE with millrace.force says why. The engine is tried again after %d "
                   "minutes, or after pg_stat_millrace_reset().",
                   kOutlookMinutes)}});
  }

  const bool has_our_nodes = statement.has_our_nodes;
  // Functions have been inlined by now, with whatever they read.
  const auto [source, inlined] = plan_plainly(copy, call);
  if (inlined.obstacle != nullptr) return decline(inlined.obstacle);
  if (!have_same_children(plan, source)) return decline("a table whose children changed while it was planned");
  // A scan that is too small for workers gives its rows in the table's order, which people come to rely on.
  const bool may_lose_order = settings::test_always_whole || (max_parallel_workers_per_gather > 0 && !settings::force &&
                                                              likely > 4 * parallel_setup_cost);
  const std::optional<Forecast> whole = forecast(source, inlined, may_lose_order);
  if (!whole) return;
  const WholeCost* cost = &whole->cost;

  // Both are guesses. If both plans are the engine's, they err alike.
  constexpr double kMargin = 0.8;

  const Cost most = settings::force ? HUGE_VAL : (has_our_nodes ? 1 : kMargin) * likely;
  if (cost->cached > most) {
    return note_whole({{psprintf("the plan without it should cost about %.2f, and the whole query in the engine %.2f",
                                 likely, cost->now),
                        "If the estimates are wrong, run VACUUM ANALYZE. To compare times, set millrace.force."}},
                      cost->now, likely);
  }
  const bool waits = cost->now > most;
  const Obstacle cold{"it would gain only if its tables were in the column cache",
                      "Run it a few times, with millrace.background_fill on, or call millrace_prewarm()."};
  const bool is_on_trial = !settings::force && (whole->may_end_early || traits.may_skip_subquery);
  const bool stands_by = waits || (is_on_trial && recall(key) != Outlook::kWantsWorkers);
  const Obstacle untried{"PostgreSQL's plan may skip most of its work, and has not yet been seen to take long",
                         "Run it once."};
  note_whole(waits ? std::optional(cold) : stands_by ? std::optional(untried) : std::nullopt, cost->now, likely);

  const bool may_be_stopped = top->startup_cost < top->total_cost / 2;
  const QueryPlan details{inlined.sorts, whole->has_late_values, may_be_stopped,        is_on_trial, key,
                          cost->now,     most - cost->cached,    likely - cost->cached, call.options};
  constexpr uint32_t kManyPartitions = 8;
  if (!waits && !is_on_trial && !may_be_stopped && inlined.partitions.size() >= kManyPartitions &&
      (settings::force || cost->now < likely / 2)) {
    // This outlook expires.
    for (const uint64_t estimates : {uint64_t{0}, whole->estimates})
      remember(winning_key(key, estimates), Outlook::kWantsWorkers);
  }
  top = make_query_plan(top, source, details, waits ? cost->wishes : NIL, nullptr);
  top->startup_cost = stands_by ? outerPlan(top)->startup_cost : cost->now;
  top->total_cost = stands_by ? outerPlan(top)->total_cost : cost->now;
  plan->relationOids = list_concat_unique_oid(plan->relationOids, source->relationOids);
  plan->invalItems = list_concat(plan->invalItems, source->invalItems);
  if (!stands_by) plan->jitFlags = PGJIT_NONE;
}

}  // namespace millrace
