// Brings ranges of the cache up to date with the rows that have changed.
#pragma once

#include "engine/cache/cache.h"

namespace millrace::engine {

// As Verb::kListRanges and Verb::kPatch. A range that has no room for its patch is given up.
uint32_t note_ranges(Cache& cache, TableId table, uint32_t block_size, std::span<RangeNote> out);
void patch_ranges(Cache& cache, const Control& control, uint64_t count, uint32_t block_size, Lane& lane);

}  // namespace millrace::engine
