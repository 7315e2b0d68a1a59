// A quick way to rule texts out for LIKE '%...', whose matcher takes them a byte at a time.
#pragma once

#include "kernels/op_text.h"

namespace millrace::kernels {

// Bytes that lie side by side in every text that matches a pattern.
struct Clue {
  static constexpr uint32_t kMostBytes = 4;

  uint32_t bytes;  // the first is the lowest
  uint32_t size;   // 0 if the pattern has no clue that is worth a search

  // From its longest literal part.
  static MILLRACE_SHARED Clue of(Word like_pattern) {
    constexpr uint32_t kLongestPattern = 128;
    if (is_special(like_pattern)) return {};
    const Bytes pattern = bytes_of(like_pattern);
    if (pattern.size == 0 || pattern.size > kLongestPattern || pattern.data[0] != '%') return {};
    uint32_t best = 0, best_size = 0;
    for (uint32_t at = 0, size = 0; at < pattern.size; ++at) {
      size = is_literal(pattern.data[at]) ? size + 1 : 0;
      // A last escape may be an error, whatever the text.
      if (pattern.data[at] == '\\' && ++at == pattern.size) return {};
      if (size <= best_size) continue;
      best = at + 1 - size;
      best_size = size;
    }
    if (best_size < 2) return {};
    const uint32_t size = best_size < kMostBytes ? best_size : kMostBytes;
    return {static_cast<uint32_t>(few_bytes(pattern.data + best, size)), size};
  }
};

}  // namespace millrace::kernels
