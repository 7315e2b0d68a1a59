// Plays a backend's part in the protocol, one chunk at a time.
#pragma once

#include "support/connection.h"
#include "support/plan.h"

namespace millrace::test {

// How blocks reach the kernels. A kMixed chunk takes turns between the first two; kFill is kDirect that may fill the
// cache.
enum class Route : uint8_t { kDirect, kHost, kMixed, kFill, kCached };

using Numbers = std::vector<uint32_t>;

// What the chunks of a scan have given so far. Rows of the table go by their numbers in the Heap.
struct Outcome {
  Rows rows;        // without the void ones; or partial groups
  Numbers sources;  // of each of those rows
  Numbers handed_back;
  Numbers rejected_blocks;
  uint64_t scanned = 0;
  uint64_t reached_late_values = 0;
  uint32_t flushes = 0;
};

class Backend : public Connection {
 public:
  static constexpr uint32_t kChunkBlocks = 16;

  explicit Backend(const LocalEngine& local);

  uint64_t open_job(const std::vector<JoinTableShape>& joins = {}, uint64_t memory = 16 << 20,
                    uint64_t expected_groups = 16);
  Reply append(uint32_t join, const Rows& rows);
  void build(uint32_t join, const Rows& rows);

  // Writes the table's file and the mailbox; begin() then sends the request too. The heap must outlast the scan.
  void prepare(const Heap& heap, const Plan& plan);
  std::vector<CachedRun> begin(const Heap& heap, const Plan& plan);

  // The steps of a chunk, for tests that come between them.
  ChunkRequest& route(Route way, uint32_t first, uint32_t count, uint32_t index = 0);
  void send_read(uint32_t index = 0) const;
  void accept(uint32_t index = 0);
  Reply run(uint32_t index = 0);

  // All of those steps.
  Reply chunk(Route way, uint32_t first, uint32_t count);
  void chunks(Route way, uint32_t first, uint32_t end);
  void drain();
  // A whole scan, and the groups if the plan makes any. For kCached another backend fills the cache first.
  Outcome scan(const Heap& heap, const Plan& plan, Route way = Route::kDirect);

  ScanRequest request{};
  uint64_t lsn = 100;
  Outcome outcome;

 private:
  void collect(const Tray& finished);

  const LocalEngine& engine_;
  const Heap* heap_ = nullptr;
  std::vector<Shape> shapes_;  // of what the program gives
  engine::Descriptor file_;
};

}  // namespace millrace::test
