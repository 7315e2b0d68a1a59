#include "engine/cache/cache.h"

#include <sys/stat.h>

namespace millrace::engine {

using namespace std::chrono_literals;

namespace {

// A column unused for this long gives way to any other, and a map page unchanged for this long is forgiven.
constexpr Clock::duration kLongAgo = 60s;

}  // namespace

void Cache::account(Table& table, uint32_t column, const RangeRows& rows, const CacheEntry* entry, int sign) {
  ColumnUse& use = table.columns[column];
  use.blocks += int64_t{sign} * rows.held_blocks();
  if (entry != nullptr && entry->has_unfit) use.unfit_blocks += int64_t{sign} * rows.held_blocks();
  use.bytes += sign * (entry != nullptr ? entry->memory : rows.memory).get_deleter().size;
  const uint64_t key = cache_hint_key(table.id, use.key.attribute);
  CacheHint& hint = board_.hint(key);
  hint.key = key;
  // Of the paths into a column, a query is taken to want the best.
  const ColumnUse* best = &use;
  for (const ColumnUse& other : table.columns) {
    if (other.key.attribute == use.key.attribute && other.blocks > best->blocks) best = &other;
  }
  hint.blocks = best->blocks;
  hint.unfit_blocks = best->unfit_blocks;
}

void Cache::drop_entry(Table& table, Range& range, uint32_t column) {
  if (column >= range.entries.size() || !range.entries[column]) return;
  account(table, column, *range.rows, range.entries[column].get(), -1);
  range.entries[column].reset();
}

// Queries may name any number of paths, so one that holds nothing gives its place to the next.
uint32_t Cache::Table::place_of(const ColumnKey& key) {
  auto place = std::ranges::find(columns, key, &ColumnUse::key);
  if (place != columns.end()) return place - columns.begin();
  const uint32_t documents =
      key.path.empty() ? 0 : place_of({key.attribute, key.type, key.form, key.scale, key.missing});
  place = std::ranges::find_if(columns,
                               [](const ColumnUse& use) { return use.documents != 0 && use.blocks + use.scans == 0; });
  if (place == columns.end()) place = columns.insert(place, {key});
  *place = {key, documents};
  return place - columns.begin();
}

std::map<uint32_t, Range>::iterator Cache::erase(Table& table, std::map<uint32_t, Range>::iterator range) {
  const auto& [rows, entries, documents] = range->second;
  account(table, 0, *rows, nullptr, -1);
  for (uint32_t i = 0; i < entries.size(); ++i) {
    if (entries[i]) account(table, i, *rows, entries[i].get(), -1);
  }
  return table.ranges.erase(range);
}

// Takes from the end of a table, so that what stays is a stable prefix.
bool Cache::evict_least_used(size_t size, Clock::time_point unused_since, bool spare_running) {
  Table* table = nullptr;
  uint32_t column = 0;
  for (const auto& [id, candidate] : tables_) {
    for (uint32_t i = candidate->columns.size(); i-- > 0;) {
      const ColumnUse& use = candidate->columns[i];
      if (use.bytes == 0 || use.last >= unused_since || (spare_running && use.scans > 0)) continue;
      std::tie(table, column, unused_since) = std::tuple(candidate.get(), i, use.last);
    }
  }
  if (table == nullptr) return false;
  const uint64_t goal = table->columns[column].bytes - std::min(table->columns[column].bytes, size);
  for (auto range = table->ranges.end(); range != table->ranges.begin() && table->columns[column].bytes > goal;) {
    if (--range; column == 0) {
      range = erase(*table, range);
    } else {
      drop_entry(*table, range->second, column);
    }
  }
  return true;
}

bool Cache::give_way(size_t size) {
  const std::lock_guard lock(mutex_);
  return evict_least_used(size, Clock::time_point::max(), false);
}

void Cache::forget(Table& table) {
  for (auto range = table.ranges.begin(); range != table.ranges.end();) range = erase(table, range);
  table.forgotten = true;
}

uint64_t Cache::evict(TableId id) {
  const std::lock_guard lock(mutex_);
  const auto node = tables_.extract(id);
  if (node.empty()) return 0;
  const uint64_t blocks = node.mapped()->columns[0].blocks;
  forget(*node.mapped());
  return blocks;
}

void Cache::forget_dropped_tables() {
  std::vector<std::pair<TableId, std::string>> paths;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(tables_, [](const auto& item) {
      const ColumnUse& rows = item.second->columns[0];
      return rows.bytes == 0 && rows.scans == 0 && rows.last < Clock::now() - 10 * kLongAgo;
    });
    for (const auto& [id, table] : tables_) paths.emplace_back(id, table->path);
  }
  for (const auto& [id, path] : paths) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || status.st_size == 0) evict(id);
  }
}

