// The journal: which rows of the cached tables have changed, by the WAL. docs/protocol.md says why it is enough.
#pragma once

#include "extension/journal/entries.h"
#include "extension/journal/epochs.h"
#include "extension/journal/fallback.h"
#include "extension/journal/wal.h"

extern "C" {
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "utils/hsearch.h"
}

namespace millrace::journal {

struct Tracked {
  TableId table;
  Oid relation;
  uint64_t tracking;  // changes whenever the entries begin again; 0 while the table is not followed
  XLogRecPtr since;
  uint64_t first_xid;  // from which on transactions have no record before that
  Entries entries;
  Fallback ended_by;  // of the last tracking
  uint32_t strikes;
  TimestampTz paused_until;

  uint32_t patched;  // the least version of its ranges, as the keeper left them
  uint32_t pinned;   // the version of ranges that a fill may yet publish
  TimestampTz pinned_at;

  std::atomic<TimestampTz> used_at;
  std::atomic<uint64_t> fresh_rows;
  std::atomic<uint64_t> fallbacks;
  std::atomic<Fallback> last_fallback;
  std::atomic<TimestampTz> fell_back_at;

  bool is_pinned(TimestampTz now) const;
  // Up to which no range needs the entries.
  uint32_t spent(TimestampTz now) const { return std::min(patched, is_pinned(now) ? pinned : kUnsettled); }
  bool wants_patch(TimestampTz now) const { return tracking != 0 && entries.last_settled() > spent(now); }
};

// For how long snapshots that are older than the last patch, and fills that have gone silent, are catered for.
inline constexpr TimestampTz kPatience = 30 * USECS_PER_SEC;

// All of it is read and changed under its lock.
class Journal {
 public:
  Journal(HTAB* tables, std::span<Segment> segments) : tables_(tables), pool_(segments) {}

  Tracked* find(TableId table) const { return static_cast<Tracked*>(hash_search(tables_, &table, HASH_FIND, nullptr)); }

  template <class Visit>
  void each_table(Visit visit) const {
    HASH_SEQ_STATUS scan;
    hash_seq_init(&scan, tables_);
    while (void* table = hash_seq_search(&scan)) visit(*static_cast<Tracked*>(table));
  }

  // Follows the table from now on, unless it does already or must not yet. Null if it has no room for it.
  Tracked* track(TableId table, Oid relation);
  void untrack(Tracked& table, Fallback reason);
  void untrack_all(Fallback reason);
  // Only this one may be removed during each_table().
  void remove(Tracked& table);
  // They are all that the WAL has from `position` up to that boundary.
  void append(std::span<const Logged> changes, XLogRecPtr reached);
  void drop_up_to(Tracked& table, uint32_t epoch) { table.entries.drop_up_to(epoch, pool_); }

  uint32_t followed() const { return followed_; }
  const SegmentPool& pool() const { return pool_; }

  Latch* follower = nullptr;  // while it runs
  WalPoint position{};        // while any table is followed
  Epochs epochs;

 private:
  void make_room();

  HTAB* tables_;
  SegmentPool pool_;
  uint32_t followed_ = 0;
  uint64_t trackings_ = 0;
};

void request_journal();
void create_journal();
// Whether the server has one, and this connection may use it.
bool is_on();

// For with_journal().
Journal& lock(LWLockMode mode);
void unlock();

template <class Use>
auto with_journal(LWLockMode mode, Use use) {
  Journal& journal = lock(mode);
  if constexpr (std::is_void_v<decltype(use(journal))>) {
    use(journal);
    unlock();
  } else {
    auto result = use(journal);
    unlock();
    return result;
  }
}

}  // namespace millrace::journal
