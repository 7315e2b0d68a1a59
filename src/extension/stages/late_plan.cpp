#include "extension/stages/late_plan.h"

#include "extension/pg/settings.h"

extern "C" {
#include "executor/executor.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"
#include "tcop/tcopprot.h"
}

namespace millrace {
namespace {

PlannedStmt* plan_in_parts(const Query* query, int cursor_options, const EState* executor) {
  auto* copy = static_cast<Query*>(copyObjectImpl(query));
  // Whoever counts statements has counted this one.
  copy->queryId = 0;
  const bool setting = std::exchange(settings::whole_queries, false);
  PlannedStmt* volatile plan = nullptr;
  PG_TRY();
  { plan = pg_plan_query(copy, executor->es_sourceText, cursor_options, executor->es_param_list_info); }
  PG_FINALLY();
  { settings::whole_queries = setting; }
  PG_END_TRY();
  return plan;
}

}  // namespace

LatePlan::LatePlan(const Query* query, int cursor_options, EState* executor, bool may_stop)
    : may_stop_(may_stop), rows_(tuplestore_begin_heap(false, false, work_mem)) {
  DestReceiver* receiver = CreateDestReceiver(DestTuplestore);
  SetTuplestoreDestReceiverParams(receiver, rows_, CurrentMemoryContext, false, nullptr, nullptr);
  run_ = CreateQueryDesc(plan_in_parts(query, cursor_options, executor), executor->es_sourceText, executor->es_snapshot,
                         executor->es_crosscheck_snapshot, receiver, executor->es_param_list_info,
                         executor->es_queryEnv, 0);
  ExecutorStart(run_, EXEC_FLAG_SKIP_TRIGGERS);
  stored_ = MakeSingleTupleTableSlot(CreateTupleDescCopy(run_->tupDesc), &TTSOpsMinimalTuple);
  if (!may_stop) compat::run_executor(run_, 0);
}

void LatePlan::end() {
  ExecutorFinish(run_);
  ExecutorEnd(run_);
  run_->dest->rDestroy(run_->dest);
  FreeQueryDesc(run_);
  tuplestore_end(rows_);
}

TupleTableSlot* LatePlan::next(const List* target_list, TupleTableSlot* slot) {
  if (may_stop_) {
    ExecClearTuple(stored_);
    tuplestore_clear(rows_);
    compat::run_executor(run_, 1);
  }
  if (!tuplestore_gettupleslot(rows_, true, false, stored_)) return nullptr;
  slot_getallattrs(stored_);
  ExecClearTuple(slot);
  for (int from = 0; const TargetEntry* entry : items<TargetEntry>(target_list)) {
    slot->tts_values[entry->resno - 1] = entry->resjunk ? 0 : stored_->tts_values[from];
    slot->tts_isnull[entry->resno - 1] = entry->resjunk || stored_->tts_isnull[from++];
  }
  return ExecStoreVirtualTuple(slot);
}

}  // namespace millrace
