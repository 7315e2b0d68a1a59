#include "extension/upkeep/patches.h"

#include "extension/executor/fill.h"
#include "extension/journal/journal.h"
#include "extension/pg/settings.h"
#include "protocol/board.h"

extern "C" {
#include "access/heapam.h"
#include "access/htup_details.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/snapmgr.h"
}

namespace millrace::journal {
namespace {

constexpr uint32_t kPositions = positions_per_block(BLCKSZ);

// The places of a range that entries name, in order. Nothing if they are too many for a patch.
std::optional<Vec<uint32_t>> places_in(const RangeNote& range, std::span<const Entry> entries) {
  constexpr uint32_t kMostPlaces = 8192;
  Vec<uint32_t> places;
  const auto from = std::ranges::lower_bound(entries, range.first, {}, &Entry::block);
  for (auto entry = from; entry != entries.end() && entry->block - range.first < range.count; ++entry) {
    if (entry->settled <= range.lineage.version) continue;
    const uint32_t start = (entry->block - range.first) * kPositions;
    const uint32_t first = std::max(start + entry->first_line - 1, places.empty() ? 0 : places.last() + 1);
    for (uint32_t place = first; place < start + std::min<uint32_t>(entry->last_line, MaxHeapTuplesPerPage); ++place)
      places.add(place);
    if (places.size() > kMostPlaces) return std::nullopt;
  }
  return places;
}

class PatchWriter {
 public:
  PatchWriter(Link& link, Relation relation)
      : link_(link), relation_(relation), blocks_(RelationGetNumberOfBlocks(relation)) {
    link.control().scan.table = compat::table_id(relation);
  }

  // False if its rows do not fit a message.
  bool add(const RangeNote& range, uint32_t version, std::span<const uint32_t> places) {
    Vec<uint8_t> patch;
    append(patch, RangePatch{range.serial, range.lineage, range.first, version, places.size()});
    for (const uint32_t place : places) {
      CHECK_FOR_INTERRUPTS();
      add_row(patch, range.first + place / kPositions, place);
      if (patch.size() > kControlBytes) return false;
    }
    if (used_ + patch.size() > kControlBytes) flush();
    std::ranges::copy(patch, link_.control().data + std::exchange(used_, used_ + patch.size()));
    ++count_;
    return true;
  }

  void flush() {
    if (count_ > 0) was_refused_ |= link_.call(Verb::kPatch, 0, std::exchange(count_, 0)).status != Status::kOk;
    used_ = 0;
  }

  bool was_refused() const { return was_refused_; }

 private:
  template <class T>
  static void append(Vec<uint8_t>& patch, const T& part) {
    std::memcpy(patch.extend(sizeof part), &part, sizeof part);
  }

  void add_row(Vec<uint8_t>& patch, BlockNumber block, uint32_t place) const {
    HeapTupleData tuple{};
    ItemPointerSet(&tuple.t_self, block, place % kPositions + 1);
    Buffer buffer = InvalidBuffer;
    const bool is_visible = block < blocks_ && heap_fetch(relation_, GetActiveSnapshot(), &tuple, &buffer, false);
    append(patch, PatchedRow{place, is_visible ? tuple.t_len : 0});
    if (!is_visible) return;
    std::memcpy(patch.extend(round_up(tuple.t_len, 8)), tuple.t_data, tuple.t_len);
    ReleaseBuffer(buffer);
  }

