// md arrays and multipath namespaces: their reads, their refusals, and their faults.
#include <fcntl.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <future>
#include <optional>
#include <random>

#include "support.h"

namespace guest {
namespace {

namespace fs = std::filesystem;

constexpr char kArrayDevice[] = "/dev/md0";
constexpr char kPlainFs[] = "-b 4096 -O ^has_journal";

bool Mdadm(const std::string& arguments) {
  return std::system(("MDADM_NO_UDEV=1 mdadm -q " + arguments + " >/dev/null 2>&1").c_str()) == 0;
}

std::string Devices(std::initializer_list<const char*> serials) {
  std::string devices;
  for (const char* serial : serials) devices += " /dev/" + DiskName(serial);
  return devices;
}

std::string ArrayAttribute(const std::string& name) {
  std::string value;
  std::ifstream("/sys/block/md0/md/" + name) >> value;
  return value;
}

class Array {
 public:
  Array(const std::string& options, const std::string& devices) {
    const auto count = std::to_string(std::ranges::count(devices, ' '));
    Shell(std::string("MDADM_NO_UDEV=1 mdadm -q --create --run --force --assume-clean ") + kArrayDevice + " -n " +
          count + " " + options + devices + " 2>/dev/null");
  }
  Array(const Array&) = delete;
  ~Array() {
    EXPECT_TRUE(Eventually([] { return !fs::exists("/sys/block/md0/md/rd0") || Stop(); }));
  }
  static bool Stop() { return Mdadm(std::string("--stop ") + kArrayDevice); }
};

class Stack : public MidDma {
 protected:
  static constexpr uint32_t kCount = 256;

  void ExpectEveryOrder(File& file) {
    ExpectDma(file, region_, Sequence(0, kCount));
    Blocks blocks = Sequence(1, kCount / 4, 3);
    std::ranges::shuffle(blocks, std::mt19937(1));
    ExpectDma(file, region_, blocks);
  }

  void ExpectRefused(int fd, millrace_refusal reason) {
    EXPECT_STREQ(millrace_refusal_text(client_.Probe(fd).refusal), millrace_refusal_text(reason));
    EXPECT_STRNE(millrace_refusal_remedy(reason), "");
  }
};

class Raid0 : public Stack {
 protected:
  // For a job of one batch, after a change of level.
  void ExpectAwaitedOrFailed(Job& job, File& file) {
    if (KernelSince(6, 6)) {
      EXPECT_EQ(ArrivedCount(job), job.blocks.size()) << "md did not wait for the DMA";
      ExpectWhole(job, file);
    } else {
      ASSERT_EQ(client_.Wait(job), 0);
      EXPECT_EQ(job.statuses, Statuses(job.blocks.size(), MILLRACE_BLOCK_IO_ERROR));
    }
  }
};

TEST_F(Raid0, EveryMemberDelivers) {
  const Array array("-l 0 -c 64", Devices({"member0", "member1", "member2"}));
  const Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, kCount * kBlock);
  EXPECT_STREQ(client_.Probe(file.fd()).disk, "md0");
  ExpectEveryOrder(file);
  EXPECT_EQ(LiveMappings(), 3);
}

TEST_F(Raid0, AStripeSplitsEveryBlock) {
  const Array array("-l 0 -c 4", Devices({"member0", "member1"}));
  const Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, kCount * kBlock);
  EXPECT_EQ(ExpectDma(file, region_, Sequence(0, kCount)), 2 * kCount);
  ExpectDma(file, Region(client_, Layout(kRegionSize, MILLRACE_BAR_SCATTERED)), Sequence(1, 32, 3));
}

// The file reaches past the smallest member's end, where a stripe has fewer chunks.
TEST_F(Raid0, PartitionsOfUnequalSizeWithAnOddChunk) {
  const std::string small = "/dev/" + DiskName("main") + "p1";
  const Array array("-l 0 -c 12 --layout=alternate", " " + small + Devices({"member0", "member1"}));
  const Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, 30 * kMB);
  ASSERT_GT(file.DiskPosition(30 * kMB - 1), 3 * 8 * kMB);
  ExpectDma(file, region_, Sequence(0, 30 * kMB / kBlock / 15, 15));
}

TEST_F(Raid0, APartitionOfAnArrayOfMultipathNamespaces) {
  const Array array("-l 0 -c 32", Devices({"multipath", "member0"}));
  Shell(std::string("echo start=2051 | sfdisk -q ") + kArrayDevice);
  const Mount mount(std::string(kArrayDevice) + "p1", kPlainFs);
  File file(Mount::kPath, kCount * kBlock);
  ExpectEveryOrder(file);
}

