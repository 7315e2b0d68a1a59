// The CUDA device: memory, streams and copies. The runtime is linked statically and finds the driver itself, so the
// engine starts on a machine that has none.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/device/absence.h"
#include "engine/device/cuda_kernels.h"
#include "engine/device/cuda_moves.h"
#include "engine/host/pci.h"

namespace millrace::engine {
namespace {

constexpr size_t kChunkBytes = 8 << 20;
// A lane's pieces together fit its core's cache, which makes reading into them a third faster.
constexpr size_t kPieceBytes = 1 << 20;
constexpr size_t kPieces = 2;
constexpr size_t kNoteBytes = 1 << 20;
constexpr size_t kSpareHostBytes = 64 << 20;

void require(cudaError_t status, const char* what) {
  if (status != cudaSuccess) throw DeviceError(std::string(what) + ": " + cudaGetErrorString(status));
}

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, decltype([](Handle handle) { kDestroy(handle); })>;
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using GpuMemory = Owned<void*, cudaFree>;
using Registration = Owned<void*, cudaHostUnregister>;

Stream make_stream() {
  cudaStream_t stream = nullptr;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "could not create a stream");
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  require(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync),
          "could not create an event");
  return Event(event);
}

GpuMemory allocate_plainly(size_t size) {
  void* memory = nullptr;
  require(cudaMalloc(&memory, size), "could not allocate GPU memory");
  return GpuMemory(memory);
}

Registration pin_memory(std::span<uint8_t> host) {
  require(cudaHostRegister(host.data(), host.size(), cudaHostRegisterMapped), "could not pin host memory");
  return Registration(host.data());
}

class CudaLane final : public Lane {
 public:
  explicit CudaLane(size_t shared_bytes) : shared_bytes_(shared_bytes) {
    moves_.arrivals = static_cast<uint32_t*>(arrivals_.get());
    moves_.done = &pinned_->done;
    require(cudaMemsetAsync(moves_.arrivals, 0, sizeof(uint32_t), stream_.get()), "could not clear GPU memory");
  }

  void upload(void* to, const void* from, size_t size) override {
    uint8_t* note = take_note(size);
    if (note == nullptr) return copy_by_driver(to, from, size);
    move(to, std::memcpy(note, from, size), size);
  }

  void download(void* to, const void* from, size_t size) override {
    uint8_t* note = take_note(size);
    if (note == nullptr) return copy_by_driver(to, from, size);
    deliveries_.push_back({to, note, size});
    move(note, from, size);
  }

  void copy(void* to, const void* from, size_t size) override {
    if (size > Moves::kSmallBytes) return copy_by_driver(to, from, size);
    move(to, from, size);
  }

  void zero(void* to, size_t size) override {
    if (size <= Moves::kSmallBytes) return move(to, nullptr, size);
    require(cudaMemsetAsync(to, 0, size, stream_after_moves()), "could not clear GPU memory");
  }

  // The next piece is produced while the last one crosses the link.
  void produce(std::span<uint8_t> to, const Producer& producer) override {
    for (size_t offset = 0; offset < to.size(); offset += kPieceBytes) {
      const size_t index = pieces_produced_++ % kPieces;
      await(piece_tickets_[index]);
      const std::span piece(pinned_->pieces[index], std::min(kPieceBytes, to.size() - offset));
      producer(piece, offset);
      move(to.data() + offset, piece.data(), piece.size());
      if (moves_.count > 0) send_moves();
      piece_tickets_[index] = moves_.ticket;
    }
  }

  const uint8_t* reach(std::span<const uint8_t> pinned) override {
    copy(host_pages_.get(), pinned.data(), pinned.size());
    may_watch_ = pinned.size() < kPieceBytes;
    return static_cast<const uint8_t*>(host_pages_.get());
  }

  void launch(const Kernel& kernel) override {
    require(launch_kernel(kernel, stream_after_moves(), shared_bytes_), "could not launch a kernel");
  }

  // A run over cached rows is so short that each launch counts.
  kernels::EvaluationCounters evaluate_now(const kernels::Evaluation& work) override {
    using Counters = kernels::EvaluationCounters;
    static_assert(sizeof(Counters) % sizeof(uint64_t) == 0);
    if (work.span_rows == 0) return Lane::evaluate_now(work);
    cudaStream_t stream = stream_after_moves();
    const Epilogue epilogue{reinterpret_cast<uint64_t*>(&pinned_->counters),
                            reinterpret_cast<const uint64_t*>(work.counters),
                            sizeof(Counters) / sizeof(uint64_t),
                            moves_.arrivals,
                            moves_.done,
                            ++moves_.ticket};
    require(launch_with_epilogue(work, epilogue, stream, shared_bytes_), "could not launch a kernel");
    has_work_past_ticket_ = false;
    finish();
    return pinned_->counters;
  }

  void finish() override {
    if (moves_.count > 0 || has_work_past_ticket_) send_moves();
    await(moves_.ticket);
    for (const Delivery& delivery : deliveries_) std::memcpy(delivery.to, delivery.from, delivery.size);
    deliveries_.clear();
    notes_used_ = 0;
    may_watch_ = true;
  }

