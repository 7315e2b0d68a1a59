// What one scan takes from the cache, and what it may add.
#include "engine/cache/cache.h"

namespace millrace::engine {

using namespace std::chrono_literals;

namespace {

// Whether a range that is being followed should take more columns from the pages of `rows`.
bool can_widen(const Range& range, const RangeRows& rows, const FillTerms& terms) {
  const auto is_at_hand = [&](BlockRun run) {
    return std::ranges::any_of(rows.held,
                               [&](BlockRun ours) { return ours.begin <= run.begin && run.end <= ours.end; });
  };
  return terms.renews == 0 && range.lineage.tracking == terms.lineage.tracking &&
         range.lineage.version >= terms.least_version && range.rows->held_blocks() * 8 >= rows.held_blocks() * 7 &&
         std::ranges::all_of(range.rows->held, is_at_hand);
}

}  // namespace

std::vector<ColumnKey> Cache::View::keys_of(const DeviceProgram& program) {
  std::vector<ColumnKey> keys;
  for (const Column& column : std::span(program.host().columns, program.host().column_count)) {
    keys.push_back({column.attribute, column.type, column.form, column.scale, program.constant_image(column.missing),
                    program.path_of(column)});
  }
  keys.push_back({kRowsAttribute, 0, Form::kInteger, 0, ""});
  return keys;
}

Cache::View::View(Cache& cache, const ScanRequest& scan, std::span<const ColumnKey> keys) : cache_(cache), scan_(scan) {
  columns_.reserve(keys.size());
  const std::lock_guard lock(cache_.mutex_);
  std::shared_ptr<Table>& table = cache_.tables_[scan.table];
  if (!table) table = std::make_shared<Table>(Table{scan.table, scan.relation, scan.path, {{keys.back()}}});
  table_ = table;

  // A column gives way only if it went unused while this scan's were used twice. Two tables that take turns, and do
  // not both fit, thus leave each other alone.
  const Clock::time_point now = Clock::now();
  stale_before_ = scan.modest_fill ? now - kLongAgo : now;
  for (const ColumnKey& key : keys) {
    columns_.push_back(table->place_of(key));
    ColumnUse& use = table->columns[columns_.back()];
    if (use.scans++ == 0 && !scan.renews) use.previous = use.last;
    if (!scan.renews) use.last = now;
    if (!scan.eager_fill) stale_before_ = std::min(stale_before_, std::max(use.previous, now - kLongAgo));
  }
  last_served_ = now;
  table->views.push_back(this);
}

Cache::View::~View() {
  const std::lock_guard lock(cache_.mutex_);
  for (const uint32_t column : columns_) --table_->columns[column].scans;
  std::erase(table_->views, this);
}

Entry Cache::View::documents_for(const Range& range, uint32_t column) const {
  const uint32_t documents = table_->columns[column].documents;
  return documents != 0 && documents < range.entries.size() ? range.entries[documents] : nullptr;
}

bool Cache::View::has_every_column(const Range& range) const {
  return std::ranges::all_of(columns_, [&](uint32_t i) {
    return i == 0 || (i < range.entries.size() && range.entries[i]) || documents_for(range, i);
  });
}

Range Cache::View::in_program_order(const Range& range) const {
  Range ordered{
      range.rows, {}, {}, range.lineage, range.overlay, range.widenings, range.rows ? range.entries[0] : nullptr};
  ordered.entries.reserve(columns_.size());
  for (const uint32_t i : std::span(columns_).first(columns_.size() - 1)) {
    ordered.entries.push_back(i < range.entries.size() ? range.entries[i] : nullptr);
    if (ordered.entries.back() || !documents_for(range, i)) continue;
    ordered.documents.resize(columns_.size() - 1);
    ordered.documents[ordered.entries.size() - 1] = documents_for(range, i);
  }
  return ordered;
}

Cache::Listing Cache::View::make_listing() const {
  Listing listing;
  std::vector<CachedRun>& runs = listing.runs;
  for (const auto& [first, range] : table_->ranges) {
    if (!has_every_column(range)) continue;
    listing.pins.add(std::make_shared<Range>(in_program_order(range)));
    for (const BlockRun run : range.rows->held) {
      const CachedRun next{first + run.begin,
                           run.end - run.begin,
                           range.rows->lsn,
                           0,
                           range.rows->first_rows[run.end] - range.rows->first_rows[run.begin],
                           range.lineage};
      if (!runs.empty() && runs.back().lsn == next.lsn && runs.back().lineage == next.lineage &&
          runs.back().first + runs.back().count == next.first) {
        runs.back().count += next.count;
        runs.back().rows += next.rows;
      } else {
        runs.push_back(next);
      }
    }
  }
  return listing;
}

// Going through a large table's ranges takes longer than a GPU takes to scan them.
uint32_t Cache::View::list(std::span<CachedRun> out) {
  constexpr size_t kMostListings = 32;
  const std::lock_guard lock(cache_.mutex_);
  newest_serial_ = cache_.serials_;
  auto& listings = table_->listings;
  auto found = listings.find(columns_);
  if (found == listings.end()) {
    if (listings.size() == kMostListings) listings.erase(listings.begin());
    found = listings.emplace(columns_, make_listing()).first;
  }
  pins_ = found->second.pins;
  const size_t count = std::min(found->second.runs.size(), out.size());
  std::copy_n(found->second.runs.begin(), count, out.begin());
  return count;
}

void Cache::View::take_over_from(const View& earlier) {
  const std::lock_guard lock(cache_.mutex_);
  if (earlier.table_ != table_) return;
  newest_serial_ = earlier.newest_serial_;
  for (const std::shared_ptr<const Range>& pin : earlier.pins_.ranges) {
    if (!pin) continue;
    const auto now = table_->ranges.find(pin->rows->first);
    if (earlier.columns_ == columns_) {
      pins_.add(pin);
    } else if (now != table_->ranges.end() && now->second.rows == pin->rows &&
               now->second.widenings == pin->widenings && has_every_column(now->second)) {
      const auto range = std::make_shared<Range>(in_program_order(now->second));
      range->overlay = pin->overlay;
      pins_.add(range);
    }
  }
}

std::vector<Range> Cache::View::serve(uint32_t first, uint32_t count, uint64_t lsn, bool follows,
                                      const BlockSet& blocks) {
  std::unique_lock lock(cache_.mutex_);
  last_served_ = Clock::now();
  const auto place_after = [&](uint32_t block) {
    return std::ranges::upper_bound(pins_.firsts, block) - pins_.firsts.begin();
  };
  const std::vector pinned(pins_.ranges.begin() + std::max<ptrdiff_t>(place_after(first) - 1, 0),
                           pins_.ranges.begin() + place_after(first + count - 1));
  lock.unlock();

  std::vector<Range> ranges;
  ranges.reserve(pinned.size());
  uint32_t served = 0;
  for (const std::shared_ptr<const Range>& range : pinned) {
    if (!range) continue;
    const RangeRows& rows = *range->rows;
    if (rows.lsn != lsn && !(follows && range->lineage.tracking != 0) && !scan_.test.omits(Omission::kCacheLsnCheck))
      continue;
    const auto in_chunk = [&](uint32_t block) { return std::clamp(rows.first + block, first, first + count) - first; };
    const uint32_t before = served;
    for (const BlockRun run : rows.held) served += blocks.count(in_chunk(run.begin), in_chunk(run.end));
    if (served > before) ranges.push_back(*range);
  }
  if (served != blocks.count(0, count)) return {};
  lock.lock();
  for (const uint32_t column : columns_) table_->columns[column].hits += served;
  return ranges;
}

std::optional<Range> Cache::View::find(uint32_t block) const {
  const std::lock_guard lock(cache_.mutex_);
  auto range = table_->ranges.upper_bound(block);
  if (range == table_->ranges.begin()) return std::nullopt;
  const RangeRows& rows = *(--range)->second.rows;
  if (rows.serial > newest_serial_ || block - rows.first >= rows.count) return std::nullopt;
  return in_program_order(range->second);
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

// And the rest would cost little to decode again.
bool Cache::View::lacks_most(const Range& range) const {
  size_t held = 0;
  for (const uint32_t i : std::span(columns_).first(columns_.size() - 1)) {
    if ((i >= range.entries.size() || !range.entries[i]) && !documents_for(range, i)) continue;
    const Form form = table_->columns[i].key.form;
    if (form != Form::kInteger && form != Form::kDecimal) return false;
    ++held;
  }
  return 2 * held < columns_.size();
}

bool Cache::View::expects_whole_fill(uint32_t first, size_t page_bytes, uint64_t lsn, const FillTerms& terms) {
  const std::lock_guard lock(cache_.mutex_);
  if (table_->forgotten || full_ || (!has_inserted_ && !cache_.budget_.has_room(page_bytes))) return false;
  if (terms.lineage.tracking == 0 && !has_settled(first, lsn)) return false;
  const auto found = table_->ranges.find(first);
  if (found == table_->ranges.end()) return true;
  const Range& there = found->second;
  const bool is_same = there.widenings == 0 && there.rows->is_quiet && there.rows->lsn == lsn;
  return is_same ? lacks_most(there) : terms.renews != 0;
}

std::optional<std::pair<Range, Cache::Origin>> Cache::View::admit(RangeRows& rows, const FillTerms& terms) {
  const std::lock_guard lock(cache_.mutex_);
  const bool is_followed = terms.lineage.tracking != 0;
  if (table_->forgotten || (!is_followed && !has_settled(rows.first, rows.lsn)) || full_) return std::nullopt;
  newest_serial_ = rows.serial = ++cache_.serials_;
  rows.is_quiet = (terms.is_unsettled == 0 && rows.lsn != 0) || scan_.test.omits(Omission::kQuietFills);
  const auto found = table_->ranges.find(rows.first);
  const Range* there = found != table_->ranges.end() ? &found->second : nullptr;
  if (there != nullptr && (there->widenings > 0 || !there->rows->same_rows(rows))) {
    // A snapshot that is older than the range would leave blanks in rows that are still there.
    if (is_followed && there->lineage.tracking == terms.lineage.tracking &&
        terms.lineage.version < there->lineage.filled_at && !scan_.test.omits(Omission::kLaterPages))
      return std::nullopt;
    if (is_followed && can_widen(*there, rows, terms)) return std::pair(in_program_order(*there), Origin::kLaterPages);
    there = nullptr;
  }
  Range range = in_program_order(there != nullptr ? *there : Range{});
  range.lineage = terms.lineage;
  range.overlay = nullptr;
  return std::pair(std::move(range), Origin::kPages);
}

// Null if the range is out of date.
Range* Cache::View::place_for(const Range& range, Origin origin) {
  const RangeRows& rows = *range.rows;
  if (origin >= Origin::kLaterPages) {
    const auto found = table_->ranges.find(rows.first);
    if (found == table_->ranges.end() || found->second.rows != range.rows) return nullptr;
    if (origin == Origin::kLaterPages && found->second.lineage.tracking != range.lineage.tracking) return nullptr;
    found->second.widenings += origin == Origin::kLaterPages;
    table_->listings.clear();
    return &found->second;
  }
  const auto history = table_->history.find(rows.first - rows.first % scan_.map_page_blocks);
  if (range.lineage.tracking == 0 && (history == table_->history.end() || history->second.lsn != rows.lsn))
    return nullptr;

  auto other = table_->ranges.upper_bound(rows.first);
  if (other != table_->ranges.begin()) --other;
  while (other != table_->ranges.end() && other->first < rows.first + rows.count) {
    const RangeRows& theirs = *other->second.rows;
    const bool is_same = other->second.widenings == 0 && theirs.same_rows(rows);
    other = theirs.first + theirs.count > rows.first && !is_same ? cache_.erase(*table_, other) : std::next(other);
  }
  Range& kept = table_->ranges[rows.first];
  if (!kept.rows) {
    kept.rows = range.rows;
    kept.entries.resize(1);
    cache_.set_entry(*table_, kept, 0, range.places);
  }
  if (range.lineage.tracking != 0) {
    kept.lineage = range.lineage;
    table_->set_overlay(kept, nullptr);
  }
  return &kept;
}

void Cache::View::insert(const Range& range, Origin origin) {
  const std::lock_guard lock(cache_.mutex_);
  Range* place = table_->forgotten ? nullptr : place_for(range, origin);
  if (place == nullptr) return;
  has_inserted_ = true;
  Range& kept = *place;
  kept.entries.resize(table_->columns.size());
  for (uint32_t i = 0; i < range.entries.size(); ++i) {
    const uint32_t column = columns_[i];
    const Entry& entry = range.entries[i];
    if (!entry || (kept.entries[column] && (entry->is_expandable || !kept.entries[column]->is_expandable))) continue;
    cache_.set_entry(*table_, kept, column, entry);
    // Paths that lack what these documents have will be made again.
    for (uint32_t path = 1; !entry->is_expandable && path < kept.entries.size(); ++path) {
      if (table_->columns[path].documents == column && kept.entries[path] && kept.entries[path]->is_expandable)
        cache_.set_entry(*table_, kept, path, nullptr);
    }
  }
}

}  // namespace millrace::engine
