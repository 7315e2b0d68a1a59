#include "extension/executor/scan_node.h"

#include "extension/executor/engine_scan.h"
#include "extension/executor/leaf.h"
#include "extension/executor/pruning.h"
#include "extension/pg/settings.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/rel.h"
}

namespace millrace {
namespace {

// The engine's part in one execution. Rows come in TID order, with those handed back in their places and evaluated
// only when fetched.
class EngineRows {
 public:
  explicit EngineRows(Leaf& leaf) : leaf_(leaf), late_values_(leaf.node()) {}

  // False if the engine will not do the scan.
  bool start(std::optional<Feed> feed, bool may_stop) {
    ScanRequest request{};
    request.ordered = leaf_.shared_claims == nullptr;
    if (feed) std::tie(request.join_job, request.join_table) = std::pair(feed->job, feed->table);
    for (const Output output : {Output::kJoinTable, Output::kTargetList, Output::kColumns}) {
      if ((output == Output::kJoinTable && !feed) || (output != Output::kColumns && leaf_.has_backend_quals()))
        continue;
      const Recipe recipe = recipe_for(output, feed);
      const Compiled compiled = compile(recipe, late_values_);
      if (compiled.refusal) continue;
      link_ = Link::open();
      if (link_ == nullptr) return false;
      output_ = output;
      outputs_ = recipe.outputs;
      if (output != Output::kJoinTable) columns_ = compiled.layout.columns;
      RoutedTable table = leaf_.for_engine(may_stop);
      // Rows for a join table cost the backend more than the engine, however many they are.
      if (output == Output::kJoinTable && table.rates) table.rates->delivered_byte = table.rates->delivered_row = 0;
      scan_ = make<EngineScan>(*link_, table, late_values_, recipe, compiled, request);
      if (feed) scan_->get_going();
      return true;
    }
    leaf_.remember(Outlook::kFutile);
    return false;
  }

  // Null when the engine has no more to give, though blocks may be left that nobody has claimed.
  TupleTableSlot* next() {
    for (TupleTableSlot* result = nullptr;; result = nullptr) {
      CHECK_FOR_INTERRUPTS();
      if (const Word* row = rows_.next_row(rows_.mark())) {
        result = from_device(row);
      } else if (const uint32_t mark = rows_.mark(); mark != UINT32_MAX) {
        rows_.skip_mark();
        count_filtered(-1);
        result = leaf_.evaluate(leaf_.reader().fetch(rows_.block_at(mark), ChunkRows::line_at(mark)));
      } else if (result = leaf_.next_of_blocks(); result == nullptr && !next_chunk()) {
        return nullptr;
      }
      if (result != nullptr) return result;
    }
  }

  void end() {
    if (link_ == nullptr) return;
    leaf_.remember(scan_->outlook());
    std::exchange(link_, nullptr)->close();
  }

 private:
  enum class Output : uint8_t { kJoinTable, kTargetList, kColumns };

  Recipe recipe_for(Output output, std::optional<Feed> feed) {
    const Plan* plan = &leaf_.plan()->scan.plan;
    const Scope* scope = make<Scope>(Scope{plan, nullptr, 0});
    Recipe recipe{
        .relation = leaf_.relation(), .quals = leaf_.device_quals, .table_scope = scope, .output_scope = scope};
    if (const std::optional<Pruning> pruning = Pruning::of(*leaf_.node()); pruning && !leaf_.has_backend_quals())
      recipe.top = pruning->top_rows(*leaf_.node());
    if (leaf_.planned().wants_stored_form) recipe.use = Use::kAsStored;
    switch (output) {
      case Output::kJoinTable: feed->side->end_in_table(recipe); break;
      case Output::kTargetList: recipe.outputs = expressions_of(plan->targetlist); break;
      case Output::kColumns:
        recipe.outputs = columns_of(leaf_.relation(), leaf_.plan()->scan.scanrelid, leaf_.attributes);
    }
    return recipe;
  }

  // A chunk's rows count as removed until they turn up.
  void count_filtered(double rows) { InstrCountFiltered1(leaf_.node(), rows); }

  bool next_chunk() {
    leaf_.stop();
    rows_ = {};
    const std::optional<FinishedChunk> chunk = scan_->next();
    if (!chunk) return false;
    if (chunk->tray == nullptr) {
      if (!leaf_.release(*chunk)) leaf_.reader().begin_blocks(chunk->first, chunk->count);
      return true;
    }
    rows_ = ChunkRows(*chunk, columns_.size());
    count_filtered(static_cast<double>(chunk->scanned) - chunk->tray->result.fed);
    if (leaf_.node()->instrument != nullptr) leaf_.node()->instrument->tuplecount += chunk->tray->result.fed;
    return true;
  }

  TupleTableSlot* from_device(const Word* row) {
    count_filtered(-1);
    const bool as_stored = output_ == Output::kColumns;
    TupleTableSlot* stored = leaf_.state.ss.ss_ScanTupleSlot = leaf_.virtual_row;
    TupleTableSlot* slot = ExecClearTuple(as_stored ? stored : leaf_.node()->ps_ResultTupleSlot);
    within(leaf_.node()->ps_ExprContext->ecxt_per_tuple_memory, [&] {
      for (uint32_t i = 0; i < columns_.size(); ++i) {
        const NullableDatum value = decode(row[i + 1], columns_[i], rows_.base());
        const uint32_t index = as_stored ? items<Var>(outputs_)[i]->varattno - 1 : i;
        slot->tts_values[index] = value.value;
        slot->tts_isnull[index] = value.isnull;
      }
    });
    ExecStoreVirtualTuple(slot);
    // WHERE CURRENT OF looks for a cursor's row in the scan slot.
    if (TTS_EMPTY(stored)) ExecStoreVirtualTuple(stored);
    // For each row, since an INSERT that is given this very slot writes its own table there.
    stored->tts_tableOid = RelationGetRelid(leaf_.relation());
    ItemPointerSet(&stored->tts_tid, rows_.block_at(row[0]), ChunkRows::line_at(row[0]));
    return as_stored ? leaf_.evaluate(stored) : slot;
  }

