// Rows that stay on the device: the inner side of a join, or the result of a stage. They gather in parts, and are put
// side by side when they are sealed. After that they never change.
#pragma once

#include <mutex>

#include "engine/runtime/workers.h"
#include "kernels/join_build.h"

namespace millrace::engine {

// Whatever holds the memory that some rows, or their Bytes, lie in.
using Owners = std::vector<std::shared_ptr<const void>>;

class KeptRows {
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

  struct Slice {
    Word* first;
    uint32_t row_words;
    uint32_t count;
  };

  // The bytes that may still be taken, perhaps by several.
  using Allowance = std::shared_ptr<std::atomic<int64_t>>;

  // A row with a NULL among its first `key_count` columns is left out.
  KeptRows(const RowShape& shape, uint32_t key_count, Budget& budget, Allowance allowance)
      : shape_(shape), key_count_(key_count), budget_(budget), allowance_(std::move(allowance)) {}
  // Sealed rows that a kernel has written to the start of `memory`.
  KeptRows(const RowShape& shape, uint32_t count, Budget& budget, Memory memory, Owners owners);

  const RowShape& shape() const { return shape_; }
  void expect_shape(const RowShape& shape) const;
  uint64_t count() const { return count_; }
  int64_t room() const { return *allowance_; }

  // Memory for rows on their way here; null if that many could not be kept.
  Memory borrow(size_t size);

  // These three return false if the rows have outgrown their memory, or have a key that the device cannot hold.
  bool adopt(Lane& lane, const DeviceRows& rows);
  // Rows from the start of a backend's buffer, whose offsets refer to that buffer.
  bool append(Worker& worker, uint64_t count, std::span<const uint8_t> buffer);
  bool seal(Lane& lane);

  // Once they are sealed.
  Slice all() const { return {parts_.empty() ? nullptr : parts_[0].rows, shape_.count, static_cast<uint32_t>(count_)}; }

 private:
  struct Part {
    Memory memory;
    Word* rows;
    uint32_t count;
  };

  size_t bytes_of_rows(uint64_t count) const { return count * shape_.count * sizeof(Word); }
  bool join_parts(Lane& lane);
  bool give_up();

  const RowShape shape_;
  const uint32_t key_count_ = 0;
  Budget& budget_;
  const Allowance allowance_;

  std::mutex mutex_;
  std::vector<Part> parts_;
  Owners owners_;
  uint64_t count_ = 0;
  bool failed_ = false;
  bool sealed_ = false;
};

}  // namespace millrace::engine
