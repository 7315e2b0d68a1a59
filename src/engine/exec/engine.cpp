#include "engine/exec/engine.h"

#include <fcntl.h>

#include <cstdio>

#include "engine/host/host_limits.h"

namespace millrace::engine {

Engine::Engine(Board& shared_board, std::unique_ptr<Device> chosen)
    : board(shared_board),
      block_size(board.settings.block_size),
      host_buffers_file(check(memfd_create("millrace host buffers", MFD_CLOEXEC), "could not create the host buffers")),
      device(std::move(chosen)),
      cache(*device, cache_limit(board.settings, device->traits()), board.settings.host_cache_bytes, board),
      spares(*device, device->traits().kind == DeviceKind::kCuda
                          ? std::min<size_t>(device->traits().memory / 256, 128 << 20)
                          : 0),
      job_memory(
          *device, job_memory_limit(board.settings, device->traits()), board.job_memory_used,
          [this](size_t size) { return cache.give_way(size); }, &spares),
      mailbox_memory(*device, job_memory, board.mailbox_bytes),
      fixed_memory(
          *device, UINT64_MAX / 2, fixed_used_, [this](size_t size) { return cache.give_way(size); }, &spares),
      chunk_memory(device->allocate_chunk_memory(chunk_memory_bytes(device->traits()))),
      chunk_buffers(chunk_memory.bytes.first(chunk_memory.bytes.size() - Transports::kTrialBytes),
                    device->traits().chunk_bytes),
      transports(device->traits(), chunk_memory, block_size),
      // A job of an earlier engine must not be mistaken for one of this.
      last_job_(uint64_t{board.starts} << 40),
      workers(*device, fixed_memory, device->traits().lanes, "millrace worker"),
      readers(*device, fixed_memory, kReaders, "millrace reader") {
  const DeviceTraits& traits = device->traits();
  const size_t size = sizeof(HostBuffers) + size_t{host_buffer_count(traits)} * traits.chunk_bytes;
  // Allocated now, so that no backend can die of SIGBUS when it first writes there.
  check(fallocate(host_buffers_file.get(), 0, 0, static_cast<off_t>(size)), "could not allocate the host buffers");
  host_buffers = map<HostBuffers>(size, host_buffers_file.get());
  host_buffers->count = host_buffer_count(traits);
  host_buffers->buffer_bytes = traits.chunk_bytes;
  device->pin({host_buffers->buffer(0), size - sizeof(HostBuffers)});

  board.device = traits.kind;
  std::snprintf(board.device_name, sizeof board.device_name, "%s", traits.name.c_str());
  board.threads = traits.lanes;
  board.cores = usable_cores();
  board.device_memory = spare_memory(traits);
  board.chunk_blocks = traits.chunk_bytes / block_size;
  board.cached_chunk_blocks = std::min<uint64_t>(traits.cached_chunk_bytes / block_size, max_chunk_blocks(block_size));
  board.window = std::min(traits.window, kTrayCount);
  board.arena_bytes = traits.kind == DeviceKind::kCuda ? traits.arena_bytes : 0;
  board.match_budget = traits.match_budget;
  board.cache_limit = cache_limit(board.settings, traits);
  board.job_memory_limit = job_memory.limit();
  board.cache_used = 0;
  board.host_cache_used = 0;
  board.job_memory_used = 0;
  board.mailbox_bytes = 0;
  board.connections = 0;
  for (CacheHint& hint : board.hints) hint.key = 0;
}

uint64_t Engine::add_job(const std::shared_ptr<Job>& job) {
  const std::lock_guard lock(mutex_);
  std::erase_if(jobs_, [](const auto& item) { return item.second.expired(); });
  jobs_[++last_job_] = job;
  return last_job_;
}

std::shared_ptr<Job> Engine::find_job(uint64_t number) {
  const std::lock_guard lock(mutex_);
  const auto found = jobs_.find(number);
  return found == jobs_.end() ? nullptr : found->second.lock();
}

}  // namespace millrace::engine
