#include "extension/upkeep/follower.h"

#include "extension/client/board.h"
#include "extension/journal/journal.h"
#include "extension/pg/settings.h"
#include "extension/pg/worker.h"
#include "extension/upkeep/keeper.h"

extern "C" {
#include "access/subtrans.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

PGDLLEXPORT void millrace_follower_main(Datum argument);
}

namespace millrace::journal {
namespace {

constexpr TimestampTz kEpochLength = USECS_PER_SEC / 10;

// False if there was nothing to read.
bool read_some() {
  constexpr XLogRecPtr kBytesAtOnce = 256 << 10;
  const std::optional<WalPoint> from = with_journal(LW_SHARED, [](const Journal& journal) {
    return journal.followed() > 0 ? std::optional(journal.position) : std::nullopt;
  });
  if (!from) return false;
  Vec<Logged> changes;
  const std::optional<XLogRecPtr> reached =
      read_wal(*from, written_end(), from->position + kBytesAtOnce, [&](const Logged& each) {
        if (each.change.kind != Change::Kind::kPage) changes.add(each);
      });
  if (reached == from->position) return false;
  with_journal(LW_EXCLUSIVE, [&](Journal& journal) {
    if (journal.position.position != from->position) return;
    reached ? journal.append(changes, *reached) : journal.untrack_all(Fallback::kGap);
  });
  return true;
}

// An epoch is made if it would see more than the last, or settle an entry.
void settle(Journal& journal, Snapshot snapshot, const Moment& moment) {
  const uint32_t last = journal.epochs.newest();
  const auto number = [&] {
    return journal.epochs.newest() > last || journal.epochs.add(moment) ? last + 1 : kUnsettled;
  };
  if (!journal.epochs.oldest_that_covers(moment)) number();
  // Only a snapshot that has overflowed looks in pg_subtrans, and here at most once for each subtransaction.
  std::pair<TransactionId, bool> finished[256] = {};
  journal.each_table([&](Tracked& table) {
    table.entries.settle([&](TransactionId& xid) {
      if (!TransactionIdIsNormal(xid)) return number();
      auto& [known, has_finished] = finished[xid % std::size(finished)];
      if (known == xid) return has_finished ? number() : kUnsettled;
      if (snapshot->suboverflowed && !TransactionIdPrecedes(xid, snapshot->xmin) &&
          TransactionIdPrecedes(xid, snapshot->xmax)) {
        if (const TransactionId top = SubTransGetTopmostTransaction(xid); top != xid) return xid = top, kUnsettled;
      }
      known = xid;
      has_finished = !XidInMVCCSnapshot(xid, snapshot);
      return has_finished ? number() : kUnsettled;
    });
  });
}

void make_epoch() {
  StartTransactionCommand();
  push_worker_snapshot(settings::Halt::kFollower);
  const Moment moment = Moment::of(GetActiveSnapshot());
  write_for(moment,
            with_journal(LW_SHARED, [&](const Journal& journal) { return journal.epochs.newest_covered_by(moment); }),
            false);
  constexpr int kMostReads = 64;
  for (int reads = 0; reads < kMostReads && with_scratch_memory(read_some);) ++reads;
  with_journal(LW_EXCLUSIVE, [&](Journal& journal) { settle(journal, GetActiveSnapshot(), moment); });
  PopActiveSnapshot();
  CommitTransactionCommand();
}

// A table is let go when the cache has nothing of it, or when it is written and has long gone unread.
void tidy(Journal& journal, TimestampTz now) {
  const uint32_t old = journal.epochs.newest_made_before(now - kPatience);
  journal.each_table([&](Tracked& table) {
    const TimestampTz unused = now - table.used_at;
    if (unused > 2 * kPatience && cached_blocks(table.table, nullptr).all == 0) return journal.remove(table);
    if (unused > USECS_PER_HOUR && table.entries.segments() > 0) journal.untrack(table, Fallback::kGap);
    journal.drop_up_to(table, std::min(old, table.spent(now)));
  });
}

void announce(Latch* latch) {
  with_journal(LW_EXCLUSIVE, [&](Journal& journal) {
    if (std::exchange(journal.follower, latch) != latch) journal.untrack_all(Fallback::kGap);
  });
}

[[noreturn]] void follow() {
  connect_worker(InvalidOid);
  before_shmem_exit([](int, Datum) { LWLockReleaseAll(), announce(nullptr); }, 0);
  TimestampTz epoch_at = 0;
  TimestampTz tidied_at = 0;
  TimestampTz read_at = 0;
  for (bool is_following = false;;) {
    announce(settings::use_journal ? MyLatch : nullptr);
    TimestampTz now = GetCurrentTimestamp();
    for (const TimestampTz start = now; std::abs(now - start) < kEpochLength && with_scratch_memory(read_some);)
      read_at = now = GetCurrentTimestamp();
    is_following = with_journal(LW_SHARED, [](const Journal& journal) { return journal.followed() > 0; });
    if (is_following && std::abs(now - epoch_at) >= kEpochLength) {
      epoch_at = now;
      make_epoch();
      call_keepers();
    }
    if (std::abs(now - tidied_at) >= USECS_PER_SEC)
      with_journal(LW_EXCLUSIVE, [&](Journal& journal) { tidy(journal, tidied_at = now); });
    // Each query reads what the follower has not.
    rest_worker(!is_following ? 10'000 : now - read_at < kEpochLength ? 10 : 100, settings::Halt::kFollower);
  }
}

}  // namespace

void await_follower() {
  constexpr XLogRecPtr kShortLag = 1 << 20;
  constexpr int kNapMilliseconds = 5;
  constexpr int kMostNaps = 2000;
  const auto is_behind = [](const Journal& journal) {
    if (journal.follower == nullptr || journal.followed() == 0) return false;
    SetLatch(journal.follower);
    return journal.position.position + kShortLag < written_end().position;
  };
  for (int naps = 0; is_on() && naps < kMostNaps && with_journal(LW_SHARED, is_behind); ++naps) {
    WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, kNapMilliseconds, PG_WAIT_EXTENSION);
    ResetLatch(MyLatch);
    CHECK_FOR_INTERRUPTS();
  }
}

void register_follower() {
  if (settings::journal_size == 0) return;
  BackgroundWorker worker = describe_worker("pg_millrace follower", "millrace_follower_main");
  worker.bgw_restart_time = 1;
  RegisterBackgroundWorker(&worker);
}

}  // namespace millrace::journal

void millrace_follower_main(Datum /*argument*/) { millrace::journal::follow(); }
