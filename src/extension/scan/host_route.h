// Step 5 of the protocol: pages through the buffer manager, with the checks that a sequential scan makes.
#pragma once

#include "extension/pg/compat.h"

extern "C" {
#include "utils/snapshot.h"
}

namespace millrace {

class HostRoute {
 public:
  HostRoute(Relation relation, Snapshot snapshot, BlockNumber block_count);

  // Copies the blocks first + i with i in the set side by side to `to`, each with only its visible tuples left, and
  // returns how many those are. Takes out of `whole` each block that the snapshot had a say in.
  uint64_t copy(BlockNumber first, const BlockSet& blocks, uint32_t count, uint8_t* to, BlockSet* whole) const;

 private:
  // How many tuples are visible, and whether they would be to anyone.
  std::pair<uint32_t, bool> copy_page(Buffer buffer, uint8_t* to) const;

  Relation relation_;
  Snapshot snapshot_;
  BufferAccessStrategy strategy_;
};

}  // namespace millrace
