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
  Leftovers();
  // Line 0 stands for the whole block.
  void add(BlockNumber block, OffsetNumber line);
  std::pair<BlockNumber, OffsetNumber> take();
  void end() { tuplestore_end(store_); }

 private:
  Tuplestorestate* store_;
  TupleTableSlot* slot_;
};

struct Source {
  Leaf leaf;
  const Scope* top;  // the chain of scopes from the fallback's top down to this node

  // While this is set, an attempt to read the source only adds it there. That is how a pipeline learns which of its
  // sources survive run-time pruning and one-time filters.
  Vec<Source*>* roll;

  RoutedTable table;
  Leftovers* leftovers;
  uint64_t leftover_count;
  MemoryContext memory;  // of the pipeline's execution
  HeapReader* reader;

  static Source& of(void* node) { return *static_cast<Source*>(node); }
  bool has_work_left() const { return leftover_count > 0 || table.claims->any_left(); }
};

}  // namespace millrace
