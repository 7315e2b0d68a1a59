// A GPU's screen. A warp tests a stretch of one span, and queues the rows that pass until they make a full batch.
#pragma once

#include "engine/device/cuda_steps.h"
#include "kernels/screen_plan.h"

namespace millrace::engine {

// It lies in shared memory, one to a warp.
class WarpScreen {
 public:
  static constexpr uint32_t kPerThread = 8;
  static constexpr uint32_t kStep = kPerThread * Warp::kSize;
  static constexpr uint32_t kMostRows = 1 << 16;

  using Queue = kernels::Listed<uint16_t>;

  // Returns the instructions that it settles. The registers are spoilt.
  __device__ __forceinline__ uint64_t prepare(const kernels::Evaluation& work, const kernels::CachedSpan& span,
                                              Word* registers) {
    const kernels::ScreenPlan* plan = span.screen;
    uint32_t count = plan != nullptr ? plan->count : 0;
    bool is_hopeless = false;
    __syncwarp();
    if (Warp::lane() < count) {
      const kernels::ScreenTest test = plan->tests[Warp::lane()];
      const kernels::CachedColumn column = span.columns[test.column];
      const bool is_key = test.kind == Kind::kKey;
      kernels::CodeSet wanted{0, column.entries - 1U, entry_bits_[Warp::lane()]};
      if (test.kind != Kind::kEntries)
        is_hopeless = !test.find_codes(column, is_key ? work.joins[test.number].presence : nullptr, wanted);
      tests_[Warp::lane()] = {column.codes, column.bits, is_key, wanted};
    }
    is_hopeless = Warp::any(is_hopeless);
    for (uint32_t i = 0; i < count; ++i) {
      const kernels::ScreenTest& test = plan->tests[i];
      if (test.kind == Kind::kEntries && !list_entries(*work.program, test, span.columns[test.column], i, registers))
        count = 0;
    }
    if (Warp::lane() == 0) {
      to_make_ = (1U << count) - 1;
      is_hopeless_ = is_hopeless && count > 0;
    }
    __syncwarp();
    return count > 0 ? plan->settled : 0;
  }

  __device__ bool is_hopeless() const { return is_hopeless_; }

  // Tests the span's rows from first + done on, up to kStep of those before first + count. Those that pass join the
  // `queued` that wait, as distances from `first`. Returns how many then do.
  __device__ __forceinline__ uint32_t step(const kernels::CachedSpan& span, uint32_t first, uint32_t done,
                                           uint32_t count, uint32_t queued) {
    const uint32_t start = first + done + Warp::lane();
    uint32_t live = (1U << min((count - done + Warp::kSize - 1 - Warp::lane()) / Warp::kSize, kPerThread)) - 1;
    if (span.dead != nullptr) live = without_dead(span.dead, start, live);

    if (done + 2 * kStep <= count) prefetch(first + done + kStep);
    uint32_t fruitless = 0;
    for (uint32_t rest = to_make_; rest != 0 && Warp::any(live != 0); rest &= rest - 1) {
      const Test test = tests_[__ffs(static_cast<int>(rest)) - 1];
      const uint32_t passed = apply(test, start, live);
      if (done == 0 && test.is_key && spares_little(live, passed)) fruitless |= rest & -rest;
      live = passed;
    }

    __syncwarp();
    if (fruitless != 0 && Warp::lane() == 0) to_make_ &= ~fruitless;
    __syncwarp();
    if (!Warp::any(live != 0)) return queued;
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) {
      const uint32_t threads = Warp::ballot(live >> k & 1);
      if (live >> k & 1)
        queue_[queued + __popc(threads & ((1U << Warp::lane()) - 1))] = done + k * Warp::kSize + Warp::lane();
      queued += __popc(threads);
    }
    __syncwarp();
    return queued;
  }

  __device__ Queue queue_from(uint32_t place) const { return {queue_ + place}; }

 private:
  using Kind = kernels::ScreenTest::Kind;
  using Verdict = kernels::ScreenTest::Verdict;

  struct Test {
    const uint8_t* codes;
    uint32_t bits;
    bool is_key;
    kernels::CodeSet wanted;
  };

