#include "engine/cache/patcher.h"

#include <cstring>

#include "engine/program/validate.h"

namespace millrace::engine {
namespace {

// Reads what a backend may still be writing, and so each byte once.
class Message {
 public:
  explicit Message(std::span<const uint8_t> bytes) : rest_(bytes) {}

  std::span<const uint8_t> take(size_t size) {
    expect(round_up(size, 8) <= rest_.size(), "size of a patch");
    return std::exchange(rest_, rest_.subspan(round_up(size, 8))).first(size);
  }

  template <class T>
  T take() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

 private:
  std::span<const uint8_t> rest_;
};

struct Changes {
  std::vector<PatchedRow> rows;
  std::vector<uint8_t> tuples;
};

Changes read_changes(Message& message, uint64_t count, uint32_t block_size) {
  Changes changes;
  for (; count > 0; --count) {
    const auto row = message.take<PatchedRow>();
    expect(changes.rows.empty() || changes.rows.back().place < row.place, "order of a patch");
    expect(row.size == 0 || (row.size >= kernels::kLeastTupleBytes && row.size <= block_size), "tuple of a patch");
    const std::span tuple = message.take(row.size);
    changes.rows.push_back(row);
    changes.tuples.insert(changes.tuples.end(), tuple.begin(), tuple.end());
    changes.tuples.resize(round_up(changes.tuples.size(), 8));
  }
  return changes;
}

class Patcher {
 public:
  Patcher(Cache& cache, const Range& range, uint32_t block_size, Lane& lane)
      : cache_(cache),
        rows_(*range.rows),
        lines_(range.device_lines()),
        tier_(tier_of(range.places->memory)),
        positions_(positions_per_block(block_size)),
        lane_(lane) {
    if (!range.overlay) {
      made_->gaps = find_gaps();
      return;
    }
    const Overlay& old = *range.overlay;
    *made_ = {old.gaps, old.dead, old.loose, old.heaps, old.heap_bytes, old.spare, {}};
    made_->is_on_device = old.is_on_device;
  }

  // Null if the cache has no room. The lane must finish before it is used or freed.
  std::shared_ptr<const Overlay> apply(const Changes& changes) {
    if (!make_room(changes.tuples.size())) return nullptr;
    const std::span tuples = made_->spare.first(changes.tuples.size());
    made_->spare = made_->spare.subspan(tuples.size());
    merge(changes.rows, tuples.data());

    Layout layout;
    const auto dead = layout.add<uint32_t>(rows_.first_rows.back() / 32 + 1);
    const auto loose = layout.add<kernels::LooseRow>(made_->loose.size());
    made_->memory = allocate(layout.size());
    if (!made_->memory) return nullptr;
    std::vector<uint8_t> image(layout.size());
    for (const uint32_t row : made_->dead) dead.in(image.data())[row / 32] |= 1U << row % 32;
    std::ranges::copy(made_->loose, loose.in(image.data()));
    made_->device_dead = dead.in(made_->memory.get());
    made_->device_loose = loose.in(made_->memory.get());
    if (!tuples.empty()) lane_.upload(tuples.data(), changes.tuples.data(), tuples.size());
    lane_.upload(made_->memory.get(), image.data(), image.size());
    return made_;
  }

 private:
  std::shared_ptr<const std::vector<uint32_t>> find_gaps() {
    std::vector<uint16_t> lines(rows_.first_rows.back());
    if (!lines.empty()) lane_.download(lines.data(), lines_, std::span(lines).size_bytes());
    lane_.finish();
    std::vector<uint32_t> gaps;
    for (uint32_t block = 0; block < rows_.count; ++block) {
      for (uint32_t row = rows_.first_rows[block], line = 0; row < rows_.first_rows[block + 1]; ++row, ++line) {
        for (; line < std::min<uint32_t>(lines[row], positions_); ++line) gaps.push_back(block * positions_ + line);
      }
    }
    return std::make_shared<const std::vector<uint32_t>>(std::move(gaps));
  }

  std::optional<uint32_t> row_at(uint32_t place) const {
    const std::vector<uint32_t>& gaps = *made_->gaps;
    const uint32_t block = place / positions_;
    const auto next_gap = std::ranges::lower_bound(gaps, place);
    const auto earlier_gaps = static_cast<uint32_t>(next_gap - std::ranges::lower_bound(gaps, block * positions_));
    const uint32_t row = rows_.first_rows[block] + place % positions_ - earlier_gaps;
    if ((next_gap != gaps.end() && *next_gap == place) || row >= rows_.first_rows[block + 1]) return std::nullopt;
    return row;
  }

