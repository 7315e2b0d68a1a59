// The steps of the protocol, in order. docs/protocol.md says why they hold.

#include "extension/scan/router.h"

#include <chrono>

#include "extension/client/board.h"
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

namespace {

constexpr uint32_t kNoTray = ~0U;

// Runs `work`, and adds the time that it took to a counter.
template <class Work>
void timed(uint64_t& nanoseconds, Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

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
Router::Router(Link& link, RoutedTable table, ScanRequest request, bool gives_rows)
    : link_(link),
      table_(table),
      request_(request),
      host_route_(table.relation, table.snapshot, table.claims->block_count),
      memory_(CurrentMemoryContext),
      direct_allowed_(gate_obstacle(table.relation, table.snapshot) == nullptr ||
                      (settings::test_orders().omits(Omission::kGate) && !RelationUsesLocalBuffers(table.relation))),
      buffer_blocks_(board().chunk_blocks),
      range_blocks_(std::min<uint32_t>(settings::chunk_size, buffer_blocks_)),
      cached_chunk_blocks_(range_blocks_ < buffer_blocks_ ? range_blocks_ : board().cached_chunk_blocks),
      pace_(board().window, board().match_budget, gives_rows),
      read_pace_(board().window, range_blocks_) {
  request_.table = compat::table_id(table.relation);
  request_.relation = RelationGetRelid(table.relation);
  strlcpy(request_.path, compat::segment_path(table.relation, 0), sizeof request_.path);
  request_.block_count = table.claims->block_count;
  request_.family_blocks = table.family_blocks;
  request_.segment_blocks = RELSEG_SIZE;
  request_.map_page_blocks = kMapPageBlocks;
  request_.transport = static_cast<TransportKind>(settings::transport);
  request_.checksums = DataChecksumsEnabled();
  request_.bypass_page_cache = compat::server_reads_directly();
  request_.use_cache = direct_allowed_ && (settings::use_cache || request_.eager_fill);
  request_.test = settings::test_orders();

  link_.control().scan = request_;
  const Reply begun = link_.call(Verb::kBeginScan);
  abandoned_ = begun.status == Status::kRefused;
  if (abandoned_) return;
  if (table.rates) burden_.emplace(*table.rates);
  if (table.may_stop || table.may_be_futile) pace_.start_with(range_blocks_);
  if (table.may_be_futile) pace_.stake_little();
  const auto runs = static_cast<uint32_t>(begun.value);
  std::memcpy(cached_.extend(runs), link_.control().data, runs * sizeof(CachedRun));
  table_.counters->fallback_scans -= table_.counters->fallback_scans > 0;
  ++table_.counters->device_scans[static_cast<int>(board().device)];
}

// Step 3: open the bracket.
void Router::open_bracket(Chunk& chunk) {
  ChunkRequest& request = request_of(chunk);
  cut(chunk, pace_.longest_chunk());
  chunk.counters = {};
  chunk.state = State::kAccepted;
  request.lsn = InvalidXLogRecPtr;
  request.whole.clear(chunk.count);
  request.direct.clear(chunk.count);
  if (direct_allowed_) request.lsn = sample_visibility_map(table_.relation, chunk.first, chunk.count, request.whole);
  read_pace_.on_opened(request.lsn);
  const bool cached = take_from_cache(chunk);
  if (!cached) cut(chunk, std::min(end_of_range(chunk.first) - chunk.first, read_pace_.longest_read()));
  request.first = chunk.first;
  request.count = chunk.count;
  request.may_fill = !cached && table_.fill_blocks > 0 && request_.use_cache &&
                     chunk.first + chunk.count == end_of_range(chunk.first) &&
                     (chunk.first == 0 || end_of_range(chunk.first - 1) == chunk.first);
  if (request.may_fill) table_.fill_blocks -= std::min(table_.fill_blocks, chunk.count);
  pause_point(Pause::kSampled, chunk.first, chunk.count);
  // A chunk that keeps losing its buffer is sure to finish by the host route.
  if (cached || chunk.revocations > 1 || !read_pace_.may_read_directly(chunk.count)) return;

  // Step 4: what is all-visible and, after the sample, absent from shared_buffers is direct.
  request.whole.each(chunk.count, [&](uint32_t block) {
    if (request_.test.omits(Omission::kProbe) || !compat::is_in_shared_buffers(request_.table, chunk.first + block))
      request.direct.add(block);
  });
  pause_point(Pause::kProbed, chunk.first, chunk.count);
  if (request.direct.count(0, chunk.count) > 0) submit_read(chunk);
}

// Still step 3: blocks that the cache holds at the sampled LSN skip steps 4 to 8. The chunk keeps the ranges at its
// start that the cache holds nearly whole, while their other blocks fit one host buffer.
bool Router::take_from_cache(Chunk& chunk) {
  ChunkRequest& request = request_of(chunk);
  BlockSet& cached = request.cached;
  cached.clear(chunk.count);
  for (const CachedRun& run : cached_runs(chunk.first, chunk.first + chunk.count)) {
    if (run.lsn != request.lsn && !request_.test.omits(Omission::kCacheLsnCheck)) continue;
    cached.add_range(std::max(run.first, chunk.first) - chunk.first,
                     std::min(run.first + run.count - chunk.first, chunk.count));
  }
  for (uint32_t i = 0; i < BlockSet::words_for(chunk.count); ++i) cached.words[i] &= request.whole.words[i];

  uint32_t taken = 0;
  for (uint32_t others = 0; taken < chunk.count;) {
    const uint32_t end = std::min(end_of_range(chunk.first + taken) - chunk.first, chunk.count);
    const uint32_t held = cached.count(taken, end);
    others += end - taken - held;
    if (held == 0 || held * 8 < request.whole.count(taken, end) * 7 || others > buffer_blocks_) break;
    taken = end;
  }
  if (taken == 0) {
    cached.clear(chunk.count);
    return false;
  }
  cut(chunk, taken);
  chunk.counters.cached_blocks = cached.count(0, taken);
  return true;
}

// Step 6: the transport makes a private copy of the direct blocks. Step 8, the kernel's check of that copy, follows
// at once, so that its verdicts come back with the news that the copy is complete.
void Router::submit_read(Chunk& chunk) {
  chunk.state = State::kReading;
  chunk.generation = generation_;
  ++reads_;
  std::pair message(&link_, Request{Verb::kRead, chunk.tray, 0});
  const BlockNumber segment = chunk.first / RELSEG_SIZE;
  if (std::exchange(segment_sent_, segment) == segment) return link_.send(message.second);
  with_segment(
      table_.relation, segment,
      [](std::span<const int> files, void* context) {
        const auto& [link, read] = *static_cast<decltype(message)*>(context);
        link->send(read, files);
      },
      &message);
}

// Step 7: close the bracket. Step 10: what it or the kernel rejects bounces to the host route.
void Router::close_bracket(Chunk& chunk) {
  pause_point(Pause::kRead, chunk.first, chunk.count);
  ChunkRequest& request = request_of(chunk);
  const ChunkResult& result = link_.mailbox().trays[chunk.tray].result;
  BlockSet still_visible;
  const XLogRecPtr lsn = sample_visibility_map(table_.relation, chunk.first, chunk.count, still_visible);
  const bool held = lsn == request.lsn || request_.test.omits(Omission::kLsnCheck);
  const uint32_t read = request.direct.count(0, chunk.count);
  for (uint32_t i = 0; i < BlockSet::words_for(chunk.count); ++i) {
    const uint64_t bits = request_.test.omits(Omission::kBitCheck) ? ~uint64_t{0} : still_visible.words[i];
    request.direct.words[i] &= held ? bits & ~result.rejected.words[i] : 0;
  }
  request.may_fill &= held;

  Counters& counters = chunk.counters;
  counters.direct_blocks = request.direct.count(0, chunk.count);
  counters.bounced_blocks = read - counters.direct_blocks;
  counters.kernel_bounces = result.rejected.count(0, chunk.count);
  counters.transport_blocks[static_cast<int>(result.transport) % kTransportKinds] = read;
  counters.peer_blocks = std::min<uint64_t>(result.peer_blocks, counters.direct_blocks);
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

// Step 5: every other block takes the host route. Step 9: only now may the engine evaluate anything.
bool Router::submit_run(Chunk& chunk) {
  ChunkRequest& request = request_of(chunk);
  for (uint32_t i = 0; i < BlockSet::words_for(chunk.count); ++i) {
    request.host.words[i] = ~(request.direct.words[i] | request.cached.words[i]) & BlockSet::mask(i, 0, chunk.count);
  }
  const uint32_t host_blocks = request.host.count(0, chunk.count);
  chunk.counters.host_blocks = host_blocks - chunk.counters.bounced_blocks;
  chunk.host_rows = 0;
  request.host_buffer = kNoBuffer;
  if (host_blocks > 0) {
    const std::optional<uint32_t> buffer = link_.take_host_buffer();
    if (!buffer) return false;
    request.host_buffer = *buffer;
    chunk.host_rows = host_route_.copy(chunk.first, request.host, chunk.count,
                                       link_.host_buffer(*buffer, host_blocks * BLCKSZ), &request.whole);
  }
  request.wants_trial = trials_left_ > 0;
  trials_left_ -= request.wants_trial;
  chunk.state = State::kRunning;
  link_.send({Verb::kRun, chunk.tray, 0});
  return true;
}

// The rest keeps the chunks moving.

void Router::on_answer(Chunk& chunk, Status status) {
  if (status == Status::kPaused) {
    pause_point(Pause::kMidPage, chunk.first, chunk.count);
    link_.mailbox().trays[chunk.tray].resume = true;
  } else if (chunk.state == State::kReading) {
    --reads_;
    close_bracket(chunk);
  } else if (status == Status::kRevoked) {
    if (chunk.counters.cached_blocks > 0) cached_ = {};
    ++chunk.revocations;
    open_bracket(chunk);
  } else if (status == Status::kOverflow && chunk.count > 1) {
    pace_.on_overflow(chunk.count);
    open_bracket(chunk);
  } else if (status == Status::kReachedLateValues) {
    chunk.state = State::kWantsLateValues;
  } else {
    if (status == Status::kOverflow) pace_.on_hopeless_block();
    chunk.state = status == Status::kOk || status == Status::kTooLarge ? State::kFinished : State::kUnserved;
    abandoned_ |= status == Status::kTooLarge || status == Status::kRefused;
  }
}

// Ranges are cut at the same blocks in every scan, so that the cache's entries line up.
BlockNumber Router::end_of_range(BlockNumber block) const {
  const uint32_t in_map_page = block % kMapPageBlocks;
  const uint32_t left = std::min<uint32_t>({range_blocks_ - in_map_page % range_blocks_, kMapPageBlocks - in_map_page,
                                            RELSEG_SIZE - block % RELSEG_SIZE, request_.block_count - block});
  return block + left;
}

std::span<const CachedRun> Router::cached_runs(BlockNumber first, BlockNumber end) const {
  const auto* from = std::partition_point(cached_.begin(), cached_.end(),
                                          [&](const CachedRun& run) { return run.first + run.count <= first; });
  const auto* to = std::partition_point<const CachedRun*>(from, cached_.end(),
                                                          [&](const CachedRun& run) { return run.first < end; });
  return {from, to};
}

// One range, or as many as the cache may serve with one message.
BlockNumber Router::end_of_claim(BlockNumber first) const {
  const uint32_t room =
      std::min({cached_chunk_blocks_, kMapPageBlocks - first % kMapPageBlocks, request_.block_count - first});
  BlockNumber end = first;
  while (end - first < room && end_of_range(end) - first <= room && !cached_runs(end, end_of_range(end)).empty())
    end = end_of_range(end);
  return first +
         std::min((end > first ? end : end_of_range(first)) - first,
                  is_burdened() ? std::min(Burden::kProbeBlocks, pace_.longest_chunk()) : pace_.longest_chunk());
}

// What is cut off stays claimed, as the next chunk.
void Router::cut(Chunk& chunk, uint32_t count) {
  if (count >= chunk.count) return;
  chunk.next = within(memory_, [&] {
    return make<Chunk>(Chunk{chunk.first + count, chunk.count - count, chunk.next, State::kClaimed, kNoTray});
  });
  chunk.count = count;
}

Router::Chunk* Router::claim_chunk() {
  const uint64_t stretch = burden_ ? burden_->take_stretch() : 0;
  const Claims::Span span =
      table_.claims->claim([&](BlockNumber first) { return stretch > 0 ? first + stretch : end_of_claim(first); });
  if (span.count == 0) return nullptr;
  if (stretch > 0) burden_->on_stretch(span.count);
  const State state = stretch > 0 ? State::kUnserved : State::kClaimed;
  return within(memory_, [&] { return make<Chunk>(Chunk{span.first, span.count, nullptr, state, kNoTray}); });
}

Router::Chunk* Router::next_to_start() {
  Chunk** place = &head_;
  while (*place != nullptr && (*place)->state != State::kClaimed) place = &(*place)->next;
  // The head always starts: those behind it keep their trays until it is consumed, and it inherits one of its own.
  const bool has_room = static_cast<uint32_t>(std::popcount(busy_trays_)) < (is_burdened() ? 1 : pace_.window()) &&
                        reads_ < read_pace_.window() && !wants_host_buffer_;
  if (!has_room && place != &head_) return nullptr;
  // What was cut off a chunk that went badly is a stretch too.
  if (Chunk* rest = *place; rest != nullptr && is_burdened() && rest->count > Burden::kProbeBlocks) {
    burden_->on_stretch(rest->count);
    rest->state = State::kUnserved;
  }
  if (*place == nullptr && !abandoned_ && !pace_.engine_is_futile()) *place = claim_chunk();
  return *place;
}

// Takes every chunk as far as it goes, and starts one more. False if none could start.
bool Router::advance() {
  link_.poll();
  for (Chunk* chunk = head_; chunk != nullptr; chunk = chunk->next) {
    if (const std::optional<Status> status = chunk->tray == kNoTray ? std::nullopt : link_.take_answer(chunk->tray))
      on_answer(*chunk, *status);
  }
  wants_host_buffer_ = false;
  for (Chunk* chunk = head_; chunk != nullptr; chunk = chunk->next) {
    if (chunk->state == State::kAccepted) wants_host_buffer_ |= !submit_run(*chunk);
  }
  Chunk* chunk = next_to_start();
  if (chunk == nullptr) return false;
  if (chunk->state == State::kUnserved) return true;
  chunk->tray = std::countr_one(busy_trays_);
  busy_trays_ |= uint64_t{1} << chunk->tray;
  open_bracket(*chunk);
  return true;
}

FinishedChunk Router::deliver(Chunk& chunk) {
  delivered_ = &chunk;
  if (chunk.state == State::kUnserved) return {chunk.first, chunk.count, nullptr, 0};
  const Tray& tray = link_.mailbox().trays[chunk.tray];
  if (chunk.state == State::kWantsLateValues) return {chunk.first, chunk.count, &tray, 0, true};
  const uint64_t scanned = tray.result.scanned + chunk.host_rows;
  chunk.counters.kernel_ns = tray.result.kernel_ns;
  *table_.counters += chunk.counters;
  compat::count_returned_rows(table_.relation, scanned);
  const ChunkResult& result = tray.result;
  pace_.on_result(chunk.count, result);
  has_delivered_ = true;
  // These rows went back for a reason that the next chunks will not have.
  const bool is_passing = (result.reached_late_values != 0 && sets_late_values_) || result.hurried;
  if (burden_ && !is_passing) burden_->on_result({chunk.count, scanned, result.marked, result.rows, result.bytes});
  return {chunk.first, chunk.count, &tray, scanned};
}

std::optional<FinishedChunk> Router::next() {
  if (delivered_ != nullptr) {
    if (delivered_->tray != kNoTray) busy_trays_ &= ~(uint64_t{1} << delivered_->tray);
    Chunk* done = std::exchange(delivered_, nullptr);
    if (done->state == State::kWantsLateValues) {
      *done = {done->first, done->count, done->next, State::kClaimed, kNoTray};
    } else {
      head_ = done->next;
      pfree(done);
    }
  }
  for (;;) {
    timed(table_.counters->routing_ns, [&] {
      while (advance()) CHECK_FOR_INTERRUPTS();
    });
    if (head_ == nullptr) return std::nullopt;
    if (head_->state >= State::kFinished) return deliver(*head_);
    timed(table_.counters->waiting_ns, [&] { link_.wait(wants_host_buffer_); });
  }
}

uint32_t Router::cached_blocks() const {
  uint32_t blocks = 0;
  for (const CachedRun& run : cached_) blocks += run.count;
  return blocks;
}

bool Router::reload() {
  link_.control().scan = request_;
  return link_.call(Verb::kReload).status == Status::kOk;
}

void Router::give_up_on_late_values() {
  sets_late_values_ = false;
  trials_left_ = 0;
  pace_.on_late_values_set();
}

std::optional<Outlook> Router::outlook() const {
  if (!burden_ || !has_delivered_) return std::nullopt;
  return pace_.engine_is_futile() ? Outlook::kFutile : burden_->outlook();
}

}  // namespace millrace
