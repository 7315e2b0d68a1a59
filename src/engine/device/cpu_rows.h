// The live rows of a batch on the CPU: all of [0, count), or once some are dropped, a list.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/interpreter.h"

namespace millrace::engine {

struct CpuRowsView {
  const uint16_t* list;  // null while no row has been dropped
  uint32_t count;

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
    for (uint32_t i = 0; i < count; ++i) f(list == nullptr ? i : list[i]);
  }
};

class CpuRows {
 public:
  static constexpr uint32_t kWidth = 512;

  explicit CpuRows(uint32_t thread) : thread_(thread) {}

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
    for (uint32_t word = first / 32; word * 32 < end; ++word) {
      for (uint32_t rest = bits[word]; rest != 0; rest &= rest - 1) {
        if (const uint32_t bit = word * 32 + std::countr_zero(rest); bit >= first && bit < end) keep_until(bit);
      }
    }
    if (next == first) return;
    keep_until(end);
    shrink_to(kept);
  }

  CpuRowsView view() const { return live_; }
  uint32_t size() const { return live_.count; }
  bool empty() const { return live_.count == 0; }
  bool may_skip() const { return empty(); }
  static bool anywhere(bool condition) { return condition; }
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
  CpuRowsView live_{};
  uint16_t list_[kWidth]{};
  CpuRowsView saved_[kLevels]{};
  uint16_t saved_lists_[kLevels][kWidth]{};
  uint32_t forks_ = 0;
};

}  // namespace millrace::engine
