// Rows that PostgreSQL evaluates itself: those handed back, and whole blocks that the engine does not do. The blocks
// go through PostgreSQL's own heap scan, and so at its speed.
#pragma once

#include "extension/pg/pool.h"
#include "extension/stats/counters.h"

extern "C" {
#include "access/heapam.h"
}

namespace millrace {

class HeapReader {
 public:
  // It lives in the query's memory, and serves every execution of its node.
  HeapReader(Relation relation, EState* query, Counters& counters);

  // Makes ready for a new execution, and gives the table's size in blocks.
  BlockNumber restart();
  void begin_blocks(BlockNumber first, uint32_t count);

  // These two give null if there is no such row. A row lasts until the next call.
  TupleTableSlot* next_of_blocks() {
    if (state_ != State::kReading) return nullptr;
    if (heap_getnextslot(scan_, ForwardScanDirection, slot_)) return slot_;
    end_blocks(count_);
    return nullptr;
  }

  TupleTableSlot* fetch(BlockNumber block, OffsetNumber line);

  // Lets go of the last row, and forgets the blocks that are still to be read.
  void pause();
  // The blocks that have been read of those begun.
  uint32_t blocks_read() const;
  void end();

 private:
  enum class State : uint8_t { kUsed, kFresh, kReading };

  void end_blocks(uint32_t read);

  Relation relation_;
  EState* query_;
  Counters& counters_;
  TupleTableSlot* slot_;
  TableScanDesc scan_ = nullptr;
  State state_ = State::kUsed;
  BlockNumber first_ = 0;
  uint32_t count_ = 0;
  HeapTupleData fetched_{};
};

}  // namespace millrace
