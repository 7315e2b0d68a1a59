// What the journal tells one scan: which cached blocks are right for its snapshot, and on what terms it may fill.
#pragma once

#include "extension/journal/journal.h"
#include "extension/stats/counters.h"

namespace millrace {

// What the tables of a scan share. It allocates in the memory context that is current when it is made.
class Catchup {
 public:
  Catchup(Snapshot snapshot, std::span<const TableId> tables, uint64_t blocks, bool has_written);

  journal::Fallback fallback() const { return fallback_; }
  // These are for when there is no fallback.
  const journal::Epoch& epoch() const { return epoch_; }
  const journal::Moment& moment() const { return moment_; }
  // The changes to a table that the journal may not have yet. Nothing if they cannot be read.
  std::optional<std::span<const journal::Logged>> tail_of(TableId table);

 private:
  journal::Fallback find_epoch(uint64_t blocks, bool has_written);

  journal::Moment moment_;
  std::span<const TableId> tables_;  // in order
  journal::Epoch epoch_{};
  journal::WalPoint position_{};
  journal::WalPoint barrier_{};
  journal::Fallback fallback_;
  MemoryContext memory_ = CurrentMemoryContext;
  std::optional<bool> has_tail_;
  Vec<journal::Logged> tail_;
};

class Freshness {
 public:
  // The engine has listed the runs already, and will serve them as they were then.
  Freshness(Catchup& catchup, Relation relation, BlockNumber block_count, std::span<const CachedRun> runs,
            Counters& counters);

  bool vouches_for(const CachedRun& run) const;
  // Whether a fill would not be on the journal's terms either.
  bool goes_by_map() const { return goes_by_map_; }
  // Takes the blocks first + i that have a change which the cache may lack, or the snapshot not see, out of a set.
  void remove_suspects(BlockNumber first, uint32_t count, BlockSet& blocks) const;
  // How many of these blocks are suspect only because no patch has come yet.
  uint32_t count_unpatched(BlockNumber first, BlockNumber end) const;

  // Before a fill reads its first block. Terms without a tracking go by the visibility map. Nothing forbids the fill.
  std::optional<FillTerms> begin_fill();
  // After that: the xid from which on the journal has every change, if the snapshot sees an earlier one as running.
  std::optional<TransactionId> first_followed_xid() const;
  void count_fresh_rows(uint64_t rows) const;

 private:
  void gather(const journal::Tracked& table, std::span<const journal::Logged> tail);
  void suspect(BlockNumber block, uint32_t settled);
  std::optional<FillTerms> terms_in(journal::Journal& journal);
  void fall_back(journal::Fallback reason);

  Catchup& catchup_;
  TableId id_;
  Oid relation_;
  BlockNumber block_count_;
  std::span<const CachedRun> runs_;
  Counters& counters_;
  uint64_t tracking_ = 0;  // 0 if it vouches for nothing
  uint32_t floor_ = 0;
  bool is_past_older_writers_ = false;
  uint64_t* suspects_ = nullptr;  // these two have a bit for each block, if any is set
  uint64_t* unpatched_ = nullptr;
  uint64_t first_xid_ = 0;
  bool has_fallen_back_ = false;
  bool goes_by_map_ = false;
};

}  // namespace millrace
