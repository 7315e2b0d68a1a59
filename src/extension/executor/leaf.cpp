#include "extension/executor/leaf.h"

#include "extension/stats/totals.h"

extern "C" {
#include "access/sysattr.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/predicate.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
}

namespace millrace {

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

void Leaf::begin() {
  const auto* scan = as<const CustomScan>(plan());
  const List* numbers = items<List>(scan->custom_private)[0];
  for (int i = 0; i < list_length(numbers); ++i) {
    device_quals = lappend(device_quals, list_nth(plan()->qual, list_nth_int(numbers, i)));
  }
  const int count = RelationGetNumberOfAttributes(relation());
  attributes =
      attributes_read(as<Node>(list_concat_copy(plan()->qual, plan()->targetlist)), scan->scan.scanrelid, count);
  std::fill_n(scan_slot()->tts_isnull, count, true);
}

RoutedTable Leaf::start() {
  Snapshot snapshot = node()->state->es_snapshot;
  PredicateLockRelation(relation(), snapshot);
  pgstat_count_heap_scan(relation());
  count_in_totals(RelationGetRelid(relation()), counters);
  const BlockNumber family_blocks = items<Integer>(as<const CustomScan>(plan())->custom_private)[1]->ival;
  if (shared_claims != nullptr) return {relation(), snapshot, shared_claims, &counters, family_blocks};
  own_claims.block_count = RelationGetNumberOfBlocks(relation());
  own_claims.next = 0;
  return {relation(), snapshot, &own_claims, &counters, family_blocks};
}

HeapReader* Leaf::make_reader(RoutedTable table) {
  return make<HeapReader>(table, scan_slot(), std::max(bms_prev_member(attributes, -1), 0));
}

TupleTableSlot* Leaf::evaluate() {
  ExprContext* context = node()->ps_ExprContext;
  context->ecxt_scantuple = scan_slot();
  // For each row, since an INSERT that is given this very slot writes its own table there.
  scan_slot()->tts_tableOid = RelationGetRelid(relation());
  if (ExecQual(node()->qual, context))
    return node()->ps_ProjInfo != nullptr ? ExecProject(node()->ps_ProjInfo) : scan_slot();
  InstrCountFiltered1(node(), 1);
  ResetExprContext(context);
  return nullptr;
}

void Leaf::explain(List* ancestors, ExplainState* explain) {
  if (!has_backend_quals()) return;
  ExplainPropertyInteger("Backend Quals", nullptr, list_length(plan()->qual) - list_length(device_quals), explain);
  if (device_quals == NIL) return;
  List* context = set_deparse_context_plan(explain->deparse_cxt, node()->plan, ancestors);
  ExplainPropertyText("Device Filter",
                      deparse_expression(as<Node>(make_ands_explicit(device_quals)), context, explain->verbose, false),
                      explain);
}

Size Leaf::estimate_shared(CustomScanState* /*node*/, ParallelContext* /*context*/) { return sizeof(Claims); }

void Leaf::initialize_shared(CustomScanState* node, ParallelContext* /*context*/, void* shared) {
  of(node).shared_claims = new (shared) Claims{RelationGetNumberOfBlocks(of(node).relation()), 0};
}

void Leaf::attach_shared(CustomScanState* node, shm_toc* /*contents*/, void* shared) {
  of(node).shared_claims = static_cast<Claims*>(shared);
}

}  // namespace millrace
