// The inner side of a join: rows are gathered in host memory, then indexed and moved to the device.
#pragma once

#include <mutex>
#include <vector>

#include "engine/memory.h"
#include "kernels/join_table.h"

namespace millrace::engine {

class JoinTable {
 public:
  // `allowance` is what the join tables of the job may still take together.
  JoinTable(const JoinTableShape& shape, Budget& budget, std::atomic<int64_t>& allowance)
      : shape_(shape), budget_(budget), allowance_(allowance) {}

  const JoinTableShape& shape() const { return shape_; }

  // Adds `count` rows, the ith at row(i) unless that is null, whose offsets refer to `bytes`. Both functions return
  // false if the table has outgrown its memory or has a key that the device cannot hold.
  bool append(size_t count, const std::function<const Word*(size_t)>& row, std::span<const uint8_t> bytes);
  bool seal(Lane& lane);

  // Throws BadRequest before seal() has succeeded.
  const kernels::JoinTableView& view() const;

 private:
  bool append_row(const Word* row, std::span<const uint8_t> bytes);
  void rebase_rows(const void* from, const void* to);
  void index(std::vector<uint32_t>& slots, std::vector<uint32_t>& duplicates);
  bool give_up();

  const JoinTableShape shape_;
  Budget& budget_;
  std::atomic<int64_t>& allowance_;

  std::mutex mutex_;
  std::vector<Word> rows_;
  std::vector<uint8_t> heap_;
  std::vector<Reservation> reservations_;
  bool failed_ = false;
  std::atomic<bool> sealed_ = false;

  Memory memory_;
  kernels::JoinTableView view_{};
};

}  // namespace millrace::engine
