#include "extension/scan/heap_reader.h"

extern "C" {
#include "access/tableam.h"
#include "executor/tuptable.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"
}

namespace millrace {

HeapReader::HeapReader(Relation relation, EState* query, Counters& counters)
    : relation_(relation),
      query_(query),
      counters_(counters),
      slot_(table_slot_create(relation, &query->es_tupleTable)) {}

// A scan of a range of TIDs, unlike a sequential one, is not counted as a new scan each time that it is restarted.
BlockNumber HeapReader::restart() {
  pause();
  within(query_->es_query_cxt, [&] {
    constexpr uint32 kFlags = SO_TYPE_TIDRANGESCAN | SO_ALLOW_STRAT | SO_ALLOW_PAGEMODE;
    if (scan_ != nullptr) return table_rescan(scan_, nullptr);
    scan_ = heap_beginscan(relation_, query_->es_snapshot, 0, nullptr, nullptr, kFlags);
  });
  state_ = State::kFresh;
  return as<HeapScanDescData>(scan_)->rs_nblocks;
}

void HeapReader::begin_blocks(BlockNumber first, uint32_t count) {
  if (state_ != State::kFresh) restart();
  // The table cannot shrink under our lock, but its file can be damaged.
  const BlockNumber blocks = as<HeapScanDescData>(scan_)->rs_nblocks;
  if (count > blocks || first > blocks - count) {
    ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
            errmsg("relation \"%s\" has lost blocks during a scan", RelationGetRelationName(relation_)));
  }
  heap_setscanlimits(scan_, first_ = first, count_ = count);
  state_ = State::kReading;
}

void HeapReader::end_blocks(uint32_t read) {
  counters_.host_blocks += read;
  counters_.backend_blocks += read;
  state_ = State::kUsed;
}

// The slot keeps the buffer pinned, so the rows of one block cost one lookup.
TupleTableSlot* HeapReader::fetch(BlockNumber block, OffsetNumber line) {
  if (scan_ == nullptr) restart();
  Buffer buffer = as<BufferHeapTupleTableSlot>(slot_)->buffer;
  const bool is_pinned = BufferIsValid(buffer) && BufferGetBlockNumber(buffer) == block;
  if (!is_pinned)
    buffer = ReadBufferExtended(relation_, MAIN_FORKNUM, block, RBM_NORMAL, as<HeapScanDescData>(scan_)->rs_strategy);
  LockBuffer(buffer, BUFFER_LOCK_SHARE);
  Page page = BufferGetPage(buffer);
  bool found = line <= PageGetMaxOffsetNumber(page) && ItemIdIsNormal(PageGetItemId(page, line));
  if (found) {
    ItemId item = PageGetItemId(page, line);
    fetched_ = {
        ItemIdGetLength(item), {}, RelationGetRelid(relation_), as<HeapTupleHeaderData>(PageGetItem(page, item))};
    ItemPointerSet(&fetched_.t_self, block, line);
    found = HeapTupleSatisfiesVisibility(&fetched_, query_->es_snapshot, buffer);
  }
  LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
  if (found) ExecStoreBufferHeapTuple(&fetched_, slot_, buffer);
  if (!is_pinned) ReleaseBuffer(buffer);
  counters_.rechecked_rows += found;
  return found ? slot_ : nullptr;
}

void HeapReader::pause() {
  ExecClearTuple(slot_);
  if (state_ == State::kReading) end_blocks(blocks_read());
  state_ = State::kUsed;
}

uint32_t HeapReader::blocks_read() const {
  const BlockNumber current = state_ == State::kReading ? as<HeapScanDescData>(scan_)->rs_cblock : InvalidBlockNumber;
  return current == InvalidBlockNumber ? 0 : current - first_ + 1;
}

void HeapReader::end() {
  pause();
  if (scan_ != nullptr) table_endscan(std::exchange(scan_, nullptr));
}

}  // namespace millrace
