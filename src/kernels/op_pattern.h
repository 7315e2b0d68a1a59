// Operators that take a table of what the collation does with each character: changes of case, and regular expressions.
// The immediate says whether the text is UTF-8.
#pragma once

#include "kernels/op_text.h"

namespace millrace::kernels {

inline constexpr uint32_t kNoCharacter = ~0U;

// The character of several bytes at `at`, which moves past it.
MILLRACE_SHARED uint32_t take_character(Bytes text, uint32_t& at) {
  const uint32_t first = text.data[at];
  const uint32_t more = 1 + (first >= 0xE0) + (first >= 0xF0);
  if (first < 0xC2 || first > 0xF4 || at + more >= text.size) return kNoCharacter;
  uint32_t character = first & 0x3F >> more;
  for (uint32_t i = 1; i <= more; ++i) {
    if ((text.data[at + i] & 0xC0) != 0x80) return kNoCharacter;
    character = character << 6 | (text.data[at + i] & 0x3F);
  }
  at += more + 1;
  return more > 1 && character < (more == 2 ? 0x800U : 0x10000U) ? kNoCharacter : character;
}

// False, with whatever written, unless all of the text is ASCII and has no zero byte.
MILLRACE_SHARED bool map_ascii(Bytes text, uint8_t* to, CaseMap::Ascii how) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  const uint64_t first = how == CaseMap::Ascii::kToLower ? uint64_t{'A'} : uint64_t{'a'};
  uint64_t odd = 0;
  const auto map = [&](uint64_t bytes) {
    odd |= bytes | (bytes - kOnes);
    return bytes ^ ((bytes + kOnes * (0x80 - first)) & ~(bytes + kOnes * (0x80 - first - 26)) & kOnes << 7) >> 2;
  };
  // The arena's strings are aligned and padded.
  uint32_t at = 0;
  for (; at + 8 <= text.size; at += 8) *reinterpret_cast<uint64_t*>(to + at) = map(eight_bytes(text.data + at));
  uint64_t tail = kOnes;
  for (uint32_t i = text.size; i-- > at;) tail = tail << 8 | text.data[i];
  *reinterpret_cast<uint64_t*>(to + at) = map(tail);
  return (odd & kOnes << 7) == 0;
}

MILLRACE_SHARED uint32_t colour_in_ranges(const uint64_t* ranges, uint32_t count, uint32_t character) {
  if (count == 0) return Automaton::kGoesBack;
  uint32_t first = 0;
  while (count - first > 1) {
    const uint32_t middle = (first + count) / 2;
    (character < ranges[middle] >> 8 ? count : first) = middle;
  }
  return ranges[first] & 0xFF;
}

namespace op {

MILLRACE_SHARED_CALL Word map_case(Word a, Word table, Extra utf8) {
  const Bytes text = bytes_of(a);
  const Bytes contents = contents_of(table);
  if (contents.size < sizeof(CaseMap)) return kUnfit;
  const auto& map = *reinterpret_cast<const CaseMap*>(contents.data);
  if (map.ascii != CaseMap::Ascii::kByPage) {
    uint8_t* to = utf8.arena->take(text.size);
    if (to == nullptr) return kUnfit;
    if (map_ascii(text, to, map.ascii)) return bytes_word(to, text.size);
  }
  const auto* images = reinterpret_cast<const uint32_t*>(&map + 1);
  const size_t page_count = (contents.size - sizeof map) / sizeof *images / CaseMap::kPageSize;
  return utf8.arena->build([&](Arena::Sink& sink) {
    for (uint32_t at = 0; at < text.size;) {
      const uint32_t start = at;
      const uint32_t character = text.data[at] < 0x80  ? text.data[at++]
                                 : utf8.immediate != 0 ? take_character(text, at)
                                                       : kNoCharacter;
      // The two planes after the map's hold only ideographs.
      if (character >= 2 * CaseMap::kEnd) return false;
      const uint32_t page = character < CaseMap::kEnd ? map.pages[character / CaseMap::kPageSize] : 0;
      if (page == CaseMap::kUnchanged) {
        sink.put(Bytes{text.data + start, at - start});
        continue;
      }
      if (page == CaseMap::kGoesBack || page - CaseMap::kFirstPage >= page_count) return false;
      uint32_t image = images[(page - CaseMap::kFirstPage) * CaseMap::kPageSize + character % CaseMap::kPageSize];
      if (image == 0) return false;
      for (; image != 0; image >>= 8) sink.put(image);
    }
    return true;
  });
}

MILLRACE_SHARED_CALL Word regex_match(Word a, Word table, Extra utf8) {
  const Bytes text = bytes_of(a);
  const Bytes contents = contents_of(table);
  if (contents.size < sizeof(Automaton)) return kUnfit;
  const auto& automaton = *reinterpret_cast<const Automaton*>(contents.data);
  const uint32_t colours = automaton.colour_count;
  const uint64_t head = sizeof automaton + uint64_t{automaton.range_count} * sizeof(uint64_t);
  if (head > contents.size || colours > Automaton::kGoesBack) return kUnfit;
  const auto* transitions = reinterpret_cast<const uint16_t*>(contents.data + head);
  const auto count = static_cast<uint32_t>((contents.size - head) / sizeof *transitions);

  // PostgreSQL converts all of the text before it matches any.
  if (!is_well_formed(text, utf8.immediate)) return kUnfit;
  uint32_t state = Automaton::kStart * colours;
  for (uint32_t at = 0; state > colours;) {
    uint32_t colour = colours - 1;
    if (at < text.size) {
      const uint32_t character =
          text.data[at] < 0x80 || utf8.immediate == 0 ? text.data[at++] : take_character(text, at);
      if (character == kNoCharacter || character == 0) return kUnfit;
      colour =
          character < Automaton::kLowCharacters
              ? automaton.low_colours[character]
              : colour_in_ranges(reinterpret_cast<const uint64_t*>(&automaton + 1), automaton.range_count, character);
    } else if (at++ > text.size) {
      break;
    }
    if (colour >= colours || state + colour >= count) return kUnfit;
    state = transitions[state + colour];
  }
  return state == Automaton::kMatched * colours;
}

}  // namespace op
}  // namespace millrace::kernels
