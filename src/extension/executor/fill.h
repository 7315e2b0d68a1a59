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
  bool expands;                 // values that are out of line too
  BlockNumber first = 0;
  BlockNumber count = MaxBlockNumber;  // it may read some more
};

struct Filled {
  uint32_t cached;                  // at the table's end, how many of its blocks the cache has all of those columns for
  std::optional<BlockNumber> next;  // unless the table has ended
  bool lacks_room = false;          // for expanded values
};

// Under the active snapshot.
Filled fill_cache(Link& link, Relation relation, const FillOrder& order);
// Replaces the range that begins at that block.
void renew_range(Link& link, Relation relation, const Bitmapset* attributes, BlockNumber first);
// How many of the table's blocks a scan of those columns would be served from it now.
uint32_t count_cached(Link& link, Relation relation, const Bitmapset* attributes);

}  // namespace millrace
