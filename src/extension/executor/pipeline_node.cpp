// MillraceJoin and MillraceAggregate. Each participant scans the sources in the engine, as part of one job, and then
// runs the fallback once over what the engine left to it.

#include "extension/executor/engine_job.h"
#include "extension/executor/group_sorter.h"
#include "extension/executor/jit.h"

extern "C" {
#include "executor/executor.h"
#include "jit/jit.h"
}

namespace millrace {
namespace {

class Execution {
 public:
  Execution(CustomScanState& node, const Fallback& fallback, Meeting* meeting)
      : node_(node),
        planned_(node_plan(castNode(CustomScan, node.ss.ps.plan)->custom_private)),
        fallback_(fallback),
        meeting_(meeting),
        memory_(CurrentMemoryContext),
        grouping_(planned_.keeps_groups_together ? Grouping::kUndecided : Grouping::kAsTheyCome) {}

  void start() {
    sources_ = fallback_.call_roll();
    if (!sources_.empty() && !fallback_.aggregates()) head_start_.blocks = sources_[0]->leaf.head_start(planned_);
    const bool in_backend = head_start_.blocks > 0;
    for (Source* source : sources_) {
      source->leaf.start(in_backend && source == sources_[0]);
      source->leftovers = &leftovers_;
      source->head_start = in_backend ? &head_start_ : nullptr;
    }
    if (!in_backend) return call_engine(false);
    within(node_.ss.ps.state->es_query_cxt, [&] { fallback_.rewind_inputs(); });
    state_ = State::kHeadStart;
  }

  void end() {
    if (engine_ != nullptr) engine_->end();
    leftovers_.end();
    if (sorter_ != nullptr) sorter_->end();
    for (Source* source : sources_) {
      source->leaf.stop();
      source->leftovers = nullptr;
      source->pieces_left = 0;
      source->rows = {};
    }
  }

  // Fills the node's scan slot.
  bool next() {
    if (grouping_ == Grouping::kSorted) return take(sorter_->next());
    if (!next_as_it_comes()) return false;
    if (grouping_ == Grouping::kAsTheyCome) return true;
    grouping_ = engine_->has_whole_groups() ? Grouping::kAsTheyCome : Grouping::kSorted;
    if (grouping_ == Grouping::kAsTheyCome) return true;
    sort_groups();
    return take(sorter_->next());
  }

 private:
  // An execution passes through these in order, and may skip any.
  enum class State : uint8_t {
    kHeadStart,  // the fallback runs, until that has cost enough to repay a call of the engine
    kInEngine,
    kInFallback,
    kEnded,
  };

  // How the partial states of a group stay together, if they must. The first row decides.
  enum class Grouping : uint8_t { kUndecided, kAsTheyCome, kSorted };

  void call_engine(bool may_stop) {
    within(memory_, [&] {
      engine_ = make<EngineJob>(node_.ss.ps, fallback_, sources_, may_stop);
      engine_->start(meeting_);
    });
    state_ = State::kInEngine;
  }

  void end_head_start() {
    state_ = State::kEnded;
    if (!head_start_.was_too_short) return;
    for (Source* source : sources_) {
      source->leaf.stop();
      source->head_start = nullptr;
    }
    fallback_.rescan(nullptr);
    call_engine(true);
  }

  bool next_as_it_comes() {
    ResetExprContext(node_.ss.ps.ps_ExprContext);
    for (;;) {
      switch (state_) {
        case State::kHeadStart:
          if (take(ExecProcNode(fallback_.root()))) return true;
          end_head_start();
          break;
        case State::kInEngine:
          if (engine_->next(ExecClearTuple(node_.ss.ss_ScanTupleSlot))) return true;
          state_ = std::ranges::any_of(sources_, &Source::has_work_left) ? State::kInFallback : State::kEnded;
          if (state_ == State::kInFallback) fallback_.rewind_inputs();
          break;
        case State::kInFallback: return take(ExecProcNode(fallback_.root()));
        case State::kEnded: return take(nullptr);
      }
    }
  }

  // The scan slot holds the first of them.
  void sort_groups() {
    TupleTableSlot* slot = node_.ss.ss_ScanTupleSlot;
    sorter_ = within(memory_,
                     [&] { return make<GroupSorter>(slot->tts_tupleDescriptor, fallback_.root()->plan->targetlist); });
    do {
      sorter_->put(slot);
    } while (next_as_it_comes());
    sorter_->sort();
  }

  bool take(TupleTableSlot* row) {
    TupleTableSlot* slot = ExecClearTuple(node_.ss.ss_ScanTupleSlot);
    if (TupIsNull(row)) return false;
    slot_getallattrs(row);
    std::copy_n(row->tts_values, slot->tts_tupleDescriptor->natts, slot->tts_values);
    std::copy_n(row->tts_isnull, slot->tts_tupleDescriptor->natts, slot->tts_isnull);
    return true;
  }

