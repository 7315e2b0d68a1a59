#include "extension/stages/query_node.h"

#include "extension/executor/fallback.h"
#include "extension/executor/filler.h"
#include "extension/executor/nodes.h"
#include "extension/pg/attempt.h"
#include "extension/pg/settings.h"
#include "extension/query/convert.h"
#include "extension/stages/explain.h"
#include "extension/stages/late_plan.h"
#include "extension/stages/result.h"
#include "extension/stats/history.h"

extern "C" {
#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/plancache.h"
}

namespace millrace {
namespace {

using stages::Verdict;

constexpr char kColdTables[] = "its tables are not in the column cache yet";
constexpr char kUntried[] = "its plan may skip most of its work, and has not yet been seen to take long";

// Times the first calls of the child, and remembers if they take longer than the stages should. The verdict comes as
// the executor's memory goes, so that a query which is cancelled has one too.
class Trial {
 public:
  explicit Trial(const QueryPlan& plan)
      : plan_(plan), at_end_{[](void* self) { static_cast<Trial*>(self)->judge(); }, this, nullptr} {
    MemoryContextRegisterResetCallback(CurrentMemoryContext, &at_end_);
  }

  TupleTableSlot* next(PlanState* child) {
    constexpr int kTimedCalls = 4096;
    if (calls_ == kTimedCalls) return ExecProcNode(child);
    ++calls_;
    began_ = Clock::now();
    TupleTableSlot* row = ExecProcNode(child);
    spent_ += Clock::now() - *std::exchange(began_, std::nullopt);
    return row;
  }

 private:
  using Clock = std::chrono::steady_clock;

  void judge() const {
    constexpr std::chrono::duration<double, std::micro> kUnitOfCost(4);
    if (spent_ + (began_ ? Clock::now() - *began_ : Clock::duration()) > plan_.cost * kUnitOfCost)
      remember(plan_.history_key, Outlook::kWantsWorkers);
  }

  const QueryPlan plan_;
  MemoryContextCallback at_end_;
  int calls_ = 0;
  std::optional<Clock::time_point> began_;
  Clock::duration spent_{};
};

struct QueryNode {
  enum class State : uint8_t { kIdle, kInEngine, kInChild, kInLatePlan };

  CustomScanState state;
  State progress;
  query::WholeQuery* query;
  stages::Stages* stages;
  stages::QueryResult* result;
  const char* reason_to_wait;  // known from the start
  Trial* trial;
  LatePlan* late_plan;
  const char* excuse;  // for running the child
  Oid user;            // whose rights the child has checked

  static QueryNode& of(void* node) { return *static_cast<QueryNode*>(node); }
  PlanState* node() { return &state.ss.ps; }
  const List* parts() const { return castNode(CustomScan, state.ss.ps.plan)->custom_private; }
  const QueryPlan& planned() const { return unpack<QueryPlan>(linitial(parts())); }

  const List* wishes() const { return static_cast<const List*>(lthird(parts())); }

  Query* unplanned() const { return static_cast<Query*>(lfourth(parts())); }

  const char* find_reason_to_wait() const {
    if (planned().is_on_trial && recall(planned().history_key) < Outlook::kWantsWorkers) return kUntried;
    Cost loss = 0;
    for (void* wish : items<void>(wishes())) loss += unpack<Wish>(wish).loss();
    return loss > planned().bearable_loss ? kColdTables : nullptr;
  }

  query::WholeQuery* convert(EState* executor) const {
    return query::convert(lsecond_node(PlannedStmt, parts()), planned().keeps_order, executor);
  }

  // Late values are evaluated before any row is known to reach them, so an error among them is left to the child. That
  // takes a subtransaction, which must begin before the child's parallel mode does.
  void prepare() {
    if (!planned().has_late_values) {
      query = convert(node()->state);
    } else if (!IsInParallelMode()) {
      query = unless_it_fails([&] { return convert(node()->state); });
    }
  }

