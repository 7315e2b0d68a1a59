// What the engine needs of a way from a table's file to the device. A transport is one file that implements this.
#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/device/device.h"
#include "protocol/mailbox.h"

namespace millrace::engine {

// One segment of a table, as a backend opened it.
class Segment {
 public:
  // `direct` was opened with O_DIRECT, and is empty where the file system refuses that.
  Segment(Descriptor buffered, Descriptor direct) : buffered_(std::move(buffered)), direct_(std::move(direct)) {}

  int buffered() const { return buffered_.get(); }
  int direct() const { return direct_.get(); }
  uint64_t size() const;

  // Whether a sample of these bytes is in the page cache. For one thread only.
  bool seems_cached(uint64_t offset, uint64_t size);
  // Begins to read these bytes into the page cache.
  void read_ahead(uint64_t offset, uint64_t size) const;

  // What a transport keeps about this file, made by its first caller.
  template <class State, class Make>
  State& state(TransportKind kind, Make make) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<void>& kept = states_[static_cast<int>(kind)];
    if (!kept) kept = std::make_shared<State>(make());
    return *static_cast<State*>(kept.get());
  }

 private:
  Descriptor buffered_;
  Descriptor direct_;
  Mapping<uint8_t> window_;  // never touched: mincore needs an address
  std::mutex mutex_;
  std::array<std::shared_ptr<void>, kTransportKinds> states_;
};

// Block i of a chunk goes to to[(i - first_in_to) * block_size]. Blocks are counted from the chunk's first.
struct Read {
  Segment& segment;
  uint32_t first_block;  // within the segment
  uint32_t block_size;
  std::span<const BlockRun> runs;
  std::span<uint8_t> to;     // within the ChunkMemory
  BlockSet& missing;         // gains each block that did not arrive whole
  BlockSet& by_peer;         // gains each block that the drive itself was to write into the device
  uint32_t first_in_to = 0;  // not 0 only for `buffered`, which may be given a piece of a chunk
  // In a test build: reads stop at this offset of the file until the function returns.
  std::optional<uint64_t> pause_at = {};
  std::function<void()> pause = {};
};

// One longer read is cheaper than two with a small gap, and far cheaper on a drive.
inline constexpr uint32_t kDriveGapBytes = 128 << 10;
std::vector<BlockRun> bridge(const Read& read, uint32_t gap_bytes);

// Comes before and after writes by another PCIe device.
void stamp(const Read& read, kernels::Stamp::Step step, Lane& lane);

class Transport {
 public:
  virtual ~Transport() = default;

  // Why it cannot serve the file, if it cannot. Called before each read, so it remembers what is costly to learn.
  virtual std::optional<std::string> obstacle(Segment& segment, const ScanRequest& scan, Lane& lane) = 0;
  // What a DBA should know of how it serves the file.
  virtual std::string remark(Segment& /*segment*/) { return ""; }
  // Whether `auto` should pick it, if it can serve.
  virtual bool is_worthwhile(Segment& /*segment*/) { return true; }
  // The blocks are on the device once the lane has finished.
  virtual void read(const Read& read, Lane& lane) = 0;
};

std::unique_ptr<Transport> make_file_transport(bool direct);
// `canary` and `trial` are parts of the chunk memory that nothing else uses.
std::unique_ptr<Transport> make_p2p_transport(const DeviceTraits& device, const ChunkMemory& memory,
                                              std::span<uint8_t> canary);
std::unique_ptr<Transport> make_cufile_transport(const DeviceTraits& device, std::span<uint8_t> buffers,
                                                 std::span<uint8_t> trial);

}  // namespace millrace::engine
