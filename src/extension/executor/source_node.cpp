#include "extension/executor/source_node.h"

extern "C" {
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
}

namespace millrace {

Leftovers::Leftovers() : store_(tuplestore_begin_heap(false, false, work_mem)) {
  TupleDesc description = CreateTemplateTupleDesc(1);
  TupleDescInitBuiltinEntry(description, 1, "tid", INT8OID, -1, 0);
  slot_ = MakeSingleTupleTableSlot(description, &TTSOpsMinimalTuple);
}

void Leftovers::add(BlockNumber block, OffsetNumber line) {
  Datum value = Int64GetDatum(int64{block} << 16 | line);
  bool is_null = false;
  tuplestore_putvalues(store_, slot_->tts_tupleDescriptor, &value, &is_null);
}

std::pair<BlockNumber, OffsetNumber> Leftovers::take() {
  if (!tuplestore_gettupleslot(store_, true, false, slot_)) elog(ERROR, "pg_millrace lost a row that was handed back");
  bool is_null = false;
  const int64 value = DatumGetInt64(slot_getattr(slot_, 1, &is_null));
  return {value >> 16, value & 0xFFFF};
}

namespace {

bool next_row(Source& source) {
  while (!source.reader->next_of_blocks()) {
    if (source.leftover_count == 0) return source.reader->next_unclaimed();
    --source.leftover_count;
    const auto [block, line] = source.leftovers->take();
    if (line == 0) {
      source.reader->begin_blocks(block, 1);
    } else if (source.reader->fetch(block, line)) {
      break;
    }
  }
  return true;
}

TupleTableSlot* execute(CustomScanState* state) {
  Source& source = Source::of(state);
  if (source.roll != nullptr) {
    source.roll->add(&source);
    return nullptr;
  }
  if (source.memory == nullptr) elog(ERROR, "a source of pg_millrace was read that its pipeline had pruned");
  if (source.reader == nullptr) {
    if (!source.has_work_left()) return nullptr;
    source.reader = within(source.memory, [&] { return source.leaf.make_reader(source.table); });
  }
  ResetExprContext(state->ss.ps.ps_ExprContext);
  while (next_row(source)) {
    if (TupleTableSlot* result = source.leaf.evaluate()) return result;
    CHECK_FOR_INTERRUPTS();
  }
  return nullptr;
}

// The pipeline begins and ends each execution.
constexpr CustomExecMethods kMethods{
    .CustomName = "MillraceSource",
    .BeginCustomScan = [](CustomScanState* state, EState*, int) { Leaf::of(state).begin(); },
    .ExecCustomScan = execute,
    .EndCustomScan = [](CustomScanState*) {},
    .ReScanCustomScan = [](CustomScanState*) {},
    .MarkPosCustomScan = nullptr,
    .RestrPosCustomScan = nullptr,
    .EstimateDSMCustomScan = Leaf::estimate_shared,
    .InitializeDSMCustomScan = Leaf::initialize_shared,
    .ReInitializeDSMCustomScan = Leaf::initialize_shared,
    .InitializeWorkerCustomScan = Leaf::attach_shared,
    .ShutdownCustomScan = nullptr,
    .ExplainCustomScan = nullptr,
};

}  // namespace

const CustomScanMethods kSourcePlan{kMethods.CustomName, [](CustomScan*) { return make_state<Source>(kMethods); }};

}  // namespace millrace
