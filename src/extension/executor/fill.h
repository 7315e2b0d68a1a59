// Reads a table for the sake of the column cache alone.
#pragma once

#include "extension/client/link.h"

extern "C" {
#include "utils/relcache.h"
}

namespace millrace {

struct FillOrder {
  const Bitmapset* attributes;  // at most kMaxColumns
  bool is_eager;                // or else modest, as in ScanRequest
  BlockNumber first = 0;
  BlockNumber count = MaxBlockNumber;  // it may read some more
};

struct Filled {
  uint32_t cached;                  // how many of the table's blocks the cache now has all of those columns for
  std::optional<BlockNumber> next;  // unless the table has ended
};

// Under the active snapshot.
Filled fill_cache(Link& link, Relation relation, const FillOrder& order);

}  // namespace millrace
