// The board: memory that the postmaster makes with each initialisation of shared memory, and that the engine and
// every backend see. It lets the planner learn about the engine without waiting for it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "protocol/mailbox.h"

namespace millrace {

// The descriptor at which the engine inherits the board.
inline constexpr int kBoardDescriptor = 3;

// How much of one column the cache holds. Only costs depend on it, so a collision or a torn read is harmless.
struct CacheHint {
  std::atomic<uint64_t> key;
  std::atomic<uint32_t> blocks;
  std::atomic<uint32_t> unfit_blocks;  // those of them in ranges that have a value which the device cannot hold
};

inline constexpr uint32_t kCacheHints = 1 << 16;
inline constexpr uint32_t kRowsAttribute = kMaxAttributes;  // stands for the rows themselves, whatever their columns

constexpr uint64_t cache_hint_key(TableId table, uint32_t attribute) {
  const uint64_t key = ((uint64_t{table.database} << 32 | table.file) * 0x9E37'79B9'7F4A'7C15 + attribute);
  return (key ^ key >> 29) * 0xBF58'476D'1CE4'E5B9;
}

struct EngineSettings {
  DeviceKind device;
  uint32_t gpu;
  uint32_t threads;  // 0 for the cores that the engine may use
  uint32_t block_size;
  int64_t cache_bytes;  // these two are negative for the device's default
  int64_t job_memory_bytes;
  uint64_t shared_buffers_bytes;
  uint64_t host_cache_bytes;

  bool operator==(const EngineSettings&) const = default;
};

struct Board {
  uint64_t token;
  EngineSettings settings;  // written by the supervisor before it starts an engine

  std::atomic<int32_t> pid;
  std::atomic<uint32_t> starts;
  std::atomic<bool> ready;  // while set, the engine leaves the next group of fields alone
  std::atomic<uint64_t> heartbeat;

  DeviceKind device;
  char device_name[128];
  char remark[240];  // why this is not a GPU, or why the engine could not start
  uint32_t threads;
  uint32_t cores;  // that the server may use
  uint32_t chunk_blocks;
  uint32_t cached_chunk_blocks;
  uint32_t window;         // how many chunks in flight keep the device busy
  uint64_t match_budget;   // how many duplicates of join keys one run may go through
  uint64_t arena_bytes;    // for the strings that one run makes; 0 if a run of any length has room
  uint64_t device_memory;  // that it has to spare
  uint64_t cache_limit;
  uint64_t job_memory_limit;

  std::atomic<uint64_t> cache_used;
  std::atomic<uint64_t> host_cache_used;
  std::atomic<uint64_t> job_memory_used;
  std::atomic<uint64_t> mailbox_bytes;
  std::atomic<uint32_t> connections;
  CacheHint hints[kCacheHints];

  // Of a few places, that which has the key, or else that which has least to tell.
  CacheHint& hint(uint64_t key) {
    constexpr uint32_t kWays = 8;
    CacheHint* ways = &hints[(key >> 48) / kWays * kWays];
    return *std::min_element(ways, ways + kWays, [&](const CacheHint& a, const CacheHint& b) {
      return std::pair(a.key != key, a.blocks.load()) < std::pair(b.key != key, b.blocks.load());
    });
  }
};

}  // namespace millrace
