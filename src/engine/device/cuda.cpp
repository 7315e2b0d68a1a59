// The CUDA device: memory, streams and copies. The runtime is linked statically and finds the driver itself, so the
// engine starts on a machine that has none.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstring>
#include <thread>
#include <vector>

#include "engine/device/cuda_kernels.h"

namespace millrace::engine {
namespace {

constexpr size_t kChunkBytes = 8 << 20;
// A lane's pieces together fit its core's cache, which makes reading into them a third faster.
constexpr size_t kPieceBytes = 1 << 20;
constexpr size_t kPieces = 2;
constexpr size_t kNoteBytes = 1 << 20;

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
  explicit CudaLane(size_t shared_bytes) : shared_bytes_(shared_bytes) {}

  void upload(void* to, const void* from, size_t size) override {
    if (uint8_t* note = take_note(size)) from = std::memcpy(note, from, size);
    copy(to, from, size);
  }

  void download(void* to, const void* from, size_t size) override {
    uint8_t* note = take_note(size);
    if (note != nullptr) deliveries_.push_back({to, note, size});
    copy(note != nullptr ? note : to, from, size);
  }

  void copy(void* to, const void* from, size_t size) override {
    require(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream_.get()), "could not copy to or from the GPU");
  }

  void zero(void* to, size_t size) override {
    require(cudaMemsetAsync(to, 0, size, stream_.get()), "could not clear GPU memory");
  }

  // The next piece is produced while the last one crosses the link.
  void produce(std::span<uint8_t> to, const Producer& producer) override {
    for (size_t offset = 0; offset < to.size(); offset += kPieceBytes, ++pieces_queued_) {
      const size_t index = pieces_queued_ % kPieces;
      if (index == 0 && pieces_queued_ > 0) wait();
      const std::span piece(pinned_.get() + index * kPieceBytes, std::min(kPieceBytes, to.size() - offset));
      producer(piece, offset);
      copy(to.data() + offset, piece.data(), piece.size());
    }
  }

  const uint8_t* reach(std::span<const uint8_t> pinned) override {
    copy(host_pages_.get(), pinned.data(), pinned.size());
    return static_cast<const uint8_t*>(host_pages_.get());
  }

  void launch(const Kernel& kernel) override {
    require(launch_kernel(kernel, stream_.get(), shared_bytes_), "could not launch a kernel");
  }

  void finish() override {
    wait();
    for (const Delivery& delivery : deliveries_) std::memcpy(delivery.to, delivery.from, delivery.size);
    deliveries_.clear();
    notes_used_ = 0;
    pieces_queued_ = 0;
  }

  void abort() override {
    deliveries_.clear();
    finish();
  }

  uint32_t* abandoned() override { return reinterpret_cast<uint32_t*>(notes() + kNoteBytes - sizeof(uint32_t)); }

 private:
  struct Delivery {
    void* to;
    const uint8_t* from;
    size_t size;
  };

  // Being woken by the GPU's interrupt takes longer than most of these waits, so a lane watches for a while first.
  // It watches a flag that the GPU sets, since asking the driver takes a lock that all lanes share.
  void wait() {
    const auto patience = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
    uint32_t* done = abandoned() - 1;
    std::atomic_ref{*done}.store(0);
    require(launch_signal(done, stream_.get()), "the GPU failed");
    while (std::chrono::steady_clock::now() < patience) {
      if (std::atomic_ref{*done}.load() != 0) return;
      std::this_thread::yield();
    }
    require(cudaEventRecord(finished_.get(), stream_.get()), "the GPU failed");
    require(cudaEventSynchronize(finished_.get()), "the GPU failed");
  }

  uint8_t* notes() const { return pinned_.get() + kPieces * kPieceBytes; }

  // Small copies go through pinned memory, since the driver serialises those from and to any other.
  uint8_t* take_note(size_t size) {
    if (notes_used_ + size > kNoteBytes - 64) return nullptr;
    return notes() + std::exchange(notes_used_, round_up(notes_used_ + size, 64));
  }

  size_t shared_bytes_;
  Mapping<uint8_t> pinned_ = map<uint8_t>(round_up(kPieces * kPieceBytes + kNoteBytes, 2 << 20));
  Registration registration_ = pin_memory({pinned_.get(), kPieces* kPieceBytes + kNoteBytes});
  GpuMemory host_pages_ = allocate_plainly(kChunkBytes);
  Stream stream_ = make_stream();
  Event finished_ = make_event();

  std::vector<Delivery> deliveries_;
  size_t notes_used_ = 0;
  size_t pieces_queued_ = 0;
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

class CudaDevice final : public Device {
 public:
  CudaDevice(int gpu, uint32_t threads) : gpu_(gpu) {
    cudaDeviceProp properties{};
    require(cudaGetDeviceProperties(&properties, gpu), "no usable GPU");
    require(cudaInitDevice(gpu, cudaDeviceScheduleYield, cudaInitDeviceFlagsAreValid), "could not initialise the GPU");
    enter();
    shared_bytes_ = properties.sharedMemPerBlockOptin;
    require(prepare_kernels(shared_bytes_), "this build cannot run on the GPU");
    char address[32] = {};
    require(cudaDeviceGetPCIBusId(address, sizeof address, gpu), "could not locate the GPU");

    cudaMemPool_t pool = nullptr;
    uint64_t kept = properties.totalGlobalMem / 16;
    require(cudaDeviceGetDefaultMemPool(&pool, gpu), "the GPU has no memory pool");
    require(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept), "could not set up the memory pool");
    allocations_ = make_stream();

    // A lane spends part of its time waiting for the link, and one core reads about 7 GB/s from the page cache.
    const uint32_t lanes = std::min(threads + threads / 2, 24U);
    traits_ = {.kind = DeviceKind::kCuda,
               .name = properties.name,
               .pci_address = address,
               .memory = properties.totalGlobalMem,
               .lanes = lanes,
               .chunk_bytes = static_cast<uint32_t>(kChunkBytes),
               .cached_chunk_bytes = 256 << 20,
               .window = std::min(lanes + lanes / 2 + 4, kSlotCount)};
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

  uint8_t* allocate(size_t size) override {
    void* memory = nullptr;
    const cudaError_t status = cudaMallocAsync(&memory, size, allocations_.get());
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    require(status, "could not allocate GPU memory");
    require(cudaStreamSynchronize(allocations_.get()), "could not allocate GPU memory");
    return static_cast<uint8_t*>(memory);
  }

  void release(uint8_t* memory) noexcept override { cudaFreeAsync(memory, allocations_.get()); }

 private:
  // The current GPU is a property of the thread.
  void enter() const { require(cudaSetDevice(gpu_), "could not select the GPU"); }

  int gpu_;
  size_t shared_bytes_ = 0;
  DeviceTraits traits_;
  Stream allocations_;
  std::vector<Registration> registrations_;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(uint32_t gpu, uint32_t threads) {
  return std::make_unique<CudaDevice>(static_cast<int>(gpu), threads);
}

}  // namespace millrace::engine
