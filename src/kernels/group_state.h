// The accumulators of one partial group, once no kernel adds to them, as the sum of their stripes.
#pragma once

#include "kernels/keys.h"

namespace millrace::kernels {

struct GroupState {
  const Word* words;
  uint32_t stripes;
  size_t word_stride;
  size_t stripe_stride;
  // If the words are in a copy of the table: the table's arena, and the copy of that.
  const uint8_t* arena = nullptr;
  const uint8_t* arena_copy = nullptr;

  // The rows at index 0, or the NULLs of an accumulator.
  MILLRACE_SHARED Word count(uint32_t index) const {
    Word total = 0;
    for (uint32_t stripe = 0; stripe < stripes; ++stripe) total += word(index, stripe);
    return total;
  }

  MILLRACE_SHARED Int128 sum(uint32_t index) const {
    Int128 total = 0;
    for (uint32_t stripe = 0; stripe < stripes; ++stripe)
      total += Int128{word(index + 1, stripe)} * (Int128{1} << 64) + word(index, stripe);
    return total;
  }

  MILLRACE_SHARED double float_sum(uint32_t index) const {
    double total = 0;
    for (uint32_t stripe = 0; stripe < stripes; ++stripe) total += float_of(word(index, stripe));
    return total;
  }

  MILLRACE_SHARED Word extreme(uint32_t index, Accumulator accumulator) const {
    const Word better = accumulator.kind == Accumulate::kMinimum ? -1 : 1;
    Word best = kNull;
    for (uint32_t stripe = 0; stripe < stripes; ++stripe) {
      if (word(index, stripe) == 0) continue;
      const Word stored = word(index, stripe) ^ kNull;
      const Word value = accumulator.keeps_bytes() ? rebase(stored, arena, arena_copy) : stored;
      if (best == kNull || compare(accumulator.order, value, best) == better) best = value;
    }
    return best;
  }

  // Writes the words with which an accumulator leaves the engine.
  MILLRACE_SHARED void fold(uint32_t index, Accumulator accumulator, Word* out) const {
    switch (accumulator.kind) {
      case Accumulate::kNulls: *out = count(index); break;
      case Accumulate::kFloatSum: *out = float_word(float_sum(index)); break;
      case Accumulate::kMoments: fold_moments(index, out); break;
      case Accumulate::kSum: {
        const Int128 total = sum(index);
        out[0] = static_cast<Word>(total);
        out[1] = static_cast<Word>((total - out[0]) >> 64);
        break;
      }
      default: *out = extreme(index, accumulator);
    }
  }

 private:
  MILLRACE_SHARED Word word(uint32_t index, uint32_t stripe) const {
    return words[index * word_stride + stripe * stripe_stride];
  }

  MILLRACE_SHARED void fold_moments(uint32_t index, Word* total) const {
    total[0] = total[1] = total[2] = total[3] = 0;
    for (uint32_t stripe = 0; stripe < stripes; ++stripe) {
      if (word(index, stripe) == 0) continue;
      const Word pivot = word(index + 1, stripe) ^ kNull;
      if (total[0] == 0) total[1] = pivot;
      const auto rows = static_cast<double>(word(index, stripe));
      const double shift = float_of(pivot) - float_of(total[1]);
      const double distances = float_of(word(index + 2, stripe));
      total[0] += word(index, stripe);
      total[2] = float_word(float_of(total[2]) + distances + rows * shift);
      total[3] =
          float_word(float_of(total[3]) + float_of(word(index + 3, stripe)) + shift * (2 * distances + rows * shift));
    }
  }
};

}  // namespace millrace::kernels
