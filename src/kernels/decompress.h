// Expands the values that PostgreSQL has compressed within a tuple. What is malformed is left for it to report.
#pragma once

#include "kernels/arena.h"

namespace millrace::kernels {

class Expansion {
 public:
  // With `is_start`, it ends once so many bytes are written.
  MILLRACE_SHARED Expansion(Bytes from, uint8_t* to, uint32_t size, bool is_start)
      : from_(from), to_(to), size_(size), is_start_(is_start) {}

  // Each bit of a control byte says whether a literal byte or a match follows.
  MILLRACE_SHARED bool run_pglz() {
    while (written_ < size_ && read_ < from_.size) {
      for (uint32_t control = take() | 0x100; control > 1 && written_ < size_ && read_ < from_.size; control >>= 1) {
        const uint32_t first = take();
        if ((control & 1) == 0) {
          to_[written_++] = first;
          continue;
        }
        const uint32_t distance = (first & 0xF0) << 4 | take();
        const uint32_t length = (first & 15) + 3 + ((first & 15) == 15 ? take() : 0);
        if (!repeat(distance, length)) return false;
      }
    }
    return is_complete();
  }

  // Each token gives the lengths of some literal bytes and of a match, which the last one lacks.
  MILLRACE_SHARED bool run_lz4() {
    while (read_ < from_.size && !(is_start_ && written_ == size_)) {
      const uint32_t token = take();
      uint32_t literals = take_length(token >> 4);
      if (!make_fit(literals)) return false;
      for (; literals > 0; --literals) to_[written_++] = take();
      if (read_ >= from_.size || (is_start_ && written_ == size_)) break;
      const uint32_t low = take();
      const uint32_t distance = take() << 8 | low;
      if (!repeat(distance, take_length(token & 15) + 4)) return false;
    }
    return is_complete();
  }

 private:
  MILLRACE_SHARED uint32_t take() { return read_++ < from_.size ? from_.data[read_ - 1] : 0; }
  MILLRACE_SHARED bool is_complete() const {
    return (is_start_ ? read_ <= from_.size : read_ == from_.size) && written_ == size_;
  }

  MILLRACE_SHARED bool make_fit(uint32_t& length) const {
    if (length <= size_ - written_) return true;
    length = size_ - written_;
    return is_start_;
  }

  MILLRACE_SHARED uint32_t take_length(uint32_t length) {
    for (uint32_t more = length == 15 ? 255 : 0; more == 255; length += more) more = take();
    return length;
  }

  MILLRACE_SHARED bool repeat(uint32_t distance, uint32_t length) {
    if (distance == 0 || distance > written_ || !make_fit(length)) return false;
    uint8_t* to = to_ + written_;
    const uint8_t* from = to - distance;
    uint32_t i = 0;
#ifndef __CUDA_ARCH__
    // What has been written repeats too, so each piece may be as long as all before it.
    while (length - i >= 16) {
      const uint32_t piece = distance + i < length - i ? distance + i : length - i;
      __builtin_memcpy(to + i, from, piece);
      i += piece;
    }
#endif
    for (; i < length; ++i) to[i] = from[i];
    written_ += length;
    return true;
  }

  Bytes from_;
  uint8_t* to_;
  uint32_t size_;
  bool is_start_;
  uint32_t read_ = 0;
  uint32_t written_ = 0;
};

// The payload of a compressed varlena, or kUnfit. If `wanted` is not 0, it may end after so many bytes, at the end of a
// character of UTF-8.
MILLRACE_SHARED_CALL Word decompress(Bytes stored, const Arena& arena, uint32_t wanted) {
  constexpr uint32_t kHead = 8;
  constexpr uint32_t kLongestCharacter = 4;
  if (stored.size < kHead) return kUnfit;
  const auto facts = read_as<uint32_t>(stored.data + 4);
  const uint32_t whole = facts & 0x3FFF'FFFF;
  const bool is_start = wanted != 0 && uint64_t{wanted} + kLongestCharacter < whole;
  uint32_t size = is_start ? wanted + kLongestCharacter : whole;
  const uint32_t method = facts >> 30;
  uint8_t* to = method <= 1 ? arena.take(size) : nullptr;
  if (to == nullptr) return kUnfit;
  Expansion expansion({stored.data + kHead, stored.size - kHead}, to, size, is_start);
  if (!(method == 0 ? expansion.run_pglz() : expansion.run_lz4())) return kUnfit;
  while (is_start && --size > wanted && (to[size] & 0xC0) == 0x80) {
  }
  return bytes_word(to, size);
}

}  // namespace millrace::kernels
