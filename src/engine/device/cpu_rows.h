// The live rows of a batch on the CPU: all of [0, count), or once some are dropped, a list.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>

#include "engine/device/simd.h"
#include "kernels/interpreter.h"
#include "protocol/testing.h"

namespace millrace::engine {

// In a testing build: whether each of these has served a batch.
enum class Vectorised : uint8_t { kScreen, kUnpacking, kArithmetic, kSums, kLike, kSelection };

inline std::atomic<bool> vectorised[6];

inline void tally(Vectorised step) {
  std::atomic<bool>& has_served = vectorised[static_cast<int>(step)];
  if (kTesting && !has_served.load(std::memory_order_relaxed)) has_served = true;
}

// Few are set.
template <class F>
void each_set_bit(const uint32_t* bits, uint32_t first, uint32_t end, F f) {
  for (uint32_t word = first / 32; word * 32 < end; ++word) {
    for (uint32_t rest = bits[word]; rest != 0; rest &= rest - 1) {
      if (const uint32_t bit = word * 32 + std::countr_zero(rest); bit >= first && bit < end) f(bit);
    }
  }
}

class VectorSteps;

struct CpuRowsView {
  const uint16_t* list;  // null while no row has been dropped
  uint32_t count;

  uint32_t operator[](uint32_t place) const { return list == nullptr ? place : list[place]; }

  template <class F>
  MILLRACE_SHARED void each(F f) const {
    if (list == nullptr) {
      for (uint32_t row = 0, end = count; row < end; ++row) f(row);
    } else {
      for (const uint16_t *row = list, *end = list + count; row < end; ++row) f(*row);
    }
  }

  template <class F>
  MILLRACE_SHARED void each_in_turn(F f) const {
    for (uint32_t i = 0; i < count; ++i) f((*this)[i]);
  }
};

class CpuRows {
 public:
  using Team = kernels::Alone;

  static constexpr uint32_t kWidth = 512;

  CpuRows(uint32_t thread, VectorSteps& steps) : thread_(thread), steps_(steps) {}

  VectorSteps& own_steps() const { return steps_; }

  void reset(uint32_t count) {
    live_ = {nullptr, count};
    forks_ = 0;
  }

  // Straight after reset(): drops each row whose bit is set, counting from bit `first`. Few are.
  void drop(const uint32_t* bits, uint32_t first) {
    const uint32_t end = first + live_.count;
    uint32_t kept = 0;
    uint32_t next = first;
    const auto keep_until = [&](uint32_t bit) {
      std::iota(list_ + kept, list_ + kept + (bit - next), static_cast<uint16_t>(next - first));
      kept += bit - next;
      next = bit + 1;
    };
    each_set_bit(bits, first, end, keep_until);
    if (next == first) return;
    keep_until(end);
    shrink_to(kept);
  }

  // write(list) lists the rows that stay, and says how many.
  template <class Write>
  void relist(Write write) {
    shrink_to(write(list_));
  }

  // Calls f() with only these rows alive. It must drop none.
  template <class F>
  void among(CpuRowsView some, F f) {
    const CpuRowsView all = std::exchange(live_, some);
    f();
    live_ = all;
  }

  CpuRowsView view() const { return live_; }
  uint32_t size() const { return live_.count; }
  bool empty() const { return live_.count == 0; }
  uint32_t stripe(uint32_t stripes) const { return thread_ % stripes; }

  template <class F>
  MILLRACE_SHARED void each(F f) const {
    live_.each(f);
  }

  template <class F>
  MILLRACE_SHARED void each_in_turn(F f) const {
    const CpuRowsView live = live_;
    live.each_in_turn(f);
  }

  template <class F>
  MILLRACE_SHARED void assign(Word* __restrict out, F f) const {
    live_.each([&](uint32_t row) { out[row] = f(row); });
  }

  template <class F>
  MILLRACE_SHARED void keep(F f) {
    size_t kept = 0;
    each([&](uint32_t row) {
      list_[kept] = row;
      kept += f(row);
    });
    shrink_to(kept);
  }

  template <class F>
  MILLRACE_SHARED void keep_in_turn(F f) {
    size_t kept = 0;
    each_in_turn([&](uint32_t row) {
      list_[kept] = row;
      kept += f(row);
    });
    shrink_to(kept);
  }

  template <class F>
  MILLRACE_SHARED void keep_together(F f) {
    keep_in_turn([&](uint32_t row) { return f(row, true); });
  }

  void save(uint32_t level) {
    saved_[level] = live_;
    if (live_.list != nullptr) std::copy_n(list_, live_.count, saved_lists_[level]);
  }

  void restore(uint32_t level) {
    live_ = saved_[level];
    if (live_.list != nullptr) std::copy_n(saved_lists_[level], live_.count, list_);
  }

  bool is_in_fork() const { return forks_ > 0; }
  void push() { save(kernels::kSaveLevels + forks_++); }
  void pop() { restore(kernels::kSaveLevels + --forks_); }

 private:
  static constexpr uint32_t kLevels = kernels::kSaveLevels + kMaxForkDepth;

  void shrink_to(size_t count) {
    if (count != live_.count) live_ = {list_, static_cast<uint32_t>(count)};
  }

  uint32_t thread_;
  VectorSteps& steps_;
  CpuRowsView live_{};
  uint16_t list_[kWidth + simd::kStride]{};
  CpuRowsView saved_[kLevels]{};
  uint16_t saved_lists_[kLevels][kWidth]{};
  uint32_t forks_ = 0;
};

}  // namespace millrace::engine
