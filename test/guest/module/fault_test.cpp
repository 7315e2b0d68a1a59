// What happens when something goes away, or goes wrong, in mid-DMA.
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <signal.h>

#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>

#include "support.h"

namespace guest {
namespace {

void Reset(const std::string& serial) {
  WriteAttribute("/sys/block/" + DiskName(serial) + "/device/reset_controller", "1");
}

TEST_F(MidDma, AKilledCallerLeavesTheLockHeldAndTheRegionMapped) {
  File file(kSlowDrive, kSlowFileSize);
  Job job(file.fd(), 0, SlowBlocks());
  const pid_t child = Must(fork(), "fork");
  if (child == 0) {
    const Client client;
    job.request.region = client.Register(ExportBar(Layout(kRegionSize)).get());
    client.Submit(job);
    _exit(client.Wait(job));
  }
  AwaitMidDma(job);

  int status = 0;
  Must(kill(child, SIGKILL), "kill");
  Must(waitpid(child, &status, 0), "waitpid");
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(LiveMappings(), 1);
  EXPECT_LT(ArrivedCount(job), job.blocks.size()) << "the process could not die until the drive had finished";

  file.Write(kBlock, kBlock);
  job.statuses.assign(job.blocks.size(), MILLRACE_BLOCK_DMA);
  EXPECT_TRUE(ArrivedExactly(job, region_, file.contents()));
  EXPECT_TRUE(Eventually([] { return LiveMappings() == 0; }));
}

TEST_F(MidDma, UnregisteringWaitsForTheDrive) {
  File file(kSlowDrive, kSlowFileSize);
  Job job = Start(file.fd());
  ASSERT_EQ(client_.Unregister(region_.handle), 0);
  EXPECT_EQ(ArrivedCount(job), job.blocks.size());
  ExpectWhole(job, file);
  EXPECT_EQ(LiveMappings(), 0);
}

TEST_F(MidDma, TheCallerUnmapsAndClosesEverything) {
  File file(kSlowDrive, kSlowFileSize);
  // The cached blocks fill the second hold of the lock, so they are copied after the unmapping.
  file.Write(kBlock, kBlock);
  Blocks blocks = SlowBlocks();
  blocks.resize(1024, 1);

  Fd descriptor(file.path(), O_RDONLY);
  Region doomed(client_, Layout(9 * kMB));
  Job job(descriptor.get(), doomed.handle, blocks);
  Job slow_part(file.fd(), 0, SlowBlocks());
  ASSERT_GT(client_.Submit(job), 0);
  AwaitMidDma(slow_part);

  job.host.Unmap();
  doomed.memory.Unmap();
  doomed.dmabuf.Close();
  descriptor.Close();
  const Mapping reused(job.size());
  std::ranges::fill(reused.bytes(), kGuard);

  ASSERT_EQ(client_.Wait(job), 0);
  slow_part.statuses.assign(slow_part.blocks.size(), MILLRACE_BLOCK_DMA);
  Statuses expected = slow_part.statuses;
  expected.resize(blocks.size(), MILLRACE_BLOCK_COPIED);
  EXPECT_EQ(job.statuses, expected);
  EXPECT_TRUE(ArrivedExactly(slow_part, region_, file.contents()));
  EXPECT_TRUE(IsGuard(reused.bytes()));
}

TEST_F(MidDma, ASignalInterruptsOnlyTheWait) {
  File file(kSlowDrive, kSlowFileSize);
  Job job = Start(file.fd());

  const auto previous = signal(SIGALRM, [](int) {});
  const itimerval often{.it_interval = {0, 20'000}, .it_value = {0, 20'000}};
  const itimerval never{};
  Must(setitimer(ITIMER_REAL, &often, nullptr), "setitimer");
  EXPECT_EQ(client_.Wait(job), -EINTR);
  Must(setitimer(ITIMER_REAL, &never, nullptr), "setitimer");
  signal(SIGALRM, previous);

  ExpectWhole(job, file);
}

TEST_F(MidDma, TheFileStopsBeingEligible) {
  const Mount mount("/dev/drive/throttled", "-b 4096", "nodelalloc");
  File file(Mount::kPath, kSlowFileSize);
  // Three holds of the lock. The worker may win it back after the first, but a writer is not passed over twice.
  constexpr size_t kBlocksPerHold = 4 * kMB / kBlock;
  Blocks blocks = SlowBlocks();
  blocks.resize(kBlocksPerHold, UINT32_MAX);
  std::ranges::copy(Sequence(0, 25, 2), std::back_inserter(blocks));
  blocks.resize(2 * kBlocksPerHold, UINT32_MAX);
  blocks.push_back(1);

  const Region large(client_, Layout(9 * kMB));
  Job job(file.fd(), large.handle, blocks);
  ASSERT_GT(client_.Submit(job), 0);
  AwaitMidDma(Job(file.fd(), 0, SlowBlocks()));
  file.JournalData();

  ASSERT_EQ(client_.Wait(job), 0);
  EXPECT_EQ(job.statuses[SlowBlocks().size() - 1], MILLRACE_BLOCK_DMA);
  EXPECT_EQ(job.statuses.back(), MILLRACE_BLOCK_REFUSED);
  EXPECT_TRUE(ArrivedExactly(job, large, file.contents()));
}

TEST_F(MidDma, AnIoErrorFailsOnlyItsCommand) {
  constexpr uint64_t kBadPosition = 6 * kMB;
  constexpr uint32_t kCount = 1536;
  const Mount mount("/dev/drive/faulty", "-b 4096 -O ^has_journal");
  File file(Mount::kPath, kCount * kBlock);

  uint32_t page = 0;
  while (page < 2 * kCount && file.DiskPosition(page * kPage) != kBadPosition) ++page;
  const uint32_t bad = page / 2;
  ASSERT_TRUE(bad >= 1 && bad + 2 < kCount) << "the file must cover the bad sector";

  constexpr uint8_t kDma = MILLRACE_BLOCK_DMA, kError = MILLRACE_BLOCK_IO_ERROR;
  // The driver has more than one way to complete a command, and which it takes depends on the CPU.
  for (int round = 0; round < 4; ++round) {
    ExpectStatuses(file, {bad + 2, bad + 1, bad, bad - 1}, {kDma, kDma, kError, kDma});
    ExpectStatuses(file, {bad + 2, bad - 1, bad, bad + 1, 0}, {kDma, kError, kError, kError, kDma});
  }
}

TEST_F(MidDma, AControllerReset) {
  File file(kSlowDrive, kSlowFileSize);
  Job job = Start(file.fd());
  Reset("slow");
  ExpectWholeOrFailed(job, file);
  ExpectDma(file, region_, Sequence(0, 16));
}

// A healthy controller finishes its commands during a reset. This one cannot, so the driver cancels them.
TEST_F(MidDma, AControllerFailsAndIsReset) {
  File file(kSlowDrive, kSlowFileSize);
  Job job = Start(file.fd());

  const Fd config("/sys/block/" + DiskName("slow") + "/device/device/config", O_RDWR);
  uint16_t command = 0;
  Must(pread(config.get(), &command, sizeof(command), PCI_COMMAND), "read the PCI command register");
  command &= ~PCI_COMMAND_MASTER;
  Must(pwrite(config.get(), &command, sizeof(command), PCI_COMMAND), "turn bus mastering off");
  // The emulated controller fails as soon as it cannot fetch or report a command, which nothing here can observe.
  usleep(500'000);

  Reset("slow");
  ExpectWholeOrFailed(job, file);
  EXPECT_GT(std::ranges::count(job.statuses, MILLRACE_BLOCK_IO_ERROR), 0);
  ExpectDma(file, region_, Sequence(0, 16));
}

// The first half of a removal. The second crashes 6.1's own driver if the drive is mounted and the IOMMU is on.
TEST_F(MidDma, TheControllerLosesItsDriver) {
  const Mount mount("/dev/drive/removable", "-b 4096 -O ^has_journal");
  File file(Mount::kPath, kSlowFileSize);
  const Fd reader = mount.MakeReadOnly(file);
  Job job = Start(reader.get());
  Unbind("/sys/block/" + DiskName("removable") + "/device");
  EXPECT_EQ(LiveMappings(), 0) << "a mapping has outlived its controller";
  ExpectWholeOrFailed(job, file);
  EXPECT_EQ(client_.Probe(reader.get()).refusal, MILLRACE_REFUSED_REMOVED);

  File other(kMainDrive, kBlock);
  ExpectDma(other, region_, {0});
}

}  // namespace
}  // namespace guest
