#include "engine/device/screen.h"

#include <span>

namespace millrace::engine {

using kernels::CachedColumn;
using kernels::ScreenTest;

void Screen::prepare(const kernels::Evaluation& work, const kernels::CachedSpan& span, Word* registers) {
  const auto clear = [&] {
    dense_.clear();
    keys_.clear();
    is_hopeless_ = are_keys_ranked_ = false;
    settled_ = 0;
  };
  clear();
  if (span.screen == nullptr) return;
  for (const ScreenTest& test : std::span(span.screen->tests, span.screen->count)) {
    if (!add(work, test, span.columns[test.column], registers)) return clear();
  }
  settled_ = span.screen->settled;
}

bool Screen::add(const kernels::Evaluation& work, const ScreenTest& test, const CachedColumn& column, Word* registers) {
  if (test.kind != ScreenTest::Kind::kEntries) {
    const bool is_key = test.kind == ScreenTest::Kind::kKey;
    kernels::CodeSet wanted{};
    is_hopeless_ |= !test.find_codes(column, is_key ? work.joins[test.number].presence : nullptr, wanted);
    (is_key ? keys_ : dense_).push_back({&column, wanted});
    return true;
  }
  EntryBits& bits = entry_bits_[dense_.size()] = {};
  bool holds = true;
  test.judge_entries<CpuRows::kWidth>(*work.program, column.dictionary, 0, CpuRowsView{nullptr, column.entries},
                                      registers, [&](uint32_t entry, ScreenTest::Verdict verdict) {
                                        holds &= verdict != ScreenTest::Verdict::kFails;
                                        if (verdict == ScreenTest::Verdict::kPasses)
                                          bits[entry / 32] |= 1U << entry % 32;
                                      });
  dense_.push_back({&column, {0, column.entries - 1U, bits.data()}});
  return holds;
}

void Screen::mark(const Test& test, uint32_t first, uint32_t count) {
  const CachedColumn& column = *test.column;
  const uint32_t whole = count / simd::kStride * simd::kStride;
  simd::keep_codes(simd::codes_of(column, first), test.wanted, whole, marks_);
  for (uint32_t row = whole; row < count; ++row) marks_[row] &= test.wanted.has(column.code_at(first + row)) ? ~0U : 0;
}

// By a sample. The join looks at each key again, so a test that passes most is not worth making. Gathering every row's
// bit is quicker than going through the rows that are left, until those are few.
void Screen::rank_keys(uint32_t first, uint32_t count) {
  constexpr uint32_t kSamples = 64;
  constexpr double kFew = 1.0 / 12;
  const uint32_t samples = std::min(count, kSamples);
  const auto share_of = [&](const Test& test) {
    uint32_t passed = 0;
    for (uint32_t i = 0; i < samples; ++i) passed += test.wanted.has(test.column->code_at(first + i * count / samples));
    return static_cast<double>(passed) / samples;
  };
  are_keys_ranked_ = true;
  if (keys_.empty()) return;
  for (Test& test : keys_) test.share = share_of(test);
  std::erase_if(keys_, [](const Test& test) { return test.share > 0.75; });
  std::ranges::sort(keys_, {}, &Test::share);
  double left = 1;
  for (const Test& test : dense_) left *= share_of(test);
  for (; !keys_.empty() && left >= kFew; keys_.erase(keys_.begin())) {
    left *= keys_.front().share;
    dense_.push_back(keys_.front());
  }
}

void Screen::apply(const kernels::CachedSpan& span, uint32_t first, uint32_t count, CpuRows& rows) {
  rows.reset(is_hopeless_ ? 0 : count);
  if (is_hopeless_) return;
  if (!are_keys_ranked_) rank_keys(first, count);
  if (dense_.empty()) {
    if (span.dead != nullptr) rows.drop(span.dead, first);
    return;
  }

  tally(Vectorised::kScreen);
  std::fill(std::fill_n(marks_, count, ~0U), std::end(marks_), 0);
  if (span.dead != nullptr)
    each_set_bit(span.dead, first, first + count, [&](uint32_t row) { marks_[row - first] = 0; });
  for (const Test& test : dense_) mark(test, first, count);
  rows.relist([&](uint16_t* list) { return simd::list_marked(marks_, round_up(count, simd::kStride), list); });

  for (const Test& test : keys_) {
    const kernels::CodeSet wanted = test.wanted;
    const auto keep = [&]<class Code>(const Code* codes) {
      rows.keep([&](uint32_t row) { return wanted.has(codes[first + row]); });
    };
    const uint8_t* codes = test.column->codes;
    if (test.column->bits == 8) keep(codes);
    if (test.column->bits == 16) keep(reinterpret_cast<const uint16_t*>(codes));
    if (test.column->bits == 32) keep(reinterpret_cast<const uint32_t*>(codes));
  }
}

}  // namespace millrace::engine
