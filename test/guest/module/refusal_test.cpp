// What the module says about files and drives, and the requests that it turns down.
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/fscrypt.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "support.h"

namespace guest {
namespace {

class Probe : public ModuleTest {
 protected:
  void ExpectRefused(int fd, millrace_refusal reason) {
    EXPECT_STREQ(millrace_refusal_text(client_.Probe(fd).refusal), millrace_refusal_text(reason));
    Job job(fd, region_.handle, {0});
    EXPECT_EQ(client_.Submit(job), -EOPNOTSUPP);
    EXPECT_EQ(job.request.refusal, reason);
  }

  void ExpectDriveRefused(const std::string& device, millrace_refusal reason) {
    const Mount mount(device);
    ExpectRefused(File(Mount::kPath, kBlock).fd(), reason);
  }
};

TEST_F(Probe, NamesTheControllerNamespaceAndPartition) {
  EXPECT_EQ(Ioctl(client_.fd(), MILLRACE_IOC_VERSION, nullptr), MILLRACE_ABI_VERSION);

  const millrace_probe probe = client_.Probe(File(kMainDrive, 0).fd());
  const std::filesystem::path controller = std::filesystem::canonical("/sys/block/" + DiskName("main") + "/device");
  EXPECT_EQ(probe.refusal, MILLRACE_ELIGIBLE);
  EXPECT_EQ(probe.disk, DiskName("main"));
  EXPECT_EQ(probe.controller, controller.filename());
  EXPECT_EQ(probe.pci_address, std::filesystem::canonical(controller / "device").filename());
  EXPECT_EQ(probe.namespace_id, 3);
  EXPECT_EQ(probe.lba_size, 512);
  EXPECT_EQ(probe.partition_start, 20483 * 512);

  const millrace_probe whole = client_.Probe(File(k4kDrive, 0).fd());
  EXPECT_EQ(whole.lba_size, 4096);
  EXPECT_EQ(whole.partition_start, 0);
}

TEST_F(Probe, RefusesWhatIsNotARegularFile) {
  ExpectRefused(Fd(kMainDrive, O_RDONLY).get(), MILLRACE_REFUSED_NOT_REGULAR);
  ExpectRefused(Fd("/dev/drive/main", O_RDONLY).get(), MILLRACE_REFUSED_NOT_REGULAR);
  ExpectRefused(client_.fd(), MILLRACE_REFUSED_NOT_REGULAR);
}

TEST_F(Probe, RefusesADescriptorThatCannotRead) {
  File file(kMainDrive, kBlock);
  ExpectRefused(Fd(file.path(), O_WRONLY).get(), MILLRACE_REFUSED_NOT_READABLE);
  EXPECT_EQ(client_.Probe(Fd(file.path(), O_RDONLY | O_DIRECT).get()).refusal, MILLRACE_ELIGIBLE);
}

TEST_F(Probe, RefusesOtherFileSystems) {
  ExpectRefused(File("/dev/shm", 0).fd(), MILLRACE_REFUSED_FILESYSTEM);
  ExpectRefused(Fd("/etc/passwd", O_RDONLY).get(), MILLRACE_REFUSED_FILESYSTEM);
}

TEST_F(Probe, RefusesJournaledAndInlineData) {
  const Mount mount("/dev/drive/scratch", "-O inline_data", "nodelalloc");
  ExpectRefused(File(Mount::kPath, 16).fd(), MILLRACE_REFUSED_NO_DIRECT_IO);

  const File journaled(Mount::kPath, kBlock);
  EXPECT_EQ(client_.Probe(journaled.fd()).refusal, MILLRACE_ELIGIBLE);
  journaled.JournalData();
  ExpectRefused(journaled.fd(), MILLRACE_REFUSED_NO_DIRECT_IO);
}

TEST_F(Probe, RefusesEncryptedFiles) {
  const Mount mount("/dev/drive/scratch", "-b 4096 -O encrypt");
  const std::string directory = std::string(Mount::kPath) + "/secret";
  std::filesystem::create_directory(directory);
  const Fd parent(directory, O_RDONLY);

  alignas(fscrypt_add_key_arg) std::byte buffer[sizeof(fscrypt_add_key_arg) + FSCRYPT_MAX_KEY_SIZE]{};
  auto* key = reinterpret_cast<fscrypt_add_key_arg*>(buffer);
  key->key_spec.type = FSCRYPT_KEY_SPEC_TYPE_IDENTIFIER;
  key->raw_size = FSCRYPT_MAX_KEY_SIZE;
  std::iota(key->raw, key->raw + key->raw_size, 0);
  Must(ioctl(parent.get(), FS_IOC_ADD_ENCRYPTION_KEY, key), "add a key");

  fscrypt_policy_v2 policy{};
  policy.version = FSCRYPT_POLICY_V2;
  policy.contents_encryption_mode = FSCRYPT_MODE_AES_256_XTS;
  policy.filenames_encryption_mode = FSCRYPT_MODE_AES_256_CTS;
  std::ranges::copy(key->key_spec.u.identifier, policy.master_key_identifier);
  Must(ioctl(parent.get(), FS_IOC_SET_ENCRYPTION_POLICY, &policy), "set a policy");

  ExpectRefused(File(directory, kBlock).fd(), MILLRACE_REFUSED_ENCRYPTED);
}

TEST_F(Probe, RefusesOtherDrivers) { ExpectDriveRefused("/dev/drive/virtio", MILLRACE_REFUSED_NOT_NVME); }

TEST_F(Probe, RefusesNamespacesWithMetadata) { ExpectDriveRefused("/dev/drive/metadata", MILLRACE_REFUSED_METADATA); }

TEST_F(Probe, RefusesTheDeviceMapper) {
  Shell("dmsetup --noudevsync create linear --table '0 16384 linear /dev/" + DiskName("main") + "p1 0'");
  ExpectDriveRefused("/dev/dm-0", MILLRACE_REFUSED_STACKED);
  Shell("dmsetup --noudevsync remove linear");
}

class Request : public ModuleTest {
 protected:
  void TearDown() override { EXPECT_TRUE(IsGuard(region_.memory.bytes())); }

