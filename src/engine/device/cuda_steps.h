// The instructions that a GPU has a quicker way for.
#pragma once

#include "engine/device/cuda_sums.h"
#include "kernels/like_clue.h"

namespace millrace::engine {

class WarpSteps {
 public:
  template <class Batch>
  static __device__ __forceinline__ bool execute(const Batch& batch, Instruction instruction) {
    if (instruction.op != Op::like) return WarpSums::execute(batch, instruction);
    const kernels::Input pattern = batch.in(instruction.operands[1]);
    return pattern.mask == 0 && like(batch.rows.view(), instruction.immediate, batch.in(instruction.operands[0]),
                                     pattern, batch.out(instruction.result));
  }

 private:
  // Threads stay in step here, as they do not in the matcher. The aligned words around a text may only add false hits.
  static __device__ __forceinline__ bool may_hold(Word text, kernels::Clue clue) {
    constexpr uint32_t kWordsAtOnce = 8;
    const uint32_t mask = ~0U >> 8 * (sizeof mask - clue.size);
    const auto* words = reinterpret_cast<const uint32_t*>(offset_of(text) / sizeof mask * sizeof mask);
    const uint32_t count = size_of(text) == 0 ? 0 : (offset_of(text) % sizeof mask + size_of(text) + 3) / sizeof mask;
    bool is_found = false;
    for (uint32_t first = 0; first < count && !is_found; first += kWordsAtOnce) {
      uint32_t some[kWordsAtOnce + 1];
#pragma unroll
      for (uint32_t i = 0; i <= kWordsAtOnce; ++i) some[i] = words[min(first + i, count - 1)];
#pragma unroll
      for (uint32_t bit = 0; bit < 32 * kWordsAtOnce; bit += 8)
        is_found |= (__funnelshift_r(some[bit / 32], some[bit / 32 + 1], bit) & mask) == clue.bytes;
    }
    return is_found;
  }

  static __device__ __noinline__ bool like(GpuRowsView rows, int utf8, kernels::Input texts, kernels::Input pattern,
                                           Word* out) {
    const kernels::Clue clue = kernels::Clue::of(pattern[0]);
    if (clue.size == 0) return false;
    rows.each([&](uint32_t row) {
      if (!is_special(texts[row])) asm volatile("prefetch.L2 [%0];" ::"l"(offset_of(texts[row])));
    });
    GpuRowsView unsure{0};
    rows.each_in_turn([&](uint32_t row) {
      if (is_special(texts[row]) || may_hold(texts[row], clue)) {
        unsure.live |= 1U << row / Warp::kSize;
      } else {
        out[row] = 0;
      }
    });
    kernels::compute(unsure, Op::like, utf8, texts, pattern, pattern, out, nullptr, nullptr);
    return true;
  }
};

using GpuRows = GpuRowsWith<WarpSteps>;

}  // namespace millrace::engine
