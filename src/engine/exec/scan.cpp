#include "engine/exec/scan.h"

#include <numeric>

namespace millrace::engine {
namespace {

// Those of the range's blocks that the chunk takes from the cache.
void add_loose_rows(const Range& range, uint32_t shift, ChunkInput& input) {
  const Overlay& overlay = *range.overlay;
  const auto first_block = static_cast<int32_t>(range.rows->first + shift - input.first);
  const auto index_at = [&](uint32_t block) {
    const uint32_t place = (block - first_block) * positions_per_block(input.block_size);
    return static_cast<uint32_t>(std::ranges::lower_bound(overlay.loose, place, {}, &kernels::LooseRow::place) -
                                 overlay.loose.begin());
  };
  const uint32_t end_block = std::min<uint32_t>(first_block + range.rows->count, input.count);
  input.cached->each_run(std::max(first_block, 0), end_block, [&](uint32_t begin_block, uint32_t after_block) {
    for (uint32_t i = index_at(begin_block), end = index_at(after_block); i < end; i += kernels::kMostLooseRows) {
      const uint32_t count = std::min(end - i, kernels::kMostLooseRows);
      input.pages.push_back(
          {reinterpret_cast<const uint8_t*>(overlay.device_loose + i), static_cast<uint32_t>(first_block), count});
      input.page_rows += count;
    }
  });
}

std::vector<kernels::LooseRow> accepted_rows(const Grain& grain, const ChunkRequest& chunk, uint32_t block_size) {
  std::vector<kernels::LooseRow> rows = grain.rows;
  std::erase_if(rows, [&](kernels::LooseRow row) {
    const uint32_t block = row.place / positions_per_block(block_size);
    return block >= chunk.count || !chunk.direct.has(block);
  });
  return rows;
}

void set_all_cached(ChunkRequest& chunk) {
  expect(!chunk.may_fill && chunk.host_buffer == kNoBuffer, "cached chunk");
  for (BlockSet* set : {&chunk.direct, &chunk.host, &chunk.cached, &chunk.whole}) set->clear(chunk.count);
  chunk.cached.add_range(0, chunk.count);
}

}  // namespace

Scan::Scan(Engine& engine, const Control& control, std::shared_ptr<Job> job, Lane& lane)
    : engine_(engine),
      request_(control.scan),
      job_(std::move(job)),
      program_(control.program, control.data, job_ ? job_->join_shapes() : std::span<const JoinTableShape>(), lane,
               engine.fixed_memory) {
  validate(request_);
  const Program& program = program_.host();
  expect(program.sink != Sink::kGroups || job_, "groups without a job");
  if (program.sink == Sink::kKeptRows) {
    expect(job_ != nullptr, "rows without a stage");
    kept_ = &job_->sink_rows(program.output);
  }
  if (program.sink == Sink::kJoinTable) {
    fed_job_ = engine.find_job(request_.join_job);
    expect(fed_job_ != nullptr, "job number");
    kept_ = &fed_job_->join(request_.join_table).rows();
    kept_->expect_shape(program.output);
  }
  if (program.leader_count > 0) leaders_.emplace(program.leader_count);
  std::vector<ColumnKey> keys;
  for (uint32_t i = 0; i < std::max(request_.partition_count, 1U); ++i) {
    ScanRequest& own = tables_.emplace_back(request_).request;
    if (request_.partition_count > 0) {
      const Partition partition = control.partitions[i];
      std::tie(own.table, own.relation, own.block_count, own.use_cache) =
          std::tuple(partition.table, partition.relation, partition.block_count, partition.use_cache != 0);
      std::ranges::copy(partition.path, own.path);
      validate(own);
    }
    if (!own.use_cache || !engine.cache.enabled()) continue;
    if (keys.empty()) keys = Cache::View::keys_of(program_);
    tables_.back().cache.emplace(engine.cache, own, keys);
  }
}

uint32_t Scan::list_cached(std::span<CachedRun> out) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < tables_.size(); ++i) {
    std::optional<Cache::View>& cache = tables_[i].cache;
    for (const uint32_t end = count + (cache ? cache->list(out.subspan(count)) : 0); count < end; ++count)
      out[count].partition = i;
  }
  return count;
}

