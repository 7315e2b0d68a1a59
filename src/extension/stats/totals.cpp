#include "extension/stats/totals.h"

#include "extension/pg/pool.h"
#include "extension/pg/set_result.h"
#include "extension/pg/settings.h"
#include "extension/stats/history.h"

extern "C" {
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/hsearch.h"
#include "utils/timestamp.h"

PG_FUNCTION_INFO_V1(millrace_table_totals);
PG_FUNCTION_INFO_V1(pg_stat_millrace_reset);
}

namespace millrace {
namespace {

constexpr char kName[] = "pg_millrace totals";

struct Key {
  Oid database;
  Oid relation;
};

struct Totals {
  Key key;
  TimestampTz since;
  TimestampTz last_scan;
  Counters counters;
};

HTAB* tables = nullptr;
LWLock* lock = nullptr;

// The caller holds the lock. `visit` may remove the entry that it is given.
template <class Visit>
void each_table(Visit visit) {
  HASH_SEQ_STATUS cursor;
  hash_seq_init(&cursor, tables);
  while (auto* totals = static_cast<Totals*>(hash_seq_search(&cursor))) visit(*totals);
}

// Dropped tables go this way too.
void forget_stalest() {
  const Totals* stalest = nullptr;
  each_table([&](const Totals& totals) {
    if (stalest == nullptr || totals.last_scan < stalest->last_scan) stalest = &totals;
  });
  hash_search(tables, stalest, HASH_REMOVE, nullptr);
}

// May run while a transaction aborts, and so raises no error.
void add_scans(Key key, const Counters& counters) {
  if (counters.engine_scans() + counters.fallback_scans == 0) return;
  const TimestampTz now = GetCurrentTimestamp();
  LWLockAcquire(lock, LW_EXCLUSIVE);
  auto* totals = static_cast<Totals*>(hash_search(tables, &key, HASH_FIND, nullptr));
  if (totals == nullptr) {
    if (hash_get_num_entries(tables) >= settings::max_tracked_tables) forget_stalest();
    totals = static_cast<Totals*>(hash_search(tables, &key, HASH_ENTER_NULL, nullptr));
    if (totals != nullptr) *totals = {key, now, now, {}};
  }
  if (totals != nullptr) {
    totals->last_scan = now;
    totals->counters += counters;
  }
  LWLockRelease(lock);
}

void add_row(const SetResult& result, const Totals& totals) {
  using enum TransportKind;
  const Counters& sum = totals.counters;
  const auto read_by = [&](TransportKind kind) { return UInt64GetDatum(sum.transport_blocks[static_cast<int>(kind)]); };
  const auto milliseconds = [](uint64_t nanoseconds) { return Float8GetDatum(static_cast<double>(nanoseconds) / 1e6); };
  result.add({ObjectIdGetDatum(totals.key.relation),
              UInt64GetDatum(sum.engine_scans()),
              UInt64GetDatum(sum.fallback_scans),
              TimestampTzGetDatum(totals.last_scan),
              UInt64GetDatum(sum.direct_blocks),
              UInt64GetDatum(sum.host_blocks),
              UInt64GetDatum(sum.bounced_blocks),
              UInt64GetDatum(sum.cached_blocks),
              read_by(kP2p),
              read_by(kCufile),
              read_by(kDirect),
              read_by(kBuffered),
              UInt64GetDatum(sum.peer_blocks),
              UInt64GetDatum(sum.rechecked_rows),
              milliseconds(sum.routing_ns),
              milliseconds(sum.reading_ns),
              milliseconds(sum.copying_ns),
              milliseconds(sum.kernel_ns),
              milliseconds(sum.waiting_ns),
              TimestampTzGetDatum(totals.since)});
}

void list_totals(const SetResult& result) {
  Vec<Totals> copies;
  LWLockAcquire(lock, LW_SHARED);
  each_table([&](const Totals& totals) {
    if (totals.key.database == MyDatabaseId) copies.add(totals);
  });
  LWLockRelease(lock);
  for (const Totals& totals : copies) add_row(result, totals);
}

void reset_totals(std::optional<Oid> relation) {
  const List* members = relation ? find_all_inheritors(*relation, NoLock, nullptr) : NIL;
  LWLockAcquire(lock, LW_EXCLUSIVE);
  each_table([&](const Totals& totals) {
    if (totals.key.database == MyDatabaseId && (!relation || list_member_oid(members, totals.key.relation)))
      hash_search(tables, &totals.key, HASH_REMOVE, nullptr);
  });
  LWLockRelease(lock);
  forget_history();
}

}  // namespace

void request_totals() {
  RequestAddinShmemSpace(hash_estimate_size(settings::max_tracked_tables, sizeof(Totals)));
  RequestNamedLWLockTranche(kName, 1);
}

void create_totals() {
  HASHCTL shape{};
  shape.keysize = sizeof(Key);
  shape.entrysize = sizeof(Totals);
  tables = ShmemInitHash(kName, settings::max_tracked_tables, settings::max_tracked_tables, &shape,
                         HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
  lock = &GetNamedLWLockTranche(kName)->lock;
}

void count_in_totals(Oid relation, const Counters& counters) {
  if (!pgstat_track_counts) return;
  struct Scan {
    Oid relation;
    const Counters* counters;
    MemoryContextCallback on_reset;
  };
  auto* scan = make<Scan>(Scan{relation, &counters, {}});
  scan->on_reset.arg = scan;
  scan->on_reset.func = [](void* argument) {
    const auto& ended = *static_cast<Scan*>(argument);
    add_scans({MyDatabaseId, ended.relation}, *ended.counters);
  };
  MemoryContextRegisterResetCallback(CurrentMemoryContext, &scan->on_reset);
}

}  // namespace millrace

Datum millrace_table_totals(PG_FUNCTION_ARGS) {
  millrace::list_totals(millrace::SetResult(fcinfo));
  PG_RETURN_VOID();
}

Datum pg_stat_millrace_reset(PG_FUNCTION_ARGS) {
  millrace::reset_totals(PG_NARGS() == 0 ? std::nullopt : std::optional(PG_GETARG_OID(0)));
  PG_RETURN_VOID();
}
