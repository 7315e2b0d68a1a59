// The blocks that a table's BRIN indexes do not rule out for a program.
#pragma once

#include "extension/pg/pool.h"

extern "C" {
#include "utils/snapshot.h"
}

namespace millrace {

// A comparison of a column with a constant that every row must pass, before anything else is evaluated for it.
struct Bound {
  AttrNumber attribute;
  Oid type;
  Op comparison;
  Word value;
};

Vec<Bound> bounds_of(const Program& program);

class WantedBlocks {
 public:
  // Allocates in the current memory context.
  WantedBlocks(Relation table, Snapshot snapshot, std::span<const Bound> bounds, BlockNumber block_count);

  bool are_all() const { return runs_.size() == 1 && runs_[0].begin == 0 && runs_[0].end == block_count_; }
  // The table's block count if there is none.
  BlockNumber first_from(BlockNumber block) const;
  // Where the first wanted blocks from that one on end.
  BlockNumber end_of_stretch(BlockNumber block) const;

 private:
  const BlockRun* run_from(BlockNumber block) const;

  BlockNumber block_count_;
  Vec<BlockRun> runs_;
};

}  // namespace millrace
