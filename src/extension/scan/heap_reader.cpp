#include "extension/scan/heap_reader.h"

extern "C" {
#include "access/heapam.h"
#include "access/htup_details.h"
#include "executor/tuptable.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"
}

namespace millrace {

// The slot has a copy of the descriptor, and so no reference that would outlast this object's memory.
HeapReader::HeapReader(RoutedTable table, TupleTableSlot* slot, int attributes)
    : table_(table),
      route_(table.relation, table.snapshot, table.claims->block_count),
      memory_(CurrentMemoryContext),
      slot_(slot),
      heap_slot_(
          MakeSingleTupleTableSlot(CreateTupleDescCopyConstr(RelationGetDescr(table.relation)), &TTSOpsHeapTuple)),
      attributes_(attributes) {}

void HeapReader::store(HeapTuple tuple, bool owned) {
  ExecClearTuple(slot_);
  ExecStoreHeapTuple(tuple, heap_slot_, owned);
  slot_getsomeattrs(heap_slot_, attributes_);
  std::copy_n(heap_slot_->tts_values, attributes_, slot_->tts_values);
  std::copy_n(heap_slot_->tts_isnull, attributes_, slot_->tts_isnull);
  ExecStoreVirtualTuple(slot_);
  slot_->tts_tid = tuple->t_self;
  ++table_.counters->rechecked_rows;
}

bool HeapReader::fetch(BlockNumber block, OffsetNumber line) {
  HeapTupleData found{};
  Buffer buffer = InvalidBuffer;
  ItemPointerSet(&found.t_self, block, line);
  if (!heap_fetch(table_.relation, table_.snapshot, &found, &buffer, false)) return false;
  HeapTuple copy = within(memory_, [&] { return heap_copytuple(&found); });
  ReleaseBuffer(buffer);
  store(copy, true);
  return true;
}

void HeapReader::begin_blocks(BlockNumber first, uint32_t count) {
  block_ = batch_first_ = batch_end_ = first;
  end_ = first + count;
  line_ = 0;
}

bool HeapReader::next_of_blocks() {
  for (; block_ < end_; ++block_, line_ = 0) {
    if (block_ == batch_end_) {
      const uint32_t count = std::min(end_ - block_, kBatchBlocks);
      BlockSet all;
      all.clear(count);
      all.add_range(0, count);
      if (pages_ == nullptr) pages_ = static_cast<uint8_t*>(MemoryContextAlloc(memory_, size_t{kBatchBlocks} * BLCKSZ));
      compat::count_returned_rows(table_.relation, route_.copy(block_, all, count, pages_, nullptr));
      table_.counters->host_blocks += count;
      batch_first_ = block_;
      batch_end_ = block_ + count;
    }
    Page page = as<std::remove_pointer_t<Page>>(pages_ + size_t{block_ - batch_first_} * BLCKSZ);
    while (line_ < PageGetMaxOffsetNumber(page)) {
      ItemId item = PageGetItemId(page, ++line_);
      if (!ItemIdIsNormal(item)) continue;
      tuple_ = {ItemIdGetLength(item),
                {},
                RelationGetRelid(table_.relation),
                as<HeapTupleHeaderData>(PageGetItem(page, item))};
      ItemPointerSet(&tuple_.t_self, block_, line_);
      store(&tuple_, false);
      return true;
    }
  }
  return false;
}

bool HeapReader::next_unclaimed() {
  while (!next_of_blocks()) {
    const Claims::Span span = table_.claims->claim([](BlockNumber first) { return uint64_t{first} + kBatchBlocks; });
    if (span.count == 0) return false;
    begin_blocks(span.first, span.count);
  }
  return true;
}

}  // namespace millrace
