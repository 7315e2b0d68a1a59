// The `cufile` transport: NVIDIA's GPUDirect Storage. Where that cannot work, the library silently reads through host
// memory instead, so only its statistics are believed.

#include <cstdlib>
#include <filesystem>

#include "engine/host/pci.h"
#include "engine/transport/cufile_library.h"
#include "engine/transport/transport.h"

namespace millrace::engine {
namespace {

enum class Way : uint8_t { kUnknown, kThroughHost, kByPeer };

struct File {
  std::optional<std::string> obstacle;
  CuFile::Handle handle{nullptr, nullptr};
  Way way = Way::kUnknown;
};

class CuFileTransport final : public Transport {
 public:
  CuFileTransport(const DeviceTraits& device, std::span<uint8_t> buffers, std::span<uint8_t> trial)
      : device_(device), buffers_(buffers), trial_(trial) {
    // Otherwise its log would lie in the data directory itself, and go into base backups.
    setenv("CUFILE_LOGFILE_PATH", "pg_stat_tmp/cufile.log", 0);
  }

  std::optional<std::string> obstacle(Segment& segment, const ScanRequest& /*scan*/, Lane& /*lane*/) override {
    return file_of(segment).obstacle;
  }

  std::string remark(Segment& segment) override {
    switch (file_of(segment).way) {
      case Way::kByPeer: return "GPUDirect Storage";
      case Way::kThroughHost: return "compatibility mode, which reads through host memory";
      default: return "cuFile does not say whether it is in compatibility mode";
    }
  }

  // Starting the library takes time and pinned memory, so `auto` does not try it without a way for drives to reach the
  // GPU: nvidia-fs, or the GPU's memory as Linux's own P2PDMA has it.
  bool is_worthwhile(Segment& segment) override {
    const std::string root = stand_in_ != nullptr ? std::filesystem::path(stand_in_).parent_path() : "";
    const auto exists = [&](const std::string& path) { return access((root + path).c_str(), F_OK) == 0; };
    return (exists("/proc/driver/nvidia-fs") || exists(pci_directory(device_.pci_address) + "/p2pmem")) &&
           file_of(segment).way == Way::kByPeer;
  }

  void read(const Read& read, Lane& lane) override {
    const File& file = file_of(read.segment);
    const size_t block_size = read.block_size;
    stamp(read, kernels::Stamp::Step::kLay, lane);
    for (const BlockRun run : bridge(read, kDriveGapBytes)) {
      size_t got = 0;
      const Way way = watch([&] {
        got = library_->read(file.handle, (uint64_t{read.first_block} + run.begin) * block_size, read.to.data(),
                             run.begin * block_size, (run.end - run.begin) * block_size);
      });
      read.missing.add_range(run.begin + got / block_size, run.end);
      if (way == Way::kByPeer) read.by_peer.add_range(run.begin, run.end);
    }
    stamp(read, kernels::Stamp::Step::kSpoil, lane);
  }

 private:
  // Other threads' reads are tallied too, so a read counts as a peer's only if none at all went through the host.
  template <class Action>
  Way watch(Action action) const {
    const auto before = library_->tally();
    action();
    const auto after = library_->tally();
    if (!before || !after) return Way::kUnknown;
    if (after->through_host != before->through_host) return Way::kThroughHost;
    return after->by_peer != before->by_peer ? Way::kByPeer : Way::kUnknown;
  }

  void start() {
    // Some versions never return from cuFileDriverOpen on a machine that has no driver.
    if (device_.kind != DeviceKind::kCuda && stand_in_ == nullptr) {
      no_library_ = "the engine is not using a GPU";
      return;
    }
    try {
      library_.emplace(stand_in_ != nullptr ? stand_in_ : "libcufile.so.0");
    } catch (const std::runtime_error& error) {
      no_library_ = error.what();
      return;
    }
    library_->offer(trial_);
    for (size_t at = 0; at < buffers_.size(); at += device_.chunk_bytes) {
      library_->offer(buffers_.subspan(at, device_.chunk_bytes));
    }
  }

  File open(const Segment& segment) {
    std::call_once(started_, [this] { start(); });
    if (!library_) return {no_library_};
    File file;
    try {
      file.handle = library_->open(segment.direct() >= 0 ? segment.direct() : segment.buffered());
    } catch (const std::runtime_error& error) {
      return {error.what()};
    }
    const size_t size = std::min<uint64_t>(segment.size(), trial_.size());
    size_t got = 0;
    if (size > 0) file.way = watch([&] { got = library_->read(file.handle, 0, trial_.data(), 0, size); });
    if (got < size) file.obstacle = "cuFileRead fails on the table's file";
    return file;
  }

  const File& file_of(Segment& segment) {
    return segment.state<File>(TransportKind::kCufile, [&] { return open(segment); });
  }

  const DeviceTraits& device_;
  const std::span<uint8_t> buffers_;
  const std::span<uint8_t> trial_;  // written by any number of threads, and never read
  const char* const stand_in_ = kTesting ? std::getenv("MILLRACE_TEST_CUFILE") : nullptr;
  std::once_flag started_;
  std::optional<CuFile> library_;
  std::string no_library_;
};

}  // namespace

std::unique_ptr<Transport> make_cufile_transport(const DeviceTraits& device, std::span<uint8_t> buffers,
                                                 std::span<uint8_t> trial) {
  return std::make_unique<CuFileTransport>(device, buffers, trial);
}

}  // namespace millrace::engine
