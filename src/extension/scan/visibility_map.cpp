#include "extension/scan/visibility_map.h"

extern "C" {
#include "access/visibilitymap.h"
#include "storage/bufmgr.h"
}

namespace millrace {
namespace {

static_assert(VISIBILITYMAP_ALL_VISIBLE == 1 && BITS_PER_HEAPBLOCK == 2 && std::endian::native == std::endian::little);

constexpr uint64_t kEven = 0x5555'5555'5555'5555;

// The even bits of a word, side by side.
uint64_t all_visible_bits(uint64_t word) {
  if ((word &= kEven) == kEven) return 0xFFFF'FFFF;
  word = (word | word >> 1) & 0x3333'3333'3333'3333;
  word = (word | word >> 2) & 0x0F0F'0F0F'0F0F'0F0F;
  word = (word | word >> 4) & 0x00FF'00FF'00FF'00FF;
  word = (word | word >> 8) & 0x0000'FFFF'0000'FFFF;
  return (word | word >> 16) & 0xFFFF'FFFF;
}

// The bits of the 32 blocks from `block` on.
uint64_t bits_from(const uint64_t* map, uint32_t block) {
  const auto word = [&](uint32_t index) { return index < kMapPageBlocks / 32 ? map[index] : 0; };
  const uint32_t shift = block % 32 * 2;
  return all_visible_bits(shift == 0 ? word(block / 32)
                                     : word(block / 32) >> shift | word(block / 32 + 1) << (64 - shift));
}

// It may look at a few more blocks than these.
bool are_all_visible(const uint64_t* map, uint32_t first, uint32_t count) {
  uint64_t all = kEven;
  for (const uint64_t word : std::span(map + first / 32, map + (first + count + 31) / 32)) all &= word;
  return all == kEven;
}

}  // namespace

XLogRecPtr sample_visibility_map(Relation relation, BlockNumber first, uint32_t count, BlockSet& all_visible) {
  Buffer buffer = InvalidBuffer;
  visibilitymap_get_status(relation, first, &buffer);
  if (!BufferIsValid(buffer)) {
    all_visible.clear(count);
    return InvalidXLogRecPtr;
  }
  LockBuffer(buffer, BUFFER_LOCK_SHARE);
  const auto* map = reinterpret_cast<const uint64_t*>(PageGetContents(BufferGetPage(buffer)));
  const uint32_t start = first % kMapPageBlocks;
  if (start + count <= kMapPageBlocks && are_all_visible(map, start, count)) {
    BlockSet::each_word(0, count, [&](uint32_t i, uint64_t within) { all_visible.words[i] = within; });
  } else {
    BlockSet::each_word(0, count, [&](uint32_t i, uint64_t within) {
      const uint32_t block = start + i * 64;
      all_visible.words[i] = (bits_from(map, block) | bits_from(map, block + 32) << 32) & within;
    });
  }
  const XLogRecPtr lsn = BufferGetLSNAtomic(buffer);
  UnlockReleaseBuffer(buffer);
  return lsn;
}

}  // namespace millrace
