// Puts into the cache the values that are out of line, as a backend reads them.
#pragma once

#include "engine/cache/cache_fill.h"

namespace millrace::engine {

class Mender {
 public:
  // As Verb::kMend. False if the cache has no room.
  bool add(const Filling& filling, uint32_t column, uint64_t count, const Control& control);

 private:
  bool commit(const Filling& filling, uint32_t column);

  std::vector<kernels::Expanded> values_;
  std::vector<Memory> heaps_;
};

}  // namespace millrace::engine
