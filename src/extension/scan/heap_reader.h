// Rows that PostgreSQL evaluates itself: those handed back, and whole blocks that the engine did not do. Between
// rows it holds no pin.
#pragma once

#include "extension/scan/router.h"

namespace millrace {

class HeapReader {
 public:
  // Rows go to a virtual slot of the table's row type, of which only the first `attributes` are filled.
  HeapReader(RoutedTable table, TupleTableSlot* slot, int attributes);

  bool fetch(BlockNumber block, OffsetNumber line);
  void begin_blocks(BlockNumber first, uint32_t count);
  bool next_of_blocks();
  // Claims whatever blocks nobody has.
  bool next_unclaimed();

 private:
  static constexpr uint32_t kBatchBlocks = 32;

  void store(HeapTuple tuple, bool owned);

  RoutedTable table_;
  HostRoute route_;
  MemoryContext memory_;
  TupleTableSlot* slot_;
  TupleTableSlot* heap_slot_;
  int attributes_;

  uint8_t* pages_ = nullptr;
  BlockNumber batch_first_ = 0;
  BlockNumber batch_end_ = 0;
  BlockNumber block_ = 0;
  BlockNumber end_ = 0;
  OffsetNumber line_ = 0;
  HeapTupleData tuple_{};
};

}  // namespace millrace
