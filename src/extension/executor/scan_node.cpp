#include "extension/executor/scan_node.h"

#include "extension/executor/engine_scan.h"
#include "extension/executor/leaf.h"
#include "extension/pg/settings.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/rel.h"
}

namespace millrace {
namespace {

// One execution. Rows come in TID order, with those handed back in their places and evaluated only when fetched.
class Execution final : public Recipe {
 public:
  Execution(Leaf& leaf, std::optional<Feed> feed)
      : leaf_(leaf), table_(leaf.start()), late_values_(leaf.node()), memory_(CurrentMemoryContext), feed_(feed) {}

  void start() {
    link_ = settings::enabled ? Link::open() : nullptr;
    ScanRequest request{};
    request.ordered = leaf_.shared_claims == nullptr;
    if (feed_) std::tie(request.join_job, request.join_table) = std::pair(feed_->job, feed_->table);
    for (const Output output : {Output::kJoinTable, Output::kTargetList, Output::kColumns}) {
      if ((output == Output::kJoinTable && !feed_) || (output != Output::kColumns && leaf_.has_backend_quals()))
        continue;
      if (link_ == nullptr || scan_ != nullptr) break;
      output_ = output;
      late_values_ = LateValues(leaf_.node());
      scan_ = EngineScan::begin(*link_, table_, late_values_, *this, request);
    }
    if (scan_ == nullptr) leave_engine();
  }

  void leave_engine() {
    if (link_ != nullptr) std::exchange(link_, nullptr)->close();
    rows_ = {};
  }

  void compile(Compiler& compiler) override {
    const Scope scope{leaf_.plan(), nullptr, 0, nullptr};
    compiler.filter(leaf_.device_quals, &scope);
    columns_ = {};
    if (feed_ && output_ == Output::kJoinTable) return feed_->side->compile_feed(compiler, &scope);
    compiler.builder().start_row(Sink::kRows);
    const auto store = [&](int attribute, Value value) {
      compiler.builder().store(value);
      columns_.add({attribute - 1, value.repr});
    };
    if (output_ == Output::kTargetList) {
      for (TargetEntry* entry : items<TargetEntry>(leaf_.plan()->targetlist))
        store(entry->resno, compiler.compile(entry->expr, &scope, Use::kPassOn));
      return;
    }
    for (int number = -1; (number = bms_next_member(leaf_.attributes, number)) >= 0;) {
      if (!TupleDescAttr(RelationGetDescr(leaf_.relation()), number - 1)->attisdropped)
        store(number, compiler.column(static_cast<AttrNumber>(number), Use::kPassOn));
    }
  }

  TupleTableSlot* next() {
    ResetExprContext(leaf_.node()->ps_ExprContext);
    for (TupleTableSlot* result = nullptr;; result = nullptr) {
      CHECK_FOR_INTERRUPTS();
      if (const Word* row = rows_.next_row(rows_.mark())) {
        result = from_device(row);
      } else if (const uint32_t mark = rows_.mark(); mark != UINT32_MAX) {
        rows_.skip_mark();
        count_filtered(-1);
        if (reader().fetch(rows_.block_at(mark), ChunkRows::line_at(mark))) result = leaf_.evaluate();
      } else if (link_ != nullptr ? reader_ != nullptr && reader_->next_of_blocks() : read_unclaimed()) {
        result = leaf_.evaluate();
      } else if (link_ != nullptr) {
        next_chunk();
      } else {
        return ExecClearTuple(leaf_.scan_slot());
      }
      if (result != nullptr) return result;
    }
  }

 private:
  enum class Output : uint8_t { kJoinTable, kTargetList, kColumns };

  struct Column {
    int index;
    Repr repr;
  };

  HeapReader& reader() {
    if (reader_ == nullptr) reader_ = within(memory_, [&] { return leaf_.make_reader(table_); });
    return *reader_;
  }

  bool read_unclaimed() { return (reader_ != nullptr || table_.claims->any_left()) && reader().next_unclaimed(); }

  // A chunk's rows count as removed until they turn up.
  void count_filtered(double rows) { InstrCountFiltered1(leaf_.node(), rows); }

