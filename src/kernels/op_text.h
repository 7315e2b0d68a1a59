// Operators on strings of bytes. Where characters matter the immediate says whether they are UTF-8 or single bytes.
#pragma once

#include "kernels/op_integer.h"

namespace millrace::kernels {

// One to eight bytes, as a little-endian number. A GPU loads only aligned words, so it takes those that hold them.
MILLRACE_SHARED uint64_t few_bytes(const uint8_t* data, uint32_t size) {
  uint64_t bytes = 0;
#ifdef __CUDA_ARCH__
  const uint32_t before = reinterpret_cast<uintptr_t>(data) % 8;
  const auto* words = reinterpret_cast<const uint64_t*>(data - before);
  bytes = words[0] >> 8 * before;
  if (before + size > 8) bytes |= words[1] << (64 - 8 * before);
  bytes &= ~uint64_t{0} >> (64 - 8 * size);
#else
  if (size == 8) return read_as<uint64_t>(data);
  if (size >= 4) return read_as<uint32_t>(data) | uint64_t{read_as<uint32_t>(data + size - 4)} << 8 * (size - 4);
  bytes = data[0] | data[size / 2] << 8 * (size / 2) | data[size - 1] << 8 * (size - 1);
#endif
  return bytes;
}

MILLRACE_SHARED uint64_t eight_bytes(const uint8_t* data) { return few_bytes(data, 8); }

// The word of a text that begins at `at`, padded with zeroes.
MILLRACE_SHARED uint64_t word_at(Bytes text, uint32_t at) {
  return few_bytes(text.data + at, text.size - at < 8 ? text.size - at : 8);
}

MILLRACE_SHARED uint32_t lowest_byte_set(uint64_t bytes) {
#ifdef __CUDA_ARCH__
  return (__ffsll(static_cast<long long>(bytes)) - 1) / 8;
#else
  return __builtin_ctzll(bytes) / 8;
#endif
}

MILLRACE_SHARED int compare_prefixes(const uint8_t* a, const uint8_t* b, uint32_t size) {
  uint32_t i = 0;
  while (i + 8 <= size && eight_bytes(a + i) == eight_bytes(b + i)) i += 8;
  for (; i < size; ++i) {
    if (a[i] != b[i]) return a[i] < b[i] ? -1 : 1;
  }
  return 0;
}

MILLRACE_SHARED bool same_bytes(Word a, Word b) {
  if (size_of(a) != size_of(b)) return false;
  for (uint32_t at = 0; at < size_of(a); at += 8) {
    if (word_at(bytes_of(a), at) != word_at(bytes_of(b), at)) return false;
  }
  return true;
}

MILLRACE_SHARED void copy_bytes(uint8_t* to, Bytes from) {
#ifdef __CUDA_ARCH__
  for (uint32_t i = 0; i < from.size; ++i) to[i] = from.data[i];
#else
  // An empty string may have no address.
  if (from.size > 0) __builtin_memcpy(to, from.data, from.size);
#endif
}

// To a place that is aligned to 8, and padded to that with zeroes.
MILLRACE_SHARED void copy_padded(uint8_t* to, Bytes from) {
  auto* words = reinterpret_cast<uint64_t*>(to);
#ifdef __CUDA_ARCH__
  for (uint32_t at = 0; at < from.size; at += 8) words[at / 8] = word_at(from, at);
#else
  if (from.size % 8 != 0) words[from.size / 8] = 0;
  copy_bytes(to, from);
#endif
}

MILLRACE_SHARED uint32_t next_character(Bytes text, uint32_t at, bool utf8) {
  ++at;
  while (utf8 && at < text.size && (text.data[at] & 0xC0) == 0x80) ++at;
  return at;
}

// PostgreSQL steps by the length that a first byte announces, stops at a zero byte, and refuses a character that is cut
// short. That agrees with next_character only on text that passes this check, which stored text need not.
MILLRACE_SHARED bool is_well_formed(Bytes text, bool utf8) {
  uint32_t at = 0;
#ifndef __CUDA_ARCH__
  // Long texts are mostly ASCII. The compiler makes vector instructions of this.
  for (uint8_t odd = 0; utf8 && at + 64 <= text.size; at += 64) {
    for (size_t i = 0; i < 64; ++i) odd |= text.data[at + i] | static_cast<uint8_t>(text.data[at + i] - 1);
    if (odd >= 0x80) break;
  }
#endif
  while (utf8 && at < text.size) {
    constexpr uint64_t kOnes = 0x0101010101010101;
    if (at + 8 <= text.size) {
      if (const uint64_t bytes = eight_bytes(text.data + at); ((bytes | (bytes - kOnes)) & kOnes << 7) == 0) {
        at += 8;
        continue;
      }
    }
    const uint8_t first = text.data[at];
    if (first == 0 || (first & 0xC0) == 0x80 || first >= 0xF8) return false;
    const uint32_t end = at + 1 + (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0);
    at = next_character(text, at, true);
    if (at != end) return false;
  }
  return true;
}

// The offset `count` characters after `at`, or the end.
MILLRACE_SHARED uint32_t skip_characters(Bytes text, uint32_t at, Word count, bool utf8) {
  if (count <= 0) return at;
  if (!utf8) return count < text.size - at ? at + static_cast<uint32_t>(count) : text.size;
  for (; count > 0 && at < text.size; --count) at = next_character(text, at, true);
  return at;
}

MILLRACE_SHARED Word slice(Bytes text, uint32_t begin, uint32_t end) {
  return bytes_word(text.data + begin, end - begin);
}

MILLRACE_SHARED bool is_literal(uint8_t byte) { return byte != '%' && byte != '_' && byte != '\\'; }

// An offset from `at` on, before which the two bytes do not occur side by side. It looks at eight places at once.
MILLRACE_SHARED uint32_t skip_to_pair(Bytes text, uint32_t at, uint8_t first, uint8_t second) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  constexpr uint64_t kLows = kOnes * 0x7F;
  while (text.size > 8 && at + 1 < text.size) {
    const uint32_t start = at < text.size - 9 ? at : text.size - 9;
    const uint64_t unlike =
        (eight_bytes(text.data + start) ^ kOnes * first) | (eight_bytes(text.data + start + 1) ^ kOnes * second);
    const uint64_t hits = ~(((unlike & kLows) + kLows) | unlike | kLows) >> 8 * (at - start);
    if (hits != 0) return at + lowest_byte_set(hits);
    at = start + 8;
  }
  return at;
}

