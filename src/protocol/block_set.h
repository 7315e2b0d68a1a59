// A set of the blocks of one chunk, counted from the chunk's first.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace millrace {

inline constexpr uint32_t kMaxChunkBlocks = 32'768;

struct BlockRun {
  uint32_t begin;
  uint32_t end;

  bool operator==(const BlockRun&) const = default;
};

// Every operation takes the chunk's length and touches only that much, so that short chunks stay cheap.
struct BlockSet {
  uint64_t words[kMaxChunkBlocks / 64];

  static uint32_t words_for(uint32_t blocks) { return (blocks + 63) / 64; }

  bool has(uint32_t block) const { return (words[block / 64] >> block % 64 & 1) != 0; }
  void add(uint32_t block) { words[block / 64] |= uint64_t{1} << block % 64; }
  void remove(uint32_t block) { words[block / 64] &= ~(uint64_t{1} << block % 64); }
  void clear(uint32_t blocks) { std::fill_n(words, words_for(blocks), 0); }
  void assign(const BlockSet& other, uint32_t blocks) { std::copy_n(other.words, words_for(blocks), words); }

  // The bits of word `word` that lie in [begin, end).
  static uint64_t mask(uint32_t word, uint32_t begin, uint32_t end) {
    const uint64_t from = word == begin / 64 ? ~uint64_t{0} << begin % 64 : ~uint64_t{0};
    return word == end / 64 ? from & ~(~uint64_t{0} << end % 64) : from;
  }

  // Calls visit(word, mask) for the words that [begin, end) touches.
  template <class Visit>
  static void each_word(uint32_t begin, uint32_t end, Visit visit) {
    if (begin >= end) return;
    const uint32_t last = (end - 1) / 64;
    visit(begin / 64, mask(begin / 64, begin, end));
    for (uint32_t word = begin / 64 + 1; word < last; ++word) visit(word, ~uint64_t{0});
    if (last > begin / 64) visit(last, mask(last, begin, end));
  }

  void add_range(uint32_t begin, uint32_t end) {
    each_word(begin, end, [&](uint32_t word, uint64_t within) { words[word] |= within; });
  }

  uint32_t count(uint32_t begin, uint32_t end) const {
    uint32_t total = 0;
    each_word(begin, end, [&](uint32_t word, uint64_t within) {
      // Most words are full or empty, and a portable build has no instruction to count with.
      const uint64_t bits = words[word] & within;
      total += bits == ~uint64_t{0} ? 64 : bits == 0 ? 0 : std::popcount(bits);
    });
    return total;
  }

  // The first block of [begin, end) that is in the set, or with `member` false is not; otherwise `end`.
  uint32_t find(uint32_t begin, uint32_t end, bool member = true) const {
    for (uint32_t word = begin / 64; word < words_for(end); ++word) {
      if (words[word] == (member ? 0 : ~uint64_t{0})) continue;
      const uint64_t bits = (member ? words[word] : ~words[word]) & mask(word, begin, end);
      if (bits != 0) return word * 64 + std::countr_zero(bits);
    }
    return end;
  }

  // Calls visit(begin, end) for each run of neighbours within [begin, end).
  template <class Visit>
  void each_run(uint32_t begin, uint32_t end, Visit visit) const {
    for (uint32_t first = find(begin, end); first < end;) {
      const uint32_t last = find(first, end, false);
      visit(first, last);
      first = find(last, end);
    }
  }

  template <class Visit>
  void each(uint32_t blocks, Visit visit) const {
    each_run(0, blocks, [&](uint32_t begin, uint32_t end) {
      for (uint32_t block = begin; block < end; ++block) visit(block);
    });
  }
};

}  // namespace millrace
