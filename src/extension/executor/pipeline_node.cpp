// MillraceJoin and MillraceAggregate. Each participant scans the sources in the engine, as part of one job, and then
// runs the fallback once over what the engine left to it.

#include "extension/executor/engine_scan.h"
#include "extension/executor/fallback.h"
#include "extension/executor/group_sorter.h"
#include "extension/pg/settings.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/condition_variable.h"
#include "utils/memutils.h"
}

namespace millrace {
namespace {

// The first participant opens the job and builds its join tables. The others wait for its word.
struct Meeting {
  static constexpr uint64_t kUndecided = 0;
  static constexpr uint64_t kNoJob = UINT64_MAX;

  std::atomic<bool> taken;
  std::atomic<uint64_t> job;
  ConditionVariable decided;
};

class Execution final : public Recipe {
 public:
  Execution(CustomScanState& node, const Fallback& fallback, Meeting* meeting)
      : node_(node),
        fallback_(fallback),
        meeting_(meeting),
        memory_(CurrentMemoryContext),
        late_values_(&node.ss.ps),
        source_memory_(AllocSetContextCreate(memory_, "MillraceSource", ALLOCSET_DEFAULT_SIZES)) {}

  void start() {
    sources_ = fallback_.call_roll();
    for (Source* source : sources_) {
      source->table = source->leaf.start();
      source->leftovers = &leftovers_;
      source->memory = memory_;
    }
    if (!sources_.empty() && settings::enabled && fallback_.is_understood() && compiles()) link_ = Link::open();
    if (!join_job()) leave_engine();
  }

  void end() {
    leave_engine();
    leftovers_.end();
    if (sorter_ != nullptr) sorter_->end();
    for (Source* source : sources_) {
      ExecClearTuple(source->leaf.scan_slot());
      source->leftover_count = 0;
      source->memory = nullptr;
      source->reader = nullptr;
    }
  }

  void compile(Compiler& compiler) override {
    PipelineOutput same_as_the_first;
    fallback_.compile(compiler, *sources_[current_], same_as_the_first);
  }

  // Fills the node's scan slot.
  bool next() {
    if (sorter_ == nullptr) {
      const bool found = next_as_it_comes();
      if (!found || !std::exchange(must_be_adjacent_, false) || groups_are_whole_) return found;
      sort_groups();
    }
    return take(sorter_->next());
  }

 private:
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

  // Whether the groups that are about to be drained are all there are, each with one partial state.
  bool has_whole_groups() {
    return !output_.groups.has_hidden_keys() && std::ranges::none_of(sources_, &Source::has_work_left) &&
           link_->call(Verb::kCountGroupTables).value <= 1;
  }

  bool next_as_it_comes() {
    ResetExprContext(node_.ss.ps.ps_ExprContext);
    TupleTableSlot* slot = ExecClearTuple(node_.ss.ss_ScanTupleSlot);
    while (link_ != nullptr) {
      CHECK_FOR_INTERRUPTS();
      if (within(node_.ss.ps.ps_ExprContext->ecxt_per_tuple_memory, [&] { return decode_next(slot); })) return true;
      within(memory_, [&] { advance(); });
    }
    if (!needs_fallback_) {
      needs_fallback_ = std::ranges::any_of(sources_, &Source::has_work_left);
      if (*needs_fallback_) fallback_.rewind_inputs();
    }
    return *needs_fallback_ && take(ExecProcNode(fallback_.root()));
  }

  bool take(TupleTableSlot* row) {
    TupleTableSlot* slot = ExecClearTuple(node_.ss.ss_ScanTupleSlot);
    if (TupIsNull(row)) return false;
    slot_getallattrs(row);
    std::copy_n(row->tts_values, slot->tts_tupleDescriptor->natts, slot->tts_values);
    std::copy_n(row->tts_isnull, slot->tts_tupleDescriptor->natts, slot->tts_isnull);
    return true;
  }

  // Also settles the shapes of the join tables and of the output, which are the same for all sources.
  bool compiles() {
    for (uint32_t i = 0; i < sources_.size(); ++i) {
      const bool fits = within(i == 0 ? memory_ : source_memory_, [&] {
        Compiler compiler(late_values_, sources_[i]->leaf.relation());
        PipelineOutput other;
        fallback_.compile(compiler, *sources_[i], i == 0 ? output_ : other);
        const Program* program = compiler.finish();
        if (program != nullptr) group_words_ = program->group.key_count + state_words(program->group);
        return program != nullptr;
      });
      MemoryContextReset(source_memory_);
      if (!fits) return false;
    }
    return true;
  }

  uint64_t open_job() {
    if (link_ == nullptr) return Meeting::kNoJob;
    const std::span joins = fallback_.joins();
    JobRequest& request = link_->control().job;
    request.memory = uint64_t{1024} * settings::work_mem;
    request.expected_groups = static_cast<uint64_t>(std::min(fallback_.root()->plan->plan_rows, 1e12));
    request.join_count = joins.size();
    std::ranges::transform(joins, request.joins, &InnerSide::shape);
    const uint64_t job = link_->call(Verb::kOpenJob).value;
    for (uint32_t i = 0; i < joins.size(); ++i) {
      // Other nodes expect to run in the query's own memory.
      const std::optional<uint64_t> rows = within(
          node_.ss.ps.state->es_query_cxt, [&] { return joins[i].build(*link_, job, i, node_.ss.ps.ps_ExprContext); });
      if (!rows) return Meeting::kNoJob;
      if (*rows == 0 && joins[i].needs_match()) {
        for (const Source* source : sources_) source->table.claims->skip_the_rest();
      }
    }
    return job;
  }

