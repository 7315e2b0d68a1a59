// Closes brackets by the WAL: tells which blocks of a table any record has named since a bracket opened.
#pragma once

#include "extension/journal/wal.h"
#include "extension/pg/pool.h"

namespace millrace {

class BracketLog {
 public:
  // After the read. Takes those of the blocks first + i out of the set, or is false if it cannot tell. Allocates in the
  // current memory context.
  bool remove_named(journal::WalPoint opened, TableId table, BlockNumber first, uint32_t count, BlockSet& blocks) {
    // Brackets overlap, so what has been read for one serves the next.
    constexpr uint32_t kMostKept = 1 << 16;
    if (table != table_ || opened.timeline != read_.timeline || opened.position < start_ ||
        opened.position > read_.position || named_.size() > kMostKept) {
      table_ = table;
      start_ = (read_ = opened).position;
      named_.truncate(0);
    }
    const journal::WalPoint end = journal::end_for_pages();
    // Past that, reading the blocks again is quicker.
    const uint64_t most = std::max<uint64_t>(uint64_t{count} * BLCKSZ, 4 << 20);
    if (end.position > read_.position + most) return false;
    const std::optional<XLogRecPtr> reached = read_wal(read_, end, UINT64_MAX, [&](const journal::Logged& each) {
      if (each.change.table == table) named_.add({each.position, each.change.block});
    });
    read_.position = reached.value_or(InvalidXLogRecPtr);
    if (!reached) return false;
    for (const Named* each = std::ranges::lower_bound(named_, opened.position, {}, &Named::position);
         each != named_.end(); ++each) {
      if (each->block - first < count) blocks.remove(each->block - first);
    }
    return true;
  }

 private:
  struct Named {
    XLogRecPtr position;
    BlockNumber block;
  };

  TableId table_{};
  XLogRecPtr start_ = InvalidXLogRecPtr;
  journal::WalPoint read_{};
  Vec<Named> named_;
};

}  // namespace millrace
