// The inode lock keeps writers out, and many threads can share one descriptor.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <random>
#include <thread>

#include "support.h"

namespace guest {
namespace {

using namespace std::chrono_literals;

class Lock : public ModuleTest {
 protected:
  // Calls `change` in mid-DMA, and returns how many blocks were still to come when it returned.
  size_t PendingAfter(const std::function<void(File&)>& change) {
    File file(kSlowDrive, kSlowFileSize);
    std::vector<std::byte> before(file.contents().begin(), file.contents().end());
    Job job(file.fd(), region_.handle, SlowBlocks());
    Must(client_.Submit(job), "submit");
    AwaitMidDma(job);

    change(file);
    const size_t pending = job.blocks.size() - ArrivedCount(job);

    EXPECT_EQ(client_.Wait(job), 0);
    EXPECT_EQ(job.statuses, Statuses(job.blocks.size(), MILLRACE_BLOCK_DMA));
    EXPECT_TRUE(ArrivedExactly(job, region_, before));
    return pending;
  }
};

TEST_F(Lock, AWriteWaitsForTheDma) {
  EXPECT_EQ(PendingAfter([](File& file) { file.Write(SlowBlocks().back() * kBlock, kBlock); }), 0);
}

TEST_F(Lock, ATruncationWaitsForTheDma) {
  EXPECT_EQ(PendingAfter([](File& file) { file.Resize(0); }), 0);
}

// The control: it is the lock that holds the writers above, and not the throttled drive.
TEST_F(Lock, ChangesToAnotherFileDoNotWait) {
  File other(kSlowDrive, kSlowFileSize);
  EXPECT_GT(PendingAfter([&](File&) {
              other.Write(0, kBlock);
              other.Resize(0);
            }),
            0);
}

// Each write fills the block with one value, so a copy that holds two has torn.
bool IsTorn(Bytes block) { return std::memcmp(block.data(), block.data() + 1, block.size() - 1) != 0; }

std::jthread Rewrite(const File& file, uint32_t block) {
  const auto write = [fd = file.fd(), block](uint8_t value) {
    const std::vector<uint8_t> bytes(kBlock, value);
    Must(pwrite(fd, bytes.data(), kBlock, block * kBlock), "pwrite");
  };
  write(0);
  return std::jthread([write](const std::stop_token& stop) {
    for (uint8_t value = 1; !stop.stop_requested(); ++value) write(value);
  });
}

TEST_F(Lock, ThePageCacheCopyNeverTearsWhileAnUnlockedCopyDoes) {
  constexpr size_t kCopiesPerRound = 128;
  constexpr size_t kEnoughTears = 200;
  constexpr size_t kEnoughVersions = 100;
  File file(kMainDrive, kBlock);
  // XFS takes the lock for a read(), so the control copies from a mapping.
  const Mapping unlocked(kBlock, file.fd());
  const std::jthread writer = Rewrite(file, 0);

  Job job(file.fd(), region_.handle, Blocks(kCopiesPerRound, 0));
  std::vector<std::byte> copy(kBlock);
  size_t copies = 0, module_tears = 0, control_tears = 0, versions = 0;
  std::byte last{};
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while ((control_tears < kEnoughTears || versions < kEnoughVersions) && std::chrono::steady_clock::now() < deadline) {
    client_.Run(job);
    ASSERT_EQ(job.statuses, Statuses(kCopiesPerRound, MILLRACE_BLOCK_COPIED));
    for (size_t i = 0; i < kCopiesPerRound; ++i, ++copies) {
      const Bytes frame = job.HostFrames().subspan(i * kBlock, kBlock);
      module_tears += IsTorn(frame);
      versions += std::exchange(last, frame[0]) != frame[0];
      std::memcpy(copy.data(), unlocked.bytes().data(), kBlock);
      control_tears += IsTorn(copy);
    }
  }

  std::cout << "of " << copies << " copies each, " << module_tears << " tore under the lock and " << control_tears
            << " without it\n";
  EXPECT_EQ(module_tears, 0);
  EXPECT_GE(control_tears, kEnoughTears);
  EXPECT_GE(versions, kEnoughVersions);
}

// An extent lookup that took the inode lock again would deadlock here, behind the queued writer.
TEST_F(Lock, ThreadsShareADescriptorWhileAWriterQueues) {
  constexpr uint32_t kThreads = 4, kJobsInFlight = 3, kRounds = 8, kBlocksPerJob = 16, kStableBlocks = 256;
  File file(kMainDrive, (kStableBlocks + 1) * kBlock);
  const std::jthread writer = Rewrite(file, kStableBlocks);
  const bool lookups_give_way = KernelSince(6, 16) && !IsXfs(kMainDrive);

  const auto read = [&](uint32_t thread) {
    std::mt19937 random(thread);
    for (uint32_t round = 0; round < kRounds; ++round) {
      std::vector<Job> jobs;
      for (uint32_t i = 0; i < kJobsInFlight; ++i) {
        const uint64_t offset = (thread * kJobsInFlight + i) * kBlocksPerJob * kBlock;
        jobs.emplace_back(file.fd(), region_.handle, Sequence(random() % kStableBlocks / 2, kBlocksPerJob, 1 + i),
                          JobOptions{.region_offset = offset});
        std::ranges::fill(region_.Frames(jobs.back()), kGuard);
        ASSERT_GT(client_.Submit(jobs.back()), 0);
      }
      for (Job& job : jobs) {
        ASSERT_EQ(client_.Wait(job), 0);
        const size_t copied = std::ranges::count(job.statuses, MILLRACE_BLOCK_COPIED);
        EXPECT_EQ(copied + std::ranges::count(job.statuses, MILLRACE_BLOCK_DMA), kBlocksPerJob);
        EXPECT_TRUE(copied == 0 || lookups_give_way);
        EXPECT_TRUE(FramesMatch(job, region_, file.contents()));
      }
    }
  };
  std::vector<std::jthread> readers;
  for (uint32_t thread = 0; thread < kThreads; ++thread) readers.emplace_back(read, thread);
}

TEST_F(Lock, JobsOverlapAndOneOfTwoWaitersCollects) {
  File slow_file(kSlowDrive, kSlowFileSize);
  File fast_file(kMainDrive, kBlock);
  Job slow(slow_file.fd(), region_.handle, SlowBlocks());
  Job fast(fast_file.fd(), region_.handle, {0}, {.region_offset = 0});

  ASSERT_GT(client_.Submit(slow), 0);
  client_.Run(fast);
  EXPECT_TRUE(FramesMatch(fast, region_, fast_file.contents()));
  EXPECT_EQ(client_.Wait(slow, 0), -ETIMEDOUT);
  EXPECT_EQ(client_.Wait(slow, 20), -ETIMEDOUT);

  auto rival = std::async(std::launch::async, [&] { return client_.Wait(slow, -1); });
  const int mine = client_.Wait(slow, -1);
  const int theirs = rival.get();
  EXPECT_EQ(std::max(mine, theirs), 0);
  EXPECT_EQ(std::min(mine, theirs), -ENOENT);
  EXPECT_TRUE(FramesMatch(slow, region_, slow_file.contents()));
}

}  // namespace
}  // namespace guest
