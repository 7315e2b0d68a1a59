// Where the cache's memory comes from: what gives way on the device, moves to the host, and comes back.
//
// An entry never changes, so its copy may take its place under any rule of validity.
#include "engine/cache/cache.h"

namespace millrace::engine {
namespace {

// Whether the range had it.
bool swap_entry(Range& range, const Entry& old, const Entry& copy) {
  bool had = false;
  for (const std::span entries :
       {std::span(range.entries), std::span(range.documents), std::span<Entry>(&range.places, 1)}) {
    had |= std::ranges::count(entries, old) > 0;
    std::ranges::replace(entries, old, copy);
  }
  return had;
}

}  // namespace

Entry copy_entry(const CacheEntry& entry, Memory to, Lane& lane) {
  const uint8_t* from = entry.memory.get();
  uint8_t* base = to.get();
  const auto copy =
      std::make_shared<CacheEntry>(CacheEntry{std::move(to), entry.view, entry.minimum, entry.maximum, entry.has_unfit,
                                              entry.has_null, entry.is_expandable, entry.addresses});
  if (entry.view.codes != nullptr) copy->view.codes = base + (entry.view.codes - from);
  if (entry.view.dictionary != nullptr) copy->view.dictionary = reinterpret_cast<const Word*>(base);
  const size_t words = entry.addresses * sizeof(Word);
  lane.launch(
      kernels::RebaseWords{entry.addresses, reinterpret_cast<const Word*>(from), reinterpret_cast<Word*>(base)});
  lane.copy(base + words, from + words, bytes_in(entry.memory) - words);
  return copy;
}

// Takes from the end of a table, so that what stays is a stable prefix. A table's rows go after its columns.
std::vector<Cache::Victim> Cache::choose_victims(Tier tier, size_t size, Clock::time_point unused_since,
                                                 bool spare_running) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Table> table;
  uint32_t column = 0;
  for (const auto& [id, candidate] : tables_) {
    for (uint32_t i = candidate->columns.size(); i-- > 0;) {
      ColumnUse& use = candidate->columns[i];
      if (use.bytes(tier) == 0 || use.last >= unused_since || (spare_running && use.scans > 0)) continue;
      std::tie(table, column, unused_since) = std::tuple(candidate, i, use.last);
    }
  }
  if (!table) return {};
  std::vector<Victim> victims;
  size_t bytes = 0;
  for (auto range = table->ranges.rbegin(); range != table->ranges.rend() && (bytes < size || victims.empty());
       ++range) {
    const std::vector<Entry>& entries = range->second.entries;
    if (column >= entries.size() || !entries[column] || tier_of(entries[column]->memory) != tier) continue;
    victims.push_back({table, range->first, column, entries[column], unused_since});
    bytes += bytes_in(entries[column]->memory);
  }
  return victims;
}

// Those with no copy are dropped, and a scan that has one of them pinned does without its range.
void Cache::replace(std::span<const Victim> victims) {
  const std::lock_guard lock(mutex_);
  for (const Victim& victim : victims) {
    Table& table = *victim.table;
    const uint32_t column = victim.column;
    const auto range = table.ranges.find(victim.first);
    if (range == table.ranges.end() || column >= range->second.entries.size() ||
        range->second.entries[column] != victim.entry)
      continue;
    table.each_pin(victim.first, [&](std::shared_ptr<const Range>& pin) {
      Range changed = *pin;
      if (swap_entry(changed, victim.entry, victim.copy))
        pin = victim.copy ? std::make_shared<Range>(std::move(changed)) : nullptr;
    });
    if (column == 0 && !victim.copy) {
      erase(table, range);
    } else {
      set_entry(table, range->second, column, victim.copy);
    }
  }
}

// On the host, only what has gone unused for still longer gives way to them, and a table's columns to its rows.
bool Cache::free_device(size_t size, Clock::time_point unused_since, bool spare_running) {
  // Pinning a gigabyte takes half a second, for which a query that needs the memory should not wait.
  const Clock::time_point deadline =
      spare_running ? Clock::time_point::max() : Clock::now() + std::chrono::milliseconds(50);
  const std::lock_guard one_mover(moving_);
  std::vector<Victim> victims = choose_victims(Tier::kDevice, size, unused_since, spare_running);
  for (Victim& victim : victims) {
    if (Clock::now() > deadline) break;
    const Clock::time_point older = victim.last_used + Clock::duration(victim.column == 0);
    if (Memory home = allocate_on_host(bytes_in(victim.entry->memory), older)) {
      victim.copy = copy_entry(*victim.entry, std::move(home), *mover_);
      mover_->finish();
    }
  }
  replace(victims);
  return !victims.empty();
}

// An overlay does not move, so it outlasts on the device the entries of a range that has gone to the host.
bool Cache::drop_an_overlay() {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, table] : tables_) {
    const auto range = std::ranges::find_if(
        table->ranges, [](const auto& item) { return item.second.overlay && item.second.overlay->is_on_device; });
    if (range == table->ranges.end()) continue;
    table->each_pin(range->first, [](std::shared_ptr<const Range>& pin) { pin.reset(); });
    erase(*table, range);
    return true;
  }
  return false;
}

bool Cache::give_way(size_t size) { return free_device(size, Clock::time_point::max(), false) || drop_an_overlay(); }

Memory Cache::allocate_on_device(size_t size, Clock::time_point unused_since) {
  Memory memory = budget_.allocate(size);
  while (!memory && free_device(size, unused_since, true)) memory = budget_.allocate(size);
  return memory;
}

Memory Cache::allocate_on_host(size_t size, Clock::time_point unused_since) {
  if (size > host_budget_.limit() || !mover_) return {};
  for (;;) {
    if (Memory memory = host_budget_.allocate(size)) return memory;
    const std::vector<Victim> victims = choose_victims(Tier::kHost, size, unused_since, true);
    if (victims.empty()) return {};
    replace(victims);
  }
}

// A patch keeps far more than it takes, so whatever is not being read gives way to it.
Memory Cache::allocate_for_patch(size_t size, Tier tier) {
  Memory memory = tier == Tier::kDevice ? allocate_on_device(size, Clock::time_point::max()) : Memory();
  return memory ? std::move(memory) : allocate_on_host(size, Clock::time_point::max());
}

Memory Cache::View::allocate(size_t size) {
  Memory memory = cache_.allocate_on_device(size, stale_before_);
  if (!memory) memory = cache_.allocate_on_host(size, stale_before_);
  if (!memory) full_ = true;
  return memory;
}

void Cache::View::promote(Range& range) {
  for (size_t i = 0; i < columns_.size() && !device_is_full_; ++i) {
    Entry& entry = i < range.entries.size() ? range.entries[i] : range.places;
    if (!entry || tier_of(entry->memory) == Tier::kDevice) continue;
    Memory home = cache_.allocate_on_device(bytes_in(entry->memory), stale_before_);
    if (!home) {
      device_is_full_ = true;
      return;
    }
    const std::lock_guard one_mover(cache_.moving_);
    const Victim moved{
        table_, range.rows->first, columns_[i], entry, {}, copy_entry(*entry, std::move(home), *cache_.mover_)};
    cache_.mover_->finish();
    cache_.replace({&moved, 1});
    entry = moved.copy;
  }
}

}  // namespace millrace::engine
