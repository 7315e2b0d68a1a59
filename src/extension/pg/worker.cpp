#include "extension/pg/worker.h"

extern "C" {
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
}

namespace millrace {
namespace {

void nap(int milliseconds) {
  WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds, PG_WAIT_EXTENSION);
  ResetLatch(MyLatch);
  CHECK_FOR_INTERRUPTS();
  if (ConfigReloadPending != 0) {
    ConfigReloadPending = 0;
    ProcessConfigFile(PGC_SIGHUP);
  }
}

void stay_while_halted(settings::Halt kind, bool with_snapshot) {
  if (!settings::halts(kind, with_snapshot)) return;
  pgstat_report_activity(STATE_IDLE, with_snapshot ? "halted with a snapshot" : "halted");
  while (settings::halts(kind, with_snapshot)) nap(1000);
  pgstat_report_activity(STATE_IDLE, "");
}

}  // namespace

BackgroundWorker describe_worker(const char* name, const char* function) {
  BackgroundWorker worker{};
  worker.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
  worker.bgw_start_time = BgWorkerStart_ConsistentState;
  worker.bgw_restart_time = BGW_NEVER_RESTART;
  strlcpy(worker.bgw_name, name, sizeof worker.bgw_name);
  strlcpy(worker.bgw_type, name, sizeof worker.bgw_type);
  strlcpy(worker.bgw_library_name, "pg_millrace", sizeof worker.bgw_library_name);
  strlcpy(worker.bgw_function_name, function, sizeof worker.bgw_function_name);
  return worker;
}

void connect_worker(Oid database) {
  pqsignal(SIGTERM, die);
  pqsignal(SIGHUP, SignalHandlerForConfigReload);
  BackgroundWorkerUnblockSignals();
  BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
  SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
  SetConfigOption("millrace.use_cache", "on", PGC_SUSET, PGC_S_OVERRIDE);
  // It is meant for clients, and autovacuum ignores it too.
  if (PG_VERSION_NUM >= 170000) SetConfigOption("transaction_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);
  if (!OidIsValid(database)) return;
  // This decides only who may end the process, as DROP DATABASE WITH (FORCE) does.
  StartTransactionCommand();
  if (HeapTuple row = SearchSysCacheCopy1(DATABASEOID, ObjectIdGetDatum(database)))
    MyProc->roleId = reinterpret_cast<Form_pg_database>(GETSTRUCT(row))->datdba;
  CommitTransactionCommand();
}

void rest_worker(int milliseconds, settings::Halt kind) {
  nap(milliseconds);
  stay_while_halted(kind, false);
}

void push_worker_snapshot(settings::Halt kind) {
  PushActiveSnapshot(GetTransactionSnapshot());
  stay_while_halted(kind, true);
}

bool is_database_wanted() {
  LOCKTAG database;
  SET_LOCKTAG_OBJECT(database, InvalidOid, DatabaseRelationId, MyDatabaseId, 0);
  return LockAcquire(&database, RowExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL;
}

Relation open_if_free(Oid relation, TableId table) {
  if (!ConditionalLockRelationOid(relation, AccessShareLock)) return nullptr;
  Relation opened = try_relation_open(relation, NoLock);
  if (opened != nullptr && compat::table_id(opened) == table) return opened;
  if (opened != nullptr) relation_close(opened, NoLock);
  UnlockRelationOid(relation, AccessShareLock);
  return nullptr;
}

}  // namespace millrace