  const char* obstacle() {
    if (!settings::enabled || !settings::whole_queries) return "it is switched off";
    if (reason_to_wait == kColdTables) credit_wishes(wishes(), planned().saving);
    if (reason_to_wait == kUntried) trial = within(node()->state->es_query_cxt, [&] { return make<Trial>(planned()); });
    if (reason_to_wait != nullptr) return reason_to_wait;
    if (query == nullptr) return "a parameter or a stable expression could not be evaluated ahead";
    if (query->hindrance) return "a parameter or a stable expression has a value that the engine cannot take";
    if (IsolationIsSerializable()) return "the transaction is serializable";
    if (GetUserId() != user) return "another user fetches its rows";
    if (settings::force) return nullptr;
    if (planned().may_be_stopped && may_stop_early(Demand::kAsTheClientAsks, node()->state))
      return "the client may want only the first rows";
    if (recall(planned().history_key) != Outlook::kFutile) return nullptr;
    ResetPlanCache();
    return "it failed the last time";
  }

  const char* run_stages() {
    Link* link = Link::open();
    if (link == nullptr) return "the engine is not running";
    stages = make<stages::Stages>(*query, link, node()->state->es_snapshot);
    // A question takes a subtransaction. The parallel mode is only for the child, which has started no worker yet.
    const bool is_parallel = node()->state->es_use_parallel_mode;
    if (is_parallel) ExitParallelMode();
    result = make<stages::QueryResult>(*stages);
    if (is_parallel) EnterParallelMode();
    result->fetch(CreateExprContext(node()->state), state.ss.ss_ScanTupleSlot);
    link->close();
    if (result->is_swamped() && !settings::force) remember(planned().history_key, Outlook::kFutile);
    if (!stages->has_failed()) return nullptr;

    result->end();
    if (stages->verdict() == Verdict::kBusy) return "the engine is busy, or out of memory";
    if (!settings::force) remember(planned().history_key, Outlook::kFutile);
    return query->hindrance                          ? "a stage does not fit one program"
           : stages->verdict() == Verdict::kTooLarge ? "a stage outgrew its memory"
           : stages->verdict() == Verdict::kTooSlow  ? "a row has too many matches"
           : stages->verdict() == Verdict::kTooVaried
               ? "an expression that the device lacks has too many distinct inputs"
           : stages->verdict() == Verdict::kRaised   ? "an expression raises an error for some row"
           : stages->verdict() == Verdict::kPoisoned ? "a value is one that the device cannot compute"
                                                     : "too many rows were handed back";
  }

  TupleTableSlot* next() {
    if (progress == State::kIdle) {
      const bool may_stop = may_stop_early(Demand::kAsTheClientAsks, node()->state);
      excuse = obstacle();
      if (excuse == nullptr) excuse = within(node()->state->es_query_cxt, [&] { return run_stages(); });
      progress = excuse == nullptr ? State::kInEngine : unplanned() == nullptr ? State::kInChild : State::kInLatePlan;
      if (progress == State::kInLatePlan)
        late_plan = within(node()->state->es_query_cxt, [&] {
          return make<LatePlan>(unplanned(), planned().cursor_options, node()->state, may_stop);
        });
    }
    if (progress == State::kInLatePlan) return late_plan->next(node()->plan->targetlist, state.ss.ss_ScanTupleSlot);
    if (progress == State::kInChild)
      return trial != nullptr ? trial->next(outerPlanState(node())) : ExecProcNode(outerPlanState(node()));
    return result->next();
  }

  void reset() {
    if (progress == State::kInEngine) result->end();
    if (progress == State::kInLatePlan && late_plan != nullptr) std::exchange(late_plan, nullptr)->end();
  }

