// The memory that one backend shares with the engine for one plan node at a time. Its pages exist only once touched,
// and count among the memory of queries. Nobody waits for them, so results may lie here for as long as a client stalls.
#pragma once

#include <atomic>
#include <cstdint>

#include "protocol/block_set.h"
#include "protocol/messages.h"
#include "protocol/patch.h"
#include "protocol/stage.h"
#include "protocol/testing.h"

namespace millrace {

inline constexpr uint32_t kTrayCount = 48;
inline constexpr uint32_t kResultBytes = 8 << 20;
inline constexpr uint32_t kControlBytes = 2 << 20;
inline constexpr uint32_t kMarkBits = kMaxChunkBlocks * 320;
inline constexpr uint32_t kMaxPartitions = 1024;
inline constexpr uint32_t kMaxBundled = 128;

// A row's *position* is its block within the chunk times this, plus its line pointer counted from 0.
MILLRACE_SHARED constexpr uint32_t positions_per_block(uint32_t block_size) {
  constexpr uint32_t kSmallestRow = 28;
  return round_up(block_size / kSmallestRow, 64);
}

constexpr uint32_t max_chunk_blocks(uint32_t block_size) {
  return std::min(kMaxChunkBlocks, kMarkBits / positions_per_block(block_size));
}

struct TableId {
  uint32_t tablespace;
  uint32_t database;
  uint32_t file;

  auto operator<=>(const TableId&) const = default;
};

struct JobRequest {
  uint64_t memory;  // for the join tables together, and again for the groups
  uint64_t expected_groups;
  uint32_t holds_groups;  // if not 0, full tables wait for a sieve while they fit the memory
  uint32_t join_count;
  JoinTableShape joins[kMaxJoins];
};

struct ScanRequest {
  TableId table;
  uint32_t relation;  // the table's OID, for the cache's view
  char path[96];      // of the first segment; when that is gone or empty, the cache forgets the table
  uint32_t block_count;
  uint32_t family_blocks;  // of all the partitions that the query reads, if the table is one
  uint32_t segment_blocks;
  uint32_t map_page_blocks;
  TransportKind transport;
  bool checksums;
  bool bypass_page_cache;  // the server itself reads with O_DIRECT
  bool use_cache;
  bool eager_fill;   // fill even what keeps changing
  bool modest_fill;  // take room only from what has long gone unused
  bool renews;       // it fills what is cached already, which is no use of those columns
  bool ordered;
  uint32_t join_table;  // where Sink::kJoinTable puts its rows
  uint64_t join_job;
  TestOrders test;
  uint32_t partition_count;  // if not 0, it reads so many of Control::partitions in the place of its own table
};

// One of the tables of a scan, which all have tuples of one layout. Its fields stand for those of the ScanRequest.
struct Partition {
  TableId table;
  uint32_t relation;
  char path[sizeof ScanRequest::path];
  uint32_t block_count;
  uint32_t use_cache;
};

// Blocks for which the cache holds every column of the program.
struct CachedRun {
  uint32_t first;
  uint32_t count;
  uint64_t lsn;
  uint32_t partition = 0;
  uint32_t rows = 0;
  Lineage lineage = {};
};

struct CachedColumnInfo {
  TableId table;
  uint32_t relation;
  uint32_t attribute;
  uint64_t blocks;
  uint64_t bytes;
  uint64_t hits;
  uint64_t is_path;
};

// For each transport, why it cannot serve a file; empty if it can.
struct TransportReport {
  char obstacles[kTransportKinds][400];
  char remarks[kTransportKinds][400];
  TransportKind for_cold_blocks;  // what `auto` picks for a table too large for the page cache
};

struct Control {
  JobRequest job;
  ScanRequest scan;
  SieveRequest sieve;
  LegRequest leg;
  IndexRequest index;
  CollectRequest collect;
  ArrangeRequest arrange;
  Program program;
  alignas(64) uint8_t data[kControlBytes];
  Partition partitions[kMaxPartitions];
};

inline constexpr uint32_t kNoBuffer = ~uint32_t{0};

// A chunk lies within one visibility map page, and its direct blocks within one segment. A *bundle* is a chunk of whole
// partitions, one after another, which the cache has every block of.
struct ChunkRequest {
  uint32_t first;
  uint32_t count;
  uint64_t lsn;          // of the map page when the bracket opened
  uint32_t host_buffer;  // holds the host blocks, in order and without gaps
  bool may_fill;         // the chunk is a whole range of the cache
  bool wants_trial;      // first find out whether its rows reach an unset late value
  bool is_again;         // only the rows of Tray::marks are evaluated
  bool follows;          // the journal vouches for cached blocks of other LSNs
  bool is_all_cached;    // for kRun: the sets of blocks are left unwritten
  FillTerms terms;
  uint32_t partition;
  uint32_t bundled;  // how many partitions from that one on; 0 unless it is a bundle
  uint64_t bundled_lsns[kMaxBundled];
  BlockSet direct;  // for kRead the blocks to read; for kRun those accepted
  BlockSet host;    // for kRead only those that the backend will have to read from the file
  BlockSet cached;
  BlockSet whole;  // the direct and host blocks that may fill the cache
};

struct ChunkResult {
  BlockSet rejected;  // the direct blocks that did not arrive, or that failed the kernel's check
  TransportKind transport;
  bool drain;       // partial groups wait for kDrain
  bool hurried;     // the run took too long while others waited, and gave up on some rows
  bool cramped;     // it had no room for the strings of some rows, and gave up on those
  bool expandable;  // rows went back whose values are out of line, and the cache could hold them
  // So many keys have no answer. They are in the place of the rows, as stage.h says.
  uint32_t wanted;
  uint32_t unlisted;  // about how many rows have other such keys
  uint32_t rows;
  uint32_t fed;  // rows that went into a join table instead
  uint32_t bytes;
  uint32_t marked;   // if not 0, Tray::marks has a bit at the position of each row handed back
  uint64_t scanned;  // the rows of the direct and the cached blocks
  uint64_t reached_late_values;
  uint64_t matches;      // if more than Board::match_budget, the run gave up on some rows
  uint32_t peer_blocks;  // of those read, how many a drive wrote straight to the device
  uint32_t winnowed_blocks;
  uint32_t decoded_blocks;  // for the cache, as they were read
  uint64_t read_ns;
  uint64_t copy_ns;  // from the end of the read until the pages are on the device and checked
  uint64_t kernel_ns;
};

// A chunk from the cache touches one page of it. Page faults would take longer than its routing does.
struct alignas(4096) Tray {
  ChunkResult result;
  ChunkRequest request;
  std::atomic<bool> resume;  // ends a pause in mid-page
  alignas(4096) uint64_t marks[kMarkBits / 64];
  uint8_t rows[kResultBytes];  // rows from the start, their bytes from the end; a marked row is void
};

struct Mailbox {
  Control control;
  Tray trays[kTrayCount];
};

inline constexpr uint32_t kMaxHostBuffers = 256;

// The head of the host DMA buffers, which all backends share. A backend takes a buffer by writing its connection's
// number over a 0, and gives it to the engine with kRun. The engine frees it, at the latest on a disconnect.
struct alignas(4096) HostBuffers {
  uint32_t count;
  uint32_t buffer_bytes;
  std::atomic<uint64_t> owners[kMaxHostBuffers];

  uint8_t* buffer(uint32_t index) { return reinterpret_cast<uint8_t*>(this + 1) + size_t{index} * buffer_bytes; }
};

}  // namespace millrace
