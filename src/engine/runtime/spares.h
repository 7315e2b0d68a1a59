// Blocks of a GPU's memory that queries have let go of, kept for the next ones. A call of the driver takes as long as a
// small stage does, and threads that call it wait for each other.
#pragma once

#include <algorithm>
#include <bit>
#include <mutex>
#include <vector>

#include "engine/device/device.h"

namespace millrace::engine {

class Spares {
 public:
  Spares(Device& device, size_t limit) : device_(device), limit_(limit) { blocks_.reserve(kMostBlocks + 1); }
  Spares(const Spares&) = delete;
  ~Spares() { clear(); }

  // Null if the device is full, even without the spares.
  uint8_t* allocate(size_t size) {
    size = block_for(size);
    if (uint8_t* memory = take(size)) return memory;
    uint8_t* memory = device_.allocate(size, Tier::kDevice);
    return memory == nullptr && clear() ? device_.allocate(size, Tier::kDevice) : memory;
  }

  // The oldest spares make room for it.
  void release(uint8_t* memory, size_t size) noexcept {
    if (!is_small(size)) return device_.release(memory);
    const std::lock_guard lock(mutex_);
    bytes_ += blocks_.emplace_back(memory, block_for(size)).second;
    while (bytes_ > limit_ || blocks_.size() > kMostBlocks) release_oldest();
  }

 private:
  static constexpr size_t kMostBlocks = 256;

  bool is_small(size_t size) const { return size <= limit_ / 4; }

  // It wastes an eighth at most.
  size_t block_for(size_t size) const {
    return is_small(size) ? round_up(size, std::max<size_t>(std::bit_floor(size) / 8, 512)) : size;
  }

  uint8_t* take(size_t size) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(blocks_.rbegin(), blocks_.rend(), size, &Block::second);
    if (found == blocks_.rend()) return nullptr;
    uint8_t* memory = found->first;
    blocks_.erase(std::next(found).base());
    bytes_ -= size;
    return memory;
  }

  void release_oldest() {
    device_.release(blocks_.front().first);
    bytes_ -= blocks_.front().second;
    blocks_.erase(blocks_.begin());
  }

  // False if there were none.
  bool clear() {
    const std::lock_guard lock(mutex_);
    const bool had_some = !blocks_.empty();
    while (!blocks_.empty()) release_oldest();
    return had_some;
  }

  using Block = std::pair<uint8_t*, size_t>;

  Device& device_;
  const size_t limit_;
  std::mutex mutex_;
  std::vector<Block> blocks_;  // the oldest first
  size_t bytes_ = 0;
};

}  // namespace millrace::engine
