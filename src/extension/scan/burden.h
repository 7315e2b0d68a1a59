// Watches what the engine's results cost the backend, whatever the planner expected. Where that is more than scanning
// the blocks itself, the backend takes a *stretch* of them, and then tries the engine again on a few.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "extension/stats/outlook.h"

namespace millrace {

// In the planner's units.
struct ScanRates {
  double block;  // PostgreSQL's own scan of a block
  double page;   // the part of that which does not depend on its rows
  double fetched_row;
  double delivered_row;  // these two are 0 where PostgreSQL would pay as much for a row as we do
  double delivered_byte;
  double expected_rows;  // delivered for each block
};

class Burden {
 public:
  struct Sample {
    uint32_t blocks;
    uint64_t scanned;
    uint64_t handed_back;
    uint64_t rows;
    uint64_t bytes;
  };

  static constexpr uint32_t kProbeBlocks = 32;

  explicit Burden(ScanRates rates) : rates_(rates) {}

  void on_result(const Sample& sample) {
    const double own_scan = rates_.block * sample.blocks;
    const double own_row =
        (rates_.block - rates_.page) * sample.blocks / static_cast<double>(std::max<uint64_t>(sample.scanned, 1));
    const double burden = static_cast<double>(sample.handed_back) * (rates_.fetched_row + own_row) +
                          static_cast<double>(std::min<uint64_t>(sample.handed_back, sample.blocks)) * rates_.page +
                          static_cast<double>(sample.rows) * rates_.delivered_row +
                          static_cast<double>(sample.bytes) * rates_.delivered_byte;
    blocks_ += sample.blocks;
    scanned_ += sample.scanned;
    handed_back_ += sample.handed_back;
    rows_ += sample.rows;
    if (burden <= own_scan) {
      streak_ = stretch_ = 0;
      return;
    }
    lost_blocks_ += sample.blocks;
    streak_ += sample.blocks;
    // As long as all that has gone badly so far, so that a dense part of the table is overshot by no more than itself.
    stretch_ = std::max<uint64_t>(streak_, 8 * kProbeBlocks);
  }

  // While this holds, the engine gets one chunk at a time, of kProbeBlocks.
  bool is_heavy() const { return streak_ > 0; }

  // How many blocks the backend should scan next, or 0.
  uint64_t take_stretch() { return std::exchange(stretch_, 0); }

  void on_stretch(uint32_t blocks) {
    streak_ += blocks;
    blocks_ += blocks;
    lost_blocks_ += blocks;
  }

  Outlook outlook() const {
    if (lost_blocks_ > blocks_ / 2) return Outlook::kFutile;
    // A row goes back for a value that is slow to evaluate too, so a few are much.
    const bool many_back = handed_back_ > scanned_ / 1000;
    const bool many_rows =
        static_cast<double>(rows_) > 4 * rates_.expected_rows * static_cast<double>(blocks_) && rows_ > scanned_ / 50;
    return lost_blocks_ > 0 || many_back || many_rows ? Outlook::kWantsWorkers : Outlook::kLight;
  }

 private:
  ScanRates rates_;
  uint64_t streak_ = 0;  // blocks since the last chunk that was worth its while
  uint64_t stretch_ = 0;
  uint64_t blocks_ = 0;
  uint64_t lost_blocks_ = 0;
  uint64_t scanned_ = 0;
  uint64_t handed_back_ = 0;
  uint64_t rows_ = 0;
};

}  // namespace millrace
