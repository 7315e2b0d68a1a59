#include "engine/exec/sizing.h"

#include <cstdio>

#include "engine/host/host_limits.h"
#include "engine/transport/transports.h"

namespace millrace::engine {
namespace {

// With less, nearly every join and group would be left to PostgreSQL.
constexpr uint64_t kLeastSpareBytes = 256 << 20;

uint32_t threads_for(const EngineSettings& settings) {
  // Buffers grow with the threads, and a container may have many cores and little memory.
  constexpr uint64_t kMemoryPerThread = 128 << 20;
  if (settings.threads > 0) return settings.threads;
  return std::clamp<uint64_t>(usable_memory() / kMemoryPerThread, 1, usable_cores());
}

// What a GPU must hold whatever the queries: each lane has a chunk for host pages, and each worker an arena and an
// output.
uint64_t fixed_bytes(const DeviceTraits& gpu) {
  return chunk_memory_bytes(gpu) + uint64_t{gpu.lanes + kReaders} * gpu.chunk_bytes +
         gpu.lanes * (gpu.arena_bytes + gpu.output_bytes);
}

void require_room(const DeviceTraits& gpu) {
  if (spare_memory(gpu) >= kLeastSpareBytes) return;
  throw DeviceError("the GPU has only " + std::to_string(gpu.memory >> 20) +
                    " MB of memory free, and the engine needs " +
                    std::to_string((fixed_bytes(gpu) + kLeastSpareBytes) >> 20) + " MB");
}

}  // namespace

std::unique_ptr<Device> choose_device(Board& board, const GpuMaker& make_gpu) {
  const EngineSettings& settings = board.settings;
  board.remark[0] = 0;
  if (settings.device != DeviceKind::kCpu) {
    try {
      std::unique_ptr<Device> gpu = make_gpu(settings.gpu, threads_for(settings));
      require_room(gpu->traits());
      return gpu;
    } catch (const DeviceError& error) {
      if (settings.device == DeviceKind::kCuda) throw;
      std::snprintf(board.remark, sizeof board.remark, "%s", error.what());
    }
  }
  return make_cpu_device(threads_for(settings));
}

uint32_t host_buffer_count(const DeviceTraits& device) { return std::min(device.window * 3 / 2, kMaxHostBuffers); }

// A drive reaches it only if all of it fits the BAR, of which the driver and other programs need some.
size_t chunk_memory_bytes(const DeviceTraits& device) {
  const uint64_t reachable = device.bar_bytes / 4 * 3 / device.chunk_bytes;
  const uint64_t buffers = std::min<uint64_t>(host_buffer_count(device), reachable > 1 ? reachable : UINT64_MAX);
  return buffers * device.chunk_bytes + Transports::kTrialBytes;
}

uint64_t spare_memory(const DeviceTraits& device) {
  return device.memory - (device.kind == DeviceKind::kCuda ? std::min(device.memory, fixed_bytes(device)) : 0);
}

uint64_t cache_limit(const EngineSettings& settings, const DeviceTraits& device) {
  if (settings.cache_bytes >= 0) return settings.cache_bytes;
  return device.kind == DeviceKind::kCuda ? spare_memory(device) / 2
                                          : std::min(settings.shared_buffers_bytes, device.memory / 4);
}

uint64_t job_memory_limit(const EngineSettings& settings, const DeviceTraits& device) {
  if (settings.job_memory_bytes >= 0) return settings.job_memory_bytes;
  // Join tables are built, and groups read out, in host memory whatever the device.
  return std::min(spare_memory(device) / 2, usable_memory() / 4);
}

}  // namespace millrace::engine
