#include "extension/executor/leaf.h"

#include "extension/executor/jit.h"
#include "extension/pg/settings.h"
#include "extension/stats/history.h"
#include "extension/stats/short_scans.h"
#include "extension/stats/totals.h"

extern "C" {
#include "access/sysattr.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/predicate.h"
#include "utils/plancache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
}

namespace millrace {
namespace {

// Null unless every target is a user's column.
int* columns_picked_by(const List* targets) {
  int* picked = palloc_array(int, list_length(targets));
  for (const TargetEntry* target : items<TargetEntry>(targets)) {
    if (!IsA(target->expr, Var) || castNode(Var, target->expr)->varattno <= 0) return nullptr;
    picked[target->resno - 1] = castNode(Var, target->expr)->varattno - 1;
  }
  return picked;
}

// Under an aggregate, PostgreSQL's own scan does not project at all. A custom scan must, so it has to be quick.
TupleTableSlot* pick_columns(const TupleTableSlot* row, const int* picked, TupleTableSlot* result) {
  ExecClearTuple(result);
  const int count = result->tts_tupleDescriptor->natts;
  for (int i = 0; i < count; ++i) {
    result->tts_values[i] = row->tts_values[picked[i]];
    result->tts_isnull[i] = row->tts_isnull[picked[i]];
  }
  return ExecStoreVirtualTuple(result);
}

}  // namespace

Bitmapset* attributes_read(Node* expressions, Index relation, int attribute_count) {
  Bitmapset* shifted = nullptr;
  pull_varattnos(expressions, relation, &shifted);
  if (bms_is_member(-FirstLowInvalidHeapAttributeNumber, shifted)) return bms_add_range(nullptr, 1, attribute_count);
  Bitmapset* attributes = nullptr;
  for (int member = -FirstLowInvalidHeapAttributeNumber; (member = bms_next_member(shifted, member)) >= 0;) {
    attributes = bms_add_member(attributes, member + FirstLowInvalidHeapAttributeNumber);
  }
  return attributes;
}

List* columns_of(Relation relation, Index index, const Bitmapset* attributes) {
  List* columns = NIL;
  for (int number = -1; (number = bms_next_member(attributes, number)) >= 0;) {
    const FormData_pg_attribute* stored = TupleDescAttr(RelationGetDescr(relation), number - 1);
    if (stored->attisdropped) continue;
    columns = lappend(columns, makeVar(static_cast<int>(index), stored->attnum, stored->atttypid, stored->atttypmod,
                                       stored->attcollation, 0));
  }
  return columns;
}

void Leaf::begin() {
  List* quals = plan()->custom_exprs;
  const List* numbers = static_cast<const List*>(lthird(plan()->custom_private));
  for (int i = 0; i < list_length(numbers); ++i)
    device_quals = lappend(device_quals, list_nth(quals, list_nth_int(numbers, i)));
  const int count = RelationGetNumberOfAttributes(relation());
  const Bitmapset* outputs = attributes_read(as_node(plan()->scan.plan.targetlist), plan()->scan.scanrelid, count);
  projected = std::max(bms_prev_member(outputs, -1), 0);
  attributes = bms_add_members(attributes_read(as_node(quals), plan()->scan.scanrelid, count), outputs);
  picked = columns_picked_by(plan()->scan.plan.targetlist);
  virtual_row = state.ss.ss_ScanTupleSlot;
  std::fill_n(virtual_row->tts_isnull, count, true);

  // A row is the engine's, in a virtual slot, or the heap's own, which is taken apart only as far as it is needed.
  node()->scanopsfixed = false;
  if (node()->ps_ProjInfo == nullptr) node()->resultopsfixed = false;
  node()->qual = with_jit_if(has_backend_quals(), node()->state, [&] { return ExecInitQual(quals, node()); });
}

void Leaf::start(bool in_backend) {
  PredicateLockRelation(relation(), node()->state->es_snapshot);
  pgstat_count_heap_scan(relation());
  if (!std::exchange(is_in_totals, true))
    within(node()->state->es_query_cxt, [&] { count_in_totals(RelationGetRelid(relation()), counters); });
  // Until the engine takes it on.
  ++counters.fallback_scans;
  if (shared_claims != nullptr) return;
  own_claims.block_count = in_backend ? reader().restart() : RelationGetNumberOfBlocks(relation());
  own_claims.next.store(0, std::memory_order_relaxed);
}

void Leaf::stop() {
  state.ss.ss_ScanTupleSlot = ExecClearTuple(virtual_row);
  if (heap != nullptr) heap->pause();
}

void Leaf::end() {
  stop();
  if (heap != nullptr) heap->end();
  if (is_in_totals) note_scan(planned().kind, std::ranges::max(counters.device_scans) > 0);
}

BlockNumber Leaf::head_start(const NodePlan& owner) {
  if (settings::test_head_start > 0) return settings::test_head_start;
  if (settings::force || !may_stop_early(owner.demand, node()->state)) return 0;
  return static_cast<BlockNumber>(std::clamp<double>(owner.head_start / planned().rates.block, 1, MaxBlockNumber));
}

bool Leaf::is_promising() const {
  const std::optional<Outlook> outlook = settings::force ? std::nullopt : recall(planned().history_key);
  if (outlook > planned().assumed) ResetPlanCache();
  return outlook != Outlook::kFutile;
}

RoutedTable Leaf::for_engine(bool may_stop) {
  RoutedTable table{relation(), node()->state->es_snapshot, &claims(), &counters, planned().family_blocks};
  table.wants_stored_form = planned().wants_stored_form;
  if (!settings::adapts()) return table;
  table.rates = planned().rates;
  table.fill_blocks = planned().fill_blocks;
  table.may_stop = may_stop;
  table.may_be_futile = planned().assumed != Outlook::kLight;
  return table;
}

void Leaf::remember(std::optional<Outlook> outlook) const {
  if (!outlook || settings::force) return;
  millrace::remember(planned().history_key, *outlook);
  if (outlook > planned().assumed) ResetPlanCache();
}

HeapReader& Leaf::reader() {
  EState* query = node()->state;
  if (heap == nullptr)
    heap = within(query->es_query_cxt, [&] { return make<HeapReader>(relation(), query, counters); });
  return *heap;
}

uint32_t Leaf::claim_for_reader(uint32_t most) {
  // Participants should end together, and each claim costs a system call.
  constexpr uint32_t kSharesOfTheRest = 32;
  constexpr uint32_t kLeastBlocks = 16;
  const auto share_of = [&](uint32_t rest) {
    return shared_claims != nullptr ? std::min(most, std::max(rest / kSharesOfTheRest, kLeastBlocks)) : most;
  };
  Claims::Span span = shared_claims != nullptr ? shared_claims->claim_released(share_of) : Claims::Span{};
  if (span.count == 0)
    span = claims().claim([&](BlockNumber first) { return uint64_t{first} + share_of(claims().block_count - first); });
  if (span.count > 0) reader().begin_blocks(span.first, span.count);
  return span.count;
}

TupleTableSlot* Leaf::next_of_blocks() {
  if (heap == nullptr) return nullptr;
  while (TupleTableSlot* row = heap->next_of_blocks()) {
    if (TupleTableSlot* result = evaluate(row)) return result;
    CHECK_FOR_INTERRUPTS();
  }
  return nullptr;
}

TupleTableSlot* Leaf::evaluate(TupleTableSlot* row) {
  if (row == nullptr) return nullptr;
  ExprContext* context = node()->ps_ExprContext;
  context->ecxt_scantuple = row;
  if (!ExecQual(node()->qual, context)) {
    InstrCountFiltered1(node(), 1);
    ResetExprContext(context);
    return nullptr;
  }
  // WHERE CURRENT OF looks for a cursor's row there.
  state.ss.ss_ScanTupleSlot = row;
  if (node()->ps_ProjInfo == nullptr) return row;
  if (row != virtual_row) slot_getsomeattrs(row, projected);
  if (picked != nullptr) return pick_columns(row, picked, node()->ps_ResultTupleSlot);
  // The executor has prepared the projection, for a virtual slot.
  if (row != virtual_row) {
    for (int i = 0; i < projected; ++i) {
      virtual_row->tts_values[i] = row->tts_values[i];
      // The engine's rows never overwrite a dropped column, and a whole-row reference would follow its old pointer.
      virtual_row->tts_isnull[i] = row->tts_isnull[i] || TupleDescAttr(row->tts_tupleDescriptor, i)->attisdropped;
    }
    virtual_row->tts_tid = row->tts_tid;
    virtual_row->tts_tableOid = row->tts_tableOid;
    if (TTS_EMPTY(virtual_row)) ExecStoreVirtualTuple(virtual_row);
    context->ecxt_scantuple = virtual_row;
  }
  return ExecProject(node()->ps_ProjInfo);
}

Counters Leaf::counters_so_far() const {
  Counters all = counters;
  const uint32_t unfinished = heap != nullptr ? heap->blocks_read() : 0;
  all.host_blocks += unfinished;
  all.backend_blocks += unfinished;
  return all;
}

// The first two keys are those that EXPLAIN gives a scan whose quals it knows of.
void Leaf::explain(List* ancestors, ExplainState* explain) {
  if (plan()->custom_exprs == NIL) return;
  List* context = set_deparse_context_plan(explain->deparse_cxt, node()->plan, ancestors);
  const auto show = [&](const char* label, List* quals) {
    ExplainPropertyText(label, deparse_expression(as_node(make_ands_explicit(quals)), context, explain->verbose, false),
                        explain);
  };
  show("Filter", plan()->custom_exprs);
  if (const Instrumentation* counts = explain->analyze ? node()->instrument : nullptr;
      counts != nullptr && (counts->nfiltered1 > 0 || explain->format != EXPLAIN_FORMAT_TEXT)) {
    ExplainPropertyFloat("Rows Removed by Filter", nullptr,
                         counts->nloops > 0 ? counts->nfiltered1 / counts->nloops : 0, 0, explain);
  }
  if (!has_backend_quals()) return;
  ExplainPropertyInteger("Backend Quals", nullptr, list_length(plan()->custom_exprs) - list_length(device_quals),
                         explain);
  if (device_quals != NIL) show("Device Filter", device_quals);
}

Size Leaf::estimate_shared(CustomScanState* /*node*/, ParallelContext* /*context*/) { return sizeof(Claims); }

void Leaf::initialize_shared(CustomScanState* node, ParallelContext* /*context*/, void* shared) {
  of(node).shared_claims = new (shared) Claims{RelationGetNumberOfBlocks(of(node).relation()), 0};
}

void Leaf::attach_shared(CustomScanState* node, shm_toc* /*contents*/, void* shared) {
  of(node).shared_claims = static_cast<Claims*>(shared);
}

}  // namespace millrace