  CustomScanState& node_;
  const NodePlan& planned_;
  const Fallback& fallback_;
  Meeting* meeting_;
  MemoryContext memory_;
  Vec<Source*> sources_;
  Leftovers leftovers_;

  State state_ = State::kEnded;
  HeadStart head_start_{};
  EngineJob* engine_ = nullptr;
  Grouping grouping_;
  GroupSorter* sorter_ = nullptr;
};

struct PipelineNode {
  CustomScanState state;
  Fallback* fallback;
  Meeting* meeting;
  MemoryContext memory;  // of the execution
  Execution* execution;

  static PipelineNode& of(void* node) { return *static_cast<PipelineNode*>(node); }

  void reset() {
    if (execution == nullptr) return;
    std::exchange(execution, nullptr)->end();
    ExecClearTuple(state.ss.ss_ScanTupleSlot);
    MemoryContextReset(memory);
  }

  Counters counters() const {
    Counters total{};
    for (const Source* source : fallback->all_sources()) total += source->leaf.counters_so_far();
    return total;
  }
};

// Of a fallback, only the inner sides are expected to run. A plain scan has little to compile, and one of ours
// nothing.
bool has_dear_inner_side(const Plan* plan) {
  for (; plan != nullptr; plan = outerPlan(plan)) {
    const Plan* inner = IsA(plan, HashJoin) ? outerPlan(innerPlan(plan)) : nullptr;
    if (inner != nullptr && !IsA(inner, CustomScan) && !IsA(inner, SeqScan) && inner->total_cost > jit_above_cost)
      return true;
  }
  return false;
}

void begin(CustomScanState* state, EState* estate, int flags) {
  PipelineNode& node = PipelineNode::of(state);
  Plan* plan = items<Plan>(castNode(CustomScan, state->ss.ps.plan)->custom_plans)[0];
  node.fallback = with_jit_if(has_dear_inner_side(plan), estate,
                              [&] { return make<Fallback>(start_in_reserve(plan, estate, flags)); });
  state->custom_ps = lappend(NIL, node.fallback->root());
  node.memory = AllocSetContextCreate(CurrentMemoryContext, "MillracePipeline", ALLOCSET_DEFAULT_SIZES);
  expect_worker_counters(&state->ss.ps);
}

TupleTableSlot* execute(CustomScanState* state) {
  PipelineNode& node = PipelineNode::of(state);
  if (node.execution == nullptr) {
    within(node.memory, [&] {
      node.execution = make<Execution>(*state, *node.fallback, node.meeting);
      node.execution->start();
    });
  }
  if (!node.execution->next()) return nullptr;
  state->ss.ps.ps_ExprContext->ecxt_scantuple = ExecStoreVirtualTuple(state->ss.ss_ScanTupleSlot);
  return state->ss.ps.ps_ProjInfo != nullptr ? ExecProject(state->ss.ps.ps_ProjInfo) : state->ss.ss_ScanTupleSlot;
}

void end(CustomScanState* state) {
  PipelineNode& node = PipelineNode::of(state);
  node.reset();
  report_to_leader(&state->ss.ps, node.counters());
  ExecEndNode(node.fallback->root());
}

void rescan(CustomScanState* state) {
  PipelineNode::of(state).reset();
  PipelineNode::of(state).fallback->rescan(state->ss.ps.chgParam);
}

void initialize_meeting(CustomScanState* state, ParallelContext* /*context*/, void* shared) {
  ConditionVariableInit(&(PipelineNode::of(state).meeting = new (shared) Meeting())->decided);
}

constexpr CustomExecMethods kMethods{
    .CustomName = "MillracePipeline",
    .BeginCustomScan = begin,
    .ExecCustomScan = execute,
    .EndCustomScan = end,
    .ReScanCustomScan = rescan,
    .MarkPosCustomScan = nullptr,
    .RestrPosCustomScan = nullptr,
    .EstimateDSMCustomScan = [](CustomScanState*, ParallelContext*) { return sizeof(Meeting); },
    .InitializeDSMCustomScan = initialize_meeting,
    .ReInitializeDSMCustomScan = initialize_meeting,
    .InitializeWorkerCustomScan = [](CustomScanState* state, shm_toc*,
                                     void* shared) { PipelineNode::of(state).meeting = static_cast<Meeting*>(shared); },
    .ShutdownCustomScan = nullptr,
    .ExplainCustomScan =
        [](CustomScanState* state, List*, ExplainState* explain) {
          explain_counters(&state->ss.ps, PipelineNode::of(state).counters(), explain);
        },
};

Node* create(CustomScan* /*plan*/) { return make_state<PipelineNode>(kMethods); }

}  // namespace

const CustomScanMethods kJoinPlan{"MillraceJoin", create};
const CustomScanMethods kAggregatePlan{"MillraceAggregate", create};

}  // namespace millrace