uint32_t Cache::describe(uint64_t skip, std::span<CachedColumnInfo> out) {
  const std::lock_guard lock(mutex_);
  uint32_t count = 0;
  for (const auto& [id, table] : tables_) {
    for (const ColumnUse& use : table->columns) {
      if (use.bytes == 0 || count == out.size()) continue;
      if (skip > 0) {
        --skip;
      } else {
        out[count++] = {id, table->relation, use.key.attribute, use.blocks, use.bytes, use.hits};
      }
    }
  }
  return count;
}

Cache::View::View(Cache& cache, const ScanRequest& scan, const DeviceProgram& program) : cache_(cache), scan_(scan) {
  const std::lock_guard lock(cache_.mutex_);
  std::shared_ptr<Table>& table = cache_.tables_[scan.table];
  const ColumnKey rows_key{kRowsAttribute, 0, Form::kInteger, 0, ""};
  if (!table) table = std::make_shared<Table>(Table{scan.table, scan.relation, scan.path, {{rows_key}}});
  table_ = table;

  std::vector<ColumnKey> keys;
  for (const Column& column : std::span(program.host().columns, program.host().column_count)) {
    keys.push_back({column.attribute, column.type, column.form, column.scale, program.constant_image(column.missing),
                    program.path_of(column)});
  }
  keys.push_back(rows_key);

  // A column gives way only if it went unused while this scan's were used twice. Two tables that take turns, and do
  // not both fit, thus leave each other alone.
  const Clock::time_point now = Clock::now();
  stale_before_ = scan.modest_fill ? now - kLongAgo : now;
  for (const ColumnKey& key : keys) {
    columns_.push_back(table->place_of(key));
    ColumnUse& use = table->columns[columns_.back()];
    if (use.scans++ == 0) use.previous = use.last;
    use.last = now;
    if (!scan.eager_fill) stale_before_ = std::min(stale_before_, std::max(use.previous, now - kLongAgo));
  }
}

Cache::View::~View() {
  const std::lock_guard lock(cache_.mutex_);
  for (const uint32_t column : columns_) --table_->columns[column].scans;
}

std::shared_ptr<const CacheEntry> Cache::View::documents_for(const Range& range, uint32_t column) const {
  const uint32_t documents = table_->columns[column].documents;
  return documents != 0 && documents < range.entries.size() ? range.entries[documents] : nullptr;
}

bool Cache::View::has_every_column(const Range& range) const {
  return std::ranges::all_of(columns_, [&](uint32_t i) {
    return i == 0 || (i < range.entries.size() && range.entries[i]) || documents_for(range, i);
  });
}

Range Cache::View::in_program_order(const Range& range) const {
  Range ordered{range.rows, {}};
  ordered.entries.reserve(columns_.size());
  for (const uint32_t i : std::span(columns_).first(columns_.size() - 1)) {
    ordered.entries.push_back(i < range.entries.size() ? range.entries[i] : nullptr);
    if (ordered.entries.back() || !documents_for(range, i)) continue;
    ordered.documents.resize(columns_.size() - 1);
    ordered.documents[ordered.entries.size() - 1] = documents_for(range, i);
  }
  return ordered;
}

uint32_t Cache::View::list(std::span<CachedRun> out) const {
  const std::lock_guard lock(cache_.mutex_);
  uint32_t count = 0;
  for (const auto& [first, range] : table_->ranges) {
    if (!has_every_column(range)) continue;
    for (const BlockRun run : range.rows->held) {
      const CachedRun next{first + run.begin, run.end - run.begin, range.rows->lsn, 0,
                           range.rows->first_rows[run.end] - range.rows->first_rows[run.begin]};
      if (count > 0 && out[count - 1].lsn == next.lsn && out[count - 1].first + out[count - 1].count == next.first) {
        out[count - 1].count += next.count;
        out[count - 1].rows += next.rows;
      } else if (count < out.size()) {
        out[count++] = next;
      }
    }
  }
  return count;
}

std::vector<Range> Cache::View::serve(uint32_t first, uint32_t count, uint64_t lsn, const BlockSet& blocks) const {
  const std::lock_guard lock(cache_.mutex_);
  std::vector<Range> ranges;
  uint32_t served = 0;
  auto range = table_->ranges.upper_bound(first);
  if (range != table_->ranges.begin()) --range;
  for (; range != table_->ranges.end() && range->first < first + count; ++range) {
    const RangeRows& rows = *range->second.rows;
    if ((rows.lsn != lsn && !scan_.test.omits(Omission::kCacheLsnCheck)) || !has_every_column(range->second)) continue;
    const auto in_chunk = [&](uint32_t block) { return std::clamp(rows.first + block, first, first + count) - first; };
    const uint32_t before = served;
    for (const BlockRun run : rows.held) served += blocks.count(in_chunk(run.begin), in_chunk(run.end));
    if (served > before) ranges.push_back(in_program_order(range->second));
  }
  if (served != blocks.count(0, count)) return {};
  for (const uint32_t column : columns_) table_->columns[column].hits += served;
  return ranges;
}