  void next_chunk() {
    const std::optional<FinishedChunk> chunk = scan_->next();
    if (!chunk) return leave_engine();
    if (chunk->tray == nullptr) {
      rows_ = {};
      return reader().begin_blocks(chunk->first, chunk->count);
    }
    rows_ = ChunkRows(*chunk, columns_.size());
    count_filtered(static_cast<double>(chunk->scanned) - chunk->tray->result.fed);
    if (leaf_.node()->instrument != nullptr) leaf_.node()->instrument->tuplecount += chunk->tray->result.fed;
  }

  TupleTableSlot* from_device(const Word* row) {
    count_filtered(-1);
    TupleTableSlot* slot =
        ExecClearTuple(output_ == Output::kColumns ? leaf_.scan_slot() : leaf_.node()->ps_ResultTupleSlot);
    within(leaf_.node()->ps_ExprContext->ecxt_per_tuple_memory, [&] {
      for (uint32_t i = 0; i < columns_.size(); ++i) {
        const NullableDatum value = decode(row[i + 1], columns_[i].repr, rows_.base());
        slot->tts_values[columns_[i].index] = value.value;
        slot->tts_isnull[columns_[i].index] = value.isnull;
      }
    });
    ExecStoreVirtualTuple(slot);
    // WHERE CURRENT OF looks for a cursor's row in the scan slot.
    if (TTS_EMPTY(leaf_.scan_slot())) ExecStoreVirtualTuple(leaf_.scan_slot());
    leaf_.scan_slot()->tts_tableOid = RelationGetRelid(leaf_.relation());
    ItemPointerSet(&leaf_.scan_slot()->tts_tid, rows_.block_at(row[0]), ChunkRows::line_at(row[0]));
    return output_ == Output::kColumns ? leaf_.evaluate() : slot;
  }

  Leaf& leaf_;
  RoutedTable table_;
  LateValues late_values_;
  MemoryContext memory_;
  std::optional<Feed> feed_;
  Output output_ = Output::kColumns;
  Vec<Column> columns_;
  Link* link_ = nullptr;
  EngineScan* scan_ = nullptr;
  ChunkRows rows_;
  HeapReader* reader_ = nullptr;
};

struct ScanNode {
  Leaf leaf;
  MemoryContext memory;  // of the execution
  Execution* execution;
  std::optional<Feed> feed;

  static ScanNode& of(void* node) { return *static_cast<ScanNode*>(node); }

  void reset() {
    if (execution == nullptr) return;
    std::exchange(execution, nullptr)->leave_engine();
    ExecClearTuple(leaf.scan_slot());
    ExecClearTuple(leaf.node()->ps_ResultTupleSlot);
    MemoryContextReset(memory);
  }
};

void begin(CustomScanState* state, EState* /*estate*/, int /*flags*/) {
  ScanNode& node = ScanNode::of(state);
  node.leaf.begin();
  node.memory = AllocSetContextCreate(CurrentMemoryContext, "MillraceScan", ALLOCSET_DEFAULT_SIZES);
  expect_worker_counters(node.leaf.node());
}

TupleTableSlot* execute(CustomScanState* state) {
  ScanNode& node = ScanNode::of(state);
  if (node.execution == nullptr) {
    within(node.memory, [&] {
      node.execution = make<Execution>(node.leaf, std::exchange(node.feed, std::nullopt));
      node.execution->start();
    });
  }
  return node.execution->next();
}

void end(CustomScanState* state) {
  ScanNode::of(state).reset();
  report_to_leader(&state->ss.ps, Leaf::of(state).counters);
}

void explain(CustomScanState* state, List* ancestors, ExplainState* explain) {
  Leaf::of(state).explain(ancestors, explain);
  explain_counters(&state->ss.ps, Leaf::of(state).counters, explain);
}

constexpr CustomExecMethods kMethods{
    .CustomName = "MillraceScan",
    .BeginCustomScan = begin,
    .ExecCustomScan = execute,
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

void feed_join_table(PlanState* scan, Feed feed) { ScanNode::of(scan).feed = feed; }

}  // namespace millrace
