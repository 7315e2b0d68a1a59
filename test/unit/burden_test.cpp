// When the backend takes blocks over from the engine.

#include "extension/scan/burden.h"

#include <gtest/gtest.h>

namespace millrace::test {
namespace {

struct Division {
  uint32_t in_backend = 0;
  Outlook outlook = Outlook::kLight;
};

// Scans 100,000 blocks of 100 rows, of which `handed_back` come back from each block before `end`.
Division divide(uint64_t handed_back, uint32_t end) {
  Burden burden(
      {.block = 2, .page = 1, .fetched_row = 0.02, .delivered_row = 0, .delivered_byte = 0, .expected_rows = 1});
  Division division;
  for (uint32_t block = 0; block < 100'000;) {
    const uint32_t count = burden.is_heavy() ? Burden::kProbeBlocks : 256;
    burden.on_result({count, uint64_t{100} * count, block < end ? handed_back * count : 0, 0, 0});
    const auto stretch = static_cast<uint32_t>(std::min<uint64_t>(burden.take_stretch(), 100'000 - block));
    if (stretch > 0) burden.on_stretch(stretch);
    division.in_backend += stretch;
    block += count + stretch;
  }
  division.outlook = burden.outlook();
  return division;
}

TEST(Burden, TheEngineKeepsAScanThatItHelps) {
  EXPECT_EQ(divide(0, UINT32_MAX).outlook, Outlook::kLight);
  EXPECT_EQ(divide(5, UINT32_MAX).in_backend, 0);
  EXPECT_EQ(divide(5, UINT32_MAX).outlook, Outlook::kWantsWorkers);
}

TEST(Burden, TheBackendTakesNearlyAllOfAFutileOne) {
  EXPECT_GT(divide(100, UINT32_MAX).in_backend, 99'000);
  EXPECT_EQ(divide(100, UINT32_MAX).outlook, Outlook::kFutile);
}

TEST(Burden, ABadPartIsOvershotByNoMoreThanItself) {
  for (const uint32_t end : {1'000, 7'000, 20'000}) {
    EXPECT_GT(divide(100, end).in_backend, end / 2);
    EXPECT_LT(divide(100, end).in_backend, 2 * end);
  }
}

}  // namespace
}  // namespace millrace::test