  Leaf& leaf_;
  LateValues late_values_;
  Output output_ = Output::kColumns;
  List* outputs_ = NIL;
  Vec<Repr> columns_;
  Link* link_ = nullptr;
  EngineScan* scan_ = nullptr;
  ChunkRows rows_;
};

struct ScanNode {
  // An execution passes through these in order, and may skip any.
  enum class State : uint8_t {
    kIdle,
    kHeadStart,  // PostgreSQL scans, until that has cost enough to repay a call of the engine
    kInEngine,
    kInBackend,  // PostgreSQL scans whatever is left
  };

  Leaf leaf;
  State state;
  BlockNumber head_start;  // what is left of it
  MemoryContext memory;    // of `engine`
  EngineRows* engine;

  static ScanNode& of(void* node) { return *static_cast<ScanNode*>(node); }

  TupleTableSlot* next() {
    ResetExprContext(leaf.node()->ps_ExprContext);
    for (;;) {
      if (TupleTableSlot* row = state == State::kInEngine ? engine->next() : leaf.next_of_blocks()) return row;
      if (!advance()) return ExecClearTuple(leaf.virtual_row);
    }
  }

  void begin_execution(std::optional<Feed> feed) {
    Assert(state == State::kIdle);
    head_start = feed ? 0 : leaf.head_start(node_plan(leaf.plan()->custom_private));
    leaf.start(head_start > 0);
    state = head_start > 0 ? State::kHeadStart : call_engine(feed, false);
  }

  // False at the end of the table.
  bool advance() {
    switch (state) {
      case State::kIdle: begin_execution(std::nullopt); return true;
      case State::kHeadStart:
        if (!leaf.claims().any_left()) return false;
        if (head_start > 0) {
          head_start -= leaf.claim_for_reader(head_start);
        } else {
          state = call_engine(std::nullopt, true);
        }
        return true;
      case State::kInEngine:
        engine->end();
        state = State::kInBackend;
        return true;
      case State::kInBackend: return leaf.claim_for_reader() > 0;
    }
    pg_unreachable();
  }

  State call_engine(std::optional<Feed> feed, bool may_stop) {
    if (!settings::enabled || (!feed && leaf.planned().only_feeds) || !leaf.is_promising()) return State::kInBackend;
    if (memory == nullptr)
      memory = AllocSetContextCreate(leaf.node()->state->es_query_cxt, "MillraceScan", ALLOCSET_DEFAULT_SIZES);
    return within(memory, [&] {
      engine = make<EngineRows>(leaf);
      return engine->start(feed, may_stop) ? State::kInEngine : State::kInBackend;
    });
  }

  void reset() {
    state = State::kIdle;
    leaf.stop();
    if (engine == nullptr) return;
    std::exchange(engine, nullptr)->end();
    ExecClearTuple(leaf.node()->ps_ResultTupleSlot);
    MemoryContextReset(memory);
  }
};

void begin(CustomScanState* state, EState* /*estate*/, int /*flags*/) {
  Leaf::of(state).begin();
  expect_worker_counters(&state->ss.ps);
}

void end(CustomScanState* state) {
  ScanNode::of(state).reset();
  Leaf::of(state).end();
  report_to_leader(&state->ss.ps, Leaf::of(state).counters);
}

void explain(CustomScanState* state, List* ancestors, ExplainState* explain) {
  Leaf::of(state).explain(ancestors, explain);
  explain_counters(&state->ss.ps, Leaf::of(state).counters_so_far(), explain);
}

constexpr CustomExecMethods kMethods{
    .CustomName = "MillraceScan",
    .BeginCustomScan = begin,
    .ExecCustomScan = [](CustomScanState* state) { return ScanNode::of(state).next(); },
    .EndCustomScan = end,
    .ReScanCustomScan = [](CustomScanState* state) { ScanNode::of(state).reset(); },
    .MarkPosCustomScan = nullptr,
    .RestrPosCustomScan = nullptr,
    .EstimateDSMCustomScan = Leaf::estimate_shared,
    .InitializeDSMCustomScan = Leaf::initialize_shared,
    .ReInitializeDSMCustomScan = Leaf::initialize_shared,
    .InitializeWorkerCustomScan = Leaf::attach_shared,
    .ShutdownCustomScan = nullptr,
    .ExplainCustomScan = explain,
};

}  // namespace

const CustomScanMethods kScanPlan{kMethods.CustomName, [](CustomScan*) { return make_state<ScanNode>(kMethods); }};

void feed_join_table(PlanState* scan, Feed feed) {
  // ExecProcNode() would restart it, when some of its rows were in the table already.
  if (scan->chgParam != nullptr) ExecReScan(scan);
  ScanNode::of(scan).begin_execution(feed);
}

}  // namespace millrace