TEST_F(Raid0, TheMembersReadAtOnce) {
  constexpr size_t kChunk = 64 * kKB, kEach = 40;
  const Array array("-l 0 -c 64", Devices({"throttled", "throttled2"}));
  const Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, 2 * kCount * kBlock);
  Blocks blocks;
  for (const size_t member : {0, 1}) {
    for (uint32_t block = 0; blocks.size() < kEach * (member + 1); block += 2) {
      const auto holds = [&](size_t offset) { return file.DiskPosition(offset) / kChunk % 2 == member; };
      if (holds(block * kBlock) && holds((block + 1) * kBlock - 1)) blocks.push_back(block);
    }
  }

  Job job(file.fd(), region_.handle, blocks);
  ASSERT_GT(client_.Submit(job), 0);
  ASSERT_TRUE(Eventually([&] { return !IsGuard(region_.Frame(job, kEach + kEach / 4)); }));
  EXPECT_TRUE(IsGuard(region_.Frame(job, kEach - 1))) << "the second member waited for the first";
  ExpectWhole(job, file);
}

TEST_F(Raid0, TheCallersControlGroupIsThrottled) {
  const Array array("-l 0 -c 64", Devices({"member0", "member1"}));
  const Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, kCount * kBlock);
  Shell("mount --mkdir -t cgroup2 groups /run/groups && mkdir /run/groups/slow");
  WriteAttribute("/run/groups/cgroup.subtree_control", "+io");
  WriteAttribute("/run/groups/slow/io.max", "9:0 riops=2");
  WriteAttribute("/run/groups/slow/cgroup.procs", "0");
  for (int round = 0; round < 5; ++round) EXPECT_EQ(client_.Probe(file.fd()).refusal, MILLRACE_ELIGIBLE);
  ExpectEveryOrder(file);
  WriteAttribute("/run/groups/cgroup.procs", "0");
  Shell("rmdir /run/groups/slow && umount /run/groups");
}

TEST_F(Raid0, OtherArraysAreRefused) {
  const auto expect = [&](const char* options, const std::string& devices, millrace_refusal reason) {
    const Array array(options, devices);
    const Mount mount(kArrayDevice, kPlainFs);
    ExpectRefused(File(Mount::kPath, kBlock).fd(), reason);
  };
  expect("-l 1", Devices({"member0", "member1"}), MILLRACE_REFUSED_RAID_LEVEL);
  expect("-l 5", Devices({"member0", "member1", "member2"}), MILLRACE_REFUSED_RAID_LEVEL);
  expect("-l 0", Devices({"member0", "virtio"}), MILLRACE_REFUSED_NOT_NVME);
  Shell("dmsetup --noudevsync create linear --table '0 16384 linear /dev/" + DiskName("main") + "p1 0'");
  expect("-l 0 --layout=alternate", Devices({"member0"}) + " /dev/dm-0", MILLRACE_REFUSED_STACKED);
  Shell("dmsetup --noudevsync remove linear");
}

TEST_F(Raid0, ABadSectorFailsOnlyItsMembersCommand) {
  const Array array("-l 0 -c 64 --layout=alternate", Devices({"faulty", "member0"}));
  const Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, 12 * kMB);
  const Region large(client_, Layout(13 * kMB));
  Job job(file.fd(), large.handle, Sequence(0, 12 * kMB / kBlock));
  client_.Run(job);
  const size_t failed = std::ranges::count(job.statuses, MILLRACE_BLOCK_IO_ERROR);
  EXPECT_TRUE(failed >= 1 && failed <= 9) << failed;
  EXPECT_EQ(failed + std::ranges::count(job.statuses, MILLRACE_BLOCK_DMA), job.blocks.size());
  EXPECT_TRUE(ArrivedExactly(job, large, file.contents()));
}

TEST_F(Raid0, AMemberGoesInMidRead) {
  const Array array("-l 0 -c 64", Devices({"throttled", "doomed"}));
  const Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, kSlowFileSize);
  const Fd reader = mount.MakeReadOnly(file);
  Job job = Start(reader.get());
  Unbind("/sys/block/" + DiskName("doomed") + "/device");
  ExpectWholeOrFailed(job, file);
  EXPECT_EQ(LiveMappings(), 1);
  ExpectRefused(reader.get(), MILLRACE_REFUSED_ARRAY_DOWN);
}