std::optional<Range> Cache::View::find(uint32_t block, uint64_t lsn) const {
  const std::lock_guard lock(cache_.mutex_);
  auto range = table_->ranges.upper_bound(block);
  if (range == table_->ranges.begin()) return std::nullopt;
  const RangeRows& rows = *(--range)->second.rows;
  return rows.lsn == lsn && block - rows.first < rows.count ? std::optional(in_program_order(range->second))
                                                            : std::nullopt;
}

// After a few fills that went stale, a map page must stay unchanged for ever longer before it is filled again.
bool Cache::View::has_settled(uint32_t first, uint64_t lsn) {
  constexpr uint32_t kFreeStrikes = 3;
  const uint32_t page_start = first - first % scan_.map_page_blocks;
  const Clock::time_point now = Clock::now();
  MapPageHistory& history = table_->history.try_emplace(page_start, MapPageHistory{lsn, now, 0}).first->second;
  if (lsn > history.lsn) {
    auto range = table_->ranges.lower_bound(page_start);
    const auto within = [&] {
      return range != table_->ranges.end() && range->first - page_start < scan_.map_page_blocks;
    };
    history = {lsn, now, now - history.since > kLongAgo ? 0 : history.strikes + within()};
    while (within()) range = cache_.erase(*table_, range);
  }
  if (lsn < history.lsn) return false;
  return scan_.eager_fill || history.strikes <= kFreeStrikes ||
         now - history.since >= 1s * (1 << std::min(history.strikes - kFreeStrikes - 1, 5U));
}

std::optional<Range> Cache::View::admit(const RangeRows& rows) {
  const std::lock_guard lock(cache_.mutex_);
  if (table_->forgotten || !has_settled(rows.first, rows.lsn) || full_) return std::nullopt;
  const auto found = table_->ranges.find(rows.first);
  return in_program_order(found != table_->ranges.end() && found->second.rows->same_rows(rows) ? found->second
                                                                                               : Range{});
}

Memory Cache::View::allocate(size_t size) {
  for (;;) {
    Memory memory = cache_.budget_.allocate(size);
    if (memory) return memory;
    const std::lock_guard lock(cache_.mutex_);
    if (cache_.evict_least_used(size, stale_before_, true)) continue;
    full_ = true;
    return memory;
  }
}

void Cache::View::insert(const Range& range) {
  const std::lock_guard lock(cache_.mutex_);
  const RangeRows& rows = *range.rows;
  const auto history = table_->history.find(rows.first - rows.first % scan_.map_page_blocks);
  if (table_->forgotten || history == table_->history.end() || history->second.lsn != rows.lsn) return;

  auto other = table_->ranges.upper_bound(rows.first);
  if (other != table_->ranges.begin()) --other;
  while (other != table_->ranges.end() && other->first < rows.first + rows.count) {
    const RangeRows& theirs = *other->second.rows;
    const bool clash = theirs.first + theirs.count > rows.first && !theirs.same_rows(rows);
    other = clash ? cache_.erase(*table_, other) : std::next(other);
  }

  Range& kept = table_->ranges[rows.first];
  if (!kept.rows) {
    kept.rows = range.rows;
    cache_.account(*table_, 0, rows, nullptr, 1);
  }
  kept.entries.resize(table_->columns.size());
  for (uint32_t i = 0; i < range.entries.size(); ++i) {
    const uint32_t column = columns_[i];
    const std::shared_ptr<const CacheEntry>& entry = range.entries[i];
    if (!entry || (kept.entries[column] && (entry->is_expandable || !kept.entries[column]->is_expandable))) continue;
    cache_.drop_entry(*table_, kept, column);
    kept.entries[column] = entry;
    cache_.account(*table_, column, rows, entry.get(), 1);
    // Paths that lack what these documents have will be made again.
    for (uint32_t path = 1; !entry->is_expandable && path < kept.entries.size(); ++path) {
      if (table_->columns[path].documents == column && kept.entries[path] && kept.entries[path]->is_expandable)
        cache_.drop_entry(*table_, kept, path);
    }
  }
}

}  // namespace millrace::engine
