// The device's buffers for direct blocks, and the queue for them.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "engine/device/device.h"

namespace millrace::engine {

class ChunkBuffers {
 public:
  // The buffer goes back, or on to the next in the queue, with the last copy of this.
  using Lease = std::shared_ptr<uint8_t>;
  using Taker = std::function<void(Lease)>;

  ChunkBuffers(std::span<uint8_t> memory, size_t buffer_bytes) {
    for (size_t at = 0; at + buffer_bytes <= memory.size(); at += buffer_bytes) free_.push_back(&memory[at]);
  }

  // Calls the taker now, or later on the thread that gives a buffer back. It must not keep that thread.
  void request(const void* owner, Taker taker) {
    std::unique_lock lock(mutex_);
    if (free_.empty()) {
      waiting_.emplace_back(owner, std::move(taker));
      return;
    }
    uint8_t* buffer = free_.back();  // the likeliest to be in the processor's cache still
    free_.pop_back();
    lock.unlock();
    taker(lease(buffer));
  }

  void cancel(const void* owner) {
    const std::lock_guard lock(mutex_);
    std::erase_if(waiting_, [&](const auto& waiter) { return waiter.first == owner; });
  }

  bool is_wanted() {
    const std::lock_guard lock(mutex_);
    return !waiting_.empty();
  }

 private:
  Lease lease(uint8_t* buffer) {
    return {buffer, [this](uint8_t* returned) { give_back(returned); }};
  }

  void give_back(uint8_t* buffer) {
    std::unique_lock lock(mutex_);
    if (waiting_.empty()) {
      free_.push_back(buffer);
      return;
    }
    const Taker taker = std::move(waiting_.front().second);
    waiting_.pop_front();
    lock.unlock();
    taker(lease(buffer));
  }

  std::mutex mutex_;
  std::vector<uint8_t*> free_;
  std::deque<std::pair<const void*, Taker>> waiting_;
};

}  // namespace millrace::engine