void Scan::take_over_from(const Scan& earlier) {
  for (uint32_t i = 0; i < std::min(tables_.size(), earlier.tables_.size()); ++i) {
    const std::optional<Cache::View>& theirs = earlier.tables_[i].cache;
    if (std::optional<Cache::View>& ours = tables_[i].cache; ours && theirs) ours->take_over_from(*theirs);
  }
}

void Scan::take_bundle(const ChunkRequest& shared, ChunkRequest& chunk) const {
  expect(chunk.bundled <= std::min<size_t>(kMaxBundled, tables_.size() - chunk.partition), "bundle");
  uint64_t blocks = 0;
  for (uint32_t i = 0; i < chunk.bundled; ++i) {
    chunk.bundled_lsns[i] = shared.bundled_lsns[i];
    blocks += tables_[chunk.partition + i].request.block_count;
  }
  expect(chunk.first == 0 && chunk.count == blocks, "bundle");
  set_all_cached(chunk);
}

std::unique_ptr<ChunkRequest> Scan::take(const ChunkRequest& shared, Verb verb) const {
  auto chunk = std::make_unique_for_overwrite<ChunkRequest>();
  const uint32_t count = chunk->count = shared.count;
  chunk->first = shared.first;
  chunk->lsn = shared.lsn;
  chunk->host_buffer = shared.host_buffer;
  chunk->may_fill = *reinterpret_cast<const uint8_t*>(&shared.may_fill) != 0;
  chunk->wants_trial = *reinterpret_cast<const uint8_t*>(&shared.wants_trial) != 0;
  chunk->is_again = *reinterpret_cast<const uint8_t*>(&shared.is_again) != 0;
  chunk->follows = *reinterpret_cast<const uint8_t*>(&shared.follows) != 0;
  chunk->terms = shared.terms;
  chunk->partition = shared.partition;
  chunk->bundled = verb == Verb::kRun ? shared.bundled : 0;
  expect(count > 0 && count <= max_chunk_blocks(engine_.block_size) && chunk->partition < tables_.size(), "chunk");
  if (chunk->bundled > 0) {
    take_bundle(shared, *chunk);
    return chunk;
  }
  expect(uint64_t{chunk->first} + count <= tables_[chunk->partition].request.block_count, "chunk");
  expect(chunk->first % request_.map_page_blocks + uint64_t{count} <= request_.map_page_blocks,
         "chunk across map pages");
  if (verb == Verb::kRun && *reinterpret_cast<const uint8_t*>(&shared.is_all_cached) != 0) {
    set_all_cached(*chunk);
    return chunk;
  }
  chunk->direct.assign(shared.direct, count);
  chunk->host.assign(shared.host, count);
  const uint32_t buffer_blocks = engine_.device->traits().chunk_bytes / engine_.block_size;
  if (verb == Verb::kRead) {
    expect(count <= buffer_blocks && chunk->direct.count(0, count) > 0, "size of a read");
    expect(chunk->first % request_.segment_blocks + uint64_t{count} <= request_.segment_blocks, "read across segments");
    return chunk;
  }
  chunk->cached.assign(shared.cached, count);
  chunk->whole.assign(shared.whole, count);
  for (uint32_t i = 0; i < BlockSet::words_for(count); ++i) {
    const uint64_t direct = chunk->direct.words[i];
    expect(((direct & chunk->host.words[i]) | ((direct | chunk->host.words[i]) & chunk->cached.words[i])) == 0,
           "block with two routes");
  }
  const uint32_t host_blocks = chunk->host.count(0, count);
  expect(host_blocks <= buffer_blocks && (host_blocks > 0) == (chunk->host_buffer != kNoBuffer), "host blocks");
  expect(!chunk->may_fill || (count <= buffer_blocks && chunk->cached.count(0, count) == 0), "range to fill");
  return chunk;
}

