// Makes the cache's entries for one range.
#pragma once

#include "engine/cache/cache.h"
#include "engine/cache/sheaf.h"

namespace millrace::engine {

struct Filling {
  Worker& worker;
  Cache::View& cache;
  const DeviceProgram& program;
  // If not null, the fill gives up on values that expand beyond the worker's arena, and sets this.
  std::atomic<bool>* is_too_dear = nullptr;
  // If not null, it has every block of the range, and stands for their pages.
  const Sheaf* sheaf = nullptr;
};

// `pages` are those that `rows` holds. Gives the range with every column of the program, or nothing if the cache
// does not want it, or has added the columns to other rows than these.
std::optional<Range> fill_range(const Filling& filling, RangeRows rows, const FillTerms& terms,
                                std::vector<kernels::PageRef> pages, uint32_t block_size);

// These two are false if the cache has no room.

// Makes the entries for paths that a served range has only the documents of.
bool follow_paths(const Filling& filling, Range& range);
// Makes one entry again, with values that are on the device.
bool mend_range(const Filling& filling, Range range, uint32_t column, std::span<const kernels::Expanded> values);

}  // namespace millrace::engine
