#include "extension/journal/epochs.h"

#include "extension/journal/wal.h"
#include "extension/pg/settings.h"

extern "C" {
#include "access/parallel.h"
#include "access/transam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "storage/lwlock.h"
#include "utils/rel.h"
#include "utils/timestamp.h"
}

namespace millrace::journal {
namespace {

// Of the transactions that may have committed since the epoch, the last commit that was not flushed. Nothing if they
// are too many or too old to look up.
std::optional<XLogRecPtr> last_lazy_commit(const Moment& moment, const Moment& epoch) {
  constexpr uint64_t kMostXids = 4096;
  if (moment.xmax - epoch.xmax + epoch.running.size() > kMostXids) return std::nullopt;
  XLogRecPtr last = InvalidXLogRecPtr;
  const auto include = [&](uint64_t xid) {
    if (TransactionIdIsNormal(static_cast<TransactionId>(xid)))
      last = std::max(last, TransactionIdGetCommitLSN(static_cast<TransactionId>(xid)));
  };
  LWLockAcquire(XactTruncationLock, LW_SHARED);
  const bool are_known =
      !TransactionIdPrecedes(static_cast<TransactionId>(epoch.xmin), compat::oldest_xid_with_status());
  if (are_known) std::ranges::for_each(epoch.running, include);
  for (uint64_t xid = epoch.xmax; are_known && xid < moment.xmax; ++xid) include(xid);
  LWLockRelease(XactTruncationLock);
  return are_known ? std::optional(last) : std::nullopt;
}

}  // namespace

Moment Moment::of(Snapshot snapshot) {
  const uint64_t next = U64FromFullTransactionId(ReadNextFullTransactionId());
  const auto widen = [&](TransactionId xid) {
    return next + static_cast<int32>(xid - static_cast<TransactionId>(next));
  };
  Vec<uint64_t> running;
  const auto add = [&](TransactionId xid) {
    if (TransactionIdIsValid(xid) && TransactionIdPrecedes(xid, snapshot->xmax)) running.add(widen(xid));
  };
  std::ranges::for_each(snapshot->takenDuringRecovery ? std::span(snapshot->subxip, snapshot->subxcnt)
                                                      : std::span(snapshot->xip, snapshot->xcnt),
                        add);
  if (!settings::test_orders().omits(Omission::kOwnXid)) add(GetTopTransactionIdIfAny());
  std::ranges::sort(running);
  running.truncate(std::ranges::unique(running).begin() - running.begin());
  return {widen(snapshot->xmin), widen(snapshot->xmax), running};
}

bool Moment::covers(const Moment& other) const {
  return other.xmax <= xmax &&
         std::ranges::includes(other.running,
                               std::span(running.begin(), std::ranges::lower_bound(running, other.xmax)));
}

void write_for(const Moment& moment, const std::optional<Epoch>& epoch, bool with_own_changes) {
  if (RecoveryInProgress() || next_record().position <= written_end().position) return;
  const TestOrders test = settings::test_orders();
  if (with_own_changes && !test.omits(Omission::kOwnFlush)) {
    // A worker does not know how far its leader has written.
    IsParallelWorker() ? write_all() : write_up_to(XactLastRecEnd);
  }
  if (test.omits(Omission::kCommitFlush)) return;
  const std::optional<XLogRecPtr> commit = epoch ? last_lazy_commit(moment, epoch->moment) : std::nullopt;
  commit ? write_up_to(*commit) : write_all();
}

// Some extensions let go of their locks early, and the statistics may be off.
bool may_have_written(Relation table) {
  return TransactionIdIsValid(GetTopTransactionIdIfAny()) &&
         (IsParallelWorker() || CheckRelationLockedByMe(table, RowExclusiveLock, true) || !pgstat_track_counts ||
          (table->pgstat_info != nullptr && table->pgstat_info->trans != nullptr));
}

bool Epochs::has(uint32_t number) const {
  return number > 0 && newest_ - number < kKept && xids_end_ - stored_[number % kKept].start <= kXids;
}

Moment Epochs::moment_of(uint32_t number) const {
  const Stored& epoch = stored_[number % kKept];
  return {epoch.xmin, epoch.xmax, {&xids_[epoch.start % kXids], epoch.count}};
}

std::optional<Epoch> Epochs::newest_covered_by(const Moment& moment) const {
  for (uint32_t number = newest_; has(number); --number) {
    Moment found = moment_of(number);
    if (!moment.covers(found) && !settings::test_orders().omits(Omission::kCover)) continue;
    Vec<uint64_t> running;
    std::ranges::copy(found.running, running.extend(found.running.size()));
    found.running = running;
    return Epoch{number, found};
  }
  return std::nullopt;
}

std::optional<uint32_t> Epochs::oldest_that_covers(const Moment& moment) const {
  std::optional<uint32_t> found;
  for (uint32_t number = newest_; has(number) && moment_of(number).covers(moment); --number) found = number;
  return found;
}

uint32_t Epochs::newest_made_before(TimestampTz time) const {
  uint32_t number = newest_;
  while (has(number) && stored_[number % kKept].made_at >= time) --number;
  return number;
}

bool Epochs::add(const Moment& moment) {
  const auto count = static_cast<uint32_t>(moment.running.size());
  if (count > kXids / 4 || newest_ == UINT32_MAX - 1 || (newest_ > 0 && !moment.covers(moment_of(newest_))))
    return false;
  if (xids_end_ % kXids + count > kXids) xids_end_ = round_up(xids_end_, uint64_t{kXids});
  stored_[++newest_ % kKept] = {moment.xmin, moment.xmax, xids_end_, count, GetCurrentTimestamp()};
  std::ranges::copy(moment.running, &xids_[xids_end_ % kXids]);
  xids_end_ += count;
  return true;
}

}  // namespace millrace::journal
