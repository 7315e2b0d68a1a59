// Step 5 of the protocol: pages through the buffer manager, with the checks that a sequential scan makes.
#pragma once

#include "extension/pg/compat.h"

extern "C" {
#include "access/htup.h"
#include "utils/snapshot.h"
}

namespace millrace {

class HostRoute {
 public:
  HostRoute(Relation relation, Snapshot snapshot, BlockNumber block_count);

  // Which blocks may fill the cache.
  struct Fill {
    BlockSet& whole;   // at first those that were all-visible when the bracket opened
    bool is_followed;  // by the journal, so that others may too
    std::optional<TransactionId> first_followed_xid;
    bool is_unsettled = false;  // some other has been added
  };

  // Copies the blocks first + i with i in the set side by side to `to`, each with only its visible tuples left, and
  // returns how many those are.
  uint64_t copy(BlockNumber first, const BlockSet& blocks, uint32_t count, uint8_t* to, Fill& fill) const;

 private:
  struct Copied {
    uint32_t rows;
    bool is_whole;          // they would be visible to anyone
    bool has_older_writer;  // one that is running, and began before the journal followed the table
  };

  Copied copy_page(Buffer buffer, uint8_t* to, std::optional<TransactionId> first_followed_xid) const;
  bool has_older_writer(HeapTupleHeaderData* tuple, TransactionId first_followed_xid) const;

  Relation relation_;
  Snapshot snapshot_;
  BufferAccessStrategy strategy_;
};

}  // namespace millrace
