// The steps of the protocol, in order. docs/protocol.md says why they hold.

#include "extension/scan/router.h"

#include "extension/client/board.h"
#include "extension/pg/buffers.h"
#include "extension/pg/settings.h"
#include "extension/scan/visibility_map.h"

extern "C" {
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/catalog.h"
#include "miscadmin.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
}

namespace millrace {

using settings::Pause;
using settings::pause_point;

// Copying long strings takes CPU threads about as long as PostgreSQL takes to scan them.
BlockNumber affordable_fill(BlockNumber blocks, int width) {
  constexpr int kWideRow = 128;
  return board().device == DeviceKind::kCuda || width <= kWideRow ? MaxBlockNumber : blocks / 8 + 1;
}

// Step 1: the gate.
const char* gate_obstacle(Relation relation, Snapshot snapshot) {
  if (!RelationIsPermanent(relation)) return "the table is temporary or unlogged";
  if (IsCatalogRelation(relation)) return "the table is a system catalog";
  if (snapshot->snapshot_type != SNAPSHOT_MVCC) return "the snapshot is not an MVCC snapshot";
  if (IsolationIsSerializable()) return "the transaction is serializable";
  if (compat::has_new_storage(relation)) return "this transaction created or altered the table";
  return nullptr;
}

// Step 2, the block count, is in the claims.
Router::Router(Link& link, std::span<const RoutedTable> tables, ScanRequest request, bool gives_rows)
    : link_(link),
      request_(request),
      memory_(CurrentMemoryContext),
      buffer_blocks_(board().chunk_blocks),
      range_blocks_(std::min<uint32_t>(settings::chunk_size, buffer_blocks_)),
      cached_chunk_blocks_(range_blocks_ < buffer_blocks_ ? range_blocks_ : board().cached_chunk_blocks),
      pace_(board().window, board().match_budget, gives_rows),
      read_pace_(board().window, range_blocks_) {
  Assert(!tables.empty() && tables.size() <= kMaxPartitions);
  Partition only{};
  for (const RoutedTable& each : tables)
    add_table(each, tables.size() > 1 ? link_.control().partitions[tables_.size()] : only);
  const RoutedTable& table = *(current_ = tables_.begin());
  request_.table = only.table;
  request_.relation = only.relation;
  strlcpy(request_.path, only.path, sizeof request_.path);
  request_.block_count = only.block_count;
  request_.use_cache = only.use_cache != 0;
  request_.partition_count = tables.size() > 1 ? tables.size() : 0;
  request_.family_blocks = table.family_blocks;
  request_.segment_blocks = RELSEG_SIZE;
  request_.map_page_blocks = kMapPageBlocks;
  request_.transport = static_cast<TransportKind>(settings::transport);
  request_.checksums = DataChecksumsEnabled();
  request_.bypass_page_cache = compat::server_reads_directly();
  request_.test = settings::test_orders();

  study_program();
  link_.control().scan = request_;
  const Reply begun = link_.call(Verb::kBeginScan);
  abandoned_ = begun.status == Status::kRefused;
  if (abandoned_) return;
  if (table.rates) burden_.emplace(*table.rates);
  if (table.may_stop || table.may_be_futile) pace_.start_with(range_blocks_);
  if (table.may_be_futile) pace_.stake_little();

  Vec<CachedRun> runs;
  std::memcpy(runs.extend(begun.value), link_.control().data, begun.value * sizeof(CachedRun));
  if (request_.renews) runs.truncate(0);
  for (Table& each : tables_) {
    each.cached = std::ranges::equal_range(runs, &each - tables_.begin(), {},
                                           [](const CachedRun& run) -> ptrdiff_t { return run.partition; });
    each.counters->fallback_scans -= each.counters->fallback_scans > 0;
    ++each.counters->device_scans[static_cast<int>(board().device)];
  }
}

void Router::add_table(const RoutedTable& table, Partition& partition) {
  const bool direct_allowed =
      gate_obstacle(table.relation, table.snapshot) == nullptr ||
      (settings::test_orders().omits(Omission::kGate) && !RelationUsesLocalBuffers(table.relation));
  const bool use_cache = direct_allowed && !table.wants_stored_form && (settings::use_cache || request_.eager_fill);
  const TableId id = compat::table_id(table.relation);
  tables_.add(
      {table, id, HostRoute(table.relation, table.snapshot, table.claims->block_count), direct_allowed, use_cache});
  partition = {id, RelationGetRelid(table.relation), {}, table.claims->block_count, use_cache};
  strlcpy(partition.path, compat::segment_path(table.relation, 0), sizeof partition.path);
}

void Router::study_program() {
  const Program& program = link_.control().program;
  bounds_ = within(memory_, [&] { return bounds_of(program); });
  for (Table& table : tables_) table.wanted.reset();
  // A string is taken to be no longer than its row.
  const auto strings = std::ranges::count_if(std::span(program.instructions, program.instruction_count),
                                             writes_to_arena, &Instruction::op);
  if (strings > 0 && board().arena_bytes > 0)
    pace_.limit_to(std::max<uint64_t>(board().arena_bytes / BLCKSZ / strings, range_blocks_));
}

// Step 3: open the bracket.
void Router::open_bracket(Chunk& chunk) {
  Table& table = *chunk.table;
  ChunkRequest& request = request_of(chunk);
  request.partition = chunk.table - tables_.begin();
  request.bundled = chunk.bundled;
  if (chunk.bundled > 0) return open_bundle(chunk);
  cut(chunk, pace_.longest_chunk());
  chunk.counters = {};
  chunk.state = State::kAccepted;
  request.lsn = InvalidXLogRecPtr;
  BlockSet visible;
  visible.clear(chunk.count);
  chunk.opened_at = table.direct_allowed && journal::is_on() ? std::optional(journal::next_record()) : std::nullopt;
  if (table.direct_allowed) request.lsn = sample_visibility_map(table.relation, chunk.first, chunk.count, visible);
  read_pace_.on_opened(request.lsn);
  const bool cached = take_from_cache(chunk, visible);
  if (!cached) cut(chunk, std::min(end_of_range(table, chunk.first) - chunk.first, read_pace_.longest_read()));
  request.first = chunk.first;
  request.count = chunk.count;
  request.may_fill = false;
  request.terms = {};
  if (!request.is_all_cached) {
    request.whole.assign(visible, chunk.count);
    request.direct.clear(chunk.count);
  }
  if (!cached) offer_fill(chunk);
  pause_point(Pause::kSampled, chunk.first, chunk.count);
  // A chunk that keeps losing its buffer is sure to finish by the host route.
  if (cached || chunk.revocations > 1 || !read_pace_.may_read_directly(chunk.count)) return;

  // Step 4: what is all-visible and, after the sample, absent from shared_buffers is direct.
  compat::BufferFinder buffers(table.id);
  visible.each(chunk.count, [&](uint32_t block) {
    if (request_.test.omits(Omission::kProbe) || !buffers.has(chunk.first + block)) request.direct.add(block);
  });
  pause_point(Pause::kProbed, chunk.first, chunk.count);
  if (request.direct.count(0, chunk.count) == 0) return;
  request.host.clear(chunk.count);
  for (uint32_t block = 0; (block = visible.find(block, chunk.count, false)) < chunk.count; ++block) {
    if (!buffers.has(chunk.first + block)) request.host.add(block);
  }
  submit_read(chunk);
}

// Step 6: the transport makes a private copy of the direct blocks. Step 8, the kernel's check of that copy, follows
// at once, so that its verdicts come back with the news that the copy is complete.
void Router::submit_read(Chunk& chunk) {
  const Table& table = *chunk.table;
  chunk.state = State::kReading;
  chunk.generation = generation_;
  ++reads_;
  std::pair message(&link_, Request{Verb::kRead, chunk.tray, 0});
  const BlockNumber segment = chunk.first / RELSEG_SIZE;
  if (const std::pair file(&table, segment); std::exchange(segment_sent_, file) == file)
    return link_.send(message.second);
  with_segment(
      table.relation, segment,
      [](std::span<const int> files, void* context) {
        const auto& [link, read] = *static_cast<decltype(message)*>(context);
        link->send(read, files);
      },
      &message);
}

// Step 7: close the bracket. Step 10: what it or the kernel rejects bounces to the host route.
void Router::close_bracket(Chunk& chunk) {
  const Table& table = *chunk.table;
  pause_point(Pause::kRead, chunk.first, chunk.count);
  ChunkRequest& request = request_of(chunk);
  const ChunkResult& result = link_.mailbox().trays[chunk.tray].result;
  BlockSet still_visible;
  const XLogRecPtr lsn = sample_visibility_map(table.relation, chunk.first, chunk.count, still_visible);
  const bool is_quiet = lsn == request.lsn || request_.test.omits(Omission::kLsnCheck);
  const bool held =
      is_quiet || (chunk.opened_at && (request_.test.omits(Omission::kWalBracket) || within(memory_, [&] {
                                         return bracket_log_.remove_named(*chunk.opened_at, table.id, chunk.first,
                                                                          chunk.count, still_visible);
                                       })));
  const uint32_t read = request.direct.count(0, chunk.count);
  for (uint32_t i = 0; i < BlockSet::words_for(chunk.count); ++i) {
    const uint64_t bits = request_.test.omits(Omission::kBitCheck) ? ~uint64_t{0} : still_visible.words[i];
    request.direct.words[i] &= held ? bits & ~result.rejected.words[i] : 0;
  }
  request.may_fill &= is_quiet || request.terms.lineage.tracking != 0;

  Counters& counters = chunk.counters;
  counters.direct_blocks = request.direct.count(0, chunk.count);
  counters.bounced_blocks = read - counters.direct_blocks;
  counters.kernel_bounces = result.rejected.count(0, chunk.count);
  counters.transport_blocks[static_cast<int>(result.transport) % kTransportKinds] = read;
  counters.peer_blocks = std::min<uint64_t>(result.peer_blocks, counters.direct_blocks);
  counters.winnowed_blocks = result.winnowed_blocks;
  counters.decoded_blocks = result.decoded_blocks;
  counters.reading_ns = result.read_ns;
  counters.copying_ns = result.copy_ns;
  if (held) read_pace_.on_held(chunk.count);
  // One change of the map fails all the brackets that were open, which tells no more than the first of them.
  if (!held && chunk.generation == generation_) {
    read_pace_.on_failed(lsn);
    ++generation_;
  }
  chunk.state = State::kAccepted;
  pause_point(Pause::kClosed, chunk.first, chunk.count);
}

// Step 5: every other block takes the host route. Step 9: only now may any row count.
bool Router::submit_run(Chunk& chunk) {
  ChunkRequest& request = request_of(chunk);
  const uint32_t routed = request.is_all_cached ? 0 : chunk.count;
  BlockSet::each_word(0, routed, [&](uint32_t i, uint64_t within) {
    request.host.words[i] = ~(request.direct.words[i] | request.cached.words[i]) & within;
  });
  const uint32_t host_blocks = request.host.count(0, routed);
  chunk.counters.host_blocks = host_blocks - chunk.counters.bounced_blocks;
  chunk.host_rows = 0;
  request.host_buffer = kNoBuffer;
  if (host_blocks > 0) {
    const std::optional<uint32_t> buffer = link_.take_host_buffer();
    if (!buffer) return false;
    request.host_buffer = *buffer;
    const bool is_followed = request.may_fill && request.terms.lineage.tracking != 0;
    HostRoute::Fill fill{request.whole, is_followed,
                         is_followed ? chunk.table->freshness->first_followed_xid() : std::nullopt};
    chunk.host_rows = chunk.table->host_route.copy(chunk.first, request.host, chunk.count,
                                                   link_.host_buffer(*buffer, host_blocks * BLCKSZ), fill);
    request.terms.is_unsettled = fill.is_unsettled;
  }
  request.is_again = chunk.only != nullptr;
  if (request.is_again) std::copy_n(chunk.only, chunk.count * kMarkWords, link_.mailbox().trays[chunk.tray].marks);
  request.wants_trial = trials_left_ > 0;
  trials_left_ -= request.wants_trial;
  chunk.state = State::kRunning;
  link_.send({Verb::kRun, chunk.tray, 0});
  return true;
}

}  // namespace millrace
