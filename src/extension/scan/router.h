// The backend's side of the scan protocol: it claims chunks, routes their blocks, keeps several in flight, and gives
// their results back in order.
#pragma once

#include "extension/client/link.h"
#include "extension/pg/pool.h"
#include "extension/scan/bracket_log.h"
#include "extension/scan/brin.h"
#include "extension/scan/burden.h"
#include "extension/scan/claims.h"
#include "extension/scan/freshness.h"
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
  bool wants_stored_form = false;            // which the cache does not keep
};

struct FinishedChunk {
  BlockNumber first;
  uint32_t count;
  const Tray* tray;  // null if the engine could not do the chunk, so that the caller must read its blocks
  uint64_t scanned;
  bool comes_again = false;  // it had no effect, and wants the late values set that its result names
  uint32_t partition = 0;
};

// Whoever answers the questions of a program.
class Answerer {
 public:
  // Sends the answers that a tray's result wants. False if it will not.
  virtual bool answer(const Tray& tray) = 0;

 protected:
  ~Answerer() = default;
};

class Router {
 public:
  // The program is in the link's mailbox already. The router completes `request` and begins the scan.
  // Several tables must have tuples of one layout, and no other participant. The first sets the pace for them all.
  Router(Link& link, std::span<const RoutedTable> tables, ScanRequest request, bool gives_rows);

  // From now on, rows that wait for an answer or for room run again, out of their order.
  void run_again_with(Answerer& answerer) { answerer_ = &answerer; }

  // Sends the first chunks if the cache has the whole table, and waits for none.
  void get_going();
  // The next chunk in block order, valid until the next call. At the end, blocks may be left that the engine is no
  // use for: the caller claims them itself.
  std::optional<FinishedChunk> next();
  // Sends the program in the mailbox for the chunks from now on. False if the engine keeps the old one.
  bool reload();
  // The program will stay as it is, so rows that reach a late value are handed back like any others.
  void give_up_on_late_values();
  // Nothing if the engine has not shown what it can do.
  std::optional<Outlook> outlook() const;
  // How many blocks the cache had when the scan began, and could serve now.
  uint32_t cached_blocks();
  // The next so many runs begin with a trial, so that no row is handed back for reaching an unset late value.
  void set_trials(uint32_t count) { trials_left_ = count; }
  // Whether the engine has run out of memory for this scan. The chunks that it has given may then be incomplete.
  bool is_abandoned() const { return abandoned_; }
  Pace& pace() { return pace_; }
  // The rows of the chunks that have ended, each counted once.
  uint64_t scanned() const { return scanned_; }

 private:
  enum class State : uint8_t { kClaimed, kReading, kAccepted, kRunning, kFinished, kUnserved, kWantsLateValues };

  static constexpr uint32_t kNoTray = ~0U;
  static constexpr size_t kMarkWords = positions_per_block(BLCKSZ) / 64;  // for each block

  struct Table : RoutedTable {
    TableId id;
    HostRoute host_route;
    bool direct_allowed;
    bool use_cache;
    std::span<const CachedRun> cached = {};
    std::optional<WantedBlocks> wanted = {};  // once it has been looked for
    Freshness* freshness = nullptr;           // once the visibility map has not been enough
    XLogRecPtr bundled_lsn = InvalidXLogRecPtr;

    BlockNumber block_count() const { return claims->block_count; }
  };

  struct Chunk {
    Table* table;
    BlockNumber first;
    uint32_t count;
    Chunk* next;
    State state;
    uint32_t tray;
    const uint64_t* only = nullptr;  // if it runs again, a bit at the position of each row that does
    uint32_t bundled = 0;
    uint32_t revocations = 0;
    uint32_t generation = 0;  // of the read window
    uint64_t host_rows = 0;
    std::optional<journal::WalPoint> opened_at = {};  // if the WAL may close its bracket
    Counters counters = {};
  };

  void add_table(const RoutedTable& table, Partition& partition);
  void study_program();
  BlockNumber end_of_range(const Table& table, BlockNumber block) const;
  BlockNumber end_of_claim(const Table& table, BlockNumber first) const;
  static std::span<const CachedRun> cached_runs(const Table& table, BlockNumber first, BlockNumber end);
  Chunk* make_chunk(const Chunk& chunk) const {
    return within(memory_, [&] { return make<Chunk>(chunk); });
  }
  void cut(Chunk& chunk, uint32_t count);
  void skip_unwanted(Table& table);
  Chunk* claim_bundle();
  Chunk* claim_chunk();
  Chunk* next_to_start();
  bool is_burdened() const { return burden_ && burden_->is_heavy(); }
  ChunkRequest& request_of(const Chunk& chunk) const { return link_.mailbox().trays[chunk.tray].request; }

  Freshness* freshness_of(Table& table);
  bool find_cached(Table& table, BlockNumber first, uint32_t count, XLogRecPtr lsn, const BlockSet& visible,
                   BlockSet& cached);
  static bool is_worth_serving(const Table& table, BlockNumber first, BlockRun range, uint32_t served,
                               const BlockSet& visible);
  bool take_from_cache(Chunk& chunk, const BlockSet& visible);
  void offer_fill(Chunk& chunk);
  void open_bracket(Chunk& chunk);
  void open_bundle(Chunk& chunk);
  void submit_read(Chunk& chunk);
  void close_bracket(Chunk& chunk);
  bool submit_run(Chunk& chunk);
  bool wants_to_run_again(const Chunk& chunk);
  void run_again(Chunk& chunk, bool only_marked);
  uint64_t account_for(Chunk& chunk);
  void on_answer(Chunk& chunk, Status status);
  bool advance();
  void advance_all();
  FinishedChunk deliver(Chunk& chunk);

  Link& link_;
  Vec<Table> tables_;
  ScanRequest request_;
  MemoryContext memory_;

  uint32_t buffer_blocks_;
  uint32_t range_blocks_;
  uint32_t cached_chunk_blocks_;
  Pace pace_;
  ReadPace read_pace_;
  std::optional<Burden> burden_;
  Vec<Bound> bounds_;
  Catchup* catchup_ = nullptr;
  BracketLog bracket_log_;
  Answerer* answerer_ = nullptr;
  Table* current_ = nullptr;  // that chunks are claimed from
  uint32_t fruitless_indexes_ = 0;

  Chunk* head_ = nullptr;  // claimed and not yet consumed, in block order
  Chunk* delivered_ = nullptr;
  uint64_t scanned_ = 0;
  uint64_t busy_trays_ = 0;
  uint32_t reads_ = 0;
  uint32_t generation_ = 0;
  uint32_t trials_left_ = 0;
  std::pair<const Table*, BlockNumber> segment_sent_;
  bool wants_host_buffer_ = false;
  bool sets_late_values_ = true;
  bool has_delivered_ = false;
  bool abandoned_ = false;  // the engine has no memory for more
};

}  // namespace millrace
