// One column of one range in the cache.
#pragma once

#include "kernels/keys.h"
#include "kernels/tuple.h"

namespace millrace::kernels {

// The cache keeps each Form::kPayload behind a header, the shortest that PostgreSQL has for it.
MILLRACE_SHARED uint32_t header_size(uint32_t payload_size) { return payload_size < 127 ? 1 : 4; }

MILLRACE_SHARED Word with_header(Word payload) {
  const uint32_t header = header_size(size_of(payload));
  return is_special(payload) ? payload : offset_word(offset_of(payload) - header, size_of(payload) + header);
}

inline constexpr uint32_t kMostListedEntries = 256;

// A code is a distance from `base`, or an index into `dictionary`. The two highest distances are NULL and kUnfit.
// Codes lie side by side from the lowest bit up, and are followed by a spare word. The CPU's have 8, 16 or 32 bits.
struct CachedColumn {
  static constexpr uint32_t kMostCodeBits = 32;

  const uint8_t* codes;
  const Word* dictionary;
  Word base;
  uint32_t bits;            // of a code; more than one can have is the distance from one plain Word to the next
  uint16_t entries = 0;     // of the dictionary, if they are few
  bool is_all_fit = false;  // known to have no poison

  static CachedColumn of_words(const Word* first, uint32_t stride = 1) {
    return {reinterpret_cast<const uint8_t*>(first), nullptr, 0, stride * 64};
  }

  static size_t bytes_for(uint32_t rows, uint32_t bits) { return (size_t{rows} * bits / 32 + 2) * sizeof(uint32_t); }

  MILLRACE_SHARED bool is_packed() const { return dictionary == nullptr && bits <= kMostCodeBits; }
  MILLRACE_SHARED uint32_t highest_code() const { return ~0U >> (kMostCodeBits - bits); }

  MILLRACE_SHARED uint32_t code_at(uint32_t row) const {
    const uint32_t bit = row * bits;
    const uint32_t* words = reinterpret_cast<const uint32_t*>(codes) + bit / 32;
#ifdef __CUDA_ARCH__
    return __funnelshift_r(words[0], words[1], bit) & highest_code();
#else
    return read_as<uint64_t>(reinterpret_cast<const uint8_t*>(words)) >> bit % 32 & highest_code();
#endif
  }

  // Calls visit(read), where read(row) gives a Word: the choice of encoding stays outside the caller's loop.
  template <class Visit>
  MILLRACE_SHARED void with_reader(Visit visit) const {
    const CachedColumn self = *this;
    if (self.bits > kMostCodeBits) {
      visit([=](uint32_t row) { return reinterpret_cast<const Word*>(self.codes)[size_t{row} * (self.bits / 64)]; });
    } else if (self.dictionary != nullptr) {
      visit([=](uint32_t row) { return self.dictionary[self.code_at(row)]; });
#ifndef __CUDA_ARCH__
    } else if (bits == 8) {
      visit([=](uint32_t row) { return self.value_of(self.codes[row], UINT8_MAX); });
    } else if (bits == 16) {
      visit(
          [=](uint32_t row) { return self.value_of(reinterpret_cast<const uint16_t*>(self.codes)[row], UINT16_MAX); });
    } else if (bits == 32) {
      visit(
          [=](uint32_t row) { return self.value_of(reinterpret_cast<const uint32_t*>(self.codes)[row], UINT32_MAX); });
#endif
    } else {
      visit([=](uint32_t row) { return self.value_of(self.code_at(row), self.highest_code()); });
    }
  }

 private:
  MILLRACE_SHARED Word value_of(uint32_t code, uint32_t highest) const {
    return highest - code < 2 ? kNull + (highest - code) : base + code;
  }
};

// A row that has changed since its range was filled.
struct LooseRow {
  Word tuple;
  uint32_t place;  // as in PatchedRow
};

inline constexpr uint32_t kMostLooseRows = 128;

// A page of a chunk, and its block counted from the chunk's first. Or some LooseRows, and their range's first block.
struct PageRef {
  const uint8_t* data;
  uint32_t block;
  uint32_t loose_rows = 0;

  MILLRACE_SHARED LooseRow loose(uint32_t index) const { return reinterpret_cast<const LooseRow*>(data)[index]; }
};

}  // namespace millrace::kernels
