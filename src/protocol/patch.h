// How ranges of the cache follow a table's changes. docs/protocol.md defines the words.
#pragma once

#include <cstdint>

namespace millrace {

struct Lineage {
  uint64_t tracking;   // of the table by the journal; 0 for a range that is valid only by the visibility map
  uint32_t version;    // the range has every change that was settled up to this epoch
  uint32_t filled_at;  // its first version, or beside older writers the first epoch that covers its fill

  bool operator==(const Lineage&) const = default;
};

// What a chunk's fill makes.
struct FillTerms {
  Lineage lineage;
  uint32_t least_version;  // of a range that the journal can still bring up to date
  uint8_t is_unsettled;    // some of its blocks were not all-visible
  uint8_t renews;          // it replaces the range that is there, even one that could take more columns
};

// For Verb::kListRanges.
struct RangeNote {
  uint64_t serial;
  Lineage lineage;
  uint32_t first;
  uint32_t count;
  int32_t room;  // for changed rows, before filling it again pays
};

// Verb::kPatch has several of these, each followed by its rows.
struct RangePatch {
  uint64_t serial;
  Lineage from;
  uint32_t first;
  uint32_t version;  // 0 gives the range up
  uint64_t rows;
};

// They come in order. The tuple follows, padded to 8 bytes.
struct PatchedRow {
  uint32_t place;  // its position, with the blocks counted from the range's first
  uint32_t size;   // 0 if no tuple is there
};

}  // namespace millrace
