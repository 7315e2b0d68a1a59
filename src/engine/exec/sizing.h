// Which device the engine takes, and how much of it.
#pragma once

#include "engine/device/device.h"
#include "protocol/board.h"

namespace millrace::engine {

using GpuMaker = std::function<std::unique_ptr<Device>(uint32_t gpu, uint32_t threads)>;

// The device that the settings ask for. Says on the board why `auto` took no GPU.
std::unique_ptr<Device> choose_device(Board& board, const GpuMaker& make_gpu = make_cuda_device);

inline constexpr uint32_t kReaders = 16;

uint32_t host_buffer_count(const DeviceTraits& device);
size_t chunk_memory_bytes(const DeviceTraits& device);
// What is left for the cache and for queries.
uint64_t spare_memory(const DeviceTraits& device);
uint64_t cache_limit(const EngineSettings& settings, const DeviceTraits& device);
uint64_t job_memory_limit(const EngineSettings& settings, const DeviceTraits& device);

}  // namespace millrace::engine