  Link& link_;
  Relation relation_;
  BlockNumber blocks_;
  size_t used_ = 0;
  uint64_t count_ = 0;
  bool was_refused_ = false;
};

// Those that the cache has for most of the table. A query that wants another adds it.
Bitmapset* cached_attributes(Link& link, TableId table) {
  Vec<CachedColumnInfo> columns;
  for (uint64_t seen = 0, count = 0; (count = link.call(Verb::kListCache, 0, seen).value) > 0; seen += count) {
    for (const CachedColumnInfo& column : std::span(as<const CachedColumnInfo>(link.control().data), count)) {
      if (column.table == table && column.is_path == 0) columns.add(column);
    }
  }
  std::ranges::sort(columns, std::ranges::greater(), &CachedColumnInfo::blocks);
  Bitmapset* attributes = nullptr;
  for (const CachedColumnInfo& column : std::span(columns).first(std::min(columns.size(), kMaxColumns / 2))) {
    if (column.attribute != kRowsAttribute && 2 * column.blocks >= columns[0].blocks)
      attributes = bms_add_member(attributes, static_cast<int>(column.attribute) + 1);
  }
  return attributes;
}

// The most worn come first. One that cannot be filled is given up, or it would hold the table's entries back for ever.
void renew(Link& link, Relation relation, Vec<RangeNote>& ranges, Duration& allowance) {
  std::ranges::sort(ranges, {}, &RangeNote::room);
  if (ranges.empty() || ranges[0].room >= 0 || allowance <= Duration::zero()) return;
  const Bitmapset* attributes = cached_attributes(link, compat::table_id(relation));
  for (const RangeNote& range : ranges) {
    if (range.room >= 0 || allowance <= Duration::zero()) return;
    const auto start = std::chrono::steady_clock::now();
    with_scratch_memory([&] { return renew_range(link, relation, attributes, range.first), true; });
    PatchWriter writer(link, relation);
    writer.add(range, 0, {});
    writer.flush();
    allowance -= std::chrono::steady_clock::now() - start;
  }
}

struct Task {
  uint64_t tracking;
  Epoch epoch;
  Vec<Entry> entries;
};

// Leaves only the ranges that the journal can bring up to date.
std::optional<Task> task_for(const Journal& journal, TableId id, const Moment& moment, Vec<RangeNote>& ranges) {
  const Tracked* table = journal.find(id);
  const std::optional<Epoch> epoch = journal.epochs.newest_covered_by(moment);
  if (table == nullptr || table->tracking == 0 || !epoch) return std::nullopt;
  const auto is_lost = [&](const RangeNote& range) {
    return range.lineage.tracking != table->tracking || range.lineage.version < table->entries.floor();
  };
  ranges.truncate(std::ranges::remove_if(ranges, is_lost).begin() - ranges.begin());
  uint32_t least = epoch->number;
  for (const RangeNote& range : ranges) least = std::min(least, range.lineage.version);
  Task task{table->tracking, *epoch, {}};
  table->entries.each_after(least, [&](const Entry& entry) {
    if (entry.settled <= epoch->number) task.entries.add(entry);
  });
  return task;
}

}  // namespace

void keep_up(Link& link, Relation relation, Duration& allowance) {
  const auto start = std::chrono::steady_clock::now();
  constexpr int32_t kWornOut = -16'384;
  const TableId id = link.control().scan.table = compat::table_id(relation);
  Vec<RangeNote> ranges;
  const uint64_t count = link.call(Verb::kListRanges).value;
  std::memcpy(ranges.extend(count), link.control().data, count * sizeof(RangeNote));
  const Moment moment = Moment::of(GetActiveSnapshot());
  std::optional<Task> task =
      with_journal(LW_SHARED, [&](const Journal& journal) { return task_for(journal, id, moment, ranges); });
  if (!task) return;
  write_for(moment, task->epoch, false);
  std::ranges::sort(task->entries, {}, [](const Entry& entry) { return std::pair(entry.block, entry.first_line); });

  uint32_t patched = task->epoch.number;
  PatchWriter writer(link, relation);
  for (RangeNote& range : ranges) {
    if (range.lineage.version >= task->epoch.number) continue;
    // A snapshot that is older than the fill's may see rows that older writers, who have no entries, had removed by
    // then.
    if (range.lineage.filled_at > task->epoch.number && !settings::test_orders().omits(Omission::kPatchWait)) {
      patched = std::min(patched, range.lineage.version);
      continue;
    }
    const bool is_patched = range.room > kWornOut && with_scratch_memory([&] {
                              const std::optional<Vec<uint32_t>> places = places_in(range, task->entries);
                              return places && writer.add(range, task->epoch.number, *places);
                            });
    if (is_patched) range.lineage.version = task->epoch.number;
    if (is_patched) continue;
    range.room = kWornOut;
    patched = std::min(patched, range.lineage.version);
  }
  writer.flush();
  with_journal(LW_EXCLUSIVE, [&](const Journal& journal) {
    Tracked* table = journal.find(id);
    if (table != nullptr && table->tracking == task->tracking && !writer.was_refused()) table->patched = patched;
  });
  // Until those that are worn out have been filled, each turn goes through their entries again.
  if (patched < task->epoch.number) allowance += 4 * (std::chrono::steady_clock::now() - start);
  renew(link, relation, ranges, allowance);
}

}  // namespace millrace::journal
