// The CPU device's loops in vector instructions, of the widest kind that the processor turns out to have.
#pragma once

#include <span>

#include "kernels/like_clue.h"
#include "kernels/screen_plan.h"

namespace millrace::engine::simd {

// Each count is a multiple of this.
inline constexpr uint32_t kStride = 16;

// Unsigned numbers of 1, 2 or 4 bytes.
struct Codes {
  const uint8_t* data;
  uint32_t width;
};

inline Codes codes_of(const kernels::CachedColumn& column, uint32_t first_row) {
  return {column.codes + size_t{first_row} * (column.bits / 8), column.bits / 8};
}

using kernels::CodeSet;

// A row's mark is all ones while it is kept.
void keep_codes(Codes codes, const CodeSet& wanted, uint32_t count, uint32_t* marks);
// Keeps the words from `first` to `span` after it, but for NULL, and gives the low half of each one's distance from
// there. False if any word is poison.
bool keep_words(const Word* words, uint64_t first, uint64_t span, uint32_t count, uint32_t* marks, uint32_t* distances);
// Returns how many are marked. It may write kStride numbers more.
uint32_t list_marked(const uint32_t* marks, uint32_t count, uint16_t* list);

// As CachedColumn::with_reader.
void unpack(Codes codes, Word base, uint32_t count, Word* out);

// An array of words, or one word for every row.
struct Words {
  const Word* data;
  bool is_constant;
};

// Op::add, subtract or multiply. False, with `out` spoilt, unless all operands are ordinary and small, and all results
// have at most that many bits.
bool compute(Op op, Words a, Words b, int bits, uint32_t count, Word* out);

// No such word is special, and the sum of a batch of them cannot overflow.
inline constexpr int kSummandBits = 54;

// Sums the words of each of a few groups. Those of group -1 do not count. False unless the others are summands.
bool sum(Words words, const Word* groups, uint32_t count, std::span<Word> sums);

// Stirs the words into the hashes, whose high bits then depend on all that they have been given.
void stir(const Word* words, uint32_t count, Word* hashes);

// The first place in [from, end) at which the clue begins, or `end`. Where too few bytes are left to fill a vector it
// may give any place, as long as that is not a later one.
const uint8_t* find_clue(kernels::Clue clue, const uint8_t* from, const uint8_t* end);

}  // namespace millrace::engine::simd
