// Blocks arrive exactly, whatever the layout of the file, the drive and the region.
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "support.h"

namespace guest {
namespace {

constexpr uint8_t kDma = MILLRACE_BLOCK_DMA;
constexpr uint8_t kCopied = MILLRACE_BLOCK_COPIED;
constexpr uint8_t kPastEnd = MILLRACE_BLOCK_PAST_END;
constexpr uint8_t kUnmapped = MILLRACE_BLOCK_UNMAPPED;

Blocks Shuffled(Blocks blocks) {
  std::ranges::shuffle(blocks, std::mt19937(1));
  return blocks;
}

struct Route {
  const char* name;
  const char* drive;
  uint64_t region_flags;
};

void PrintTo(const Route& route, std::ostream* out) { *out << route.name; }

class Dma : public ModuleTest, public testing::WithParamInterface<Route> {
 protected:
  Region target_{client_, Layout(kRegionSize, GetParam().region_flags)};
};

INSTANTIATE_TEST_SUITE_P(, Dma,
                         testing::Values(Route{"Partition", kMainDrive, 0}, Route{"Lba4k", k4kDrive, 0},
                                         Route{"PartitionToScatteredRegion", kMainDrive, MILLRACE_BAR_SCATTERED},
                                         Route{"Lba4kToScatteredRegion", k4kDrive, MILLRACE_BAR_SCATTERED}),
                         testing::PrintToStringParamName());

TEST_P(Dma, SequentialBlocksShareCommands) {
  File file(GetParam().drive, 3 * kMB);
  uint32_t extents = 1;
  for (size_t at = kPage; at < 3 * kMB; at += kPage) {
    extents += file.DiskPosition(at) != file.DiskPosition(at - kPage) + kPage;
  }
  const uint32_t fewest = 3 * kMB / client_.Probe(file.fd()).max_transfer;

  const uint32_t commands = ExpectDma(file, target_, Sequence(0, 3 * kMB / kBlock));
  EXPECT_GE(commands, fewest);
  EXPECT_LT(commands, fewest + extents);
}

TEST_P(Dma, TheExporterGivesRawAddresses) {
  File file(GetParam().drive, kMB);
  ExpectDma(file, Region(client_, Layout(2 * kMB, GetParam().region_flags | MILLRACE_BAR_RAW)),
            Sequence(0, kMB / kBlock));
}

TEST_P(Dma, ScatteredAndRepeatedBlocksFillConsecutiveFrames) {
  File file(GetParam().drive, 2 * kMB);
  Blocks blocks = Shuffled(Sequence(1, 80, 3));
  blocks.insert(blocks.end(), {7, 7, 8, 9, 255, 0});
  ExpectDma(file, target_, blocks);
}

TEST_P(Dma, BlocksSplitAcrossExtents) {
  constexpr uint32_t kCount = 32;
  File file(GetParam().drive, 2 * kCount * kBlock);
  // Taking out every other page leaves each of the others an extent of its own.
  for (size_t page = 1; page < 2 * kCount; ++page) {
    Must(fallocate(file.fd(), FALLOC_FL_COLLAPSE_RANGE, page * kPage, kPage), "collapse");
    const Bytes later = file.contents().subspan((page + 1) * kPage);
    std::memmove(later.data() - kPage, later.data(), later.size());
  }
  file.Resize(kCount * kBlock);
  file.Evict();
  ASSERT_NE(file.DiskPosition(kPage), file.DiskPosition(0) + kPage);

  EXPECT_GT(ExpectDma(file, target_, Sequence(0, kCount)), kCount);
  ExpectDma(file, target_, Shuffled(Sequence(0, kCount / 4)), {.block_size = 4 * kBlock});
}

TEST_P(Dma, EveryBlockSizeAtAlignedAndUnalignedOffsets) {
  File file(GetParam().drive, 2 * kMB);
  const uint32_t smallest = std::max<uint32_t>(MILLRACE_MIN_BLOCK_SIZE, client_.Probe(file.fd()).lba_size);
  Blocks blocks = Sequence(20, 40);
  blocks.insert(blocks.end(), {1, 5, 6, 11, 12, 13});

  for (uint32_t size = smallest; size <= MILLRACE_MAX_BLOCK_SIZE; size *= 2) {
    for (const uint64_t offset : {kPage, 2 * kPage - MILLRACE_OFFSET_ALIGN}) {
      SCOPED_TRACE(testing::Message() << "blocks of " << size << " at " << offset);
      ExpectDma(file, target_, blocks, {.block_size = size, .region_offset = offset});
    }
  }
}

TEST_P(Dma, FirstAndLastBytesOfTheRegion) {
  File file(GetParam().drive, 4 * kBlock);
  const Mapping bar(3 * kRegionSize, ExportBar(Layout(3 * kRegionSize)).get());
  std::ranges::fill(bar.bytes(), kGuard);

  for (const uint64_t offset : {size_t{0}, kRegionSize - 4 * kBlock}) {
    ExpectDma(file, target_, Sequence(0, 4), {.region_offset = offset});
    target_.Clear();
    EXPECT_TRUE(IsGuard(bar.bytes())) << "the BAR was written outside the region";
  }
}

using Read = ModuleTest;

TEST_F(Read, TheLongestListOverSeveralHoldsOfTheLock) {
  const Region large(client_, Layout(33 * kMB));
  File file(kMainDrive, MILLRACE_MAX_BLOCKS * kBlock);
  ExpectDma(file, large, Sequence(0, MILLRACE_MAX_BLOCKS));
}

TEST_F(Read, FramesAcrossTheFourthGigabyteOfARegion) {
  constexpr size_t k4GB = 4096 * kMB;
  File file(kMainDrive, 8 * kBlock);
  const Fd huge = ExportBar(Layout(k4GB + kMB));
  millrace_bar_export layout = Layout(2 * kMB);
  layout.bar_offset = k4GB - kMB;
  const Region window(client_, layout);

  Job job(file.fd(), Must(client_.Register(huge.get()), "register"), {0, 1, 2, 3, 7},
          {.region_offset = k4GB - 2 * kBlock});
  client_.Run(job);
  job.request.region_offset -= layout.bar_offset;
  EXPECT_EQ(job.statuses, Statuses(5, kDma));
  EXPECT_TRUE(ArrivedExactly(job, window, file.contents()));
}

TEST_F(Read, OneRegionServesSeveralControllers) {
  File first(kMainDrive, 16 * kBlock);
  File second(k4kDrive, 16 * kBlock);
  for (int round = 0; round < 2; ++round) {
    ExpectDma(first, region_, Sequence(0, 16));
    ExpectDma(second, region_, Sequence(0, 16));
    EXPECT_EQ(LiveMappings(), 2);
  }
  EXPECT_EQ(client_.Unregister(region_.handle), 0);
  EXPECT_TRUE(Eventually([] { return LiveMappings() == 0; }));
}

TEST_F(Read, SmallFileSystemBlocksAndCommandsSmallerThanABlock) {
  const Mount mount("/dev/drive/scratch", "-b 1024 -O ^extent,^64bit");
  File file(Mount::kPath, kMB);
  ASSERT_LT(client_.Probe(file.fd()).max_transfer, MILLRACE_MAX_BLOCK_SIZE);
  ExpectDma(file, region_, Shuffled(Sequence(0, 32)), {.block_size = MILLRACE_MAX_BLOCK_SIZE});
}

TEST_F(Read, InterleavedProtectionInformationIsStripped) {
  const Mount mount("/dev/drive/protected");
  File file(Mount::kPath, 16 * kBlock);
  ExpectDma(file, region_, {3, 4, 5, 9});
}

TEST_F(Read, DirtyBlocksAreCopied) {
  File file(kMainDrive, 64 * kBlock);
  file.Write(1 * kBlock, kBlock);
  file.Write(40 * kBlock, kBlock);
  ExpectStatuses(file, {0, 1, 2, 40, 63}, {kDma, kCopied, kDma, kCopied, kDma});
}

TEST_F(Read, AHalfCachedBlockIsCopiedWhole) {
  File file(kMainDrive, 4 * kBlock);
  file.Write(kBlock + kPage, kPage);
  file.Write(2 * kBlock, kPage);
  ExpectStatuses(file, {0, 1, 2, 3}, {kDma, kCopied, kCopied, kDma}, {.host_offset = 123});
}

TEST_F(Read, CleanCachedBlocksAreCopiedUnlessDmaIsAskedFor) {
  File file(kMainDrive, 4 * kBlock);
  std::byte block[kBlock];
  Must(pread(file.fd(), block, kBlock, 0), "pread");
  ExpectStatuses(file, {0, 1}, {kCopied, kDma});

  file.Write(2 * kBlock, kBlock);
  ExpectStatuses(file, {2, 0, 1}, {kCopied, kDma, kDma}, {.flags = MILLRACE_SUBMIT_DMA_CLEAN});
}

TEST_F(Read, DelayedAllocationIsCopied) {
  File file(kMainDrive, 2 * kBlock);
  file.Write(2 * kBlock, 2 * kBlock);
  ASSERT_LT(file.DiskPosition(2 * kBlock), 4 * kBlock) << "a delayed extent has no disk address";
  ExpectStatuses(file, {3, 2, 1, 0}, {kCopied, kCopied, kDma, kDma});
}

TEST_F(Read, HolesAreNotDelivered) {
  File file(kMainDrive, 6 * kBlock);
  Must(fallocate(file.fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kBlock, kBlock + kPage), "punch");
  Must(fallocate(file.fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 4 * kBlock + kPage, kPage), "punch");
  file.Resize(8 * kBlock);
  file.Evict();
  ExpectStatuses(file, Sequence(0, 7), {kDma, kUnmapped, kUnmapped, kDma, kUnmapped, kDma, kUnmapped});
}

TEST_F(Read, UnwrittenExtentsDoNotExposeOldBytes) {
  File file(kMainDrive, 2 * kBlock);
  Must(fallocate(file.fd(), 0, 2 * kBlock, 4 * kBlock), "fallocate");
  file.Write(4 * kBlock, kBlock + kPage);
  file.Resize(6 * kBlock);
  file.Evict();
  ExpectStatuses(file, Sequence(0, 6), {kDma, kDma, kUnmapped, kUnmapped, kDma, kUnmapped});
}

TEST_F(Read, BlocksPastTheEndAreNotDelivered) {
  File file(kMainDrive, 2 * kBlock + kPage);
  // The second of these would be block 0 if its position were computed in 32 bits.
  ExpectStatuses(file, {UINT32_MAX, 1 << 19, 3, 2, 1}, {kPastEnd, kPastEnd, kPastEnd, kPastEnd, kDma});
}

TEST_F(Read, AReflinkedFileIsNotDelivered) {
  if (!IsXfs(kMainDrive)) GTEST_SKIP() << "ext4 has no reflinks";
  File file(kMainDrive, 2 * kBlock);
  File clone(kMainDrive, 0);
  Must(ioctl(clone.fd(), FICLONE, file.fd()), "clone");
  file.Evict();
  ExpectStatuses(file, {0, 1}, {kUnmapped, kUnmapped});
}

// The module cannot tell. Only a caller that knows what the frame held before can.
TEST_F(Read, ALostDmaReportsSuccessAndLeavesTheOldBytes) {
  File file(kMainDrive, 3 * kBlock);
  millrace_bar_export layout = Layout(kMB);
  layout.lost_offset = layout.lost_size = kBlock;
  const Region lossy(client_, layout);

  Job job(file.fd(), lossy.handle, {0, 1, 2}, {.region_offset = 0});
  client_.Run(job);
  EXPECT_EQ(job.statuses, Statuses(3, kDma));
  EXPECT_FALSE(ArrivedExactly(job, lossy, file.contents()));

  std::ranges::fill(file.contents().subspan(kBlock, kBlock), kGuard);
  EXPECT_TRUE(ArrivedExactly(job, lossy, file.contents()));
}

}  // namespace
}  // namespace guest
