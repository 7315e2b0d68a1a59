// Samples of the visibility map, which open and close the bracket around a direct read.
#pragma once

#include "extension/pg/compat.h"

extern "C" {
#include "access/visibilitymapdefs.h"
#include "storage/bufpage.h"
}

namespace millrace {

inline constexpr uint32_t kMapPageBlocks =
    (BLCKSZ - MAXALIGN(SizeOfPageHeaderData)) * BITS_PER_BYTE / BITS_PER_HEAPBLOCK;

// Copies the all-visible bits of blocks that one map page covers, and returns that page's LSN, both under its lock.
XLogRecPtr sample_visibility_map(Relation relation, BlockNumber first, uint32_t count, BlockSet& all_visible);

}  // namespace millrace