  void abort() override {
    deliveries_.clear();
    moves_.count = 0;
    finish();
  }

  kernels::Signal* signal() override { return &pinned_->signal; }

 private:
  struct Pinned {
    uint8_t pieces[kPieces][kPieceBytes];
    uint8_t notes[kNoteBytes];
    kernels::EvaluationCounters counters;
    alignas(64) uint64_t done;
    alignas(64) kernels::Signal signal;
  };

  struct Delivery {
    void* to;
    const uint8_t* from;
    size_t size;
  };

  // Small moves wait for each other, until something else must follow them.
  void move(void* to, const void* from, size_t size) {
    const bool is_large = size > Moves::kSmallBytes;
    if (is_large && moves_.count > 0) send_moves();
    moves_.each[moves_.count++] = {static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), size};
    if (is_large || moves_.count == Moves::kMost) send_moves();
  }

  void send_moves() {
    ++moves_.ticket;
    require(launch_moves(moves_, stream_.get()), "could not copy to or from the GPU");
    moves_.count = 0;
    has_work_past_ticket_ = false;
  }

  cudaStream_t stream_after_moves() {
    if (moves_.count > 0) send_moves();
    has_work_past_ticket_ = true;
    return stream_.get();
  }

  void copy_by_driver(void* to, const void* from, size_t size) {
    require(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream_after_moves()),
            "could not copy to or from the GPU");
  }

  // Being woken by the GPU's interrupt takes longer than most of these waits, so a lane watches for a while first.
  // Not behind many host pages: the backends that copy them need the cores.
  void await(uint64_t ticket) {
    const auto patience = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
    do {
      if (std::atomic_ref{pinned_->done}.load() >= ticket) return;
      std::this_thread::yield();
    } while (may_watch_ && std::chrono::steady_clock::now() < patience);
    require(cudaEventRecord(finished_.get(), stream_.get()), "the GPU failed");
    require(cudaEventSynchronize(finished_.get()), "the GPU failed");
  }

  // Kernels reach no host memory but what is pinned.
  uint8_t* take_note(size_t size) {
    if (notes_used_ + size > kNoteBytes) return nullptr;
    return pinned_->notes + std::exchange(notes_used_, round_up(notes_used_ + size, 64));
  }

  size_t shared_bytes_;
  Mapping<Pinned> pinned_ = map<Pinned>(round_up(sizeof(Pinned), 2 << 20));
  Registration registration_ = pin_memory({reinterpret_cast<uint8_t*>(pinned_.get()), sizeof(Pinned)});
  GpuMemory host_pages_ = allocate_plainly(kChunkBytes);
  GpuMemory arrivals_ = allocate_plainly(sizeof(uint32_t));
  Stream stream_ = make_stream();
  Event finished_ = make_event();

  Moves moves_{};  // those not yet sent, and the last ticket that was
  bool has_work_past_ticket_ = false;
  bool may_watch_ = true;
  std::vector<Delivery> deliveries_;
  size_t notes_used_ = 0;
  size_t pieces_produced_ = 0;
  uint64_t piece_tickets_[kPieces] = {};
};