  Memory allocate(size_t size) {
    Memory memory = cache_.allocate_for_patch(size, tier_);
    made_->is_on_device |= memory && tier_of(memory) == Tier::kDevice;
    return memory;
  }

  // Each heap is as large as all before it.
  bool make_room(size_t size) {
    constexpr size_t kLeastHeap = 4096;
    if (size <= made_->spare.size()) return true;
    size = std::max({size, kLeastHeap, made_->heap_bytes});
    Memory heap = allocate(size);
    if (!heap) return false;
    made_->spare = {heap.get(), size};
    made_->heap_bytes += size;
    made_->heaps.emplace_back(std::move(heap));
    return true;
  }

  void merge(std::span<const PatchedRow> changes, const uint8_t* tuples) {
    std::vector<uint32_t>& dead = made_->dead;
    const auto known = static_cast<ptrdiff_t>(dead.size());
    const std::vector<kernels::LooseRow> old = std::exchange(made_->loose, {});
    std::vector<kernels::LooseRow>& loose = made_->loose;
    loose.reserve(old.size() + changes.size());
    auto next = old.begin();
    for (const auto [place, size] : changes) {
      expect(place / positions_ < rows_.count, "place of a patch");
      for (; next != old.end() && next->place <= place; ++next) {
        if (next->place < place) loose.push_back(*next);
      }
      if (const std::optional<uint32_t> row = row_at(place)) dead.push_back(*row);
      if (size > 0 && rows_.holds(place / positions_)) loose.push_back({bytes_word(tuples, size), place});
      tuples += round_up(size, 8);
    }
    loose.insert(loose.end(), next, old.end());
    std::ranges::inplace_merge(dead, dead.begin() + known);
    dead.erase(std::ranges::unique(dead).begin(), dead.end());
  }

  Cache& cache_;
  const RangeRows& rows_;
  const uint16_t* lines_;
  Tier tier_;
  uint32_t positions_;
  Lane& lane_;
  std::shared_ptr<Overlay> made_ = std::make_shared<Overlay>();
};

// A loose row costs about ten times what a row of the columns does, and old versions of one take room.
int32_t room_in(const Range& range, uint32_t block_size) {
  constexpr size_t kShare = 32;
  constexpr size_t kFewRows = 64;
  const auto most = static_cast<int32_t>(range.rows->first_rows.back() / kShare + kFewRows);
  const Overlay* overlay = range.overlay.get();
  if (overlay == nullptr) return most;
  if (overlay->heap_bytes > (range.rows->count + kFewRows) * block_size / (kShare / 4)) return -1;
  return most - static_cast<int32_t>(overlay->dead.size() + overlay->loose.size());
}

}  // namespace

uint32_t note_ranges(Cache& cache, TableId table, uint32_t block_size, std::span<RangeNote> out) {
  uint32_t count = 0;
  cache.each_range(table, [&](const Range& range) {
    const RangeRows& rows = *range.rows;
    if (count < out.size())
      out[count++] = {rows.serial, range.lineage, rows.first, rows.count, room_in(range, block_size)};
  });
  return count;
}

void patch_ranges(Cache& cache, const Control& control, uint64_t count, uint32_t block_size, Lane& lane) {
  const TableId table = control.scan.table;
  // Two patches of one overlay would write to the same spare room.
  const std::lock_guard lock(cache.patching());
  Message message(control.data);
  std::vector<Cache::Patched> results;
  try {
    for (; count > 0; --count) {
      const auto patch = message.take<RangePatch>();
      expect(results.empty() || results.back().patch.first < patch.first, "order of patches");
      const Changes changes = read_changes(message, patch.rows, block_size);
      const std::optional<Range> range = cache.range_for(table, patch);
      if (!range) continue;
      results.push_back({patch, range->overlay, patch.version == 0});
      if (changes.rows.empty()) continue;
      results.back().overlay = Patcher(cache, *range, block_size, lane).apply(changes);
      results.back().is_lost = !results.back().overlay;
    }
  } catch (...) {
    lane.abort();
    throw;
  }
  lane.finish();
  cache.publish(table, results);
}

}  // namespace millrace::engine
