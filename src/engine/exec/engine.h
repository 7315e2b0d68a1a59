// What all of the engine's connections share.
#pragma once

#include <map>

#include "engine/cache/cache.h"
#include "engine/exec/job.h"
#include "engine/exec/sizing.h"
#include "engine/runtime/chunk_buffers.h"
#include "engine/runtime/mailbox_memory.h"
#include "engine/transport/transports.h"

namespace millrace::engine {

class Engine {
 public:
  // Describes itself on the board.
  Engine(Board& shared_board, std::unique_ptr<Device> chosen);

  uint64_t add_job(const std::shared_ptr<Job>& job);
  std::shared_ptr<Job> find_job(uint64_t number);

  Board& board;
  const uint32_t block_size;
  const Descriptor host_buffers_file;
  Mapping<HostBuffers> host_buffers;
  const std::unique_ptr<Device> device;

  Cache cache;
  Spares spares;
  Budget job_memory;
  MailboxMemory mailbox_memory;
  Budget fixed_memory;  // what the number of lanes bounds, and programs, which count with their mailboxes
  ChunkMemory chunk_memory;
  ChunkBuffers chunk_buffers;
  Transports transports;

 private:
  std::atomic<uint64_t> fixed_used_ = 0;
  std::mutex mutex_;
  uint64_t last_job_;
  std::map<uint64_t, std::weak_ptr<Job>> jobs_;

 public:
  Workers workers;
  Workers readers;  // for reads that wait for a drive
};

}  // namespace millrace::engine
