// How much a router asks for at once. Each rule guards against wasted work, and none affects the answer.
#pragma once

#include "extension/compat.h"

namespace millrace {

class Pace {
 public:
  // A consumer of rows may stop at any time, so its window opens gradually.
  Pace(uint32_t full_window, bool gives_rows)
      : full_window_(full_window), window_(gives_rows ? std::min(2U, full_window) : full_window) {}

  uint32_t window() const { return is_wary() ? 1 : window_; }
  uint32_t longest_chunk() const { return std::min(wary_blocks_, fitting_blocks_); }

  // Each row that reaches an unset slot is handed back, so chunks start at one block while any is unset.
  void on_slots_unset() { wary_blocks_ = 1; }
  void on_slots_set() { wary_blocks_ = kUnlimited; }

  void on_result(uint32_t blocks, const ChunkResult& result, uint64_t rows) {
    if (wary_blocks_ < kUnlimited) wary_blocks_ *= 2;
    // Results waiting for a slow consumer are bounded, and the next chunk's should fill half a slot at most.
    const uint64_t bytes = std::max(result.bytes, 1U);
    window_ =
        std::clamp<uint64_t>(4 * uint64_t{kResultBytes} / bytes, 2, std::max(2U, std::min(window_ * 2, full_window_)));
    fitting_blocks_ = std::clamp<uint64_t>(uint64_t{blocks} * (kResultBytes / 2) / bytes, 1,
                                           std::min(uint64_t{fitting_blocks_} * 2, uint64_t{kUnlimited}));
    rows_ += rows;
    if (result.reached_slots == 0) handed_back_ += result.marked;
  }

  void on_overflow(uint32_t blocks) { fitting_blocks_ = std::min(fitting_blocks_, std::max(blocks / 8, 1U)); }

  // Fetching a row by its TID costs several times what scanning it does.
  bool engine_is_futile() const { return handed_back_ > 100'000 && handed_back_ > rows_ / 4; }

 private:
  static constexpr uint32_t kUnlimited = kMaxChunkBlocks;

  bool is_wary() const { return wary_blocks_ < 64; }

  uint32_t full_window_;
  uint32_t window_;
  uint32_t wary_blocks_ = kUnlimited;
  uint32_t fitting_blocks_ = kUnlimited;
  uint64_t rows_ = 0;
  uint64_t handed_back_ = 0;
};

}  // namespace millrace
