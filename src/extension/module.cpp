// What happens when the server loads the library.

#include "extension/client/board.h"
#include "extension/client/supervisor.h"
#include "extension/executor/demand.h"
#include "extension/executor/filler.h"
#include "extension/executor/nodes.h"
#include "extension/journal/journal.h"
#include "extension/pg/setting_hints.h"
#include "extension/pg/settings.h"
#include "extension/planner/hooks.h"
#include "extension/stages/query_node.h"
#include "extension/stats/counters.h"
#include "extension/stats/history.h"
#include "extension/stats/progress.h"
#include "extension/stats/totals.h"
#include "extension/upkeep/follower.h"
#include "extension/upkeep/keeper.h"

extern "C" {
#include "miscadmin.h"
#include "storage/ipc.h"

PG_MODULE_MAGIC;
PGDLLEXPORT void _PG_init();  // NOLINT(bugprone-reserved-identifier,readability-redundant-declaration)
}

namespace millrace {
namespace {

shmem_request_hook_type next_request_hook = nullptr;
shmem_startup_hook_type next_startup_hook = nullptr;

void request_shared_memory() {
  if (next_request_hook != nullptr) next_request_hook();
  request_worker_counters();
  request_progress_entries();
  request_totals();
  request_history();
  request_filler();
  journal::request_journal();
  journal::request_keepers();
}

void create_shared_memory() {
  if (next_startup_hook != nullptr) next_startup_hook();
  create_board();
  create_worker_counters();
  create_progress_entries();
  create_totals();
  create_history();
  create_filler();
  journal::create_journal();
  journal::create_keepers();
}

void initialize() {
  if (!process_shared_preload_libraries_in_progress) {
    // pg_upgrade loads the library into a cluster that may not be configured yet, and calls none of its functions.
    if (IsBinaryUpgrade) return;
    ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("pg_millrace must be loaded when the server starts"),
            errhint("Add pg_millrace to \"shared_preload_libraries\" in postgresql.conf and restart the server."));
  }
  settings::define();
  settings::install_hints();
  next_request_hook = std::exchange(shmem_request_hook, request_shared_memory);
  next_startup_hook = std::exchange(shmem_startup_hook, create_shared_memory);
  for (const CustomScanMethods* plan : {&kScanPlan, &kSourcePlan, &kJoinPlan, &kAggregatePlan, &kQueryPlan})
    RegisterCustomScanMethods(plan);
  install_planner_hooks();
  install_executor_hook();
  if (IsBinaryUpgrade) return;
  register_supervisor();
  journal::register_follower();
}

}  // namespace
}  // namespace millrace

void _PG_init() { millrace::initialize(); }
