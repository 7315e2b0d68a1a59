// What the column cache holds of one range of blocks. None of it changes once made.
#pragma once

#include <vector>

#include "engine/runtime/memory.h"

namespace millrace::engine {

// Which rows a range has. By the visibility map, it is valid wherever the page's LSN is still `lsn` and a block's bit
// is set.
struct RangeRows {
  uint32_t first;
  uint32_t count;
  uint64_t lsn;
  std::vector<BlockRun> held;        // counted from `first`
  std::vector<uint32_t> first_rows;  // for each block, and one more

  uint64_t serial = 0;
  bool is_quiet = false;  // every block was all-visible at the LSN

  // An update need not move the LSN, nor change a count.
  bool same_rows(const RangeRows& other) const {
    return is_quiet && other.is_quiet && first == other.first && lsn == other.lsn && held == other.held &&
           first_rows == other.first_rows;
  }

  bool holds(uint32_t block) const {
    const auto run = std::ranges::upper_bound(held, block, {}, &BlockRun::end);
    return run != held.end() && run->begin <= block;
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
  uint32_t addresses = 0;      // how many Words at the start of its memory address Bytes there
};

using Entry = std::shared_ptr<const CacheEntry>;

// The same in other memory of its size, once the lane has finished.
Entry copy_entry(const CacheEntry& entry, Memory to, Lane& lane);

// What patches have made of a range's rows. Each patch makes a new one, which shares the tuples of the last.
struct Overlay {
  std::shared_ptr<const std::vector<uint32_t>> gaps;  // the places that have no row, before one in their block that has
  std::vector<uint32_t> dead;                         // rows, in order
  std::vector<kernels::LooseRow> loose;               // in order
  std::vector<std::shared_ptr<uint8_t>> heaps;
  size_t heap_bytes = 0;
  std::span<uint8_t> spare;  // of the last heap

  Memory memory;
  const uint32_t* device_dead = nullptr;  // as bits
  const kernels::LooseRow* device_loose = nullptr;
  bool is_on_device = false;  // some of its memory is, and not in the host's tier

  size_t bytes() const { return heap_bytes + memory.get_deleter().size; }
};

struct Range {
  std::shared_ptr<const RangeRows> rows;
  std::vector<Entry> entries;
  // Only for a range that is served with no entry for a path: the documents from which to make it, in the same place.
  std::vector<Entry> documents = {};
  Lineage lineage = {};
  std::shared_ptr<const Overlay> overlay = {};
  // How often it has taken columns from later pages. Those are blank in the rows that had gone by then.
  uint32_t widenings = 0;
  // Its memory has RangeRows::first_rows, and then each row's line. Within the cache it is entry 0 instead.
  Entry places = {};

  const uint32_t* device_first_rows() const { return reinterpret_cast<const uint32_t*>(places->memory.get()); }
  const uint16_t* device_lines() const {
    return reinterpret_cast<const uint16_t*>(device_first_rows() + rows->count + 1);
  }
};

}  // namespace millrace::engine