std::vector<Scan::CountedPage> Scan::gather_pages(Lane& lane, const ChunkRequest& chunk, const ReadChunk* direct,
                                                  const uint8_t* host_pages) const {
  const size_t block_size = engine_.block_size;
  const size_t host_blocks = chunk.host.count(0, chunk.count);
  const uint8_t* reached = host_blocks > 0 ? lane.reach({host_pages, host_blocks * block_size}) : nullptr;
  std::vector<CountedPage> pages;
  chunk.direct.each(chunk.count, [&](uint32_t block) {
    expect(direct != nullptr && direct->partition == chunk.partition && direct->first == chunk.first &&
               block < direct->verdicts.size() && direct->verdicts[block] != kernels::kRejected,
           "accepted a rejected block");
    pages.push_back({{direct->buffer.get() + block * block_size, block}, direct->verdicts[block]});
  });
  const auto direct_count = static_cast<ptrdiff_t>(pages.size());
  size_t offset = 0;
  chunk.host.each(chunk.count, [&](uint32_t block) {
    // The backend counts the rows of host blocks itself; a fill needs them, and needs to know that all are sound.
    const bool may_fill = tables_[chunk.partition].cache && chunk.may_fill && chunk.whole.has(block);
    const uint32_t rows =
        may_fill ? kernels::count_lines({host_pages + offset, engine_.block_size}, 0, 1) : kernels::kBadLines;
    pages.push_back({{reached + std::exchange(offset, offset + block_size), block}, rows});
  });
  std::ranges::inplace_merge(pages, pages.begin() + direct_count, {},
                             [](const CountedPage& each) { return each.page.block; });
  return pages;
}

bool Scan::may_fill(const ChunkRequest& chunk) const {
  return tables_[chunk.partition].cache && chunk.may_fill && !is_fill_too_dear_ &&
         (chunk.lsn != 0 || chunk.terms.lineage.tracking != 0);
}

// `sheaf`, if any, has the direct blocks.
std::optional<Range> Scan::fill(Worker& worker, const ChunkRequest& chunk, std::span<const CountedPage> pages,
                                Sheaf* sheaf) {
  if (!may_fill(chunk)) return std::nullopt;
  RangeRows rows{chunk.first, chunk.count, chunk.lsn, {}, std::vector<uint32_t>(chunk.count + 1)};
  std::vector<kernels::PageRef> whole;
  for (const auto& [page, count] : pages) {
    if (!chunk.whole.has(page.block) || count >= kernels::kBadLines) continue;
    whole.push_back(page);
    rows.first_rows[page.block + 1] = count;
    if (rows.held.empty() || rows.held.back().end != page.block) rows.held.push_back({page.block, page.block});
    ++rows.held.back().end;
  }
  if (whole.empty()) return std::nullopt;
  if (sheaf != nullptr) {
    std::erase_if(whole, [&](kernels::PageRef page) { return chunk.direct.has(page.block); });
    if (!sheaf->add(whole)) return std::nullopt;
  }
  std::partial_sum(rows.first_rows.begin(), rows.first_rows.end(), rows.first_rows.begin());
  // A query would wait many times as long as PostgreSQL takes. The filler and millrace_prewarm() have the time.
  auto& [request, cache] = tables_[chunk.partition];
  const bool is_thrifty =
      engine_.device->traits().kind == DeviceKind::kCpu && !request.eager_fill && !request.modest_fill;
  return fill_range({worker, *cache, program_, is_thrifty ? &is_fill_too_dear_ : nullptr, sheaf}, std::move(rows),
                    chunk.terms, std::move(whole), engine_.block_size);
}

bool Scan::serve(Worker& worker, const ChunkRequest& chunk, ChunkInput& input) {
  for (uint32_t i = 0, shift = 0; i < std::max(chunk.bundled, 1U); ++i) {
    auto& [request, cache] = tables_[chunk.partition + i];
    if (!cache) return false;
    std::vector<Range> ranges =
        chunk.bundled > 0 ? cache->serve(0, request.block_count, chunk.bundled_lsns[i], chunk.follows, chunk.cached)
                          : cache->serve(chunk.first, chunk.count, chunk.lsn, chunk.follows, chunk.cached);
    if (ranges.empty()) return false;
    for (Range& range : ranges) {
      const bool is_inside = chunk.bundled == 0 || range.rows->first + range.rows->count <= request.block_count;
      if (!is_inside || !follow_paths({worker, *cache, program_}, range)) return false;
      cache->promote(range);
      if (range.overlay) add_loose_rows(range, shift, input);
      input.ranges.push_back(std::move(range));
      input.shifts.push_back(shift);
    }
    shift += request.block_count;
  }
  return true;
}

