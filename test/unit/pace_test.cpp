// How many chunks a router keeps in flight.

#include "extension/scan/pace.h"

#include <gtest/gtest.h>

namespace millrace::test {
namespace {

constexpr uint32_t kFullWindow = 16;

uint32_t window_after(uint32_t chunks, bool stakes_little) {
  constexpr uint32_t kChunkBlocks = 512;
  static const ChunkResult kNothingBack{};
  Pace pace(kFullWindow, 1'000'000, false);
  pace.start_with(kChunkBlocks);
  if (stakes_little) pace.stake_little();
  for (uint32_t i = 0; i < chunks; ++i) pace.on_result(kChunkBlocks, kNothingBack);
  return pace.window();
}

TEST(Pace, TheWindowDoublesAfterTheFirstChunk) {
  EXPECT_EQ(window_after(0, false), 1U);
  EXPECT_EQ(window_after(1, false), 2U);
  EXPECT_EQ(window_after(4, false), kFullWindow);
}

TEST(Pace, AScanThatMayBeFutileStakesAQuarterOfWhatItHasDone) {
  EXPECT_EQ(window_after(3, true), 1U);
  EXPECT_EQ(window_after(8, true), 3U);
  EXPECT_EQ(window_after(100, true), kFullWindow);
}

}  // namespace
}  // namespace millrace::test
