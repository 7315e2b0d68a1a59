// MillraceSource: a table of a pipeline. The pipeline scans it in the engine, and the node itself gives the fallback
// what the engine did not finish.
#pragma once

#include "extension/compiler/compiler.h"
#include "extension/executor/leaf.h"

extern "C" {
#include "utils/tuplestore.h"
}

namespace millrace {

// What the engine left, of all of a pipeline's sources in their order.
class Leftovers {
 public:
  // Whole blocks if `line` is 0. Otherwise rows of one block: bit i stands for line + i.
  struct Piece {
    BlockNumber block;
    OffsetNumber line;
    uint64_t blocks_or_bits;
  };

  // Allocates in the current memory context.
  void add(Piece piece);
  Piece take();
  void end();

 private:
  Tuplestorestate* store_ = nullptr;
  TupleTableSlot* slot_ = nullptr;
};

// The blocks that a pipeline's sources may scan together, before the engine is called.
struct HeadStart {
  BlockNumber blocks;
  bool was_too_short = false;
};

struct Source {
  Leaf leaf;
  const Scope* top;  // the chain of scopes from the fallback's top down to this node

  // While this is set, an attempt to read the source only adds it there. That is how a pipeline learns which of its
  // sources survive run-time pruning and one-time filters.
  Vec<Source*>* roll;

  // The rest belongs to the pipeline's execution.
  Leftovers* leftovers;  // null outside one
  uint64_t pieces_left;
  Leftovers::Piece rows;  // those of the last piece that are still to come
  HeadStart* head_start;  // null once that is over

  static Source& of(void* node) { return *static_cast<Source*>(node); }
  bool has_work_left() { return pieces_left > 0 || leaf.claims().any_left(); }
};

}  // namespace millrace
