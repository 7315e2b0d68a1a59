// What the engine needs of a device. A device is one file that implements this.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <variant>

#include "engine/host/posix.h"
#include "kernels/arrange.h"
#include "kernels/evaluation.h"
#include "kernels/fill.h"
#include "kernels/join_build.h"
#include "kernels/sieve.h"
#include "kernels/stamp.h"
#include "protocol/mailbox.h"

namespace millrace::engine {

// After this the device cannot be trusted, and the engine must start anew.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Kernel =
    std::variant<kernels::CheckPages, kernels::Evaluation, kernels::ListRows, kernels::Several<kernels::SurveyColumn>,
                 kernels::Several<kernels::PackWords>, kernels::Several<kernels::PackBytes>, kernels::MendColumn,
                 kernels::RebaseWords, kernels::AdoptRows, kernels::SurveyKeys, kernels::MarkKeys, kernels::IndexRows,
                 kernels::ListChains, kernels::CollectColumn, kernels::RankRows, kernels::SortRows, kernels::PlaceRows,
                 kernels::SeedTotals, kernels::RunTotals, kernels::NoteEdges, kernels::WriteWindow, kernels::LinkGroups,
                 kernels::FinishGroups, kernels::KeepGroups, kernels::PackGroups, kernels::Stamp>;

// One thread's queue of work on the device. Its operations happen in order, and are complete only after finish().
class Lane {
 public:
  // Writes `piece`, which is host memory aligned for O_DIRECT and stands for the bytes from `offset` on.
  using Producer = std::function<void(std::span<uint8_t> piece, size_t offset)>;

  virtual ~Lane() = default;

  // `from` may change as soon as this returns.
  virtual void upload(void* to, const void* from, size_t size) = 0;
  virtual void download(void* to, const void* from, size_t size) = 0;
  virtual void copy(void* to, const void* from, size_t size) = 0;  // within the device
  virtual void zero(void* to, size_t size) = 0;
  virtual void produce(std::span<uint8_t> to, const Producer& producer) = 0;
  // Where kernels find the bytes of a pinned host buffer, until the next call.
  virtual const uint8_t* reach(std::span<const uint8_t> pinned) = 0;
  virtual void launch(const Kernel& kernel) = 0;
  virtual void finish() = 0;
  // As finish(), after an exception: where downloads were to go may be gone.
  virtual void abort() = 0;

  // Launches it and finishes.
  virtual kernels::EvaluationCounters evaluate_now(const kernels::Evaluation& work) {
    kernels::EvaluationCounters counters{};
    launch(work);
    download(&counters, work.counters, sizeof counters);
    finish();
    return counters;
  }

  // In memory that both the host and running kernels can read.
  virtual kernels::Signal* signal() = 0;
};

// The host's memory is pinned, and kernels reach it over the link. To the CPU device the two are alike.
enum class Tier : uint8_t { kDevice, kHost };

struct DeviceTraits {
  DeviceKind kind;
  std::string name;
  std::string pci_address;      // empty if it has none
  uint64_t bar_bytes;           // how much of its memory other PCIe devices can reach at once; 0 if unknown
  uint64_t memory;              // of a GPU: what was free when the engine started
  uint32_t lanes;               // how many threads keep it busy
  uint32_t chunk_bytes;         // also the size of a range in the cache
  uint64_t cached_chunk_bytes;  // how much of a table one run over the cache should cover
  uint64_t arena_bytes;         // for the strings of one run, or on the CPU of one batch
  uint32_t output_bytes;        // for the rows that one run keeps. With more it runs twice.
  uint32_t window;
  uint64_t match_budget;  // how many duplicates of join keys it goes through in a few hundredths of a second
  uint32_t checked_bytes = chunk_bytes;  // how much of a chunk it takes from the page cache before checking that
};

// The memory into which the transports read.
struct ChunkMemory {
  std::span<uint8_t> bytes;
  std::shared_ptr<void> owner;
  std::function<Descriptor()> export_dma_buf;  // throws, with the reason, if peers cannot reach it
};

class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceTraits& traits() const = 0;
  // `index` is below DeviceTraits::lanes for a lane that evaluates programs.
  virtual std::unique_ptr<Lane> make_lane(uint32_t index) = 0;
  virtual ChunkMemory allocate_chunk_memory(size_t size) = 0;
  virtual void pin(std::span<uint8_t> host) = 0;
  // Null if that memory is full. No lane may still be using what is released.
  virtual uint8_t* allocate(size_t size, Tier tier) = 0;
  virtual void release(uint8_t* memory) noexcept = 0;
};

std::unique_ptr<Device> make_cpu_device(uint32_t threads);
// Throws, with the reason, if there is no such GPU.
std::unique_ptr<Device> make_cuda_device(uint32_t gpu, uint32_t threads);
// Gives back the memory that CUDA itself holds on the GPU that this thread tried. No device may be using it.
void leave_gpu();

}  // namespace millrace::engine
