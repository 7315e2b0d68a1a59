// Device memory under a limit.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "engine/runtime/spares.h"

namespace millrace::engine {

class Budget;

// Gives back an amount, and the device memory that it was taken for, if any.
struct Refund {
  Budget* budget;
  size_t size;
  void operator()(uint8_t* memory) const;
};

using Memory = std::unique_ptr<uint8_t, Refund>;

class Budget {
 public:
  // make_room(bytes) frees other device memory, and says whether it did.
  Budget(Device& device, uint64_t limit, std::atomic<uint64_t>& used, std::function<bool(size_t)> make_room = {},
         Spares* spares = nullptr)
      : device_(device), limit_(limit), used_(used), make_room_(std::move(make_room)), spares_(spares) {}
  Budget(Device& device, Tier tier, uint64_t limit, std::atomic<uint64_t>& used)
      : device_(device), tier_(tier), limit_(limit), used_(used) {}

  uint64_t limit() const { return limit_; }
  bool has_room(size_t size) const { return used_ + size <= limit_; }
  Tier tier() const { return tier_; }
  const DeviceTraits& traits() const { return device_.traits(); }

  // Null if the limit, or the device, has no room.
  Memory allocate(size_t size) {
    size = std::max<size_t>(size, 1);
    if (!take(size, limit_)) return {nullptr, {}};
    const auto ask = [&] { return spares_ != nullptr ? spares_->allocate(size) : device_.allocate(size, tier_); };
    uint8_t* memory = ask();
    while (memory == nullptr && make_room_ && make_room_(size)) memory = ask();
    if (memory == nullptr) used_ -= size;
    return {memory, {this, size}};
  }

  // These two count host memory that is held on the same account. take() fails if the total would pass `ceiling`.
  bool take(size_t size, uint64_t ceiling) {
    uint64_t used = used_;
    while (used + size <= ceiling && !used_.compare_exchange_weak(used, used + size)) {
    }
    return used + size <= ceiling;
  }

  void give_back(size_t size) { used_ -= size; }

 private:
  friend Refund;

  Device& device_;
  Tier tier_ = Tier::kDevice;
  uint64_t limit_;
  std::atomic<uint64_t>& used_;
  std::function<bool(size_t)> make_room_;
  Spares* spares_ = nullptr;
};

inline void Refund::operator()(uint8_t* memory) const {
  budget->spares_ != nullptr ? budget->spares_->release(memory, size) : budget->device_.release(memory);
  budget->used_ -= size;
}

inline size_t bytes_in(const Memory& memory) { return memory.get_deleter().size; }
inline Tier tier_of(const Memory& memory) { return memory.get_deleter().budget->tier(); }

// Lays several arrays out in one allocation.
class Layout {
 public:
  template <class T>
  struct Part {
    size_t offset;
    T* in(uint8_t* base) const { return reinterpret_cast<T*>(base + offset); }
  };

  template <class T>
  Part<T> add(size_t count) {
    return {std::exchange(size_, round_up(size_ + count * sizeof(T), 64))};
  }

  size_t size() const { return size_; }

 private:
  size_t size_ = 0;
};

}  // namespace millrace::engine
