#include "engine/device/batch_like.h"

namespace millrace::engine {
namespace {

const uint8_t* begin_of(Word text) { return bytes_of(text).data; }
const uint8_t* end_of(Word text) { return bytes_of(text).data + size_of(text); }

// With no more than a header between them, as in the cache, so that one search can go through both.
bool are_neighbours(Word text, Word next) {
  constexpr size_t kLongestHeader = 4;
  return !is_special(next) && offset_of(next) - (offset_of(text) + size_of(text)) <= kLongestHeader;
}

// A dictionary's texts come in no order, and the interpreter matches each of them only once.
bool may_repeat(CpuRowsView rows, kernels::Input texts) {
  constexpr uint32_t kSample = 16;
  uint32_t rises = 0, falls = 0;
  for (uint32_t i = 1; i < std::min(rows.count, kSample); ++i) {
    const Word earlier = texts[rows[i - 1]], later = texts[rows[i]];
    if (is_special(earlier) || is_special(later)) continue;
    if (earlier == later) return true;
    ++(offset_of(earlier) < offset_of(later) ? rises : falls);
  }
  return std::min(rises, falls) > kSample / 4;
}

}  // namespace

bool like_by_clue(CpuRowsView rows, int utf8, kernels::Input texts, kernels::Input pattern, Word* out) {
  const kernels::Clue clue = pattern.mask == 0 ? kernels::Clue::of(pattern[0]) : kernels::Clue{};
  if (clue.size == 0 || may_repeat(rows, texts)) return false;
  const auto match = [&](Word text) {
    return kernels::call<kernels::op::like, 2, true>(text, pattern[0], 0, {utf8, nullptr});
  };
  for (uint32_t first = 0; first < rows.count;) {
    Word last = texts[rows[first]];
    if (is_special(last)) {
      out[rows[first++]] = match(last);
      continue;
    }
    uint32_t after = first + 1;
    for (; after < rows.count && are_neighbours(last, texts[rows[after]]); ++after) last = texts[rows[after]];
    for (const uint8_t* hit = nullptr; first < after; ++first) {
      const Word text = texts[rows[first]];
      if (hit == nullptr || hit < begin_of(text)) hit = simd::find_clue(clue, begin_of(text), end_of(last));
      out[rows[first]] = hit < end_of(text) ? match(text) : 0;
    }
  }
  tally(Vectorised::kLike);
  return true;
}

}  // namespace millrace::engine
