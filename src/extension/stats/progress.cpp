#include "extension/stats/progress.h"

#include "extension/pg/set_result.h"

extern "C" {
#include "access/parallel.h"
#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/acl.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

PG_FUNCTION_INFO_V1(millrace_scans);
}

namespace millrace {

struct ProgressEntry {
  struct Scan {
    int pid;  // 0 in a free entry
    int leader;
    Oid database;
    Oid user;
    Oid relation;
    TimestampTz start;
    BlockNumber total;
    BlockNumber claimed;
    Counters counters;
  };

  slock_t mutex;
  Scan scan;

  template <class Use>
  void with_scan(Use use) {
    SpinLockAcquire(&mutex);
    use(scan);
    SpinLockRelease(&mutex);
  }
};

namespace {

using Scan = ProgressEntry::Scan;

// On average: a process with many open cursors takes entries that the others leave.
constexpr size_t kScansPerProcess = 4;

std::span<ProgressEntry> entries;

void release(ProgressEntry& entry) {
  entry.with_scan([](Scan& scan) { scan.pid = scan.pid == MyProcPid ? 0 : scan.pid; });
}

ProgressEntry* take_entry(const Scan& wanted) {
  // A parallel worker that fails exits without resetting its executor's memory.
  static bool releases_at_exit = false;
  if (!std::exchange(releases_at_exit, true))
    on_shmem_exit([](int, Datum) { std::ranges::for_each(entries, release); }, 0);

  for (size_t i = 0; i < entries.size(); ++i) {
    ProgressEntry& entry = entries[(MyProcPid * kScansPerProcess + i) % entries.size()];
    bool is_free = false;
    entry.with_scan([&](Scan& scan) {
      is_free = scan.pid == 0;
      if (is_free) scan = wanted;
    });
    if (is_free) return &entry;
  }
  return nullptr;
}

// As in the server's own progress views, everybody sees the process and its database.
void add_row(const SetResult& result, const Scan& scan) {
  const bool allowed =
      has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS) || has_privs_of_role(GetUserId(), scan.user);
  const auto shown = [&](Datum value) { return allowed ? std::optional(value) : std::nullopt; };
  const Counters& done = scan.counters;
  result.add({Int32GetDatum(scan.pid), ObjectIdGetDatum(scan.database),
              scan.leader != 0 ? shown(Int32GetDatum(scan.leader)) : std::nullopt,
              shown(ObjectIdGetDatum(scan.relation)), shown(TimestampTzGetDatum(scan.start)),
              shown(UInt64GetDatum(scan.total)), shown(UInt64GetDatum(scan.claimed)),
              shown(UInt64GetDatum(done.blocks())), shown(UInt64GetDatum(done.direct_blocks)),
              shown(UInt64GetDatum(done.host_blocks)), shown(UInt64GetDatum(done.bounced_blocks)),
              shown(UInt64GetDatum(done.cached_blocks))});
}

void list_scans(const SetResult& result) {
  for (ProgressEntry& entry : entries) {
    Scan copy{};
    entry.with_scan([&](const Scan& scan) { copy = scan; });
    if (copy.pid != 0) add_row(result, copy);
  }
}

}  // namespace

void request_progress_entries() { RequestAddinShmemSpace(MaxBackends * kScansPerProcess * sizeof(ProgressEntry)); }

void create_progress_entries() {
  const size_t count = MaxBackends * kScansPerProcess;
  bool found = false;
  entries = {static_cast<ProgressEntry*>(ShmemInitStruct("pg_millrace scans", count * sizeof(ProgressEntry), &found)),
             count};
  for (ProgressEntry& entry : entries) {
    SpinLockInit(&entry.mutex);
    entry.scan = {};
  }
}

Progress::Progress(Relation relation, BlockNumber block_count, const Counters& counters)
    : counters_(counters),
      before_(counters),
      entry_(!pgstat_track_activities ? nullptr
                                      : take_entry({MyProcPid, IsParallelWorker() ? MyProc->lockGroupLeader->pid : 0,
                                                    MyDatabaseId, GetSessionUserId(), RelationGetRelid(relation),
                                                    GetCurrentTimestamp(), block_count, 0, Counters{}})),
      on_reset_{[](void* self) { static_cast<Progress*>(self)->finish(); }, this, nullptr} {
  MemoryContextRegisterResetCallback(CurrentMemoryContext, &on_reset_);
}

void Progress::update(BlockNumber claimed) const {
  if (entry_ == nullptr) return;
  const Counters done = counters_.since(before_);
  entry_->with_scan([&](Scan& scan) {
    scan.claimed = claimed;
    scan.counters = done;
  });
}

void Progress::finish() {
  if (entry_ != nullptr) release(*std::exchange(entry_, nullptr));
}

}  // namespace millrace

Datum millrace_scans(PG_FUNCTION_ARGS) {
  millrace::list_scans(millrace::SetResult(fcinfo));
  PG_RETURN_VOID();
}