namespace op {

MILLRACE_SHARED_CALL Word bytes_compare(Word a, Word b, Extra) {
  const uint32_t shorter = size_of(a) < size_of(b) ? size_of(a) : size_of(b);
  const int side = compare_prefixes(bytes_of(a).data, bytes_of(b).data, shorter);
  return side != 0 ? side : three_way(size_of(a), size_of(b));
}

MILLRACE_SHARED Word bytes_differ(Word a, Word b, Extra) { return !same_bytes(a, b); }

MILLRACE_SHARED Word trim_padding(Word a, Extra) {
  Bytes text = bytes_of(a);
  while (text.size > 0 && text.data[text.size - 1] == ' ') --text.size;
  return bytes_word(text.data, text.size);
}

MILLRACE_SHARED_CALL Word text_length(Word a, Extra utf8) {
  const Bytes text = bytes_of(a);
  if (utf8.immediate == 0) return text.size;
  if (!is_well_formed(text, true)) return kUnfit;
  Word count = 0;
  for (uint32_t i = 0; i < text.size; ++i) count += (text.data[i] & 0xC0) != 0x80;
  return count;
}

MILLRACE_SHARED_CALL Word text_from(Word a, Word start, Extra utf8) {
  const Bytes text = bytes_of(a);
  if (!is_well_formed(text, utf8.immediate)) return kUnfit;
  return slice(text, skip_characters(text, 0, Word{static_cast<int32_t>(start)} - 1, utf8.immediate), text.size);
}

MILLRACE_SHARED_CALL Word text_from_for(Word a, Word start, Word count, Extra utf8) {
  if (count < 0 || !is_well_formed(bytes_of(a), utf8.immediate)) return kUnfit;
  const Bytes text = bytes_of(a);
  const Word before = Word{static_cast<int32_t>(start)} - 1;
  const uint32_t begin = skip_characters(text, 0, before, utf8.immediate);
  return slice(text, begin, skip_characters(text, begin, before < 0 ? count + before : count, utf8.immediate));
}

MILLRACE_SHARED_CALL Word text_left(Word a, Word count, Extra utf8) {
  if (!is_well_formed(bytes_of(a), utf8.immediate)) return kUnfit;
  const Word kept = count < 0 ? text_length(a, utf8) + count : count;
  return slice(bytes_of(a), 0, skip_characters(bytes_of(a), 0, kept, utf8.immediate));
}

MILLRACE_SHARED_CALL Word text_right(Word a, Word count, Extra utf8) {
  if (count <= INT32_MIN) return kUnfit;  // PostgreSQL's negation wraps there
  if (!is_well_formed(bytes_of(a), utf8.immediate)) return kUnfit;
  const Word dropped = count < 0 ? -count : text_length(a, utf8) - count;
  return slice(bytes_of(a), skip_characters(bytes_of(a), 0, dropped, utf8.immediate), size_of(a));
}

MILLRACE_SHARED Word starts_with(Word a, Word prefix, Extra) {
  return size_of(a) >= size_of(prefix) &&
         compare_prefixes(bytes_of(a).data, bytes_of(prefix).data, size_of(prefix)) == 0;
}

// On a mismatch only the last % needs to take one more character, so there is no recursion.
MILLRACE_SHARED_CALL Word like(Word a, Word b, Extra utf8) {
  const Bytes text = bytes_of(a);
  const Bytes pattern = bytes_of(b);
  uint32_t escapes = 0;
  while (escapes < pattern.size && pattern.data[pattern.size - 1 - escapes] == '\\') ++escapes;
  if (escapes % 2 != 0) return kUnfit;  // whether that is an error depends on how far PostgreSQL's matcher gets

  uint32_t t = 0;
  uint32_t p = 0;
  uint32_t retry_t = 0;
  uint32_t retry_p = 0;
  // Text and pattern can be made to take the product of their lengths, and nothing interrupts an operator.
  constexpr uint32_t kMostRetriedBytes = 1 << 16;
  uint32_t retried = 0;
  while (t < text.size) {
    if (p < pattern.size) {
      const uint8_t wanted = pattern.data[p];
      if (wanted == '%') {
        retry_p = ++p;
        if (p == pattern.size) return 1;
        retry_t = t;
        continue;
      }
      if (wanted == '_') {
        t = next_character(text, t, utf8.immediate);
        ++p;
        continue;
      }
      p += wanted == '\\';
      if (text.data[t] == pattern.data[p]) {
        ++t;
        ++p;
        continue;
      }
    }
    if (retry_p == 0) return 0;
    if ((retried += t - retry_t) > kMostRetriedBytes) return kUnfit;
    p = retry_p;
    t = next_character(text, retry_t, utf8.immediate);
    // A character's first byte never continues another, so a search for it stops only between characters.
    if (const uint8_t first = pattern.data[p]; is_literal(first)) {
      if (p + 1 < pattern.size && is_literal(pattern.data[p + 1]))
        t = skip_to_pair(text, t, first, pattern.data[p + 1]);
      while (t < text.size && text.data[t] != first) ++t;
    }
    retry_t = t;
  }
  while (p < pattern.size && pattern.data[p] == '%') ++p;
  return p == pattern.size;
}

MILLRACE_SHARED_CALL Word among_texts(Word value, Word list, Extra) {
  return among(value, list, [=](Word element) {
    if (size_of(value) != size_of(element)) return three_way(size_of(value), size_of(element));
    return compare_prefixes(bytes_of(value).data, bytes_of(list).data + offset_of(element), size_of(value));
  });
}

}  // namespace op
}  // namespace millrace::kernels