  // A participant without a job scans in the backend, which mixes freely with what the others do.
  bool join_job() {
    if (meeting_ == nullptr) return open_job() != Meeting::kNoJob;
    if (!meeting_->taken.exchange(true)) {
      meeting_->job = open_job();
      ConditionVariableBroadcast(&meeting_->decided);
      return meeting_->job != Meeting::kNoJob;
    }
    while (meeting_->job == Meeting::kUndecided)
      ConditionVariableSleep(&meeting_->decided, compat::wait_event_for_engine());
    ConditionVariableCancelSleep();
    return link_ != nullptr && meeting_->job != Meeting::kNoJob &&
           link_->call(Verb::kAttach, 0, meeting_->job).status == Status::kOk;
  }

  void leave_engine() {
    if (link_ != nullptr) std::exchange(link_, nullptr)->close();
  }

  bool decode_next(TupleTableSlot* slot) {
    if (groups_left_ > 0) {
      --groups_left_;
      output_.groups.decode(std::exchange(group_, group_ + group_words_), link_->control().data, slot);
      return true;
    }
    const Word* row = rows_.next_row();
    for (uint32_t i = 0; row != nullptr && i < output_.columns.size(); ++i) {
      const NullableDatum value = decode(row[i + 1], output_.columns[i], rows_.base());
      slot->tts_values[i] = value.value;
      slot->tts_isnull[i] = value.isnull;
    }
    return row != nullptr;
  }

  // One step towards more output, or leaves the engine.
  void advance() {
    rows_ = {};
    if (draining_) {
      groups_left_ = link_->call(Verb::kDrain).value;
      group_ = as<const Word>(link_->control().data);
      draining_ = groups_left_ > 0;
    } else if (current_ < sources_.size()) {
      next_chunk(*sources_[current_]);
    } else if (fallback_.aggregates() && !std::exchange(has_left_, true)) {
      draining_ = link_->call(Verb::kLeave).value != 0;
      groups_are_whole_ = must_be_adjacent_ && has_whole_groups();
    } else {
      leave_engine();
    }
  }

  void begin_scan(const Source& source) {
    scan_ = within(source_memory_, [&] { return EngineScan::begin(*link_, source.table, late_values_, *this); });
    if (scan_ == nullptr || fallback_.joins().empty()) return;
    double matches = 0;
    for (const InnerSide& join : fallback_.joins()) matches = std::max(matches, join.plan()->join.plan.plan_rows);
    const double row_bytes =
        fallback_.aggregates() ? 0 : static_cast<double>((output_.columns.size() + 1) * sizeof(Word));
    const double blocks = std::max({source.table.claims->block_count, source.table.family_blocks, 1U});
    scan_->avoid_handing_back(fallback_.root()->plan->plan_rows * row_bytes / blocks, matches / blocks);
  }

  void next_chunk(Source& source) {
    if (scan_ == nullptr) begin_scan(source);
    const std::optional<FinishedChunk> chunk = scan_ != nullptr ? scan_->next() : std::nullopt;
    const auto leave = [&](BlockNumber block, OffsetNumber line) {
      leftovers_.add(block, line);
      ++source.leftover_count;
    };
    if (!chunk) {
      scan_ = nullptr;
      MemoryContextReset(source_memory_);
      ++current_;
    } else if (chunk->tray == nullptr) {
      for (uint32_t i = 0; i < chunk->count; ++i) leave(chunk->first + i, 0);
    } else {
      draining_ = chunk->tray->result.drain;
      rows_ = ChunkRows(*chunk, output_.columns.size());
      for (; rows_.mark() != UINT32_MAX; rows_.skip_mark())
        leave(rows_.block_at(rows_.mark()), ChunkRows::line_at(rows_.mark()));
    }
  }

  CustomScanState& node_;
  const Fallback& fallback_;
  Meeting* meeting_;
  MemoryContext memory_;
  LateValues late_values_;
  MemoryContext source_memory_;
  Leftovers leftovers_;
  Vec<Source*> sources_;
  PipelineOutput output_;
  uint32_t group_words_ = 0;

  Link* link_ = nullptr;
  uint32_t current_ = 0;
  EngineScan* scan_ = nullptr;
  ChunkRows rows_;
  bool draining_ = false;
  const Word* group_ = nullptr;
  uint64_t groups_left_ = 0;
  bool has_left_ = false;
  std::optional<bool> needs_fallback_;

  bool must_be_adjacent_ = as<CustomScan>(node_.ss.ps.plan)->custom_private != NIL;  // until the first row settles how
  bool groups_are_whole_ = false;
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
    for (const Source* source : fallback->all_sources()) total += source->leaf.counters;
    return total;
  }
};

void begin(CustomScanState* state, EState* estate, int flags) {
  PipelineNode& node = PipelineNode::of(state);
  PlanState* root = ExecInitNode(items<Plan>(as<CustomScan>(state->ss.ps.plan)->custom_plans)[0], estate, flags);
  state->custom_ps = lappend(NIL, root);
  node.fallback = make<Fallback>(root);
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
