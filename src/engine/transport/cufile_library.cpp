#include "engine/transport/cufile_library.h"

#include <algorithm>
#include <string>

namespace millrace::engine {
namespace {

constexpr int kGpus = 16;

// CUfilePerGpuStats_t.
struct GpuStatistics {
  uint64_t before[7];
  uint64_t p2pdma_reads;
  uint64_t nvidia_fs_reads;
  uint64_t posix_reads;
  uint64_t after[21];
};
static_assert(sizeof(GpuStatistics) == 248);

// Where CUfileStatsLevel3_t has its GPUs. It came with version 1.15, and NVIDIA inserts fields before them.
std::optional<size_t> offset_of_gpus(int version) {
  if (version >= 1150 && version < 1190) return 1032;
  if (version >= 1190 && version < 1200) return 1144;
  return std::nullopt;
}

std::runtime_error failure(const char* what, int error) {
  const char* meaning = error == 5001   ? ": nvidia-fs is not loaded, and cufile.json forbids compatibility mode"
                        : error == 5008 ? ": the file system is not supported"
                        : error == 5027 ? ": the file system is not supported, or udev has no record of its disk"
                                        : "";
  return std::runtime_error(std::string(what) + " failed with error " + std::to_string(error) + meaning);
}

}  // namespace

struct CuFile::FileDescription {
  int type;
  union {
    int descriptor;
    void* windows_handle;
  };
  const void* operations;
};

CuFile::CuFile(const char* library)
    : library_(library),
      register_file_(library_.function<Status(void**, FileDescription*)>("cuFileHandleRegister")),
      deregister_file_(library_.function<void(void*)>("cuFileHandleDeregister")),
      register_buffer_(library_.function<Status(const void*, size_t, int)>("cuFileBufRegister")),
      read_(library_.function<ssize_t(void*, void*, size_t, off_t, off_t)>("cuFileRead")) {
  library_.function<Status(int*)>("cuFileGetVersion")(&version_);
  const bool tells = offset_of_gpus(version_).has_value();
  if (tells) library_.function<Status(int)>("cuFileSetStatsLevel")(3);
  if (const int error = library_.function<Status()>("cuFileDriverOpen")().error) {
    throw failure("cuFileDriverOpen", error);
  }
  if (!tells) return;
  library_.function<Status()>("cuFileStatsStart")();
  statistics_ = library_.function<Status(void*)>("cuFileGetStatsL3");
}

CuFile::Handle CuFile::open(int file) const {
  constexpr int kByDescriptor = 1;
  FileDescription description{kByDescriptor, {file}, nullptr};
  void* handle = nullptr;
  if (const int error = register_file_(&handle, &description).error) throw failure("cuFileHandleRegister", error);
  return {handle, deregister_file_};
}

void CuFile::offer(std::span<uint8_t> buffer) const { register_buffer_(buffer.data(), buffer.size(), 0); }

size_t CuFile::read(const Handle& file, uint64_t offset, uint8_t* to, size_t at, size_t size) const {
  return std::max<ssize_t>(read_(file.get(), to, size, static_cast<off_t>(offset), static_cast<off_t>(at)), 0);
}

std::optional<CuFile::Tally> CuFile::tally() const {
  alignas(GpuStatistics) uint8_t statistics[8192] = {};
  if (statistics_ == nullptr || statistics_(statistics).error != 0) return std::nullopt;
  Tally sum{};
  for (const auto& gpu : std::span(reinterpret_cast<GpuStatistics*>(statistics + *offset_of_gpus(version_)), kGpus)) {
    sum.by_peer += gpu.p2pdma_reads + gpu.nvidia_fs_reads;
    sum.through_host += gpu.posix_reads;
  }
  return sum;
}

}  // namespace millrace::engine
