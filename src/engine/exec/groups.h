// The partial groups of a job. A table that fills is retired whole and a larger one takes its place; what is
// retired waits for a backend to drain it. A job that will be sieved *holds* its tables instead, while they fit.
#pragma once

#include <list>
#include <mutex>

#include "engine/exec/group_table.h"

namespace millrace::engine {

class Groups {
 public:
  Groups(const GroupShape& shape, const JobRequest& job, Budget& budget)
      : shape_(shape),
        limit_(job.memory),
        next_size_(std::min<uint64_t>(job.expected_groups, 1 << 22) * 3 / 2 + 64),
        budget_(budget),
        is_holding_(job.holds_groups != 0) {}

  const GroupShape& shape() const { return shape_; }
  uint64_t limit() const { return limit_; }

  // Calls add(table), which returns 0, or if the table is full a guess at the groups that it would have needed. False,
  // with no call, if no table can be had.
  bool use(Lane& lane, const std::function<uint64_t(const kernels::GroupTableView&)>& add);

  void retire_current();
  bool needs_draining();
  size_t table_count();
  // All of the job's tables, once no kernel can add to them. None if they have not been held.
  std::vector<std::shared_ptr<const GroupTable>> held_tables();

  // As GroupTable::read, over the retired tables.
  uint32_t drain(Lane& lane, std::span<uint8_t> out);

 private:
  struct Entry {
    std::shared_ptr<GroupTable> table;
    uint32_t users;
    bool retired;
  };

  std::list<Entry>::iterator find_drainable();

  const GroupShape shape_;
  const uint64_t limit_;
  uint64_t next_size_;
  Budget& budget_;

  std::mutex mutex_;
  bool is_holding_;
  std::list<Entry> tables_;  // only the last may be in service
  std::mutex draining_;
};

}  // namespace millrace::engine
