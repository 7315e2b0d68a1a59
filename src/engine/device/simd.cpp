// Highway compiles this file once for each kind of vector.

#include "engine/device/simd.h"

#include <array>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/device/simd.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle)
// It must come second.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace millrace::engine::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Halves = hn::CappedTag<uint32_t, kStride>;
using Wholes = hn::CappedTag<uint64_t, kStride>;

template <class Code, class Tag>
HWY_INLINE auto load_halves(Tag tag, const uint8_t* codes, uint32_t row) {
  const auto narrow = hn::LoadU(hn::Rebind<Code, Tag>(), reinterpret_cast<const Code*>(codes) + row);
  if constexpr (sizeof(Code) == sizeof(uint32_t)) {
    return narrow;
  } else {
    return hn::PromoteTo(tag, narrow);
  }
}

HWY_INLINE auto load_words(const Word* words) { return hn::LoadU(Wholes(), reinterpret_cast<const uint64_t*>(words)); }
HWY_INLINE void store_words(hn::Vec<Wholes> words, Word* to) {
  hn::StoreU(words, Wholes(), reinterpret_cast<uint64_t*>(to));
}

// Signed numbers fit that many bits if all of these, ORed together, do as unsigned ones.
HWY_INLINE auto biased(hn::Vec<Wholes> words, int bits) {
  return hn::Add(words, hn::Set(Wholes(), uint64_t{1} << (bits - 1)));
}

HWY_INLINE bool all_fit(hn::Vec<Wholes> biased_words, int bits) {
  return bits == 64 || hn::AllTrue(Wholes(), hn::Eq(hn::ShiftRightSame(biased_words, bits), hn::Zero(Wholes())));
}

template <class Code>
void keep_codes_of(const uint8_t* codes, CodeSet wanted, uint32_t count, uint32_t* marks) {
  const Halves tag;
  for (uint32_t row = 0; row < count; row += hn::Lanes(tag)) {
    const auto distance = hn::Sub(load_halves<Code>(tag, codes, row), hn::Set(tag, wanted.first));
    auto kept = hn::IfThenZeroElse(hn::Gt(distance, hn::Set(tag, wanted.span)), hn::LoadU(tag, marks + row));
    if (wanted.bits != nullptr) {
      const auto bit = hn::And(hn::Add(distance, hn::Set(tag, wanted.first_bit)), kept);
      const auto words =
          hn::GatherIndex(tag, wanted.bits, hn::BitCast(hn::RebindToSigned<Halves>(), hn::ShiftRight<5>(bit)));
      const auto one = hn::Set(tag, 1);
      kept = hn::IfThenElseZero(hn::TestBit(hn::Shr(words, hn::And(bit, hn::Set(tag, 31))), one), kept);
    }
    hn::StoreU(kept, tag, marks + row);
  }
}

void keep_codes(Codes codes, const CodeSet& wanted, uint32_t count, uint32_t* marks) {
  if (codes.width == 1) keep_codes_of<uint8_t>(codes.data, wanted, count, marks);
  if (codes.width == 2) keep_codes_of<uint16_t>(codes.data, wanted, count, marks);
  if (codes.width == 4) keep_codes_of<uint32_t>(codes.data, wanted, count, marks);
}

bool keep_words(const Word* words, uint64_t first, uint64_t span, uint32_t count, uint32_t* marks,
                uint32_t* distances) {
  const Wholes tag;
  const hn::Rebind<uint32_t, Wholes> halves;
  auto poisoned = hn::Zero(tag);
  for (uint32_t row = 0; row < count; row += hn::Lanes(tag)) {
    const auto word = load_words(words + row);
    const auto distance = hn::Sub(word, hn::Set(tag, first));
    const auto is_special = hn::Eq(hn::ShiftRight<8>(word), hn::Set(tag, kNull >> 8));
    poisoned = hn::Or(poisoned, hn::IfThenElseZero(is_special, hn::Xor(word, hn::Set(tag, kNull))));
    const auto dropped = hn::VecFromMask(tag, hn::Or(is_special, hn::Gt(distance, hn::Set(tag, span))));
    hn::StoreU(hn::AndNot(hn::TruncateTo(halves, dropped), hn::LoadU(halves, marks + row)), halves, marks + row);
    hn::StoreU(hn::TruncateTo(halves, distance), halves, distances + row);
  }
  return hn::AllTrue(tag, hn::Eq(poisoned, hn::Zero(tag)));
}

