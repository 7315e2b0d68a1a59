// Stands in for libcufile.so.0 where there is no GPU. A word in the file FAKE_CUFILE_MODE says how it behaves:
//
//   host     reads, and counts them as compatibility mode does
//   peer     reads, and counts them as nvidia-fs's
//   p2pdma   reads, and counts them as those of Linux's P2PDMA
//   lossy    as peer, but the bytes from 20 to 24 kB of the file never arrive
//   short    as peer, but a read stops in the middle of the file's 100th 8 kB
//   refuse   registers no file

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

namespace {

struct Status {
  int error = 0;
  int cuda_error = 0;
};

std::atomic<uint64_t> p2pdma_reads;
std::atomic<uint64_t> nvidia_fs_reads;
std::atomic<uint64_t> posix_reads;

std::string mode() {
  std::string word;
  std::ifstream(std::getenv("FAKE_CUFILE_MODE")) >> word;
  return word;
}

}  // namespace

extern "C" {

Status cuFileDriverOpen() { return {}; }
Status cuFileSetStatsLevel(int) { return {}; }
Status cuFileStatsStart() { return {}; }
Status cuFileBufRegister(const void*, size_t, int) { return {}; }
void cuFileHandleDeregister(void* handle) { close(static_cast<int>(reinterpret_cast<intptr_t>(handle))); }

Status cuFileGetVersion(int* version) {
  *version = 1150;
  return {};
}

// The handle is a descriptor of its own, so that one that is never given back shows.
Status cuFileHandleRegister(void** handle, const int* description) {
  if (mode() == "refuse") return {5027};
  *handle = reinterpret_cast<void*>(intptr_t{dup(description[2])});
  return {};
}

ssize_t cuFileRead(void* handle, char* buffer, size_t size, off_t offset, off_t at) {
  const std::string now = mode();
  ++(now == "host" ? posix_reads : now == "p2pdma" ? p2pdma_reads : nvidia_fs_reads);
  const off_t lost = (20 << 10) - offset;
  const bool loses = now == "lossy" && lost >= 0 && lost < static_cast<off_t>(size);
  const std::string kept = loses ? std::string(buffer + at + lost, 4096) : "";
  const ssize_t got = pread(static_cast<int>(reinterpret_cast<intptr_t>(handle)), buffer + at, size, offset);
  if (loses) kept.copy(buffer + at + lost, kept.size());
  return now == "short" ? std::clamp<ssize_t>(99 * 8192 + 4096 - offset, -1, got) : got;
}

// The offsets are those of the second GPU's counters in version 1.15's cufile.h.
Status cuFileGetStatsL3(char* statistics) {
  std::memset(statistics, 0, 5000);
  const uint64_t counts[] = {p2pdma_reads, nvidia_fs_reads, posix_reads};
  std::memcpy(statistics + 1032 + 248 + 56, counts, sizeof counts);
  return {};
}
}
