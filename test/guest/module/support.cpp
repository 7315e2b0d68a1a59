#include "support.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <thread>

namespace guest {

using namespace std::chrono_literals;

namespace {

void FillWithGuard(Bytes bytes) { std::memset(bytes.data(), static_cast<int>(kGuard), bytes.size()); }

bool Equal(Bytes a, Bytes b) { return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size()) == 0; }

bool IsGuardAround(Bytes whole, Bytes part) {
  const size_t start = part.data() - whole.data();
  return IsGuard(whole.first(start)) && IsGuard(whole.subspan(start + part.size()));
}

}  // namespace

long Must(long result, const std::string& what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

void Shell(const std::string& command) {
  if (std::system(command.c_str()) != 0) throw std::runtime_error("failed: " + command);
}

int Ioctl(int fd, unsigned long command, void* argument) {
  const int result = ioctl(fd, command, argument);
  return result < 0 ? -errno : result;
}

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

bool IsGuard(Bytes bytes) {
  return bytes.empty() || (bytes[0] == kGuard && Equal(bytes.first(bytes.size() - 1), bytes.subspan(1)));
}

bool IsXfs(const char* path) {
  struct statfs info {};
  Must(statfs(path, &info), "statfs");
  return info.f_type == XFS_SUPER_MAGIC;
}

Blocks Sequence(uint32_t first, uint32_t count, uint32_t step) {
  Blocks blocks(count);
  for (uint32_t i = 0; i < count; ++i) blocks[i] = first + i * step;
  return blocks;
}

std::string DiskName(const std::string& serial) {
  return std::filesystem::read_symlink("/dev/drive/" + serial).filename();
}

int LiveMappings() {
  return Must(ioctl(Fd(MILLRACE_BAR_PATH, O_RDWR).get(), MILLRACE_BAR_IOC_MAPPINGS), "count mappings");
}

bool KernelSince(int major, int minor) {
  utsname system{};
  Must(uname(&system), "uname");
  return strverscmp(system.release, (std::to_string(major) + "." + std::to_string(minor)).c_str()) >= 0;
}

bool HasIommu() { return std::filesystem::exists("/sys/class/iommu/dmar0"); }

void WriteAttribute(const std::string& path, const std::string& value) {
  Must(write(Fd(path, O_WRONLY).get(), value.data(), value.size()), path);
}

void Unbind(const std::string& controller) {
  WriteAttribute("/sys/bus/pci/drivers/nvme/unbind", std::filesystem::canonical(controller + "/device").filename());
}

Fd::Fd(const std::string& path, int flags) : fd_(Must(open(path.c_str(), flags | O_CLOEXEC, 0600), "open " + path)) {}

void Fd::Close() {
  if (fd_ >= 0) close(std::exchange(fd_, -1));
}

Mapping::Mapping(size_t size, int fd) {
  const int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE : MAP_SHARED;
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  Must(address == MAP_FAILED ? -1 : 0, "mmap");
  bytes_ = {static_cast<std::byte*>(address), size};
}

void Mapping::Unmap() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
  bytes_ = {};
}

Fd ExportBar(millrace_bar_export layout) {
  return Fd(Must(ioctl(Fd(MILLRACE_BAR_PATH, O_RDWR).get(), MILLRACE_BAR_IOC_EXPORT, &layout), "export the BAR"));
}

millrace_bar_export Layout(size_t size, uint64_t flags) {
  return {.bar_offset = 0, .size = size, .lost_offset = 0, .lost_size = 0, .flags = flags};
}

Mount::Mount(const std::string& device, const std::string& mkfs_options, const char* mount_options) {
  Shell("mkfs.ext4 -q -F -E nodiscard,lazy_itable_init=0 -N 32 " + mkfs_options + " " + device + " >/dev/null");
  std::filesystem::create_directories(kPath);
  Must(mount(device.c_str(), kPath, "ext4", 0, mount_options), "mount " + device);
}

// A worker's last reference to a file is dropped a moment after its job ends.
Mount::~Mount() {
  EXPECT_TRUE(!attached_ || Eventually([] { return umount(kPath) == 0; }));
}

Fd Mount::MakeReadOnly(File& file) const {
  file.Close();
  Must(mount(nullptr, kPath, nullptr, MS_REMOUNT | MS_RDONLY, nullptr), "remount");
  return {file.path(), O_RDONLY};
}

void Mount::Detach() {
  Must(umount2(kPath, MNT_DETACH), "detach");
  attached_ = false;
}

File::File(const std::string& directory, size_t size)
    : path_(directory + "/heap.XXXXXX"), fd_(Must(mkostemp(path_.data(), O_CLOEXEC), "create a file")) {
  // Without read-ahead, a test caches exactly what it reads.
  posix_fadvise(fd(), 0, 0, POSIX_FADV_RANDOM);
  Write(0, size);
  Evict();
}