  // Submits a sound request after `spoil` has changed it.
  int Submit(const std::function<void(millrace_submit&)>& spoil) {
    Job job(file_.fd(), region_.handle, {0, 1});
    spoil(job.request);
    return client_.Submit(job);
  }

  // A job that succeeds, and writes nothing.
  Job Harmless() { return Job(file_.fd(), region_.handle, {2}); }

  File file_{kMainDrive, 2 * kBlock};
};

TEST_F(Request, BadDescriptors) {
  const Fd path_only(file_.path(), O_PATH);
  for (const int fd : {-1, 9999, path_only.get()}) {
    millrace_probe probe{};
    probe.fd = fd;
    EXPECT_EQ(Ioctl(client_.fd(), MILLRACE_IOC_PROBE, &probe), -EBADF);
    EXPECT_EQ(Submit([&](auto& request) { request.fd = fd; }), -EBADF);
    EXPECT_EQ(client_.Register(fd), -EBADF);
  }
  EXPECT_EQ(client_.Register(file_.fd()), -EINVAL);
  EXPECT_EQ(client_.Register(ExportBar(Layout(kMB, MILLRACE_BAR_READ_ONLY)).get()), -EACCES);
}

TEST_F(Request, BadSizesAndFlags) {
  for (const uint32_t size : {0U, 512U, 3U * 1024, 65536U, 1U << 31}) {
    EXPECT_EQ(Submit([&](auto& request) { request.block_size = size; }), -EINVAL) << size;
  }
  for (const uint32_t count : {0U, MILLRACE_MAX_BLOCKS + 1U, 1U << 19, UINT32_MAX}) {
    EXPECT_EQ(Submit([&](auto& request) { request.block_count = count; }), -EINVAL) << count;
  }
  EXPECT_EQ(Submit([](auto& request) { request.region_offset = 4; }), -EINVAL);
  EXPECT_EQ(Submit([](auto& request) { request.flags = 2; }), -EINVAL);

  millrace_register with_flags{.dmabuf_fd = region_.dmabuf.get(), .flags = 1};
  EXPECT_EQ(Ioctl(client_.fd(), MILLRACE_IOC_REGISTER, &with_flags), -EINVAL);
  EXPECT_EQ(Ioctl(client_.fd(), _IO(MILLRACE_IOC_TYPE, 0xFF), nullptr), -ENOTTY);
}

TEST_F(Request, FramesOutsideTheRegion) {
  for (const uint64_t offset : {kRegionSize - 2 * kBlock + MILLRACE_OFFSET_ALIGN, kRegionSize, size_t{1} << 32,
                                -size_t{kBlock}, -size_t{2 * kBlock}}) {
    EXPECT_EQ(Submit([&](auto& request) { request.region_offset = offset; }), -ERANGE) << offset;
  }
}

TEST_F(Request, BadAddresses) {
  for (const unsigned long command :
       {MILLRACE_IOC_PROBE, MILLRACE_IOC_REGISTER, MILLRACE_IOC_UNREGISTER, MILLRACE_IOC_SUBMIT, MILLRACE_IOC_WAIT}) {
    EXPECT_EQ(Ioctl(client_.fd(), command, nullptr), -EFAULT);
  }

  const Mapping ends_read_only(2 * kBlock);
  Must(mprotect(ends_read_only.bytes().last(kPage).data(), kPage, PROT_READ), "mprotect");
  for (const uint64_t address : {uint64_t{0}, -uint64_t{kPage}, uint64_t{0xFFFF888000000000}}) {
    EXPECT_EQ(Submit([&](auto& request) { request.blocks = address; }), -EFAULT);
    EXPECT_EQ(Submit([&](auto& request) { request.host_buffer = address; }), -EFAULT);
  }
  EXPECT_EQ(
      Submit([&](auto& request) { request.host_buffer = reinterpret_cast<uintptr_t>(ends_read_only.bytes().data()); }),
      -EFAULT);
}

TEST_F(Request, ABadWaitLeavesTheJobToBeCollectedOnce) {
  Job job = Harmless();
  ASSERT_GT(client_.Submit(job), 0);
  millrace_wait request{
      .job = static_cast<uint32_t>(job.handle), .timeout_ms = -1, .statuses = 0, .block_count = 2, .commands = 0};
  EXPECT_EQ(Ioctl(client_.fd(), MILLRACE_IOC_WAIT, &request), -EINVAL);
  request.block_count = 1;
  EXPECT_EQ(Ioctl(client_.fd(), MILLRACE_IOC_WAIT, &request), -EFAULT);
  EXPECT_EQ(client_.Wait(job, 0), 0);
  EXPECT_EQ(client_.Wait(job, 0), -ENOENT);
}

TEST_F(Request, AnotherOpenFilesHandles) {
  const Client stranger;
  Job theirs(file_.fd(), region_.handle, {0});
  EXPECT_EQ(stranger.Submit(theirs), -ENOENT);
  EXPECT_EQ(stranger.Unregister(region_.handle), -ENOENT);

  Job mine = Harmless();
  ASSERT_GT(client_.Submit(mine), 0);
  EXPECT_EQ(stranger.Wait(mine), -ENOENT);
  EXPECT_EQ(client_.Wait(mine), 0);
}

TEST_F(Request, AnUnregisteredHandleIsNotReused) {
  ASSERT_EQ(client_.Unregister(region_.handle), 0);
  EXPECT_GT(client_.Register(region_.dmabuf.get()), 0);
  EXPECT_EQ(Submit([](auto&) {}), -ENOENT);
  EXPECT_EQ(client_.Unregister(region_.handle), -ENOENT);
}

TEST_F(Request, ABlockSmallerThanAnLba) {
  const File file(k4kDrive, kBlock);
  Job job(file.fd(), region_.handle, {0}, {.block_size = 2 * kKB});
  EXPECT_EQ(client_.Submit(job), -EOPNOTSUPP);
  EXPECT_EQ(job.request.refusal, MILLRACE_REFUSED_BLOCK_SIZE);
}

TEST_F(Request, ARegionThatTheControllerCannotReach) {
  const Region unreachable(client_, Layout(kMB, MILLRACE_BAR_UNREACHABLE));
  Job job(file_.fd(), unreachable.handle, {0});
  EXPECT_EQ(client_.Submit(job), -EOPNOTSUPP);
  EXPECT_EQ(job.request.refusal, MILLRACE_REFUSED_REGION);
}

TEST_F(Request, ARegionThatIsLargerThanTheBar) {
  const Fd large = ExportBar(Layout(480 * kMB, MILLRACE_BAR_SMALL));
  Job job(file_.fd(), client_.Register(large.get()), {2});
  EXPECT_EQ(client_.Submit(job), -EOPNOTSUPP);
  EXPECT_EQ(job.request.refusal, MILLRACE_REFUSED_BAR_FULL);

  job.request.region = client_.Register(ExportBar(Layout(MILLRACE_BAR_WINDOW, MILLRACE_BAR_SMALL)).get());
  client_.Run(job);
}

TEST_F(Request, AddressesThatTheIommuDoesNotKnow) {
  if (!HasIommu()) GTEST_SKIP() << "the guest has no IOMMU";
  const Region astray(client_, Layout(kMB, MILLRACE_BAR_ASTRAY));
  Job job(file_.fd(), astray.handle, {0});
  EXPECT_EQ(client_.Submit(job), -EOPNOTSUPP);
  EXPECT_EQ(job.request.refusal, MILLRACE_REFUSED_IOMMU);
}

TEST_F(Request, TooManyJobsOrRegions) {
  Job job = Harmless();
  int last = 0;
  for (int i = 0; i < MILLRACE_MAX_JOBS; ++i) ASSERT_GT(last = client_.Submit(job), 0);
  EXPECT_EQ(client_.Submit(job), -EAGAIN);
  job.handle = last;
  ASSERT_EQ(client_.Wait(job), 0);
  EXPECT_GT(client_.Submit(job), 0);

  for (int i = 1; i < MILLRACE_MAX_REGIONS; ++i) ASSERT_GT(last = client_.Register(region_.dmabuf.get()), 0);
  EXPECT_EQ(client_.Register(region_.dmabuf.get()), -EMFILE);
  ASSERT_EQ(client_.Unregister(last), 0);
  EXPECT_GT(client_.Register(region_.dmabuf.get()), 0);
}

}  // namespace
}  // namespace guest
