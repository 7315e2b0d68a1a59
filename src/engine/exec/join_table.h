// The inner side of a join: its rows gather on the device in parts, and are then put side by side and indexed there.
#pragma once

#include <mutex>
#include <vector>

#include "engine/runtime/workers.h"
#include "kernels/join_build.h"

namespace millrace::engine {

class JoinTable {
 public:
  // Rows in the device's memory. Their Bytes are offsets, and `heap` holds what lies from offset `heap_start` on.
  struct DeviceRows {
    uint32_t count;
    const Word* first;
    uint32_t stride;
    const uint32_t* marks;  // as in kernels::AdoptRows
    std::span<const uint8_t> heap;
    size_t heap_start;
  };

  // `allowance` is what the join tables of the job may still take together.
  JoinTable(const JoinTableShape& shape, Budget& budget, std::atomic<int64_t>& allowance)
      : shape_(shape), budget_(budget), allowance_(allowance) {}

  const JoinTableShape& shape() const { return shape_; }

  // Memory for rows on their way here; null if the table could not take that many.
  Memory borrow(size_t size);

  // These three return false if the table has outgrown its memory or has a key that the device cannot hold.
  bool adopt(Lane& lane, const DeviceRows& rows);
  // Rows from the start of a backend's buffer, whose offsets refer to that buffer.
  bool append(Worker& worker, uint32_t count, std::span<const uint8_t> buffer);
  bool seal(Lane& lane);

  // Throws BadRequest before seal() has succeeded.
  const kernels::JoinTableView& view() const;
  uint64_t row_count() const { return count_; }

 private:
  struct Part {
    Memory memory;
    const Word* rows;
    uint32_t count;
  };

  size_t bytes_of_rows(uint64_t count) const { return count * shape_.row.count * sizeof(Word); }
  void choose_buckets();
  bool join_parts(Lane& lane);
  bool give_up();

  const JoinTableShape shape_;
  Budget& budget_;
  std::atomic<int64_t>& allowance_;

  std::mutex mutex_;
  std::vector<Part> parts_;
  std::vector<Memory> heaps_;
  uint64_t count_ = 0;
  kernels::Extremes first_key_{};
  bool failed_ = false;
  std::atomic<bool> sealed_ = false;

  Memory index_;
  kernels::JoinTableView view_{};
};

}  // namespace millrace::engine
