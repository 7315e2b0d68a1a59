// Handles for what the tests use, and a fixture that checks every byte a job could have touched.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "millrace_bar.h"
#include "millrace_uapi.h"

namespace guest {

inline constexpr size_t kKB = 1024;
inline constexpr size_t kMB = 1024 * kKB;
inline constexpr size_t kPage = 4 * kKB;
inline constexpr uint32_t kBlock = 8 * kKB;
inline constexpr std::byte kGuard{0xA5};

inline constexpr char kMainDrive[] = "/run/nvme";
inline constexpr char k4kDrive[] = "/run/nvme-4k";
inline constexpr char kSlowDrive[] = "/run/nvme-slow";

using Bytes = std::span<std::byte>;
using Blocks = std::vector<uint32_t>;
using Statuses = std::vector<uint8_t>;

// Throws if a call that a test depends on has returned a negative value.
long Must(long result, const std::string& what);
void Shell(const std::string& command);
// Returns an ioctl's result, or its errno negated.
int Ioctl(int fd, unsigned long command, void* argument);
bool Eventually(const std::function<bool()>& condition);
bool IsGuard(Bytes bytes);
bool IsXfs(const char* path);
Blocks Sequence(uint32_t first, uint32_t count, uint32_t step = 1);
// The kernel's name for the disk with this serial number, such as "nvme0n1".
std::string DiskName(const std::string& serial);
int LiveMappings();
bool KernelSince(int major, int minor);
bool HasIommu();
void WriteAttribute(const std::string& path, const std::string& value);
// Takes its driver from the controller that has this directory in sysfs.
void Unbind(const std::string& controller);

class Fd {
 public:
  explicit Fd(int fd) : fd_(fd) {}
  Fd(const std::string& path, int flags);
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Fd() { Close(); }
  void Close();
  int get() const { return fd_; }

 private:
  int fd_;
};

class Mapping {
 public:
  // Anonymous, if there is no descriptor.
  explicit Mapping(size_t size, int fd = -1);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  ~Mapping() { Unmap(); }
  void Unmap();
  Bytes bytes() const { return bytes_; }

 private:
  Bytes bytes_;
};

Fd ExportBar(millrace_bar_export layout);

class File;

// A new ext4 file system, for the length of a test.
class Mount {
 public:
  explicit Mount(const std::string& device, const std::string& mkfs_options = "", const char* mount_options = "");
  Mount(const Mount&) = delete;
  ~Mount();
  // Reopens the file. With nothing left to write, the file system has no failed writes to log.
  Fd MakeReadOnly(File& file) const;
  // The file system lasts as long as its files are open.
  void Detach();
  static constexpr char kPath[] = "/run/unusual";

 private:
  bool attached_ = true;
};

// A file, and what it should hold. No two writes leave the same eight bytes.
class File {
 public:
  // The first `size` bytes are on the drive, and not in the page cache.
  File(const std::string& directory, size_t size);
  File(const File&) = delete;
  ~File();

  void Write(size_t offset, size_t size);
  void Resize(size_t size);
  void Evict() const;
  void Close() { fd_.Close(); }
  // Takes effect on ext4 mounted with "nodelalloc".
  void JournalData() const;
  // Where a byte is in the file system's partition.
  uint64_t DiskPosition(size_t offset) const;

  int fd() const { return fd_.get(); }
  const std::string& path() const { return path_; }
  Bytes contents() { return contents_; }

 private:
  std::string path_;
  Fd fd_;
  std::vector<std::byte> contents_;
};

struct JobOptions {
  uint32_t block_size = kBlock;
  uint64_t region_offset = 8 * kPage;
  size_t host_offset = kPage;
  uint32_t flags = 0;
};

struct Job {
  Job(int fd, uint32_t region, Blocks list, JobOptions options = {});
  size_t size() const { return blocks.size() * request.block_size; }
  Bytes HostFrames() const { return host.bytes().subspan(host_offset, size()); }

  Blocks blocks;
  size_t host_offset;
  Mapping host;  // has guard bytes on both sides of the frames
  millrace_submit request{};
  int handle = 0;
  Statuses statuses;
  uint32_t commands = 0;
};

// An open /dev/millrace. Calls return what the ioctl does, or its errno negated.
class Client {
 public:
  Client();
  millrace_probe Probe(int fd) const;
  int Register(int dmabuf) const;
  int Unregister(uint32_t region) const;
  int Submit(Job& job) const;
  int Wait(Job& job, int timeout_ms = 60'000) const;
  void Run(Job& job) const;
  int fd() const { return fd_.get(); }

 private:
  Fd fd_;
};

// Part of the BAR, registered, mapped, and filled with guard bytes.
struct Region {
  Region(const Client& client, millrace_bar_export layout);
  void Clear() const;
  Bytes Frames(const Job& job) const { return memory.bytes().subspan(job.request.region_offset, job.size()); }
  Bytes Frame(const Job& job, size_t index) const;

  Fd dmabuf;
  Mapping memory;
  uint32_t handle;
};

millrace_bar_export Layout(size_t size, uint64_t flags = 0);

// Is each block where its status says, and the rest of its two frames untouched?
testing::AssertionResult FramesMatch(const Job& job, const Region& region, Bytes contents);
// As FramesMatch, and is everything outside the frames untouched too?
testing::AssertionResult ArrivedExactly(const Job& job, const Region& region, Bytes contents);

class ModuleTest : public testing::Test {
 protected:
  static constexpr size_t kRegionSize = 4 * kMB;

  // Every test uses the same part of the BAR, so jobs that an earlier one abandoned must have ended.
  void SetUp() override {
    ASSERT_TRUE(Eventually([] { return LiveMappings() == 0; }));
    region_.Clear();
  }

  // Expects the blocks to arrive by DMA, and returns the number of commands that it took.
  uint32_t ExpectDma(File& file, const Region& into, Blocks blocks, JobOptions options = {});
  void ExpectStatuses(File& file, Blocks blocks, const Statuses& expected, JobOptions options = {});

  // Blocks that take the slow drive a command each, and about a second and a half together.
  static Blocks SlowBlocks() { return Sequence(0, 75, 2); }
  static constexpr size_t kSlowFileSize = 150 * kBlock;
  // Returns when some frames have been written, and most have not.
  void AwaitMidDma(const Job& job) const;
  size_t ArrivedCount(const Job& job) const;

  Client client_;
  Region region_{client_, Layout(kRegionSize)};
};

class MidDma : public ModuleTest {
 protected:
  Job Start(int fd, Blocks blocks = SlowBlocks());
  void ExpectWhole(Job& job, File& file);
  // The driver decides which commands it lets finish. Every block must be right, or reported as failed.
  void ExpectWholeOrFailed(Job& job, File& file);
};

}  // namespace guest
