#include "extension/planner/plan_whole.h"

#include "extension/client/board.h"
#include "extension/executor/nodes.h"
#include "extension/pg/settings.h"
#include "extension/planner/costs.h"
#include "extension/planner/level.h"
#include "extension/planner/whole_cost.h"
#include "extension/query/convert.h"
#include "extension/stages/query_node.h"
#include "extension/stats/history.h"

extern "C" {
#include "access/xact.h"
#include "commands/extension.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "jit/jit.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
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
  constexpr Cost kPerJoin = 4;
  return kPerNodeAndRelation * traits.nodes * (1 + traits.relations) + kPerTable * list_length(plan->rtable) +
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
  return !is_plan_of(plan, kSourcePlan) || inner_blocks <= kFarSmaller * blocks_of(plan);
}

// Whether one node of ours does it all, and leaves the backend a few rows. Stages would be no quicker, and such a node
// is the better at rows that are handed back.
bool leaves_little(const Plan* plan) {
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
  return is_cut && (IsA(plan, SeqScan) || is_plan_of(plan, kScanPlan));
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

}  // namespace

Query* copy_for_whole(Query* query, int options) {
  if (!settings::enabled || !settings::whole_queries || !enable_seqscan || !(settings::force || board().ready))
    return nullptr;
  Traits traits;
  add_traits(traits, query);
  if (traits.relations == 0 || (traits.relations == 1 && !traits.has_work)) return nullptr;
  if (const char* obstacle = obstacle_of(query, options, traits)) {
    decline(obstacle);
    return nullptr;
  }
  return static_cast<Query*>(copyObjectImpl(query));
}

void offer_whole(PlannedStmt* plan, Cost likely, Query* copy, const PlannerCall& call) {
  Plan*& top = IsA(plan->planTree, ModifyTable) ? outerPlan(plan->planTree) : plan->planTree;
  if (!settings::force && likely < least_whole_cost()) return;
  if (compat::snapshots_can_be_too_old() || !OidIsValid(get_extension_oid("pg_millrace", true))) return;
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
  if (plan->subplans == NIL && !settings::test_always_whole && leaves_little(top)) return;
  // It is wasted if the answer is no.
  constexpr double kMostPlanningShare = 0.1;
  if (!settings::force && planning_cost(plan, traits) > kMostPlanningShare * likely + least_whole_cost() / 4) {
    return note_whole({{"planning it again as a whole would take too large a share of its time",
                        "To compare times, set millrace.force."}});
  }
  const uint64_t key = hash_combine64(traits.shape, hash_combine64(MyDatabaseId, settings::work_mem));
  if (!settings::force && recall(key) == Outlook::kFutile) {
    return note_whole({{"the last time that a query of this shape ran in the engine, a stage failed",
                        psprintf("EXPLAIN ANALYZE with millrace.force says why. The engine is tried again after %d "
                                 "minutes, or after pg_stat_millrace_reset().",
                                 kOutlookMinutes)}});
  }

  const bool has_our_nodes = statement.has_our_nodes;
  // Functions have been inlined by now, with whatever they read.
  const auto [source, inlined] = plan_plainly(copy, call);
  if (inlined.obstacle != nullptr) return decline(inlined.obstacle);
  bool may_end_early = false;
  bool has_late_values = false;
  MemoryContext planner_memory = CurrentMemoryContext;
  const std::optional<WholeCost> cost = with_scratch_memory([&]() -> std::optional<WholeCost> {
    query::WholeQuery& query = *query::convert(source, inlined.sorts, nullptr);
    may_end_early = query.may_end_early;
    has_late_values = query.has_late_values;
    if (!query.has_work && !query.hindrance) return std::nullopt;
    WholeCost estimate = query.hindrance ? WholeCost{} : whole_cost(query);
    estimate.wishes = within(planner_memory, [&] { return static_cast<List*>(copyObjectImpl(estimate.wishes)); });
    if (!query.hindrance) return estimate;
    if (inquiry != nullptr) {
      within(inquiry->memory, [&] {
        query.hindrance->what != nullptr ? decline(query.hindrance->what)
                                         : note_whole({describe(nullptr, query.hindrance->refusal)});
      });
    }
    return std::nullopt;
  });
  if (!cost) return;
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
  const bool is_on_trial = !settings::force && (may_end_early || traits.may_skip_subquery);
  const bool stands_by = waits || (is_on_trial && recall(key) != Outlook::kWantsWorkers);
  const Obstacle untried{"PostgreSQL's plan may skip most of its work, and has not yet been seen to take long",
                         "Run it once."};
  note_whole(waits ? std::optional(cold) : stands_by ? std::optional(untried) : std::nullopt, cost->now, likely);

  const bool may_be_stopped = top->startup_cost < top->total_cost / 2;
  const QueryPlan details{inlined.sorts, has_late_values, may_be_stopped,      is_on_trial,
                          key,           cost->now,       most - cost->cached, likely - cost->cached};
  top = make_query_plan(top, source, details, waits ? cost->wishes : NIL);
  top->startup_cost = stands_by ? outerPlan(top)->startup_cost : cost->now;
  top->total_cost = stands_by ? outerPlan(top)->total_cost : cost->now;
  plan->relationOids = list_concat_unique_oid(plan->relationOids, source->relationOids);
  plan->invalItems = list_concat(plan->invalItems, source->invalItems);
  if (!stands_by) plan->jitFlags = PGJIT_NONE;
}

}  // namespace millrace