// For each byte, which of its bits are set.
constexpr auto kSetBits = [] {
  std::array<std::array<uint16_t, 8>, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    for (uint32_t rest = byte, i = 0; rest != 0; rest &= rest - 1) table[byte][i++] = std::countr_zero(rest);
  }
  return table;
}();

// Below AVX-512, Highway 1.0's Compress() copies a table to the stack in every call.
uint32_t list_marked(const uint32_t* marks, uint32_t count, uint16_t* list) {
  const hn::CappedTag<uint32_t, 8> tag;
  const hn::Rebind<uint16_t, decltype(tag)> numbers;
  size_t listed = 0;
  for (uint32_t row = 0; row < count; row += hn::Lanes(tag)) {
    uint8_t marked[8];
    hn::StoreMaskBits(tag, hn::MaskFromVec(hn::LoadU(tag, marks + row)), marked);
    const auto rows = hn::Add(hn::LoadU(numbers, kSetBits[marked[0]].data()), hn::Set(numbers, row));
    hn::StoreU(rows, numbers, list + listed);
    listed += hwy::PopCount(marked[0]);
  }
  return listed;
}

template <class Code>
void unpack_of(const uint8_t* codes, Word base, uint32_t count, Word* out) {
  const Wholes tag;
  const auto top = hn::Set(tag, static_cast<Code>(~Code{0}));
  for (uint32_t row = 0; row < count; row += hn::Lanes(tag)) {
    const auto code = hn::PromoteTo(tag, load_halves<Code>(hn::Rebind<uint32_t, Wholes>(), codes, row));
    const auto from_top = hn::Sub(top, code);
    store_words(hn::IfThenElse(hn::Eq(hn::ShiftRight<1>(from_top), hn::Zero(tag)),
                               hn::Add(hn::Set(tag, kNull), from_top), hn::Add(hn::Set(tag, base), code)),
                out + row);
  }
}

void unpack(Codes codes, Word base, uint32_t count, Word* out) {
  if (codes.width == 1) unpack_of<uint8_t>(codes.data, base, count, out);
  if (codes.width == 2) unpack_of<uint16_t>(codes.data, base, count, out);
  if (codes.width == 4) unpack_of<uint32_t>(codes.data, base, count, out);
}

// Of each word's low half, as a signed number.
HWY_INLINE hn::Vec<Wholes> multiply_halves(hn::Vec<Wholes> a, hn::Vec<Wholes> b) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(Wholes(), Word{static_cast<int32_t>(hn::GetLane(a))} * static_cast<int32_t>(hn::GetLane(b)));
#else
  const hn::Repartition<int32_t, Wholes> halves;
  return hn::BitCast(Wholes(), hn::MulEven(hn::BitCast(halves, a), hn::BitCast(halves, b)));
#endif
}

// Operands of these sizes give a result that neither overflows nor is special.
template <Op kOp>
bool compute_of(Words a, Words b, int bits, uint32_t count, Word* out) {
  constexpr int kOperandBits = kOp == Op::multiply ? 32 : 62;
  const Wholes tag;
  auto operands = hn::Zero(tag), results = hn::Zero(tag);
  for (uint32_t row = 0; row < count; row += hn::Lanes(tag)) {
    const auto x = a.is_constant ? hn::Set(tag, *a.data) : load_words(a.data + row);
    const auto y = b.is_constant ? hn::Set(tag, *b.data) : load_words(b.data + row);
    const auto result = kOp == Op::add ? hn::Add(x, y) : kOp == Op::subtract ? hn::Sub(x, y) : multiply_halves(x, y);
    operands = hn::Or(operands, hn::Or(biased(x, kOperandBits), biased(y, kOperandBits)));
    results = hn::Or(results, biased(result, bits));
    store_words(result, out + row);
  }
  return all_fit(operands, kOperandBits) && all_fit(results, bits);
}

bool compute(Op op, Words a, Words b, int bits, uint32_t count, Word* out) {
  if (op == Op::add) return compute_of<Op::add>(a, b, bits, count, out);
  if (op == Op::subtract) return compute_of<Op::subtract>(a, b, bits, count, out);
  return compute_of<Op::multiply>(a, b, bits, count, out);
}