Descriptor export_dma_buf(std::span<uint8_t> memory) {
  void* entry = nullptr;
  require(cudaGetDriverEntryPointByVersion("cuMemGetHandleForAddressRange", &entry, 11'070, cudaEnableDefault),
          "could not look into the CUDA driver");
  int descriptor = -1;
  if (entry == nullptr || reinterpret_cast<PFN_cuMemGetHandleForAddressRange_v11070>(entry)(
                              &descriptor, reinterpret_cast<CUdeviceptr>(memory.data()), memory.size(),
                              CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) != CUDA_SUCCESS) {
    throw std::runtime_error("the GPU's driver does not export its memory as a dma-buf, as NVIDIA's open driver does");
  }
  return Descriptor(descriptor);
}

cudaDeviceProp find_gpu(int gpu) {
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, gpu);
  if (status == cudaSuccess) return properties;
  Absence absence{.driver_version = 0,
                  .runtime_version = CUDART_VERSION,
                  .has_kernel_driver = access("/proc/driver/nvidia/version", F_OK) == 0,
                  .control_errno = access("/dev/nvidiactl", R_OK | W_OK) == 0 ? 0 : errno,
                  .visible_devices = std::getenv("CUDA_VISIBLE_DEVICES"),
                  .count = 0,
                  .wanted = gpu,
                  .message = cudaGetErrorString(status)};
  cudaDriverGetVersion(&absence.driver_version);
  if (cudaGetDeviceCount(&absence.count) != cudaSuccess) absence.count = 0;
  throw DeviceError("no usable GPU: " + absence.reason());
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int gpu, uint32_t threads) : gpu_(gpu) {
    // With the driver's default of eight queues, lanes that share one wait for each other.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
    const cudaDeviceProp properties = find_gpu(gpu);
    require(cudaInitDevice(gpu, cudaDeviceScheduleYield, cudaInitDeviceFlagsAreValid), "could not initialise the GPU");
    enter();
    shared_bytes_ = properties.sharedMemPerBlockOptin;
    require(prepare_kernels(shared_bytes_), "this build cannot run on the GPU");
    int shares_pointers = 0;
    require(cudaDeviceGetAttribute(&shares_pointers, cudaDevAttrCanUseHostPointerForRegisteredMem, gpu),
            "no usable GPU");
    if (shares_pointers == 0) throw DeviceError("the GPU cannot reach pinned memory at the host's addresses");
    char address[32] = {};
    require(cudaDeviceGetPCIBusId(address, sizeof address, gpu), "could not locate the GPU");

    require(cudaDeviceGetDefaultMemPool(&pool_, gpu), "the GPU has no memory pool");

    allocations_ = make_stream();

    size_t free_bytes = 0, all_bytes = 0;
    require(cudaMemGetInfo(&free_bytes, &all_bytes), "could not learn how much of the GPU's memory is free");

    // More than fill the link would only wait for it.
    const uint32_t lanes = std::min(threads, 24U);
    const uint32_t scratch_bytes = std::bit_floor(std::min<uint64_t>(64 << 20, all_bytes / 1024));
    traits_ = {.kind = DeviceKind::kCuda,
               .name = properties.name,
               .pci_address = address,
               .bar_bytes = largest_bar(pci_directory(address)),
               .memory = free_bytes,
               .lanes = lanes,
               .chunk_bytes = static_cast<uint32_t>(kChunkBytes),
               .cached_chunk_bytes = 256 << 20,
               .arena_bytes = scratch_bytes,
               .output_bytes = std::max(scratch_bytes, kResultBytes),
               .window = std::min(lanes + lanes / 2 + 4, kTrayCount),
               .match_budget = 512 << 20};
  }

  const DeviceTraits& traits() const override { return traits_; }
  void pin(std::span<uint8_t> host) override { registrations_.push_back(pin_memory(host)); }

  std::unique_ptr<Lane> make_lane(uint32_t /*index*/) override {
    enter();
    return std::make_unique<CudaLane>(shared_bytes_);
  }

  ChunkMemory allocate_chunk_memory(size_t size) override {
    const std::shared_ptr<void> memory = allocate_plainly(size);
    const std::span bytes(static_cast<uint8_t*>(memory.get()), size);
    return {bytes, memory, [this, bytes] {
              enter();
              return export_dma_buf(bytes);
            }};
  }

  uint8_t* allocate(size_t size, Tier tier) override {
    cudaMemPool_t pool = tier == Tier::kDevice ? pool_ : host_pool();
    if (pool == nullptr) return nullptr;
    void* memory = nullptr;
    const cudaError_t status = cudaMallocFromPoolAsync(&memory, size, pool, allocations_.get());
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    require(status, "could not allocate GPU memory");
    keep_spare_memory(pool, tier == Tier::kDevice ? traits_.memory / 16 : kSpareHostBytes);
    require(cudaStreamSynchronize(allocations_.get()), "could not allocate GPU memory");
    return static_cast<uint8_t*>(memory);
  }

  void release(uint8_t* memory) noexcept override { cudaFreeAsync(memory, allocations_.get()); }

 private:
  // The current GPU is a property of the thread.
  void enter() const { require(cudaSetDevice(gpu_), "could not select the GPU"); }

  // Mapping memory anew takes longer than most stages do. The pool's threshold counts what is in use too.
  static void keep_spare_memory(cudaMemPool_t pool, uint64_t spare) {
    uint64_t bytes = 0;
    require(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &bytes), "could not look at the memory pool");
    bytes += spare;
    require(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes), "could not set up the memory pool");
  }

  // On the GPU's own NUMA node. Null if the driver has no such pools.
  cudaMemPool_t host_pool() {
    std::call_once(host_pool_is_made_, [&] {
      cudaMemPoolProps properties{};
      properties.allocType = cudaMemAllocationTypePinned;
      properties.location.type = cudaMemLocationTypeHostNuma;
      cudaDeviceGetAttribute(&properties.location.id, cudaDevAttrHostNumaId, gpu_);
      properties.location.id = std::max(properties.location.id, 0);
      const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, gpu_}, cudaMemAccessFlagsProtReadWrite};
      cudaMemPool_t pool = nullptr;
      if (cudaMemPoolCreate(&pool, &properties) == cudaSuccess && cudaMemPoolSetAccess(pool, &access, 1) == cudaSuccess)
        return host_pool_.reset(pool);
      std::fprintf(stderr, "millrace-engine: \"millrace.host_cache_size\" has no effect with this driver: %s\n",
                   cudaGetErrorString(cudaGetLastError()));
    });
    return host_pool_.get();
  }

  int gpu_;
  cudaMemPool_t pool_ = nullptr;
  std::once_flag host_pool_is_made_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> host_pool_;
  size_t shared_bytes_ = 0;
  DeviceTraits traits_;
  Stream allocations_;
  std::vector<Registration> registrations_;
};

}  // namespace

void leave_gpu() { cudaDeviceReset(); }

std::unique_ptr<Device> make_cuda_device(uint32_t gpu, uint32_t threads) {
  return std::make_unique<CudaDevice>(static_cast<int>(gpu), threads);
}

}  // namespace millrace::engine