TEST_F(Raid0, AJobKeepsItsArrayFromStopping) {
  const Array array("-l 0 -c 64", Devices({"throttled", "throttled2"}));
  Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, 2 * kSlowFileSize);
  Job job = Start(file.fd(), Sequence(0, 150, 2));
  file.Close();
  mount.Detach();
  EXPECT_THROW(WriteAttribute("/sys/block/md0/md/array_state", "clear"), std::system_error);
  EXPECT_LT(ArrivedCount(job), job.blocks.size());
  ExpectWhole(job, file);
  EXPECT_TRUE(Eventually(Array::Stop));
}

// RAID0 is reshaped by way of RAID4.
TEST_F(Raid0, AReshapeBeginsInMidRead) {
  const Array array("-l 0 -c 64", Devices({"throttled", "throttled2"}));
  const Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, 2 * kSlowFileSize);
  Job job = Start(file.fd(), Sequence(0, 150, 2));
  WriteAttribute("/sys/block/md0/md/level", "raid4");
  ExpectAwaitedOrFailed(job, file);
  ExpectRefused(file.fd(), MILLRACE_REFUSED_RAID_LEVEL);
}

// By the end of the batch the array is a RAID0 again, and might have been reshaped meanwhile.
TEST_F(Raid0, TheLevelChangesAndChangesBackInMidRead) {
  const Array array("-l 0 -c 64", Devices({"throttled", "throttled2"}));
  const Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, 2 * kSlowFileSize);
  Job job = Start(file.fd(), Sequence(0, 150, 2));
  WriteAttribute("/sys/block/md0/md/level", "raid4");
  ASSERT_TRUE(Eventually([] { return std::system("echo raid0 2>/dev/null >/sys/block/md0/md/level") == 0; }));
  if (!KernelSince(6, 6)) {
    ASSERT_LT(ArrivedCount(job), job.blocks.size()) << "the batch ended too soon";
  }
  ExpectAwaitedOrFailed(job, file);
  region_.Clear();
  ExpectDma(file, region_, Sequence(0, 16));
}

TEST_F(Raid0, ReadsAreRightThroughoutAReshape) {
  const Array array("-l 0 -c 64", Devices({"member0", "member1"}));
  const Mount mount(kArrayDevice, kPlainFs);
  File file(Mount::kPath, kCount * kBlock);
  ExpectEveryOrder(file);

  auto reshape = std::async(std::launch::async, [] {
    WriteAttribute("/sys/block/md0/md/level", "raid4");
    const bool began = Mdadm(std::string("--grow ") + kArrayDevice + " -n 4 --add" + Devices({"member2"}));
    const bool ended = Eventually([] {
      return ArrayAttribute("raid_disks") == "4" && ArrayAttribute("reshape_position") == "none" &&
             ArrayAttribute("sync_action") == "idle";
    });
    WriteAttribute("/sys/block/md0/md/level", "raid0");
    return began && ended;
  });
  size_t refused = 0;
  while (reshape.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready) {
    region_.Clear();
    Job job(file.fd(), region_.handle, Sequence(0, kCount));
    if (client_.Submit(job) > 0) {
      ASSERT_EQ(client_.Wait(job), 0);
      ASSERT_TRUE(ArrivedExactly(job, region_, file.contents()));
    }
    refused += job.request.refusal == MILLRACE_REFUSED_RAID_LEVEL;
  }
  ASSERT_TRUE(reshape.get());
  EXPECT_GT(refused, 0);
  ExpectEveryOrder(file);
  EXPECT_EQ(LiveMappings(), 3);
}

class Multipath : public Stack {
 protected:
  static std::string Subsystem(const char* serial) { return "/sys/block/" + DiskName(serial) + "/device/"; }
};

TEST_F(Multipath, ANamespaceWithOnePath) {
  const Mount mount("/dev/drive/multipath", kPlainFs);
  File file(Mount::kPath, kCount * kBlock);
  EXPECT_EQ(client_.Probe(file.fd()).disk, DiskName("multipath"));
  ExpectEveryOrder(file);
}

TEST_F(Multipath, BothPathsServeAndThenOneIsLost) {
  const Mount mount("/dev/drive/dual", kPlainFs);
  File file(Mount::kPath, kSlowFileSize);
  const Fd reader = mount.MakeReadOnly(file);
  WriteAttribute(Subsystem("dual") + "iopolicy", "round-robin");
  Job job = Start(reader.get());
  EXPECT_EQ(LiveMappings(), 2);

  Unbind(Subsystem("dual") + client_.Probe(reader.get()).controller);
  ExpectWholeOrFailed(job, file);
  EXPECT_EQ(LiveMappings(), 1);
  region_.Clear();
  Job after(reader.get(), region_.handle, Sequence(0, 16));
  ASSERT_GT(client_.Submit(after), 0);
  ExpectWhole(after, file);
}

}  // namespace
}  // namespace guest