  static __device__ __forceinline__ uint32_t without_dead(const uint32_t* dead, uint32_t start, uint32_t live) {
    uint32_t gone = 0;
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) gone |= (dead[live >> k & 1 ? start / 32 + k : 0] >> start % 32 & 1) << k;
    return live & ~gone;
  }

  // Codes are read once, and should not push the program or a join's bits out of the L1 cache.
  static __device__ __forceinline__ uint32_t load_once(const uint32_t* word) {
    uint32_t value = 0;
    asm("ld.global.nc.L1::evict_first.u32 %0, [%1];" : "=r"(value) : "l"(__cvta_generic_to_global(word)));
    return value;
  }

  // As CachedColumn::code_at. A thread's rows are 32 apart, so their codes begin at the same bit of a word. A row that
  // is not alive reads the first word: loads that have conditions end up waiting for each other.
  static __device__ __forceinline__ uint32_t apply(const Test& test, uint32_t start, uint32_t live) {
    const auto* codes = reinterpret_cast<const uint32_t*>(test.codes);
    const uint32_t bit = start * test.bits;
    uint32_t lows[kPerThread], highs[kPerThread], distances[kPerThread];
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) {
      const uint32_t* word = codes + (live >> k & 1 ? bit / 32 + k * test.bits : 0);
      lows[k] = load_once(word);
      highs[k] = load_once(word + 1);
    }
    const uint32_t highest = kernels::CachedColumn{test.codes, nullptr, 0, test.bits}.highest_code();
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k)
      distances[k] = (__funnelshift_r(lows[k], highs[k], bit) & highest) - test.wanted.first;
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) live &= ~(uint32_t{distances[k] > test.wanted.span} << k);
    if (test.wanted.bits == nullptr) return live;

    uint32_t words[kPerThread];
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k)
      words[k] = test.wanted.bits[live >> k & 1 ? (distances[k] + test.wanted.first_bit) / 32 : 0];
    uint32_t passed = 0;
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k)
      passed |= (words[k] >> (distances[k] + test.wanted.first_bit) % 32 & 1) << k;
    return passed & live;
  }

  // A step's codes for the first few tests, from memory into the L2 cache. Each has at most eight lines of it.
  __device__ void prefetch(uint32_t first_row) const {
    constexpr uint32_t kLineBytes = 128;
    constexpr uint32_t kLines = kStep * sizeof(uint32_t) / kLineBytes;
    if ((to_make_ >> Warp::lane() / kLines & 1) == 0) return;
    const Test& test = tests_[Warp::lane() / kLines];
    const uint32_t offset = Warp::lane() % kLines * kLineBytes;
    if (offset < kStep * test.bits / 8)
      asm volatile(
          "prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(test.codes + first_row * test.bits / 8 + offset)));
  }

  static __device__ bool spares_little(uint32_t live, uint32_t passed) {
    const int tested = Warp::sum(__popc(live));
    return tested >= Warp::kSize && Warp::sum(__popc(passed)) * 8 > tested * 7;
  }

  // False if the screen does not hold.
  __device__ __forceinline__ bool list_entries(const Program& program, const kernels::ScreenTest& test,
                                               const kernels::CachedColumn& column, uint32_t number, Word* registers) {
    bool fails = false;
    for (uint32_t first = 0; first < column.entries; first += GpuRows::kWidth) {
      uint32_t passed = 0;
      test.judge_entries<GpuRows::kWidth>(program, column.dictionary, first, GpuRowsView::first(column.entries - first),
                                          registers, [&](uint32_t row, Verdict verdict) {
                                            fails |= verdict == Verdict::kFails;
                                            passed |= uint32_t{verdict == Verdict::kPasses} << row / Warp::kSize;
                                          });
      for (uint32_t k = 0; k < GpuRowsView::kPerThread; ++k) {
        const uint32_t bits = Warp::ballot(passed >> k & 1);
        if (Warp::lane() == 0) entry_bits_[number][first / 32 + k] = bits;
      }
    }
    return !Warp::any(fails);
  }

  Test tests_[kernels::ScreenPlan::kMostTests];
  uint32_t entry_bits_[kernels::ScreenPlan::kMostTests][kernels::kMostListedEntries / 32];
  uint32_t to_make_;  // a bit for each test
  bool is_hopeless_;
  uint16_t queue_[GpuRows::kWidth + kStep];
};

}  // namespace millrace::engine