// Two groups for each pass over the words.
bool sum(Words words, const Word* groups, uint32_t count, std::span<Word> sums) {
  const Wholes tag;
  auto all = hn::Zero(tag);
  for (size_t group = 0; group < sums.size(); group += 2) {
    auto first = hn::Zero(tag), second = hn::Zero(tag);
    for (uint32_t row = 0; row < count; row += hn::Lanes(tag)) {
      const auto word = words.is_constant ? hn::Set(tag, *words.data) : load_words(words.data + row);
      const auto of = load_words(groups + row);
      const auto in_first = hn::IfThenElseZero(hn::Eq(of, hn::Set(tag, group)), word);
      const auto in_second = hn::IfThenElseZero(hn::Eq(of, hn::Set(tag, group + 1)), word);
      first = hn::Add(first, in_first);
      second = hn::Add(second, in_second);
      all = hn::Or(all, biased(hn::Or(in_first, in_second), kSummandBits));
    }
    sums[group] = static_cast<Word>(hn::GetLane(hn::SumOfLanes(tag, first)));
    if (group + 1 < sums.size()) sums[group + 1] = static_cast<Word>(hn::GetLane(hn::SumOfLanes(tag, second)));
  }
  return all_fit(all, kSummandBits);
}

void stir(const Word* words, uint32_t count, Word* hashes) {
  const Wholes tag;
  for (uint32_t row = 0; row < count; row += hn::Lanes(tag)) {
    const auto word = hn::Xor(load_words(words + row), load_words(hashes + row));
    const auto low = multiply_halves(word, hn::Set(tag, 0x9E37'79B1));
    const auto high = multiply_halves(hn::ShiftRight<32>(word), hn::Set(tag, 0x85EB'CA6B));
    const auto both = hn::Add(low, hn::Add(high, high));
    store_words(hn::Or(hn::ShiftLeft<32>(both), hn::ShiftRight<32>(both)), hashes + row);
  }
}

const uint8_t* find_clue(kernels::Clue clue, const uint8_t* from, const uint8_t* end) {
  const hn::CappedTag<uint8_t, kStride> tag;
  const auto reach = static_cast<ptrdiff_t>(hn::Lanes(tag) + clue.size - 1);
  if (end - from < reach) return from;
  const uint32_t third = std::min(2U, clue.size - 1), fourth = clue.size - 1;
  const auto byte = [&](uint32_t i) { return hn::Set(tag, static_cast<uint8_t>(clue.bytes >> 8 * i)); };
  const auto a = byte(0), b = byte(1), c = byte(third), d = byte(fourth);
  for (const uint8_t* last = end - reach;; from = std::min(from + hn::Lanes(tag), last)) {
    const auto hits =
        hn::And(hn::And(hn::Eq(hn::LoadU(tag, from), a), hn::Eq(hn::LoadU(tag, from + 1), b)),
                hn::And(hn::Eq(hn::LoadU(tag, from + third), c), hn::Eq(hn::LoadU(tag, from + fourth), d)));
    if (const intptr_t lane = hn::FindFirstTrue(tag, hits); lane >= 0) return from + lane;
    if (from == last) return end;
  }
}

}  // namespace millrace::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace millrace::engine::simd {

HWY_EXPORT(keep_codes);
HWY_EXPORT(keep_words);
HWY_EXPORT(list_marked);
HWY_EXPORT(unpack);
HWY_EXPORT(compute);
HWY_EXPORT(sum);
HWY_EXPORT(stir);
HWY_EXPORT(find_clue);

void keep_codes(Codes codes, const CodeSet& wanted, uint32_t count, uint32_t* marks) {
  HWY_DYNAMIC_DISPATCH(keep_codes)(codes, wanted, count, marks);
}

bool keep_words(const Word* words, uint64_t first, uint64_t span, uint32_t count, uint32_t* marks,
                uint32_t* distances) {
  return HWY_DYNAMIC_DISPATCH(keep_words)(words, first, span, count, marks, distances);
}

uint32_t list_marked(const uint32_t* marks, uint32_t count, uint16_t* list) {
  return HWY_DYNAMIC_DISPATCH(list_marked)(marks, count, list);
}

void unpack(Codes codes, Word base, uint32_t count, Word* out) {
  HWY_DYNAMIC_DISPATCH(unpack)(codes, base, count, out);
}

bool compute(Op op, Words a, Words b, int bits, uint32_t count, Word* out) {
  return HWY_DYNAMIC_DISPATCH(compute)(op, a, b, bits, count, out);
}

bool sum(Words words, const Word* groups, uint32_t count, std::span<Word> sums) {
  return HWY_DYNAMIC_DISPATCH(sum)(words, groups, count, sums);
}

void stir(const Word* words, uint32_t count, Word* hashes) { HWY_DYNAMIC_DISPATCH(stir)(words, count, hashes); }

const uint8_t* find_clue(kernels::Clue clue, const uint8_t* from, const uint8_t* end) {
  return HWY_DYNAMIC_DISPATCH(find_clue)(clue, from, end);
}

}  // namespace millrace::engine::simd
#endif
