// How the participants in a scan divide its blocks: from one counter, and from the spans that they release again.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

struct Claims {
  struct alignas(8) Span {
    BlockNumber first;
    uint32_t count;
  };

  static_assert(std::atomic<Span>::is_always_lock_free);

  BlockNumber block_count;  // taken after the snapshot: step 2 of the protocol
  std::atomic<BlockNumber> next;
  // Blocks that the engine will not do. Whoever releases some goes on claiming until none are left.
  std::atomic<Span> released[32] = {};

  bool any_left() const {
    return next < block_count || std::ranges::any_of(released, [](const auto& each) { return each.load().count > 0; });
  }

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

  // False if there is no room.
  bool release(Span span) {
    return std::ranges::any_of(released, [&](std::atomic<Span>& place) {
      Span old = place;
      return old.count == 0 && place.compare_exchange_strong(old, span);
    });
  }

  // Claims at most share_of(its length) from a released span.
  template <class ShareOf>
  Span claim_released(ShareOf share_of) {
    for (std::atomic<Span>& place : released) {
      for (Span old = place; old.count > 0;) {
        const uint32_t count = std::min(old.count, share_of(old.count));
        if (place.compare_exchange_weak(old, {old.first + count, old.count - count})) return {old.first, count};
      }
    }
    return {};
  }
};

}  // namespace millrace
