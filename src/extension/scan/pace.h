// How much a router asks for at once. Each rule guards against wasted work, and none affects the answer.
#pragma once

#include <algorithm>
#include <cstdint>

#include "protocol/mailbox.h"

namespace millrace {

class Pace {
 public:
  // A consumer of rows may stop at any time, so its window opens gradually.
  Pace(uint32_t full_window, uint64_t match_budget, bool gives_rows)
      : full_window_(full_window),
        match_budget_(match_budget),
        window_(gives_rows ? std::min(2U, full_window) : full_window) {}

  uint32_t window() const { return is_wary() ? 1 : window_; }
  uint32_t longest_chunk() const { return std::min({wary_blocks_, fitting_blocks_, unhurried_blocks_}); }

  // Where the work may well be wasted, the first chunk goes alone.
  void start_with(uint32_t blocks) {
    window_ = 1;
    fitting_blocks_ = std::min(fitting_blocks_, blocks);
  }

  // Whatever is in flight when rows start to come back is wasted, so it stays a fraction of what has been done.
  void stake_little() { stakes_little_ = true; }

  // Each row that reaches an unset late value is handed back, so chunks start at one block while any is unset.
  void on_late_values_unset() { wary_blocks_ = 1; }
  void on_late_values_set() { wary_blocks_ = kUnlimited; }

  // The planner's estimates size the first chunks. Too many matches send rows back, so those get a wider margin.
  void expect(double bytes_per_block, double matches_per_block) {
    fitting_blocks_ = std::min(fitting_blocks_, blocks_that_fit(bytes_per_block, 2 * matches_per_block));
  }

  void on_result(uint32_t blocks, const ChunkResult& result) {
    if (wary_blocks_ < kUnlimited) wary_blocks_ *= 2;
    const uint64_t bytes = std::max(result.bytes, 1U);
    window_ = std::clamp<uint64_t>(kMostWaitingBytes / bytes, 2, std::max(2U, std::min(window_ * 2, full_window_)));
    fitting_blocks_ = std::min(fitting_blocks_ * 2, blocks_that_fit(static_cast<double>(bytes) / blocks,
                                                                    static_cast<double>(result.matches) / blocks));
    if (result.hurried) unhurried_blocks_ = std::min(unhurried_blocks_, std::max(blocks / 8, 1U));
    if (result.matches > match_budget_ || result.hurried) blocks == 1 ? on_hopeless_block() : on_overflow(blocks);
    blocks_ += blocks;
    if (stakes_little_) window_ = std::min<uint64_t>(window_, 1 + blocks_ / (kDonePerStake * blocks));
  }

  void on_overflow(uint32_t blocks) { fitting_blocks_ = std::min(fitting_blocks_, std::max(blocks / 8, 1U)); }

  void limit_to(uint32_t blocks) { unhurried_blocks_ = std::min(unhurried_blocks_, blocks); }
  // Even alone, it was too much for one run.
  void on_hopeless_block() { ++hopeless_blocks_; }

  // A hopeless block takes a whole run.
  bool engine_is_futile() const { return hopeless_blocks_ > 1 && hopeless_blocks_ > blocks_ / 16; }

 private:
  static constexpr uint32_t kUnlimited = kMaxChunkBlocks;

  // Results that wait for a slow consumer.
  static constexpr uint64_t kMostWaitingBytes = 4 * uint64_t{kResultBytes};
  // A late value that no row of so many blocks has reached is no reason to go slowly.
  static constexpr uint32_t kWaryBlocks = 64;
  static constexpr uint64_t kDonePerStake = 4;

  bool is_wary() const { return wary_blocks_ < kWaryBlocks; }

  // They should take half of a tray, and of the budget, at most.
  uint32_t blocks_that_fit(double bytes_per_block, double matches_per_block) const {
    const double share =
        std::max(bytes_per_block / kResultBytes, matches_per_block / static_cast<double>(match_budget_));
    return static_cast<uint32_t>(std::max(0.5 / std::max(share, 0.5 / kUnlimited), 1.0));
  }

  uint32_t full_window_;
  uint64_t match_budget_;
  uint32_t window_;
  bool stakes_little_ = false;
  uint32_t wary_blocks_ = kUnlimited;
  uint32_t fitting_blocks_ = kUnlimited;
  uint32_t unhurried_blocks_ = kUnlimited;
  uint64_t blocks_ = 0;
  uint64_t hopeless_blocks_ = 0;
};

}  // namespace millrace
