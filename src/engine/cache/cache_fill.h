// Makes the cache's entries for one range from its pages.
#pragma once

#include "engine/cache/cache.h"

namespace millrace::engine {

// `pages` are those that `rows` holds. Gives the range with every column of the program, or nothing if the cache
// does not want it.
std::optional<Range> fill_range(Worker& worker, Cache::View& cache, const DeviceProgram& program, RangeRows rows,
                                std::span<const kernels::PageRef> pages, uint32_t block_size);

}  // namespace millrace::engine
