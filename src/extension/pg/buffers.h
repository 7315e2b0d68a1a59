// Finding and reading a table's blocks in shared_buffers, on every version.
#pragma once

#include "extension/pg/compat.h"

namespace millrace::compat {

// Looks for one table's blocks in shared_buffers. A block that it does not find was absent at some moment of the call.
class BufferFinder {
 public:
  explicit BufferFinder(TableId table) : table_(table) {}

  Buffer find(BlockNumber block);
  bool has(BlockNumber block) { return find(block) != InvalidBuffer; }

 private:
  TableId table_;
  Buffer last_ = InvalidBuffer;
};

// Calls visit(buffer, context) for each block first + i with i in the set, pinned and in order, reading ahead.
// A strategy is one for bulk reads.
void read_blocks(Relation relation, BufferAccessStrategy strategy, BlockNumber first, const BlockSet& blocks,
                 uint32_t count, void (*visit)(Buffer, void*), void* context);

}  // namespace millrace::compat
