#include "extension/scan/read_pace.h"

#include <gtest/gtest.h>

#include <random>

namespace millrace {
namespace {

constexpr uint32_t kPacedWindow = 40;
constexpr uint32_t kPacedRange = 1024;

// The share of blocks read in vain from a saturated drive, if the map changes once in so many blocks' time.
double share_read_in_vain(double blocks_between_changes) {
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  std::exponential_distribution<> gap(1 / blocks_between_changes);
  ReadPace pace(kPacedWindow, kPacedRange);
  double held = 0;
  double lost = 0;
  for (uint64_t lsn = 1; lsn <= 2000; ++lsn) {
    // No bracket is open to fail while the host route has taken over.
    while (!pace.may_read_directly(kPacedRange)) {
    }
    double left = gap(random);
    while (left >= pace.window() * pace.longest_read()) {
      const uint32_t blocks = pace.longest_read();
      left -= blocks;
      held += blocks;
      pace.on_held(blocks);
    }
    lost += left;
    pace.on_failed(lsn);
  }
  return lost / (held + lost);
}

TEST(ReadPace, LosesFewReadsBesideWriters) {
  for (const double blocks : {4000.0, 8000.0, 30'000.0, 150'000.0}) EXPECT_LT(share_read_in_vain(blocks), 0.15);
}

TEST(ReadPace, ShortensReadsThenGivesUpAndRecoversAtAQuietMapPage) {
  ReadPace pace(kPacedWindow, kPacedRange);
  for (uint64_t lsn = 100; lsn < 106; ++lsn) pace.on_failed(lsn);
  EXPECT_EQ(pace.longest_read(), kPacedRange / 8);
  EXPECT_EQ(pace.window(), 5U);
  EXPECT_TRUE(pace.may_read_directly(1));

  for (uint64_t lsn = 106; lsn < 115; ++lsn) pace.on_failed(lsn);
  pace.on_opened(100);
  EXPECT_FALSE(pace.may_read_directly(kPacedRange));

  pace.on_opened(99);
  EXPECT_TRUE(pace.may_read_directly(kPacedRange));
  EXPECT_EQ(pace.longest_read(), kPacedRange);
  EXPECT_EQ(pace.window(), kPacedWindow);
}

}  // namespace
}  // namespace millrace
