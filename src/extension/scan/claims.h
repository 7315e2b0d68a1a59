// The one counter from which all participants in a scan claim its blocks.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

struct Claims {
  BlockNumber block_count;  // taken after the snapshot: step 2 of the protocol
  std::atomic<BlockNumber> next;

  struct Span {
    BlockNumber first;
    uint32_t count;
  };

  bool any_left() const { return next < block_count; }

  void skip_the_rest() { next = block_count; }

  // Claims up to end_of(first), or gives an empty span if nothing is left.
  template <class EndOf>
  Span claim(EndOf end_of) {
    for (BlockNumber first = next; first < block_count;) {
      const auto end = static_cast<BlockNumber>(std::min<uint64_t>(end_of(first), block_count));
      if (next.compare_exchange_weak(first, end)) return {first, end - first};
    }
    return {};
  }
};

}  // namespace millrace
