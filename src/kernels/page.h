// Heap pages: the re-check of a page that came straight from storage, and the way from a page to its tuples.
#pragma once

#include "protocol/mailbox.h"
#include "protocol/word.h"

namespace millrace::kernels {

struct PageHeader {
  uint32_t lsn[2];
  uint16_t checksum;
  uint16_t flags;
  uint16_t lower;
  uint16_t upper;
  uint16_t special;
  uint16_t size_and_version;
  uint32_t prune_xid;
};

inline constexpr uint16_t kAllVisible = 0x4;
inline constexpr uint16_t kKnownPageFlags = 0x7;
inline constexpr uint16_t kPageVersion = 4;
inline constexpr uint32_t kTupleHeaderBytes = 23;
inline constexpr uint32_t kLeastTupleBytes = 24;  // a header is always padded

struct LinePointer {
  uint32_t bits;

  MILLRACE_SHARED uint32_t offset() const { return bits & 0x7FFF; }
  MILLRACE_SHARED uint32_t length() const { return bits >> 17; }
  MILLRACE_SHARED bool is_normal() const { return (bits >> 15 & 3) == 1; }
};

// A page in memory aligned to 8. No method reads outside it, whatever it holds.
struct Page {
  const uint8_t* data;
  uint32_t size;

  MILLRACE_SHARED const PageHeader& header() const { return *reinterpret_cast<const PageHeader*>(data); }

  MILLRACE_SHARED uint32_t claimed_lines() const {
    return header().lower < sizeof(PageHeader) ? 0 : (header().lower - sizeof(PageHeader)) / sizeof(LinePointer);
  }

  MILLRACE_SHARED uint32_t lines() const {
    return claimed_lines() < positions_per_block(size) ? claimed_lines() : positions_per_block(size);
  }

  MILLRACE_SHARED LinePointer line(size_t index) const {
    return reinterpret_cast<const LinePointer*>(data + sizeof(PageHeader))[index];
  }

  MILLRACE_SHARED bool holds(LinePointer line) const {
    return (line.offset() % 8 == 0) & (line.offset() >= header().upper) & (line.length() >= kLeastTupleBytes) &
           (line.offset() + line.length() <= size);
  }

  // The tuple of a normal line pointer, as Bytes.
  MILLRACE_SHARED Word tuple(LinePointer line) const {
    return holds(line) ? bytes_word(data + line.offset(), line.length()) : kUnfit;
  }

  MILLRACE_SHARED bool has_sane_header(uint16_t required_flags) const {
    const PageHeader& h = header();
    return (h.flags & ~kKnownPageFlags) == 0 && (h.flags & required_flags) == required_flags &&
           h.lower >= sizeof(PageHeader) && h.lower <= h.upper && h.upper <= h.special && h.special == size &&
           h.size_and_version == (size | kPageVersion) && claimed_lines() == lines();
  }
};

// Counts the normal ones among every `step`th line pointer from `first`; kBadLines or more if one is out of bounds.
inline constexpr uint32_t kBadLines = 1 << 16;

MILLRACE_SHARED uint32_t count_lines(Page page, uint32_t first, uint32_t step) {
  uint32_t count = 0;
  // No branches, so that the CPU takes a vector of lines at a time.
  for (uint32_t i = first, end = page.lines(); i < end; i += step) {
    const LinePointer line = page.line(i);
    count += uint32_t{line.is_normal()} * (page.holds(line) ? 1 : kBadLines);
  }
  return count;
}

// PostgreSQL's page checksum is 32 interleaved sums, which is one for each thread of a warp.
inline constexpr uint32_t kChecksumLanes = 32;

// The sums [first, first + kLanes), folded by XOR.
template <uint32_t kLanes>
MILLRACE_SHARED uint32_t checksum_lanes(Page page, uint32_t first) {
  static constexpr uint32_t kSeeds[kChecksumLanes] = {
      0x5B1F36E9, 0xB8525960, 0x02AB50AA, 0x1DE66D2A, 0x79FF467A, 0x9BB9F8A3, 0x217E7CD2, 0x83E13D2C,
      0xF8D4474F, 0xE39EB970, 0x42C6AE16, 0x993216FA, 0x7B093B5D, 0x98DAFF3C, 0xF718902A, 0x0B1C9CDB,
      0xE58F764B, 0x187636BC, 0x5D7B3BB1, 0xE73DE7DE, 0x92BEC979, 0xCCA6C0B2, 0x304A0979, 0x85AA43D4,
      0x783125BB, 0x6CA8EAA2, 0xE407EAC6, 0x4B5CFC3E, 0x9FBF8C76, 0x15CA20BE, 0xF2CA9FD3, 0x959BD756};
  const auto stir = [](uint32_t value) { return value * 16'777'619 ^ value >> 17; };
  const uint32_t* words = reinterpret_cast<const uint32_t*>(page.data) + first;
  uint32_t sums[kLanes];
  // The stored checksum, the low half of the third word, counts as zero.
  for (uint32_t i = 0; i < kLanes; ++i) sums[i] = stir(kSeeds[first + i] ^ (words[i] & ~(0xFFFFU * (first + i == 2))));
  for (size_t at = kChecksumLanes; at < page.size / sizeof(uint32_t); at += kChecksumLanes) {
    for (uint32_t i = 0; i < kLanes; ++i) sums[i] = stir(sums[i] ^ words[at + i]);
  }
  uint32_t folded = 0;
  for (uint32_t i = 0; i < kLanes; ++i) folded ^= stir(stir(sums[i]));
  return folded;
}

MILLRACE_SHARED uint16_t finish_checksum(uint32_t folded, uint32_t block) { return (folded ^ block) % 65'535 + 1; }

// A page's verdict is its number of rows, or this.
inline constexpr uint16_t kRejected = 0xFFFF;

// Step 8 of the protocol, over pages that lie side by side.
struct CheckPages {
  const uint8_t* pages;
  uint32_t count;
  uint32_t block_size;
  uint32_t first_block;
  bool checksums;
  uint16_t required_flags;
  uint16_t* verdicts;

  MILLRACE_SHARED Page page(uint32_t index) const { return {pages + size_t{index} * block_size, block_size}; }

  MILLRACE_SHARED void judge(uint32_t index, uint32_t lines, uint32_t folded) const {
    const bool intact = !checksums || finish_checksum(folded, first_block + index) == page(index).header().checksum;
    verdicts[index] = page(index).has_sane_header(required_flags) && lines < kBadLines && intact ? lines : kRejected;
  }
};

}  // namespace millrace::kernels
