#include "engine/exec/groups.h"

namespace millrace::engine {

bool Groups::use(Lane& lane, const std::function<uint64_t(const kernels::GroupTableView&)>& add) {
  std::unique_lock lock(mutex_);
  if (tables_.empty() || tables_.back().retired) {
    // The chunks in flight may each retire a table before any backend hears of it.
    uint64_t waiting = 0;
    for (const Entry& entry : tables_) waiting += entry.table->size();
    is_holding_ &= waiting <= limit_ / 2 && tables_.size() < kernels::kMaxHeldTables;
    if (waiting > std::max<uint64_t>(limit_, 64 << 20)) return false;
    std::unique_ptr<GroupTable> table;
    for (uint64_t limit = limit_ / 2; !table && limit >= 1 << 12; limit /= 4) {
      table = GroupTable::make(shape_, next_size_, limit, lane, budget_);
    }
    is_holding_ &= table != nullptr;
    if (!table) return false;
    next_size_ = std::min<uint64_t>(next_size_ * 8, uint64_t{1} << 32);
    tables_.push_back({std::move(table), 0, false});
  }
  Entry& entry = tables_.back();
  ++entry.users;
  lock.unlock();
  const uint64_t needed = add(entry.table->view());
  lock.lock();
  --entry.users;
  entry.retired |= needed > 0;
  next_size_ = std::max(next_size_, 4 * needed);
  return true;
}

void Groups::retire_current() {
  const std::lock_guard lock(mutex_);
  if (!tables_.empty()) tables_.back().retired = true;
}

std::list<Groups::Entry>::iterator Groups::find_drainable() {
  return std::ranges::find_if(tables_, [](const Entry& entry) { return entry.retired && entry.users == 0; });
}

bool Groups::needs_draining() {
  const std::lock_guard lock(mutex_);
  return !is_holding_ && find_drainable() != tables_.end();
}

size_t Groups::table_count() {
  const std::lock_guard lock(mutex_);
  return tables_.size();
}

std::vector<std::shared_ptr<const GroupTable>> Groups::held_tables() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<const GroupTable>> held;
  for (const Entry& entry : tables_) {
    if (!is_holding_ || !entry.retired || entry.users > 0) return {};
    held.push_back(entry.table);
  }
  return held;
}

uint32_t Groups::drain(Lane& lane, std::span<uint8_t> out) {
  const std::lock_guard one_reader(draining_);
  std::unique_lock lock(mutex_);
  is_holding_ = false;
  for (auto entry = find_drainable(); entry != tables_.end(); entry = find_drainable()) {
    lock.unlock();
    const uint32_t count = entry->table->read(shape_, lane, out);
    if (count > 0) return count;
    lock.lock();
    tables_.erase(entry);
  }
  return 0;
}

}  // namespace millrace::engine
