// Still step 3 of the protocol: which blocks the cache serves, and which chunks may fill it.
#include "extension/client/board.h"
#include "extension/scan/router.h"
#include "extension/scan/visibility_map.h"

namespace millrace {

// Null if the scan goes by the visibility map alone.
Freshness* Router::freshness_of(Table& table) {
  if (table.freshness != nullptr || !table.use_cache || !journal::is_on() || board().cache_limit == 0)
    return table.freshness;
  return table.freshness = within(memory_, [&] {
           if (catchup_ == nullptr) {
             Vec<TableId> ids;
             uint64_t blocks = 0;
             for (const Table& each : tables_) {
               ids.add(each.id);
               blocks += each.block_count();
             }
             std::ranges::sort(ids);
             catchup_ = make<Catchup>(table.snapshot, ids, blocks,
                                      std::ranges::any_of(tables_, journal::may_have_written, &Table::relation));
           }
           return make<Freshness>(*catchup_, table.relation, table.block_count(), table.cached, *table.counters);
         });
}

// By a sample of the map, and where that is not enough by the journal. True if the journal had a say.
bool Router::find_cached(Table& table, BlockNumber first, uint32_t count, XLogRecPtr lsn, const BlockSet& visible,
                         BlockSet& cached) {
  const std::span runs = cached_runs(table, first, first + count);
  const auto gather = [&](BlockSet& blocks, auto wanted) {
    blocks.clear(count);
    for (const CachedRun& run : runs) {
      if (wanted(run))
        blocks.add_range(std::max(run.first, first) - first, std::min(run.first + run.count - first, count));
    }
  };
  gather(cached, [&](const CachedRun& run) {
    return (run.lsn == lsn && lsn != InvalidXLogRecPtr) || request_.test.omits(Omission::kCacheLsnCheck);
  });
  for (uint32_t i = 0; i < BlockSet::words_for(count); ++i) cached.words[i] &= visible.words[i];
  const Freshness* freshness = runs.empty() || cached.find(0, count, false) == count ? nullptr : freshness_of(table);
  if (freshness == nullptr) return false;

  BlockSet followed;
  gather(followed, [&](const CachedRun& run) { return freshness->vouches_for(run); });
  const bool has_a_say = followed.count(0, count) > 0;
  freshness->remove_suspects(first, count, followed);
  for (uint32_t i = 0; i < BlockSet::words_for(count); ++i) cached.words[i] |= followed.words[i];
  return has_a_say;
}

// Whether the cache has nearly all of a range that filling it again would give.
bool Router::is_worth_serving(const Table& table, BlockNumber first, BlockRun range, uint32_t served,
                              const BlockSet& visible) {
  const uint32_t length = range.end - range.begin;
  if (served == length) return true;
  const Freshness* freshness = table.freshness;
  const bool goes_by_map = freshness == nullptr || freshness->goes_by_map();
  if (goes_by_map && served > 0 && served * 8 >= visible.count(range.begin, range.end) * 7) return true;
  uint32_t followed = 0;
  const auto [begin, end] = std::pair(first + range.begin, first + range.end);
  for (const CachedRun& run : freshness != nullptr ? cached_runs(table, begin, end) : std::span<const CachedRun>()) {
    if (freshness->vouches_for(run)) followed += std::min(run.first + run.count, end) - std::max(run.first, begin);
  }
  return followed > 0 && followed * 8 >= length * 7 + freshness->count_unpatched(begin, end) * 8;
}

// Blocks that the cache serves skip steps 4 to 8. The chunk keeps the ranges at its start that are worth serving, while
// their other blocks fit one host buffer.
bool Router::take_from_cache(Chunk& chunk, const BlockSet& visible) {
  Table& table = *chunk.table;
  ChunkRequest& request = request_of(chunk);
  BlockSet cached;
  const bool follows = find_cached(table, chunk.first, chunk.count, request.lsn, visible, cached);
  uint32_t taken = cached.find(0, chunk.count, false) == chunk.count ? chunk.count : 0;
  uint32_t served = taken;
  while (taken < chunk.count) {
    const uint32_t end = std::min(end_of_range(table, chunk.first + taken) - chunk.first, chunk.count);
    const uint32_t more = cached.count(taken, end);
    if (end - served - more > buffer_blocks_ || !is_worth_serving(table, chunk.first, {taken, end}, more, visible))
      break;
    taken = end;
    served += more;
  }
  request.follows = follows && taken > 0;
  request.is_all_cached = taken > 0 && served == taken;
  if (taken == 0) {
    request.cached.clear(chunk.count);
    return false;
  }
  cut(chunk, taken);
  if (!request.is_all_cached) request.cached.assign(cached, taken);
  chunk.counters.cached_blocks = served;
  return true;
}

void Router::offer_fill(Chunk& chunk) {
  Table& table = *chunk.table;
  const BlockNumber end = chunk.first + chunk.count;
  if (chunk.only != nullptr || table.fill_blocks == 0 || !table.use_cache || end != end_of_range(table, chunk.first) ||
      (chunk.first > 0 && end_of_range(table, chunk.first - 1) != chunk.first))
    return;
  Freshness* freshness = freshness_of(table);
  std::optional<FillTerms> terms = freshness != nullptr ? freshness->begin_fill() : FillTerms{};
  if (!terms || (request_.renews && terms->lineage.tracking == 0)) return;
  terms->renews = request_.renews || (freshness != nullptr && freshness->count_unpatched(chunk.first, end) > 0);
  table.fill_blocks -= std::min(table.fill_blocks, chunk.count);
  request_of(chunk).may_fill = true;
  request_of(chunk).terms = *terms;
}

// For partitions that the cache serves every block of.
Router::Chunk* Router::claim_bundle() {
  const uint32_t most = std::min(cached_chunk_blocks_, pace_.longest_chunk());
  Chunk bundle{current_, 0, 0, nullptr, State::kClaimed, kNoTray};
  for (Table& table : std::span(current_, std::min<size_t>(tables_.end() - current_, kMaxBundled))) {
    const BlockNumber blocks = table.block_count();
    if (table.claims->next > 0 || blocks > std::min<uint32_t>(kMapPageBlocks, most - bundle.count) ||
        table.cached.empty() || table.cached.back().first + table.cached.back().count != blocks)
      break;
    BlockSet visible;
    BlockSet cached;
    table.bundled_lsn = sample_visibility_map(table.relation, 0, blocks, visible);
    find_cached(table, 0, blocks, table.bundled_lsn, visible, cached);
    if (cached.count(0, blocks) < blocks) break;
    table.claims->skip_the_rest();
    bundle.count += blocks;
    ++bundle.bundled;
  }
  return bundle.bundled > 0 ? make_chunk(bundle) : nullptr;
}

void Router::open_bundle(Chunk& chunk) {
  ChunkRequest& request = request_of(chunk);
  chunk.state = State::kAccepted;
  request.first = 0;
  request.count = chunk.count;
  request.may_fill = false;
  request.follows = catchup_ != nullptr;
  request.is_all_cached = true;
  for (uint32_t i = 0; i < chunk.bundled; ++i) request.bundled_lsns[i] = chunk.table[i].bundled_lsn;
}

uint32_t Router::cached_blocks() {
  uint32_t blocks = 0;
  Table& table = tables_[0];
  for (BlockNumber first = 0; !table.cached.empty() && first < table.block_count(); first += kMapPageBlocks) {
    const uint32_t count = std::min<uint32_t>(kMapPageBlocks, table.block_count() - first);
    BlockSet visible;
    BlockSet cached;
    find_cached(table, first, count, sample_visibility_map(table.relation, first, count, visible), visible, cached);
    blocks += cached.count(0, count);
  }
  return blocks;
}

}  // namespace millrace
