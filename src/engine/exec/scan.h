// One participant's scan of one table, or of partitions: the engine's side of a chunk's two exchanges.
#pragma once

#include <deque>

#include "engine/cache/mender.h"
#include "engine/cache/sheaf.h"
#include "engine/exec/engine.h"
#include "engine/exec/evaluate.h"
#include "engine/exec/leaders.h"
#include "engine/exec/winnower.h"

namespace millrace::engine {

class Scan;

// The direct blocks of a chunk between its exchanges: a private copy on the device, and the kernel's verdicts.
struct ReadChunk {
  ChunkBuffers::Lease buffer;
  uint32_t partition;
  uint32_t first;
  std::vector<uint16_t> verdicts;                // for each block of the chunk
  Grain grain = {};                              // the buffer lacks those blocks
  std::shared_ptr<Sheaf> sheaf = {};             // if any, the buffer holds it and no pages
  std::shared_ptr<const Scan> sheaf_maker = {};  // it has that one's columns
  uint64_t kernel_ns = 0;                        // in making the grain or the sheaf
};

class Scan : public std::enable_shared_from_this<Scan> {
 public:
  Scan(Engine& engine, const Control& control, std::shared_ptr<Job> job, Lane& lane);

  const ScanRequest& request() const { return request_; }
  uint32_t list_cached(std::span<CachedRun> out);
  void take_over_from(const Scan& earlier);

  // A checked copy of what the backend asks for.
  std::unique_ptr<ChunkRequest> take(const ChunkRequest& shared, Verb verb) const;
  bool seems_cached(Segment& segment, const ChunkRequest& chunk) const;

  // Steps 6 and 8 of the protocol.
  ReadChunk read(Worker& worker, const ChunkRequest& chunk, Segment& segment, bool cached, ChunkBuffers::Lease buffer,
                 ChunkResult& result, const std::function<void()>& pause);
  // Step 9. `host_pages` is the chunk's host buffer.
  Status run(Worker& worker, const ChunkRequest& chunk, const ReadChunk* direct, const uint8_t* host_pages, Tray& tray,
             TrayHolding& holding);

  // As Verb::kMend. False if the cache has no room.
  bool mend(Worker& worker, uint32_t column, uint64_t count, const Control& control);

 private:
  struct Table {
    ScanRequest request;
    std::optional<Cache::View> cache = {};
  };

  struct CountedPage {
    kernels::PageRef page;
    uint32_t rows;
  };

  bool may_fill(const ChunkRequest& chunk) const;
  bool wants_sheaf(const ChunkRequest& chunk);
  Winnower* winnower_for(const ChunkRequest& chunk);
  std::vector<CountedPage> gather_pages(Lane& lane, const ChunkRequest& chunk, const ReadChunk* direct,
                                        const uint8_t* host_pages) const;
  std::optional<Range> fill(Worker& worker, const ChunkRequest& chunk, std::span<const CountedPage> pages,
                            Sheaf* sheaf);
  void take_bundle(const ChunkRequest& shared, ChunkRequest& chunk) const;
  // False if any of the chunk's cached blocks is gone.
  bool serve(Worker& worker, const ChunkRequest& chunk, ChunkInput& input);
  void inject_faults(const ChunkRequest& chunk) const;

  Engine& engine_;
  const ScanRequest request_;
  const std::shared_ptr<Job> job_;
  const DeviceProgram program_;
  std::shared_ptr<Job> fed_job_;
  KeptRows* kept_ = nullptr;  // of one of the two jobs
  std::deque<Table> tables_;
  Mender mender_;
  std::optional<Leaders> leaders_;
  std::atomic<bool> is_fill_too_dear_ = false;
  std::atomic<bool> has_wasted_a_sheaf_ = false;
  std::once_flag winnower_is_made_;
  std::optional<Winnower> winnower_;
};

}  // namespace millrace::engine
