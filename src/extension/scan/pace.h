// How much a router asks for at once. Each rule guards against wasted work, and none affects the answer.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

class Pace {
 public:
  // A consumer of rows may stop at any time, so its window opens gradually.
  Pace(uint32_t full_window, uint64_t match_budget, bool gives_rows)
      : full_window_(full_window),
        match_budget_(match_budget),
        window_(gives_rows ? std::min(2U, full_window) : full_window) {}

  uint32_t window() const { return is_wary() ? 1 : window_; }
  uint32_t longest_chunk() const { return std::min(wary_blocks_, fitting_blocks_); }

  // Each row that reaches an unset late value is handed back, so chunks start at one block while any is unset.
  void on_late_values_unset() { wary_blocks_ = 1; }
  void on_late_values_set() { wary_blocks_ = kUnlimited; }

  // The planner's estimates size the first chunks. Too many matches send rows back, so those get a wider margin.
  void expect(double bytes_per_block, double matches_per_block) {
    fitting_blocks_ = blocks_that_fit(bytes_per_block, 2 * matches_per_block);
  }

  void on_result(uint32_t blocks, const ChunkResult& result, uint64_t rows) {
    if (wary_blocks_ < kUnlimited) wary_blocks_ *= 2;
    // Results waiting for a slow consumer are bounded.
    const uint64_t bytes = std::max(result.bytes, 1U);
    window_ =
        std::clamp<uint64_t>(4 * uint64_t{kResultBytes} / bytes, 2, std::max(2U, std::min(window_ * 2, full_window_)));
    fitting_blocks_ = std::min(fitting_blocks_ * 2, blocks_that_fit(static_cast<double>(bytes) / blocks,
                                                                    static_cast<double>(result.matches) / blocks));
    if (result.matches > match_budget_) blocks == 1 ? on_hopeless_block() : on_overflow(blocks);
    blocks_ += blocks;
    rows_ += rows;
    if (result.reached_late_values == 0) handed_back_ += result.marked;
  }

  void on_overflow(uint32_t blocks) { fitting_blocks_ = std::min(fitting_blocks_, std::max(blocks / 8, 1U)); }

  // Even alone, it had too many matches for one run.
  void on_hopeless_block() { ++hopeless_blocks_; }

  // Fetching a row by its TID costs several times what scanning it does, and a hopeless block takes a whole run.
  bool engine_is_futile() const {
    return (handed_back_ > 100'000 && handed_back_ > rows_ / 4) ||
           (hopeless_blocks_ > 1 && hopeless_blocks_ > blocks_ / 16);
  }

 private:
  static constexpr uint32_t kUnlimited = kMaxChunkBlocks;

  bool is_wary() const { return wary_blocks_ < 64; }

  // They should take half of a tray, and of the budget, at most.
  uint32_t blocks_that_fit(double bytes_per_block, double matches_per_block) const {
    const double share =
        std::max(bytes_per_block / kResultBytes, matches_per_block / static_cast<double>(match_budget_));
    return static_cast<uint32_t>(std::max(0.5 / std::max(share, 0.5 / kUnlimited), 1.0));
  }

  uint32_t full_window_;
  uint64_t match_budget_;
  uint32_t window_;
  uint32_t wary_blocks_ = kUnlimited;
  uint32_t fitting_blocks_ = kUnlimited;
  uint64_t blocks_ = 0;
  uint64_t hopeless_blocks_ = 0;
  uint64_t rows_ = 0;
  uint64_t handed_back_ = 0;
};

}  // namespace millrace