bool Scan::mend(Worker& worker, uint32_t column, uint64_t count, const Control& control) {
  std::optional<Cache::View>& cache = tables_[0].cache;
  return cache && mender_.add({worker, *cache, program_}, column, count, control);
}

void Scan::inject_faults(const ChunkRequest& chunk) const {
  const TestOrders& test = request_.test;
  if (test.block - chunk.first >= chunk.count) return;
  if (test.suffers(Fault::kDeviceError)) throw DeviceError("a test made the device fail");
  if (test.suffers(Fault::kDeviceMemory)) throw std::bad_alloc();
  if (test.suffers(Fault::kHang)) std::this_thread::sleep_for(std::chrono::hours(1));
}

Status Scan::run(Worker& worker, const ChunkRequest& chunk, const ReadChunk* direct, const uint8_t* host_pages,
                 Tray& tray, TrayHolding& holding) {
  const Clock::time_point start = Clock::now();
  ChunkResult& result = tray.result;
  clear_output(result);
  inject_faults(chunk);
  expect(!chunk.may_fill || direct == nullptr || direct->grain.blocks == 0, "fill that was not announced");

  ChunkInput input{chunk.first, chunk.count, engine_.block_size, engine_.device->traits().match_budget,
                   chunk.wants_trial};
  input.cached = &chunk.cached;
  input.is_again = chunk.is_again;
  if (chunk.cached.count(0, chunk.count) > 0 && !serve(worker, chunk, input)) return Status::kRevoked;
  const uint64_t loose_rows = input.page_rows;
  const std::vector<CountedPage> pages = gather_pages(*worker.lane, chunk, direct, host_pages);

  // What has just been decoded for the cache is not decoded again.
  BlockSet filled;
  filled.clear(chunk.count);
  Sheaf* sheaf = direct != nullptr && chunk.direct.count(0, chunk.count) > 0 ? direct->sheaf.get() : nullptr;
  if (sheaf != nullptr && direct->sheaf_maker.get() != this) return Status::kRevoked;  // the program was reloaded
  if (std::optional<Range> range = fill(worker, chunk, pages, sheaf)) {
    for (const BlockRun run : range->rows->held) filled.add_range(run.begin, run.end);
    input.ranges.push_back(std::move(*range));
    input.cached = &filled;
  }
  // Without the pages, only the range has those rows. The backend will have them read again.
  const auto is_lost = [&](const CountedPage& each) {
    return chunk.direct.has(each.page.block) && !filled.has(each.page.block);
  };
  if (sheaf != nullptr && std::ranges::any_of(pages, is_lost)) {
    has_wasted_a_sheaf_ = true;
    return Status::kRevoked;
  }
  const uint32_t winnowed = direct != nullptr ? direct->grain.blocks : 0;
  const std::vector<kernels::LooseRow> grain =
      winnowed > 0 ? accepted_rows(direct->grain, chunk, engine_.block_size) : std::vector<kernels::LooseRow>();
  if (!grain.empty())
    input.pages.push_back({reinterpret_cast<const uint8_t*>(grain.data()), 0, static_cast<uint32_t>(grain.size())});
  input.page_rows += grain.size();
  uint64_t direct_rows = 0;
  uint64_t filled_rows = 0;
  for (const auto& [page, rows] : pages) {
    direct_rows += chunk.direct.has(page.block) ? rows : 0;
    filled_rows += filled.has(page.block) ? rows : 0;
    if (filled.has(page.block) || (page.block < winnowed && chunk.direct.has(page.block))) continue;
    input.pages.push_back(page);
    input.page_rows += std::min(rows, positions_per_block(engine_.block_size));
  }

  // A row that runs again may have been counted among the leaders already.
  Leaders* leaders = leaders_ && !chunk.is_again ? &*leaders_ : nullptr;
  const Status status =
      evaluate_chunk(worker, program_, input, {job_.get(), kept_, leaders, request_.ordered, tray, holding});
  result.scanned += direct_rows + loose_rows - filled_rows;
  result.kernel_ns = nanoseconds_since(start) + (direct != nullptr ? direct->kernel_ns : 0);
  return status;
}

}  // namespace millrace::engine
