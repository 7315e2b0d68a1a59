#include "engine/cache/cache.h"

#include <sys/stat.h>

namespace millrace::engine {

using namespace std::chrono_literals;

Cache::Cache(Device& device, uint64_t limit, uint64_t host_limit, Board& board)
    : board_(board),
      budget_(device, Tier::kDevice, limit, board.cache_used),
      host_budget_(device, Tier::kHost, host_limit, board.host_cache_used),
      mover_(host_limit > 0 ? device.make_lane(device.traits().lanes) : nullptr) {}

void Cache::account(Table& table, uint32_t column, const RangeRows& rows, const CacheEntry& entry, int sign) {
  table.listings.clear();
  ColumnUse& use = table.columns[column];
  use.blocks += int64_t{sign} * rows.held_blocks();
  if (entry.has_unfit) use.unfit_blocks += int64_t{sign} * rows.held_blocks();
  use.bytes(tier_of(entry.memory)) += sign * bytes_in(entry.memory);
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

void Cache::set_entry(Table& table, Range& range, uint32_t column, Entry entry) {
  if (range.entries[column]) account(table, column, *range.rows, *range.entries[column], -1);
  if (entry) account(table, column, *range.rows, *entry, 1);
  range.entries[column] = std::move(entry);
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
  listings.clear();
  return place - columns.begin();
}

void Cache::Table::set_overlay(Range& range, std::shared_ptr<const Overlay> overlay) {
  listings.clear();
  overlay_bytes += (overlay ? overlay->bytes() : 0) - (range.overlay ? range.overlay->bytes() : 0);
  range.overlay = std::move(overlay);
}

void Cache::Table::each_pin(uint32_t first, const std::function<void(std::shared_ptr<const Range>&)>& visit) {
  for (View* view : views) {
    Pins& pins = view->pins_;
    const auto found = std::ranges::lower_bound(pins.firsts, first);
    const auto place = found - pins.firsts.begin();
    if (found != pins.firsts.end() && *found == first && pins.ranges[place]) visit(pins.ranges[place]);
  }
}

std::map<uint32_t, Range>::iterator Cache::erase(Table& table, std::map<uint32_t, Range>::iterator range) {
  table.set_overlay(range->second, nullptr);
  for (uint32_t i = 0; i < range->second.entries.size(); ++i) set_entry(table, range->second, i, nullptr);
  return table.ranges.erase(range);
}

void Cache::forget(Table& table) {
  for (auto range = table.ranges.begin(); range != table.ranges.end();) range = erase(table, range);
  for (View* view : table.views) std::ranges::fill(view->pins_.ranges, nullptr);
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
      return rows.blocks == 0 && rows.scans == 0 && rows.last < Clock::now() - 10 * kLongAgo;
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
      const uint64_t bytes =
          use.tier_bytes[0] + use.tier_bytes[1] + (&use == table->columns.data() ? table->overlay_bytes : 0);
      if (bytes == 0 || count == out.size()) continue;
      if (skip > 0) {
        --skip;
      } else {
        out[count++] = {id, table->relation, use.key.attribute, use.blocks, bytes, use.hits, use.documents != 0};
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
      for (std::shared_ptr<const Range>& pin : view->pins_.ranges) {
        const auto now = pin ? table->ranges.find(pin->rows->first) : table->ranges.end();
        if (now == table->ranges.end() || now->second.rows != pin->rows || now->second.overlay != pin->overlay)
          pin.reset();
      }
    }
  }
}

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
  return Range{.rows = range->rows, .entries = {}, .overlay = range->overlay, .places = range->entries[0]};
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
