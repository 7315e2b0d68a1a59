#include "extension/executor/source_node.h"

extern "C" {
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
}

namespace millrace {

void Leftovers::add(Piece piece) {
  if (store_ == nullptr) {
    store_ = tuplestore_begin_heap(false, false, work_mem);
    TupleDesc description = CreateTemplateTupleDesc(2);
    TupleDescInitBuiltinEntry(description, 1, "tid", INT8OID, -1, 0);
    TupleDescInitBuiltinEntry(description, 2, "blocks_or_bits", INT8OID, -1, 0);
    slot_ = MakeSingleTupleTableSlot(description, &TTSOpsMinimalTuple);
  }
  Datum values[] = {Int64GetDatum(int64{piece.block} << 16 | piece.line), UInt64GetDatum(piece.blocks_or_bits)};
  bool nulls[] = {false, false};
  tuplestore_putvalues(store_, slot_->tts_tupleDescriptor, values, nulls);
}

Leftovers::Piece Leftovers::take() {
  if (!tuplestore_gettupleslot(store_, true, false, slot_)) elog(ERROR, "pg_millrace lost a row that was handed back");
  slot_getallattrs(slot_);
  const int64 tid = DatumGetInt64(slot_->tts_values[0]);
  return {static_cast<BlockNumber>(tid >> 16), static_cast<OffsetNumber>(tid), DatumGetUInt64(slot_->tts_values[1])};
}

void Leftovers::end() {
  if (store_ != nullptr) tuplestore_end(std::exchange(store_, nullptr));
}

namespace {

// False if there is nothing more to read.
bool begin_more(Source& source) {
  if (source.pieces_left > 0) {
    --source.pieces_left;
    const Leftovers::Piece piece = source.leftovers->take();
    if (piece.line == 0) {
      source.leaf.reader().begin_blocks(piece.block, piece.blocks_or_bits);
    } else {
      source.rows = piece;
    }
    return true;
  }
  HeadStart* head_start = source.head_start;
  if (head_start == nullptr) return source.leaf.claim_for_reader() > 0;
  const uint32_t claimed = source.leaf.claim_for_reader(head_start->blocks);
  head_start->blocks -= claimed;
  head_start->was_too_short |= claimed == 0 && source.has_work_left();
  return claimed > 0;
}

TupleTableSlot* execute(CustomScanState* state) {
  Source& source = Source::of(state);
  Leaf& leaf = source.leaf;
  if (source.roll != nullptr) {
    source.roll->add(&source);
    return nullptr;
  }
  if (source.leftovers == nullptr) elog(ERROR, "a source of pg_millrace was read that its pipeline had pruned");
  ResetExprContext(state->ss.ps.ps_ExprContext);
  do {
    if (TupleTableSlot* result = leaf.next_of_blocks()) return result;
    for (uint64_t& bits = source.rows.blocks_or_bits; bits != 0;) {
      CHECK_FOR_INTERRUPTS();
      const OffsetNumber line = source.rows.line + std::countr_zero(std::exchange(bits, bits & (bits - 1)));
      if (TupleTableSlot* result = leaf.evaluate(leaf.reader().fetch(source.rows.block, line))) return result;
    }
  } while (begin_more(source));
  leaf.stop();
  return nullptr;
}

// The pipeline begins and ends each execution.
constexpr CustomExecMethods kMethods{
    .CustomName = "MillraceSource",
    .BeginCustomScan = [](CustomScanState* state, EState*, int) { Leaf::of(state).begin(); },
    .ExecCustomScan = execute,
    .EndCustomScan = [](CustomScanState* state) { Leaf::of(state).end(); },
    .ReScanCustomScan = [](CustomScanState*) {},
    .MarkPosCustomScan = nullptr,
    .RestrPosCustomScan = nullptr,
    .EstimateDSMCustomScan = Leaf::estimate_shared,
    .InitializeDSMCustomScan = Leaf::initialize_shared,
    .ReInitializeDSMCustomScan = Leaf::initialize_shared,
    .InitializeWorkerCustomScan = Leaf::attach_shared,
    .ShutdownCustomScan = nullptr,
    .ExplainCustomScan = [](CustomScanState* state, List* ancestors,
                            ExplainState* explain) { Leaf::of(state).explain(ancestors, explain); },
};

}  // namespace

const CustomScanMethods kSourcePlan{kMethods.CustomName, [](CustomScan*) { return make_state<Source>(kMethods); }};

}  // namespace millrace
