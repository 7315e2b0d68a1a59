// One table of partial groups on the device, and the reading out of it once no kernel adds to it.
#pragma once

#include <optional>
#include <vector>

#include "engine/runtime/memory.h"
#include "kernels/group_table.h"

namespace millrace::engine {

class GroupTable {
 public:
  // Room for about `groups` groups, in at most about `limit` bytes. Null if the budget has no room.
  static std::unique_ptr<GroupTable> make(const GroupShape& shape, uint64_t groups, uint64_t limit, Lane& lane,
                                          Budget& budget);

  const kernels::GroupTableView& view() const { return view_; }
  size_t size() const { return memory_.get_deleter().size; }

  kernels::GroupCounters used(const GroupShape& shape, Lane& lane) const;

  // Writes the next partial groups to `out`, rows from its start and their bytes from its end, and returns how
  // many; 0 once all have been read.
  uint32_t read(const GroupShape& shape, Lane& lane, std::span<uint8_t> out);

 private:
  void begin_reading(const GroupShape& shape, Lane& lane);
  void download_slice(const GroupShape& shape, Lane& lane);
  void fold_stripes(const GroupShape& shape, uint32_t group, Word* out) const;

  Memory memory_;
  kernels::GroupTableView view_{};

  std::optional<uint32_t> groups_;  // set by begin_reading()
  uint32_t next_ = 0;
  // The host has the whole arena, and the keys and states of a slice of the groups.
  uint32_t slice_begin_ = 0;
  uint32_t slice_end_ = 0;
  size_t slice_stripe_stride_ = 0;
  std::vector<Word> keys_;
  std::vector<Word> states_;
  std::vector<uint8_t> arena_;
};

}  // namespace millrace::engine
