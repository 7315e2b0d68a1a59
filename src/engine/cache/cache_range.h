// What the column cache holds of one range of blocks. None of it changes once made.
#pragma once

#include <vector>

#include "engine/runtime/memory.h"

namespace millrace::engine {

// Which rows a range has. It is valid wherever the map page's LSN is still `lsn` and a block's bit still set.
struct RangeRows {
  uint32_t first;
  uint32_t count;
  uint64_t lsn;
  std::vector<BlockRun> held;        // counted from `first`
  std::vector<uint32_t> first_rows;  // for each block, and one more

  Memory memory = {};
  const uint32_t* device_first_rows = nullptr;
  const uint16_t* device_lines = nullptr;

  bool same_rows(const RangeRows& other) const {
    return first == other.first && lsn == other.lsn && held == other.held && first_rows == other.first_rows;
  }

  uint32_t held_blocks() const {
    uint32_t blocks = 0;
    for (const BlockRun run : held) blocks += run.end - run.begin;
    return blocks;
  }
};

struct CacheEntry {
  Memory memory;
  kernels::CachedColumn view;
  Word minimum;  // of a column of Words, NULLs aside; above the maximum if all are NULL
  Word maximum;
  bool has_unfit;
  bool has_null;
  bool is_expandable = false;  // some of the unfit values are out of line, and would fit
};

struct Range {
  std::shared_ptr<const RangeRows> rows;
  std::vector<std::shared_ptr<const CacheEntry>> entries;
  // Only for a range that is served with no entry for a path: the documents from which to make it, in the same place.
  std::vector<std::shared_ptr<const CacheEntry>> documents = {};
};

}  // namespace millrace::engine
