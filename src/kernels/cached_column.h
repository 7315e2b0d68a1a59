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

// A code is a distance from `base`, or an index into `dictionary`. The two highest distances of a width below 8 are
// NULL and kUnfit; any greater width is the distance from one Word to the next.
struct CachedColumn {
  const uint8_t* codes;
  const Word* dictionary;
  Word base;
  uint32_t width;
  uint16_t entries = 0;     // of the dictionary, if they are few
  bool is_all_fit = false;  // known to have no poison

  MILLRACE_SHARED bool is_packed() const { return dictionary == nullptr && width < sizeof(Word); }

  template <class Code>
  MILLRACE_SHARED Word distance_at(uint32_t row) const {
    const Code code = reinterpret_cast<const Code*>(codes)[row];
    const auto from_top = static_cast<Code>(~code);
    return from_top < 2 ? kNull + from_top : base + code;
  }

  // Calls visit(read), where read(row) gives a Word: the choice of encoding stays outside the caller's loop.
  template <class Visit>
  MILLRACE_SHARED void with_reader(Visit visit) const {
    const CachedColumn self = *this;
    if (dictionary != nullptr) {
      visit([=](uint32_t row) {
        return self.dictionary[self.width == 1 ? self.codes[row] : reinterpret_cast<const uint16_t*>(self.codes)[row]];
      });
    } else if (width == 1) {
      visit([=](uint32_t row) { return self.distance_at<uint8_t>(row); });
    } else if (width == 2) {
      visit([=](uint32_t row) { return self.distance_at<uint16_t>(row); });
    } else if (width == 4) {
      visit([=](uint32_t row) { return self.distance_at<uint32_t>(row); });
    } else {
      visit([=](uint32_t row) { return *reinterpret_cast<const Word*>(self.codes + size_t{row} * self.width); });
    }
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
