#include "engine/cache/cache.h"

#include <sys/stat.h>

namespace millrace::engine {

using namespace std::chrono_literals;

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

void Cache::Table::set_overlay(Range& range, std::shared_ptr<const Overlay> overlay) {
  columns[0].bytes += (overlay ? overlay->bytes() : 0) - (range.overlay ? range.overlay->bytes() : 0);
  range.overlay = std::move(overlay);
}

void Cache::Table::unpin(uint32_t first) {
  for (View* view : views) {
    const auto found = std::ranges::lower_bound(view->pinned_firsts_, first);
    if (found != view->pinned_firsts_.end() && *found == first)
      view->pinned_[found - view->pinned_firsts_.begin()] = {};
  }
}

std::map<uint32_t, Range>::iterator Cache::erase(Table& table, std::map<uint32_t, Range>::iterator range) {
  table.set_overlay(range->second, nullptr);
  const std::shared_ptr<const RangeRows>& rows = range->second.rows;
  const auto& entries = range->second.entries;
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
    --range;
    if (table->columns[column].scans > 0) table->unpin(range->first);
    if (column == 0) {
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
  for (View* view : table.views) std::ranges::fill(view->pinned_, Range{});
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
        out[count++] = {id, table->relation, use.key.attribute, use.blocks, use.bytes, use.hits, use.documents != 0};
      }
    }
  }
  return count;
}

void Cache::unpin_stalled() {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, table] : tables_) {
    for (View* view : table->views) {
      if (Clock::now() - view->last_served_ < 10s) continue;
      for (Range& pin : view->pinned_) {
        const auto now = pin.rows ? table->ranges.find(pin.rows->first) : table->ranges.end();
        if (now == table->ranges.end() || now->second.rows != pin.rows || now->second.overlay != pin.overlay) pin = {};
      }
    }
  }
}

Memory Cache::allocate(size_t size, Clock::time_point unused_since) {
  for (;;) {
    Memory memory = budget_.allocate(size);
    if (memory) return memory;
    const std::lock_guard lock(mutex_);
    if (!evict_least_used(size, unused_since, true)) return memory;
  }
}

// A patch keeps far more than it takes, so whatever is not being read gives way to it.
Memory Cache::allocate_for_patch(size_t size) { return allocate(size, Clock::time_point::max()); }

void Cache::each_range(TableId id, const std::function<void(const Range&)>& visit) {
  const std::lock_guard lock(mutex_);
  const auto table = tables_.find(id);
  if (table == tables_.end()) return;
  for (const auto& [first, range] : table->second->ranges) visit(range);
}

Range* Cache::Table::range_for(const RangePatch& patch) {
  const auto found = ranges.find(patch.first);
  return found != ranges.end() && found->second.rows->serial == patch.serial && found->second.lineage == patch.from
             ? &found->second
             : nullptr;
}

std::optional<Range> Cache::range_for(TableId id, const RangePatch& patch) {
  const std::lock_guard lock(mutex_);
  const auto table = tables_.find(id);
  const Range* range = table != tables_.end() ? table->second->range_for(patch) : nullptr;
  if (range == nullptr) return std::nullopt;
  return Range{.rows = range->rows, .entries = {}, .overlay = range->overlay};
}

void Cache::publish(TableId id, std::span<const Patched> results) {
  const std::lock_guard lock(mutex_);
  const auto found = tables_.find(id);
  for (const auto& [patch, overlay, is_lost] : found != tables_.end() ? results : results.first(0)) {
    Table& table = *found->second;
    Range* range = table.range_for(patch);
    if (range == nullptr) continue;
    range->lineage.version = patch.version;
    table.set_overlay(*range, overlay);
    if (is_lost) erase(table, table.ranges.find(patch.first));
  }
}

}  // namespace millrace::engine
