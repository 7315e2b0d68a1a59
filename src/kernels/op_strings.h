// Operators that search a string, cut it or make a new one. No character of UTF-8 occurs inside another, so bytes can
// be searched for as they are.
#pragma once

#include "kernels/op_text.h"

namespace millrace::kernels {

// Finds a text that is not empty in another, again and again. The two can be made to take the product of their
// lengths, so it gives up after so many false starts.
class Finder {
 public:
  MILLRACE_SHARED Finder(Bytes text, Bytes wanted) : text_(text), wanted_(wanted) {}

  // Where it next is from `at` on, or else the end of the text.
  MILLRACE_SHARED uint32_t find(uint32_t at) {
    for (; at + wanted_.size <= text_.size && !has_given_up(); ++at) {
      if (text_.data[at] != wanted_.data[0]) continue;
      uint32_t same = 1;
      while (same < wanted_.size && text_.data[at + same] == wanted_.data[same]) ++same;
      if (same == wanted_.size) return at;
      wasted_ += same;
    }
    return text_.size;
  }

  MILLRACE_SHARED bool has_given_up() const { return wasted_ > 1 << 16; }

 private:
  Bytes text_;
  Bytes wanted_;
  uint32_t wasted_ = 0;
};

namespace op {

MILLRACE_SHARED_CALL Word concatenate(Word a, Word b, Extra extra) {
  uint8_t* to = extra.arena->take(size_of(a) + size_of(b));
  if (to == nullptr) return kUnfit;
  copy_bytes(to, bytes_of(a));
  copy_bytes(to + size_of(a), bytes_of(b));
  return bytes_word(to, size_of(a) + size_of(b));
}

MILLRACE_SHARED_CALL Word text_position(Word a, Word wanted, Extra utf8) {
  if (size_of(wanted) == 0) return 1;
  Finder finder(bytes_of(a), bytes_of(wanted));
  const uint32_t at = finder.find(0);
  if (finder.has_given_up()) return kUnfit;
  if (at == size_of(a)) return 0;
  const Word before = text_length(slice(bytes_of(a), 0, at), utf8);
  return before == kUnfit ? kUnfit : before + 1;
}

MILLRACE_SHARED_CALL Word text_part(Word a, Word separator, Word number, Extra) {
  const Bytes text = bytes_of(a);
  const uint32_t step = size_of(separator);
  if (number == 0) return kUnfit;
  if (step == 0) return number == 1 || number == -1 ? a : slice(text, 0, 0);
  Finder finder(text, bytes_of(separator));
  if (number < 0) {
    number += 2;
    for (uint32_t at = finder.find(0); at < text.size; at = finder.find(at + step)) ++number;
  }
  uint32_t begin = 0;
  uint32_t end = finder.find(0);
  for (; number > 1 && end < text.size; --number) end = finder.find(begin = end + step);
  if (finder.has_given_up()) return kUnfit;
  return number == 1 ? slice(text, begin, end) : slice(text, 0, 0);
}

MILLRACE_SHARED_CALL Word text_replace(Word a, Word from, Word to, Extra extra) {
  const Bytes text = bytes_of(a);
  if (size_of(from) == 0) return a;
  return extra.arena->build([&](Arena::Sink& sink) {
    Finder finder(text, bytes_of(from));
    for (uint32_t at = 0; sink.size <= kMaxBytes;) {
      const uint32_t found = finder.find(at);
      sink.put(Bytes{text.data + at, found - at});
      if (found == text.size) break;
      sink.put(bytes_of(to));
      at = found + size_of(from);
    }
    return !finder.has_given_up();
  });
}

// The immediate is TrimFlags.
MILLRACE_SHARED_CALL Word text_trim(Word a, Word characters, Extra flags) {
  constexpr uint32_t kMostCharacters = 64;
  const Bytes text = bytes_of(a);
  const Bytes set = bytes_of(characters);
  const bool utf8 = (flags.immediate & kTrimUtf8) != 0;
  if (set.size > kMostCharacters || !is_well_formed(text, utf8) || !is_well_formed(set, utf8)) return kUnfit;
  const auto is_in_set = [&](uint32_t begin, uint32_t end) {
    return Finder(set, {text.data + begin, end - begin}).find(0) < set.size;
  };
  uint32_t begin = 0;
  uint32_t end = text.size;
  while ((flags.immediate & kTrimStart) != 0 && begin < end && is_in_set(begin, next_character(text, begin, utf8)))
    begin = next_character(text, begin, utf8);
  while ((flags.immediate & kTrimEnd) != 0 && begin < end) {
    uint32_t last = end - 1;
    while (utf8 && (text.data[last] & 0xC0) == 0x80) --last;
    if (!is_in_set(last, end)) break;
    end = last;
  }
  return slice(text, begin, end);
}

}  // namespace op
}  // namespace millrace::kernels