File::~File() { unlink(path_.c_str()); }

void File::Write(size_t offset, size_t size) {
  static std::atomic<uint64_t> words_written{1};
  uint64_t counter = words_written.fetch_add(size / sizeof(uint64_t));

  contents_.resize(std::max(contents_.size(), offset + size));
  for (size_t at = offset; at < offset + size; at += sizeof(uint64_t)) {
    const uint64_t word = counter++ * 0x9E3779B97F4A7C15;
    std::memcpy(&contents_[at], &word, sizeof(word));
  }
  const size_t written = Must(pwrite(fd(), contents_.data() + offset, size, offset), "pwrite");
  if (written != size) throw std::runtime_error("short write");
}

void File::Resize(size_t size) {
  Must(ftruncate(fd(), size), "ftruncate");
  contents_.resize(size);
}

void File::Evict() const {
  Must(fsync(fd()), "fsync");
  if (contents_.empty()) return;

  // The advice passes over pages that the kernel is still using.
  const Mapping mapping(contents_.size(), fd());
  std::vector<unsigned char> resident((contents_.size() + kPage - 1) / kPage);
  const bool evicted = Eventually([&] {
    posix_fadvise(fd(), 0, 0, POSIX_FADV_DONTNEED);
    Must(mincore(mapping.bytes().data(), contents_.size(), resident.data()), "mincore");
    return std::ranges::none_of(resident, [](unsigned char page) { return page & 1; });
  });
  if (!evicted) throw std::runtime_error("the file stays in the page cache");
}

void File::JournalData() const {
  int flags = 0;
  Must(ioctl(fd(), FS_IOC_GETFLAGS, &flags), "get flags");
  flags |= FS_JOURNAL_DATA_FL;
  Must(ioctl(fd(), FS_IOC_SETFLAGS, &flags), "set flags");
}

uint64_t File::DiskPosition(size_t offset) const {
  alignas(fiemap) std::byte buffer[sizeof(fiemap) + sizeof(fiemap_extent)]{};
  auto* map = reinterpret_cast<fiemap*>(buffer);
  map->fm_start = offset;
  map->fm_length = 1;
  map->fm_extent_count = 1;
  Must(ioctl(fd(), FS_IOC_FIEMAP, map), "fiemap");
  if (map->fm_mapped_extents != 1) throw std::runtime_error("the byte is in a hole");
  return map->fm_extents[0].fe_physical + offset - map->fm_extents[0].fe_logical;
}

Job::Job(int fd, uint32_t region, Blocks list, JobOptions options)
    : blocks(std::move(list)),
      host_offset(options.host_offset),
      host(host_offset + blocks.size() * options.block_size + kPage),
      statuses(blocks.size()) {
  FillWithGuard(host.bytes());
  request.fd = fd;
  request.region = region;
  request.block_size = options.block_size;
  request.block_count = blocks.size();
  request.blocks = reinterpret_cast<uintptr_t>(blocks.data());
  request.region_offset = options.region_offset;
  request.host_buffer = reinterpret_cast<uintptr_t>(HostFrames().data());
  request.flags = options.flags;
}

Client::Client() : fd_(MILLRACE_DEVICE_PATH, O_RDWR) {}

millrace_probe Client::Probe(int file) const {
  millrace_probe probe{};
  probe.fd = file;
  Must(ioctl(fd(), MILLRACE_IOC_PROBE, &probe), "probe");
  return probe;
}

int Client::Register(int dmabuf) const {
  millrace_register request{.dmabuf_fd = dmabuf, .flags = 0};
  return Ioctl(fd(), MILLRACE_IOC_REGISTER, &request);
}

int Client::Unregister(uint32_t region) const {
  millrace_unregister request{.region = region, .flags = 0};
  return Ioctl(fd(), MILLRACE_IOC_UNREGISTER, &request);
}

int Client::Submit(Job& job) const { return job.handle = Ioctl(fd(), MILLRACE_IOC_SUBMIT, &job.request); }

int Client::Wait(Job& job, int timeout_ms) const {
  millrace_wait request{.job = static_cast<uint32_t>(job.handle),
                        .timeout_ms = timeout_ms,
                        .statuses = reinterpret_cast<uintptr_t>(job.statuses.data()),
                        .block_count = static_cast<uint32_t>(job.statuses.size()),
                        .commands = 0};
  const int result = Ioctl(fd(), MILLRACE_IOC_WAIT, &request);
  if (result == 0) job.commands = request.commands;
  return result;
}

void Client::Run(Job& job) const {
  Must(Submit(job), "submit");
  Must(Wait(job), "wait");
}

