#include "extension/journal/journal.h"

#include "extension/pg/settings.h"

extern "C" {
#include "access/transam.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"
}

namespace millrace::journal {
namespace {

constexpr char kName[] = "pg_millrace journal";

Journal* shared = nullptr;
LWLock* shared_lock = nullptr;

size_t segment_count() { return settings::journal_size * size_t{1024} / sizeof(Segment); }
int most_tables() { return settings::journal_size > 0 ? 2 * settings::max_tracked_tables : 1; }

}  // namespace

bool Tracked::is_pinned(TimestampTz now) const { return now - pinned_at < kPatience; }

Tracked* Journal::track(TableId table, Oid relation) {
  const TimestampTz now = GetCurrentTimestamp();
  bool found = false;
  auto* tracked = static_cast<Tracked*>(hash_search(tables_, &table, HASH_ENTER_NULL, &found));
  if (tracked == nullptr) return nullptr;
  if (!found) (new (tracked) Tracked())->table = table;
  tracked->relation = relation;
  tracked->used_at = now;
  if (tracked->tracking != 0 || now < tracked->paused_until) return tracked;
  const WalPoint next = next_record();
  if (followed_++ == 0) position = next;
  tracked->since = next.position;
  tracked->tracking = ++trackings_;

  tracked->first_xid = U64FromFullTransactionId(ReadNextFullTransactionId());
  tracked->patched = epochs.newest();
  if (followed_ == 1) SetLatch(follower);
  return tracked;
}

// What has filled the journal is probably still running, so the table waits for longer each time.
void Journal::untrack(Tracked& table, Fallback reason) {
  if (table.tracking == 0) return;
  table.entries.drop_up_to(kUnsettled, pool_);
  table.entries = {};
  table.tracking = 0;
  table.pinned_at = 0;
  table.ended_by = reason;
  --followed_;
  if (reason != Fallback::kOverflow) return;
  const TimestampTz now = GetCurrentTimestamp();
  table.strikes = now - table.paused_until > 2 * kPatience ? 0 : std::min(table.strikes + 1, 5U);
  table.paused_until = now + (USECS_PER_SEC << table.strikes);
}

void Journal::untrack_all(Fallback reason) {
  each_table([&](Tracked& table) { untrack(table, reason); });
}

void Journal::remove(Tracked& table) {
  untrack(table, Fallback::kNone);
  hash_search(tables_, &table.table, HASH_REMOVE, nullptr);
}

// First go the entries that only old snapshots want, and then the largest table's.
void Journal::make_room() {
  const size_t goal = pool_.limit() - pool_.limit() / 8 - 1;
  Tracked* largest = nullptr;
  each_table([&](Tracked& table) {
    drop_up_to(table, table.patched);
    if (largest == nullptr || table.entries.segments() > largest->entries.segments()) largest = &table;
  });
  if (largest != nullptr && pool_.used_bytes() > goal) untrack(*largest, Fallback::kOverflow);
}

void Journal::append(std::span<const Logged> changes, XLogRecPtr reached) {
  for (const auto& [change, xid, at] : changes) {
    if (change.kind == Change::Kind::kDatabase) {
      each_table([&, &change = change, at = at](Tracked& table) {
        if (change.ends(table.table) && at >= table.since) remove(table);
      });
      continue;
    }
    Tracked* table = find(change.table);
    if (table == nullptr || table->tracking == 0 || at < table->since) continue;
    if (change.kind == Change::Kind::kFile) {
      if (!settings::test_orders().omits(Omission::kNewFiles)) untrack(*table, Fallback::kGap);
      continue;
    }
    const Entry entry{change.block, change.first_line, change.last_line, xid, kUnsettled};
    while (table->tracking != 0 && !table->entries.add(entry, pool_)) make_room();
  }
  position.position = reached;
}

void request_journal() {
  RequestAddinShmemSpace(sizeof(Journal) + segment_count() * sizeof(Segment) +
                         hash_estimate_size(most_tables(), sizeof(Tracked)));
  RequestNamedLWLockTranche(kName, 1);
}

void create_journal() {
  HASHCTL shape{};
  shape.keysize = sizeof(TableId);
  shape.entrysize = sizeof(Tracked);
  HTAB* tables = ShmemInitHash("pg_millrace journal's tables", most_tables(), most_tables(), &shape,
                               HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
  bool found = false;
  void* memory = ShmemInitStruct(kName, sizeof(Journal) + segment_count() * sizeof(Segment), &found);
  shared = new (memory) Journal(tables, {as<Segment>(static_cast<Journal*>(memory) + 1), segment_count()});
  shared_lock = &GetNamedLWLockTranche(kName)->lock;
}

bool is_on() { return settings::use_journal && settings::journal_size > 0; }

Journal& lock(LWLockMode mode) {
  LWLockAcquire(shared_lock, mode);
  return *shared;
}

void unlock() { LWLockRelease(shared_lock); }

}  // namespace millrace::journal
