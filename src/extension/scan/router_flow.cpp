// What keeps a router's chunks moving: claiming them, cutting them, running them again and giving them back.
#include "extension/client/board.h"
#include "extension/pg/settings.h"
#include "extension/scan/router.h"
#include "extension/scan/visibility_map.h"

extern "C" {
#include "miscadmin.h"
}

namespace millrace {
namespace {

// Runs `work`, and adds the time that it took to a counter.
template <class Work>
void timed(uint64_t& nanoseconds, Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

// Only a chunk of one table can be given back with marks.
bool Router::wants_to_run_again(const Chunk& chunk) {
  const Tray& tray = link_.mailbox().trays[chunk.tray];
  const ChunkResult& result = tray.result;
  if (answerer_ == nullptr || result.marked == 0 || result.drain || abandoned_) return false;
  if (result.cramped && chunk.count > 1) return true;
  if (result.wanted == 0 || result.hurried) return chunk.bundled > 0;
  abandoned_ = !answerer_->answer(tray);
  return !abandoned_;
}

// A bundle comes apart. The chunk itself keeps its tray and its first table.
void Router::run_again(Chunk& chunk, bool only_marked) {
  const uint64_t* marks = link_.mailbox().trays[chunk.tray].marks;
  Chunk* last = nullptr;
  for (const Chunk whole = chunk; Table & table : std::span(whole.table, std::max(whole.bundled, 1U))) {
    Chunk piece{&table,     whole.first,     whole.bundled > 0 ? table.block_count() : whole.count,
                whole.next, State::kClaimed, kNoTray};
    if (only_marked) {
      const std::span own(marks, piece.count * kMarkWords);
      marks += own.size();
      if (std::ranges::all_of(own, [](uint64_t word) { return word == 0; })) continue;
      piece.only = static_cast<uint64_t*>(
          std::memcpy(MemoryContextAlloc(memory_, own.size_bytes()), own.data(), own.size_bytes()));
    }
    if (last == nullptr) piece.tray = whole.tray;
    last = last == nullptr ? &(chunk = piece) : last->next = make_chunk(piece);
  }
  open_bracket(chunk);
}

void Router::on_answer(Chunk& chunk, Status status) {
  if (status == Status::kPaused) {
    settings::pause_point(settings::Pause::kMidPage, chunk.first, chunk.count);
    link_.mailbox().trays[chunk.tray].resume = true;
  } else if (chunk.state == State::kReading) {
    --reads_;
    close_bracket(chunk);
  } else if (status == Status::kOk && wants_to_run_again(chunk)) {
    account_for(chunk);
    run_again(chunk, true);
  } else if (chunk.bundled > 0 && (status == Status::kRevoked || status == Status::kOverflow)) {
    run_again(chunk, false);
  } else if (status == Status::kRevoked) {
    if (chunk.counters.cached_blocks > 0) chunk.table->cached = {};
    if (request_of(chunk).may_fill) chunk.table->fill_blocks += chunk.count;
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
BlockNumber Router::end_of_range(const Table& table, BlockNumber block) const {
  const uint32_t in_map_page = block % kMapPageBlocks;
  const uint32_t left = std::min<uint32_t>({range_blocks_ - in_map_page % range_blocks_, kMapPageBlocks - in_map_page,
                                            RELSEG_SIZE - block % RELSEG_SIZE, table.block_count() - block});
  return block + left;
}

std::span<const CachedRun> Router::cached_runs(const Table& table, BlockNumber first, BlockNumber end) {
  const auto from =
      std::ranges::partition_point(table.cached, [&](const CachedRun& run) { return run.first + run.count <= first; });
  return {from, std::partition_point(from, table.cached.end(), [&](const CachedRun& run) { return run.first < end; })};
}

// One range, or as many as the cache may serve with one message.
BlockNumber Router::end_of_claim(const Table& table, BlockNumber first) const {
  const uint32_t room =
      std::min({cached_chunk_blocks_, kMapPageBlocks - first % kMapPageBlocks, table.block_count() - first});
  BlockNumber end = first;
  for (BlockNumber cached_until = first, next = 0; end - first < room; end = next) {
    if ((next = end_of_range(table, end)) - first > room) break;
    if (end < cached_until) continue;
    const std::span runs = cached_runs(table, end, next);
    if (runs.empty()) break;
    cached_until = runs.back().first + runs.back().count;
  }
  if (end == first) end = end_of_range(table, first);
  if (table.wanted && !table.use_cache) end = std::min(end, table.wanted->end_of_stretch(first));
  const uint32_t most = is_burdened() ? std::min(Burden::kProbeBlocks, pace_.longest_chunk()) : pace_.longest_chunk();
  return first + std::min(end - first, most);
}

// What is cut off stays claimed, as the next chunk.
void Router::cut(Chunk& chunk, uint32_t count) {
  if (count >= chunk.count) return;
  chunk.next = make_chunk({chunk.table, chunk.first + count, chunk.count - count, chunk.next, State::kClaimed, kNoTray,
                           chunk.only != nullptr ? chunk.only + count * kMarkWords : nullptr});
  chunk.count = count;
}

// Passes over what a BRIN index rules out. A range that the cache may take is read whole, or not at all.
void Router::skip_unwanted(Table& table) {
  // Partitions that were not pruned mostly lie wholly within the bounds.
  constexpr uint32_t kMostFruitless = 4;
  const BlockNumber next = table.claims->next;
  if (bounds_.empty() || next >= table.block_count()) return;
  if (!table.wanted) {
    if (!cached_runs(table, next, end_of_range(table, next)).empty()) return;
    if (fruitless_indexes_ >= kMostFruitless && &table != &tables_.last()) return;
    table.wanted =
        within(memory_, [&] { return WantedBlocks(table.relation, table.snapshot, bounds_, table.block_count()); });
    fruitless_indexes_ = table.wanted->are_all() ? fruitless_indexes_ + 1 : 0;
  }
  const auto end_of_skip = [&](BlockNumber first) {
    const BlockNumber wanted = table.wanted->first_from(first);
    if (!table.use_cache) return wanted;
    while (first < wanted && end_of_range(table, first) <= wanted) first = end_of_range(table, first);
    return first;
  };
  table.counters->skipped_blocks += table.claims->claim(end_of_skip).count;
}

Router::Chunk* Router::claim_chunk() {
  while (current_ != &tables_.last() && !current_->claims->any_left()) ++current_;
  if (Chunk* bundle = tables_.size() > 1 ? claim_bundle() : nullptr) return bundle;
  Table& table = *current_;
  skip_unwanted(table);
  const uint64_t stretch = burden_ ? burden_->take_stretch() : 0;
  const Claims::Span span = table.claims->claim(
      [&](BlockNumber first) { return stretch > 0 ? first + stretch : end_of_claim(table, first); });
  if (request_.renews) table.claims->skip_the_rest();
  if (span.count == 0) return current_ != &tables_.last() ? claim_chunk() : nullptr;
  if (stretch > 0) burden_->on_stretch(span.count);
  return make_chunk(
      {&table, span.first, span.count, nullptr, stretch > 0 ? State::kUnserved : State::kClaimed, kNoTray});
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

// Returns how many rows its blocks have.
uint64_t Router::account_for(Chunk& chunk) {
  const ChunkResult& result = link_.mailbox().trays[chunk.tray].result;
  Counters& counters = *chunk.table->counters;
  counters.kernel_ns += result.kernel_ns;
  pace_.on_result(chunk.count, result);
  if (result.cramped) pace_.limit_to(std::max(chunk.count / 2, 1U));
  if (chunk.only != nullptr) return 0;

  const uint64_t scanned = result.scanned + chunk.host_rows;
  scanned_ += scanned;
  for (const Table& table : std::span(chunk.table, chunk.bundled)) {
    table.counters->cached_blocks += table.block_count();
    for (const CachedRun& run : table.cached) compat::count_returned_rows(table.relation, run.rows);
  }
  if (chunk.bundled > 0) return scanned;
  counters += chunk.counters;
  if (chunk.host_rows > 0 && link_.mailbox().trays[chunk.tray].request.follows)
    chunk.table->freshness->count_fresh_rows(chunk.host_rows);
  compat::count_returned_rows(chunk.table->relation, scanned);
  return scanned;
}

FinishedChunk Router::deliver(Chunk& chunk) {
  delivered_ = &chunk;
  const auto partition = static_cast<uint32_t>(chunk.table - tables_.begin());
  if (chunk.state == State::kUnserved) return {chunk.first, chunk.count, nullptr, 0, false, partition};
  const Tray& tray = link_.mailbox().trays[chunk.tray];
  if (chunk.state == State::kWantsLateValues) return {chunk.first, chunk.count, &tray, 0, true, partition};
  const uint64_t scanned = account_for(chunk);
  const ChunkResult& result = tray.result;
  has_delivered_ = true;
  // These rows went back for a reason that the next chunks will not have.
  const bool is_passing = (result.reached_late_values != 0 && sets_late_values_) || result.hurried || result.cramped;
  if (burden_ && !is_passing) burden_->on_result({chunk.count, scanned, result.marked, result.rows, result.bytes});
  return {chunk.first, chunk.count, &tray, scanned, false, partition};
}

// It stops at a first chunk that has nothing for the caller to do, whose tray is then used again.
void Router::advance_all() {
  const auto is_idle = [&](const Chunk& chunk) {
    const ChunkResult* result = chunk.state == State::kFinished ? &link_.mailbox().trays[chunk.tray].result : nullptr;
    return result != nullptr && result->rows == 0 && result->marked == 0 && !result->drain;
  };
  timed(tables_[0].counters->routing_ns, [&] {
    while (advance() && !is_idle(*head_)) CHECK_FOR_INTERRUPTS();
  });
}

// Chunks that are read would hold buffers until their caller came back.
void Router::get_going() {
  BlockNumber cached = 0;
  for (const CachedRun& run : tables_[0].cached) cached += run.count;
  if (cached >= tables_[0].block_count()) advance_all();
}

std::optional<FinishedChunk> Router::next() {
  if (delivered_ != nullptr) {
    if (delivered_->tray != kNoTray) busy_trays_ &= ~(uint64_t{1} << delivered_->tray);
    Chunk* done = std::exchange(delivered_, nullptr);
    if (done->state == State::kWantsLateValues) {
      *done = {done->table, done->first, done->count, done->next, State::kClaimed, kNoTray};
    } else {
      head_ = done->next;
      pfree(done);
    }
  }
  for (;;) {
    advance_all();
    if (head_ == nullptr) return std::nullopt;
    if (head_->state >= State::kFinished) return deliver(*head_);
    timed(tables_[0].counters->waiting_ns, [&] {
      const bool is_quick = head_->state == State::kRunning && request_of(*head_).is_all_cached;
      if (!is_quick || !link_.watch_for_reply()) link_.wait(wants_host_buffer_);
    });
  }
}

bool Router::reload() {
  study_program();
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
