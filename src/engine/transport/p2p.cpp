// The `p2p` transport: the kernel module has the NVMe controller write into the device's memory.

#include <cstring>
#include <deque>

#include "engine/transport/module.h"
#include "engine/transport/topology.h"
#include "engine/transport/transport.h"

namespace millrace::engine {
namespace {

// The module works through a job in steps of this size, and through different jobs at once.
constexpr uint32_t kJobBytes = 4 << 20;
// For each thread. Together they stay below MILLRACE_MAX_JOBS.
constexpr size_t kJobsInFlight = 8;
constexpr uint32_t kCanaryTries = 8;

static_assert(kJobBytes / MILLRACE_MIN_BLOCK_SIZE <= MILLRACE_MAX_BLOCKS);

struct Verdict {
  std::optional<std::string> obstacle;
};

// Where the module puts the blocks that it finds in the page cache.
std::span<uint8_t> room_for_copies(size_t size) {
  thread_local Mapping<uint8_t> room;
  if (!room || room.get_deleter().size < size) room = map<uint8_t>(size);
  return {room.get(), size};
}

class P2pTransport final : public Transport {
 public:
  P2pTransport(const DeviceTraits& device, const ChunkMemory& memory, std::span<uint8_t> canary)
      : device_(device), memory_(memory), canary_(canary) {}

  // Each segment is tried afresh, so a module that is loaded later is found, and a route that breaks is left.
  std::optional<std::string> obstacle(Segment& segment, const ScanRequest& /*scan*/, Lane& lane) override {
    return segment.state<Verdict>(TransportKind::kP2p, [&] { return Verdict{examine(segment, lane)}; }).obstacle;
  }

  std::string remark(Segment& segment) override { return describe_drive(segment.buffered(), device_.pci_address); }

  void read(const Read& read, Lane& lane) override {
    const size_t block_size = read.block_size;
    const std::span<uint8_t> copies = room_for_copies(read.to.size());
    BlockSet copied;
    copied.clear(read.to.size() / block_size);
    std::deque<std::pair<Module::Job, uint32_t>> jobs;
    const auto collect_oldest = [&] {
      uint32_t block = jobs.front().second;
      for (const uint8_t status : jobs.front().first.wait()) {
        (status == MILLRACE_BLOCK_DMA      ? read.by_peer
         : status == MILLRACE_BLOCK_COPIED ? copied
                                           : read.missing)
            .add(block++);
      }
      jobs.pop_front();
    };

    stamp(read, kernels::Stamp::Step::kLay, lane);
    for (const BlockRun run : bridge(read, kDriveGapBytes)) {
      for (uint32_t begin = run.begin; begin < run.end; begin += kJobBytes / block_size) {
        if (jobs.size() == kJobsInFlight) collect_oldest();
        const size_t at = begin * block_size;
        const Module::Order order{read.segment.buffered(), read.first_block + begin, read.block_size,
                                  offset_of(read.to) + at,
                                  copies.subspan(at, std::min<size_t>(kJobBytes, run.end * block_size - at))};
        try {
          jobs.emplace_back(std::piecewise_construct, std::tie(*module_, order), std::tuple(begin));
        } catch (const std::runtime_error&) {
          // The module is short of memory, or the file has changed since it was examined.
          read.missing.add_range(begin, begin + order.copies.size() / block_size);
        }
      }
    }
    while (!jobs.empty()) collect_oldest();

    for (const BlockRun run : read.runs) {
      copied.each_run(run.begin, run.end, [&](uint32_t begin, uint32_t end) {
        const size_t start = begin * block_size;
        lane.produce(read.to.subspan(start, (end - begin) * block_size), [&](std::span<uint8_t> piece, size_t at) {
          std::memcpy(piece.data(), &copies[start + at], piece.size());
        });
      });
    }
    stamp(read, kernels::Stamp::Step::kSpoil, lane);
  }

 private:
  uint64_t offset_of(std::span<uint8_t> part) const { return part.data() - memory_.bytes.data(); }

  std::optional<std::string> examine(const Segment& segment, Lane& lane) {
    const std::lock_guard lock(mutex_);
    try {
      if (!dma_buf_) dma_buf_ = memory_.export_dma_buf();
      if (!module_) module_.emplace(dma_buf_);
      module_->probe(segment.buffered());
      const Stripe stripe = stripe_of(segment.buffered());
      const uint64_t step = std::max<uint64_t>(1, stripe.chunk_bytes / canary_.size());
      for (uint32_t member = 0; member < stripe.members; ++member) {
        if (auto obstacle = send_canary(segment, member * step, lane)) return obstacle;
      }
      return std::nullopt;
    } catch (const DeviceError&) {
      throw;
    } catch (const std::runtime_error& error) {
      const std::string drive = describe_drive(segment.buffered(), device_.pci_address);
      return error.what() + (drive.empty() ? "" : "; the drive is " + drive);
    }
  }

  // A drive reports success for a write that was dropped on its way, so one block is read both ways and compared.
  std::optional<std::string> send_canary(const Segment& segment, uint64_t first_try, Lane& lane) const {
    const auto size = static_cast<uint32_t>(canary_.size());
    const uint64_t blocks = segment.size() / size;
    const Mapping<uint8_t> room = map<uint8_t>(size_t{4} * size);  // aligned for O_DIRECT
    const auto part = [&](size_t index) { return std::span(room.get() + index * size, size); };
    const std::span before = part(0), after = part(1), opposite = part(2), arrived = part(3);
    std::string outcome = "the file is empty";
    for (uint32_t attempt = 0; attempt < kCanaryTries && blocks > 0; ++attempt) {
      const auto block = static_cast<uint32_t>((first_try + blocks * attempt / kCanaryTries) % blocks);
      const auto read_plainly = [&](std::span<uint8_t> to) {
        return pread(segment.direct(), to.data(), size, off_t{block} * size) == size;
      };
      outcome = "an O_DIRECT read failed";
      if (!read_plainly(before)) continue;
      std::ranges::transform(before, opposite.begin(), std::bit_not());
      lane.upload(canary_.data(), opposite.data(), size);
      lane.finish();
      const uint8_t status =
          Module::Job(*module_, {segment.buffered(), block, size, offset_of(canary_), arrived, true}).wait()[0];
      outcome = std::string("its block was ") + (status == MILLRACE_BLOCK_IO_ERROR ? "lost to an " : "") +
                millrace_block_status_text(status);
      if (status != MILLRACE_BLOCK_DMA) continue;
      lane.download(arrived.data(), canary_.data(), size);
      lane.finish();
      if (std::ranges::equal(arrived, before)) return std::nullopt;
      if (std::ranges::equal(arrived, opposite)) {
        return "the canary read never arrived: an IOMMU or a PCIe bridge drops the drive's writes to the GPU";
      }
      if (read_plainly(after) && std::ranges::equal(before, after)) return "the canary read arrived with wrong bytes";
      outcome = "the file kept changing";
    }
    return "no canary read could be made: " + outcome;
  }

  const DeviceTraits& device_;
  const ChunkMemory& memory_;
  const std::span<uint8_t> canary_;
  std::mutex mutex_;  // for the canary's place, and for setting the next two, which then never change
  Descriptor dma_buf_;
  std::optional<Module> module_;
};

}  // namespace

std::unique_ptr<Transport> make_p2p_transport(const DeviceTraits& device, const ChunkMemory& memory,
                                              std::span<uint8_t> canary) {
  return std::make_unique<P2pTransport>(device, memory, canary);
}

}  // namespace millrace::engine
