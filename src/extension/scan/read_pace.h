// How much a router reads directly at once. A change of a map page fails all its open brackets, so beside writers the
// fewer blocks are in flight, the fewer are read in vain. None of this affects the answer.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace millrace {

class ReadPace {
 public:
  ReadPace(uint32_t full_window, uint32_t range_blocks)
      : range_blocks_(range_blocks),
        shortest_(std::max(range_blocks / 8, 1U)),
        full_budget_(static_cast<double>(full_window) * range_blocks),
        budget_(full_budget_) {}

  // A drive is fast only with several reads before it, so reads get shorter before they get fewer.
  uint32_t longest_read() const {
    if (host_stretch_ > 0 || budget_ == full_budget_ || budget_ >= 4.0 * range_blocks_) return range_blocks_;
    return std::max(std::bit_floor(static_cast<uint32_t>(budget_ / 4)), shortest_);
  }

  uint32_t window() const { return std::max(static_cast<uint32_t>(budget_ / longest_read()), 1U); }

  // A map page that has not changed since the scan met its first writer is not the one that they are at.
  void on_opened(uint64_t lsn) {
    if (lsn >= first_change_) return;
    budget_ = full_budget_;
    host_stretch_ = 0;
  }

  // Growing by one read for every n that hold loses about 2 reads in n + 2.
  void on_held(uint32_t blocks) {
    failures_ = 0;
    budget_ = std::min(budget_ + blocks / 16.0, full_budget_);
  }

  // If even one short read keeps failing, the host route takes over for ever longer stretches.
  void on_failed(uint64_t new_lsn) {
    if (first_change_ == 0) first_change_ = new_lsn;
    if (budget_ < 2.0 * shortest_) host_stretch_ = uint64_t{shortest_} << std::min(++failures_, 9U);
    budget_ = std::max<double>(budget_ / 2, shortest_);
  }

  bool may_read_directly(uint32_t blocks) {
    return std::exchange(host_stretch_, host_stretch_ - std::min<uint64_t>(host_stretch_, blocks)) == 0;
  }

 private:
  uint32_t range_blocks_;
  uint32_t shortest_;
  double full_budget_;
  double budget_;  // blocks in open brackets
  uint64_t first_change_ = 0;
  uint32_t failures_ = 0;
  uint64_t host_stretch_ = 0;
};

}  // namespace millrace