  void explain(ExplainState* explain) {
    if (!explain->analyze) excuse = reason_to_wait;
    if (excuse != nullptr) ExplainPropertyText("Left to PostgreSQL", excuse, explain);
    if (unplanned() != nullptr) ExplainPropertyBool("Fallback Planned When Needed", true, explain);
    if (explain->analyze) explain_counters(node(), stages != nullptr ? stages->counters() : Counters{}, explain);
    if (stages != nullptr) return stages::explain_stages(*stages, explain);
    if (explain->analyze || excuse != nullptr) return;
    stages::Stages dry(*convert(nullptr), nullptr, nullptr);
    const stages::QueryResult unfetched(dry);
    stages::explain_stages(dry, explain);
  }
};

void begin(CustomScanState* state, EState* estate, int flags) {
  QueryNode& node = QueryNode::of(state);
  node.reason_to_wait = node.find_reason_to_wait();
  node.user = GetUserId();
  // The child is started even if it never runs, since that makes some of PostgreSQL's checks.
  outerPlanState(state) =
      (node.reason_to_wait != nullptr ? ExecInitNode : start_in_reserve)(outerPlan(state->ss.ps.plan), estate, flags);
  // A row is in the scan slot, or in whichever the child has.
  state->ss.ps.resultopsset = true;
  state->ss.ps.resultopsfixed = false;

  if ((flags & EXEC_FLAG_EXPLAIN_ONLY) == 0 && node.reason_to_wait == nullptr) node.prepare();
}

constexpr CustomExecMethods kMethods{
    .CustomName = "MillraceQuery",
    .BeginCustomScan = begin,
    .ExecCustomScan = [](CustomScanState* state) { return QueryNode::of(state).next(); },
    .EndCustomScan =
        [](CustomScanState* state) {
          QueryNode::of(state).reset();
          ExecEndNode(outerPlanState(state));
        },
    // Only a cursor that goes back to its start does this.
    .ReScanCustomScan =
        [](CustomScanState* state) {
          QueryNode& node = QueryNode::of(state);
          node.reset();
          if (node.progress == QueryNode::State::kInChild) return ExecReScan(outerPlanState(state));
          node.progress = QueryNode::State::kIdle;
        },
    .MarkPosCustomScan = nullptr,
    .RestrPosCustomScan = nullptr,
    .EstimateDSMCustomScan = nullptr,
    .InitializeDSMCustomScan = nullptr,
    .ReInitializeDSMCustomScan = nullptr,
    .InitializeWorkerCustomScan = nullptr,
    .ShutdownCustomScan = nullptr,
    .ExplainCustomScan = [](CustomScanState* state, List*,
                            ExplainState* explain) { QueryNode::of(state).explain(explain); },
};

}  // namespace

const CustomScanMethods kQueryPlan{kMethods.CustomName, [](CustomScan*) { return make_state<QueryNode>(kMethods); }};

Plan* make_query_plan(Plan* child, PlannedStmt* source, const QueryPlan& details, List* wishes, Query* unplanned) {
  CustomScan* scan = makeNode(CustomScan);
  Plan* plan = &scan->scan.plan;
  scan->methods = &kQueryPlan;
  scan->custom_private = lappend(lappend(lappend(lappend(NIL, pack(details)), source), wishes), unplanned);
  outerPlan(plan) = child;
  plan->plan_rows = child->plan_rows;
  plan->plan_width = child->plan_width;
  plan->plan_node_id = PG_INT16_MAX;
  for (TargetEntry* entry : items<TargetEntry>(child->targetlist)) {
    const auto copy_with = [&](Expr* value) {
      TargetEntry* copy = flatCopyTargetEntry(entry);
      copy->expr = value;
      return copy;
    };
    scan->custom_scan_tlist =
        lappend(scan->custom_scan_tlist, copy_with(&makeVarFromTargetEntry(OUTER_VAR, entry)->xpr));
    // An INSERT insists on a constant for a dropped column.
    plan->targetlist =
        lappend(plan->targetlist,
                copy_with(IsA(entry->expr, Const) ? entry->expr : &makeVarFromTargetEntry(INDEX_VAR, entry)->xpr));
  }
  return plan;
}

}  // namespace millrace
