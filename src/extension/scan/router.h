// The backend's side of the scan protocol: it claims chunks, routes their blocks, keeps several in flight, and gives
// their results back in order.
#pragma once

#include "extension/client/link.h"
#include "extension/pg/pool.h"
#include "extension/scan/burden.h"
#include "extension/scan/claims.h"
#include "extension/scan/host_route.h"
#include "extension/scan/pace.h"
#include "extension/scan/read_pace.h"
#include "extension/stats/counters.h"

namespace millrace {

// Why a table's blocks may not take the direct route, or null if they may: step 1 of the protocol.
const char* gate_obstacle(Relation relation, Snapshot snapshot);

// How many of a table's blocks one participant in a scan may add to the cache, of columns that are so wide together.
BlockNumber affordable_fill(BlockNumber blocks, int width);

struct RoutedTable {
  Relation relation;
  Snapshot snapshot;
  Claims* claims;
  Counters* counters;
  BlockNumber family_blocks = 0;        // as in ScanRequest
  std::optional<ScanRates> rates = {};  // if set, the backend takes the blocks that the engine is no help with
  bool may_stop = false;
  bool may_be_futile = false;
  BlockNumber fill_blocks = MaxBlockNumber;  // about how many more it may add to the cache
};

struct FinishedChunk {
  BlockNumber first;
  uint32_t count;
  const Tray* tray;  // null if the engine could not do the chunk, so that the caller must read its blocks
  uint64_t scanned;
  bool comes_again = false;  // it had no effect, and wants the late values set that its result names
};

class Router {
 public:
  // The program is in the link's mailbox already. The router completes `request` and begins the scan.
  Router(Link& link, RoutedTable table, ScanRequest request, bool gives_rows);

  // The next chunk in block order, valid until the next call. At the end, blocks may be left that the engine is no
  // use for: the caller claims them itself.
  std::optional<FinishedChunk> next();
  // Sends the program in the mailbox for the chunks from now on. False if the engine keeps the old one.
  bool reload();
  // The program will stay as it is, so rows that reach a late value are handed back like any others.
  void give_up_on_late_values();
  // Nothing if the engine has not shown what it can do.
  std::optional<Outlook> outlook() const;
  // How many blocks the cache had when the scan began.
  uint32_t cached_blocks() const;
  // The next so many runs begin with a trial, so that no row is handed back for reaching an unset late value.
  void set_trials(uint32_t count) { trials_left_ = count; }
  // Whether the engine has run out of memory for this scan. The chunks that it has given may then be incomplete.
  bool is_abandoned() const { return abandoned_; }
  Pace& pace() { return pace_; }

 private:
  enum class State : uint8_t { kClaimed, kReading, kAccepted, kRunning, kFinished, kUnserved, kWantsLateValues };

  struct Chunk {
    BlockNumber first;
    uint32_t count;
    Chunk* next;
    State state;
    uint32_t tray;
    uint32_t revocations = 0;
    uint32_t generation = 0;  // of the read window
    uint64_t host_rows = 0;
    Counters counters = {};
  };

  BlockNumber end_of_range(BlockNumber block) const;
  BlockNumber end_of_claim(BlockNumber first) const;
  std::span<const CachedRun> cached_runs(BlockNumber first, BlockNumber end) const;
  void cut(Chunk& chunk, uint32_t count);
  Chunk* claim_chunk();
  Chunk* next_to_start();
  bool is_burdened() const { return burden_ && burden_->is_heavy(); }
  ChunkRequest& request_of(const Chunk& chunk) const { return link_.mailbox().trays[chunk.tray].request; }

  bool take_from_cache(Chunk& chunk);
  void open_bracket(Chunk& chunk);
  void submit_read(Chunk& chunk);
  void close_bracket(Chunk& chunk);
  bool submit_run(Chunk& chunk);
  void on_answer(Chunk& chunk, Status status);
  bool advance();
  FinishedChunk deliver(Chunk& chunk);

  Link& link_;
  RoutedTable table_;
  ScanRequest request_;
  HostRoute host_route_;
  MemoryContext memory_;
  bool direct_allowed_;
  uint32_t buffer_blocks_;
  uint32_t range_blocks_;
  uint32_t cached_chunk_blocks_;
  Pace pace_;
  ReadPace read_pace_;
  std::optional<Burden> burden_;
  Vec<CachedRun> cached_;

  Chunk* head_ = nullptr;  // claimed and not yet consumed, in block order
  Chunk* delivered_ = nullptr;
  uint64_t busy_trays_ = 0;
  uint32_t reads_ = 0;
  uint32_t generation_ = 0;
  uint32_t trials_left_ = 0;
  BlockNumber segment_sent_ = InvalidBlockNumber;
  bool wants_host_buffer_ = false;
  bool sets_late_values_ = true;
  bool has_delivered_ = false;
  bool abandoned_ = false;  // the engine has no memory for more
};

}  // namespace millrace