Region::Region(const Client& client, millrace_bar_export layout)
    : dmabuf(ExportBar(layout)),
      memory(layout.size, dmabuf.get()),
      handle(Must(client.Register(dmabuf.get()), "register")) {
  Clear();
}

void Region::Clear() const { FillWithGuard(memory.bytes()); }

Bytes Region::Frame(const Job& job, size_t index) const {
  return Frames(job).subspan(index * job.request.block_size, job.request.block_size);
}

testing::AssertionResult FramesMatch(const Job& job, const Region& region, Bytes contents) {
  const size_t size = job.request.block_size;
  for (size_t i = 0; i < job.blocks.size(); ++i) {
    const Bytes device = region.Frame(job, i);
    const Bytes host = job.HostFrames().subspan(i * size, size);
    const size_t position = job.blocks[i] * size;
    const Bytes expected = position + size <= contents.size() ? contents.subspan(position, size) : Bytes{};

    bool right = false;
    switch (job.statuses[i]) {
      case MILLRACE_BLOCK_DMA: right = Equal(device, expected) && IsGuard(host); break;
      case MILLRACE_BLOCK_COPIED: right = Equal(host, expected) && IsGuard(device); break;
      case MILLRACE_BLOCK_IO_ERROR: right = IsGuard(host); break;
      case MILLRACE_BLOCK_PAST_END:
      case MILLRACE_BLOCK_UNMAPPED:
      case MILLRACE_BLOCK_REFUSED: right = IsGuard(device) && IsGuard(host); break;
    }
    if (!right) {
      return testing::AssertionFailure() << "frame " << i << " (block " << job.blocks[i]
                                         << ") belies its status: " << millrace_block_status_text(job.statuses[i]);
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult ArrivedExactly(const Job& job, const Region& region, Bytes contents) {
  if (!IsGuardAround(region.memory.bytes(), region.Frames(job))) {
    return testing::AssertionFailure() << "the region was written outside the frames";
  }
  if (!IsGuardAround(job.host.bytes(), job.HostFrames())) {
    return testing::AssertionFailure() << "the host buffer was written outside the frames";
  }
  return FramesMatch(job, region, contents);
}

uint32_t ModuleTest::ExpectDma(File& file, const Region& into, Blocks blocks, JobOptions options) {
  into.Clear();
  Job job(file.fd(), into.handle, std::move(blocks), options);
  client_.Run(job);
  EXPECT_EQ(job.statuses, Statuses(job.blocks.size(), MILLRACE_BLOCK_DMA));
  EXPECT_TRUE(ArrivedExactly(job, into, file.contents()));
  return job.commands;
}

void ModuleTest::ExpectStatuses(File& file, Blocks blocks, const Statuses& expected, JobOptions options) {
  region_.Clear();
  Job job(file.fd(), region_.handle, std::move(blocks), options);
  client_.Run(job);
  EXPECT_EQ(job.statuses, expected);
  EXPECT_TRUE(ArrivedExactly(job, region_, file.contents()));
}

size_t ModuleTest::ArrivedCount(const Job& job) const {
  size_t count = 0;
  for (size_t i = 0; i < job.blocks.size(); ++i) count += !IsGuard(region_.Frame(job, i).last(sizeof(uint64_t)));
  return count;
}

void ModuleTest::AwaitMidDma(const Job& job) const {
  if (!Eventually([&] { return ArrivedCount(job) > 0; })) throw std::runtime_error("the DMA never started");
  if (ArrivedCount(job) > job.blocks.size() / 2) throw std::runtime_error("the drive is too fast to interrupt");
}

Job MidDma::Start(int fd, Blocks blocks) {
  Job job(fd, region_.handle, std::move(blocks));
  Must(client_.Submit(job), "submit");
  AwaitMidDma(job);
  return job;
}

void MidDma::ExpectWhole(Job& job, File& file) {
  ASSERT_EQ(client_.Wait(job), 0);
  EXPECT_EQ(job.statuses, Statuses(job.blocks.size(), MILLRACE_BLOCK_DMA));
  EXPECT_TRUE(ArrivedExactly(job, region_, file.contents()));
}

void MidDma::ExpectWholeOrFailed(Job& job, File& file) {
  ASSERT_EQ(client_.Wait(job), 0);
  const size_t failed = std::ranges::count(job.statuses, MILLRACE_BLOCK_IO_ERROR);
  std::cout << failed << " of " << job.blocks.size() << " blocks failed\n";
  EXPECT_EQ(failed + std::ranges::count(job.statuses, MILLRACE_BLOCK_DMA), job.blocks.size());
  EXPECT_TRUE(ArrivedExactly(job, region_, file.contents()));
}

}  // namespace guest
