#include "protocol/block_set.h"

#include "fixtures.h"

namespace millrace::test {
namespace {

TEST(BlockSets, AgreeWithAStringOfBitsAcrossWords) {
  const uint32_t edges[] = {0, 1, 63, 64, 65, 127, 128, 200, kMaxChunkBlocks - 1, kMaxChunkBlocks};
  for (const uint32_t first : edges) {
    for (const uint32_t last : edges) {
      if (first > last) continue;
      BlockSet set{};
      set.add_range(first, last);
      set.remove(64);
      std::string bits = std::string(first, '0').append(last - first, '1').append(kMaxChunkBlocks - last, '0');
      bits[64] = '0';
      for (const auto& [begin, end] : {std::pair{0U, kMaxChunkBlocks}, {1, 64}, {64, 64}, {63, 129}}) {
        const std::string window = bits.substr(begin, end - begin);
        std::string visited(window.size(), '0');
        const uint32_t start = begin;
        set.each_run(begin, end,
                     [&](uint32_t from, uint32_t to) { visited.replace(from - start, to - from, to - from, '1'); });
        ASSERT_EQ(visited, window) << first << ' ' << last << ' ' << begin;
        ASSERT_EQ(set.count(begin, end), std::ranges::count(window, '1'));
      }
    }
  }
}

}  // namespace
}  // namespace millrace::test
