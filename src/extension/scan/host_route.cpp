#include "extension/scan/host_route.h"

#include "extension/client/board.h"
#include "extension/pg/buffers.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

extern "C" {
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/predicate.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
}

namespace millrace {

static_assert(MaxHeapTuplesPerPage <= positions_per_block(BLCKSZ));

namespace {

// For a copy that no core will read, so that its lines need not be fetched first. The next buffer mostly holds the
// next block.
void copy_past_caches(uint8_t* to, const char* page) {
#ifdef __SSE2__
  const auto* from = reinterpret_cast<const __m128i*>(page);
  constexpr size_t kParts = BLCKSZ / sizeof(__m128i);
  for (size_t line = 0; line < kParts; line += 4) {
    __builtin_prefetch(from + kParts + line, 0, 2);
    for (size_t i = line; i < line + 4; ++i)
      _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i, _mm_loadu_si128(from + i));
  }
  _mm_sfence();
#else
  std::memcpy(to, page, BLCKSZ);
#endif
}

uint32_t count_rows(Page page, OffsetNumber lines) {
  uint32_t rows = 0;
  for (OffsetNumber line = FirstOffsetNumber; line <= lines; ++line) rows += ItemIdIsNormal(PageGetItemId(page, line));
  return rows;
}

}  // namespace

HostRoute::HostRoute(Relation relation, Snapshot snapshot, BlockNumber block_count)
    : relation_(relation),
      snapshot_(snapshot),
      strategy_(!RelationUsesLocalBuffers(relation) && block_count > static_cast<BlockNumber>(NBuffers / 4)
                    ? GetAccessStrategy(BAS_BULKREAD)
                    : nullptr) {}

bool HostRoute::has_older_writer(HeapTupleHeader tuple, TransactionId first_followed_xid) const {
  const auto is_older = [&](TransactionId xid) {
    return TransactionIdIsNormal(xid) && TransactionIdPrecedes(xid, first_followed_xid) &&
           (XidInMVCCSnapshot(xid, snapshot_) || TransactionIdIsCurrentTransactionId(xid));
  };
  const bool may_be_deleted =
      (tuple->t_infomask & HEAP_XMAX_INVALID) == 0 && !HEAP_XMAX_IS_LOCKED_ONLY(tuple->t_infomask);
  return is_older(HeapTupleHeaderGetXmin(tuple)) || (may_be_deleted && is_older(HeapTupleHeaderGetUpdateXid(tuple)));
}

HostRoute::Copied HostRoute::copy_page(Buffer buffer, uint8_t* to,
                                       std::optional<TransactionId> first_followed_xid) const {
  heap_page_prune_opt(relation_, buffer);
  LockBuffer(buffer, BUFFER_LOCK_SHARE);
  Page page = BufferGetPage(buffer);
  const OffsetNumber lines = PageGetMaxOffsetNumber(page);
  if (lines > positions_per_block(BLCKSZ)) {
    ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
            errmsg("block %u of relation \"%s\" has %d line pointers, more than fit a page",
                   BufferGetBlockNumber(buffer), RelationGetRelationName(relation_), lines));
  }
  const bool trusted = PageIsAllVisible(page) && !snapshot_->takenDuringRecovery;
  const bool serializable = CheckForSerializableConflictOutNeeded(relation_, snapshot_);
  if (trusted && !serializable && board().device == DeviceKind::kCuda) {
    copy_past_caches(to, page);
    const uint32_t rows = count_rows(page, lines);
    UnlockReleaseBuffer(buffer);
    return {rows, true, false};
  }
  Page copy = static_cast<Page>(std::memcpy(to, page, BLCKSZ));
  bool whole = PageIsAllVisible(copy);
  bool is_doubtful = false;
  for (OffsetNumber line = FirstOffsetNumber; (!trusted || serializable) && line <= lines; ++line) {
    ItemId item = PageGetItemId(copy, line);
    if (!ItemIdIsNormal(item)) continue;
    HeapTupleData tuple{ItemIdGetLength(item),
                        {},
                        RelationGetRelid(relation_),
                        reinterpret_cast<HeapTupleHeader>(PageGetItem(page, item))};
    ItemPointerSet(&tuple.t_self, BufferGetBlockNumber(buffer), line);
    const bool visible = trusted || HeapTupleSatisfiesVisibility(&tuple, snapshot_, buffer);
    if (serializable) HeapCheckForSerializableConflictOut(visible, relation_, &tuple, buffer, snapshot_);
    if (!visible) ItemIdSetUnused(item);
    whole &= visible;
    is_doubtful = is_doubtful || (first_followed_xid && has_older_writer(tuple.t_data, *first_followed_xid));
  }
  UnlockReleaseBuffer(buffer);
  return {count_rows(copy, lines), whole, is_doubtful};
}

uint64_t HostRoute::copy(BlockNumber first, const BlockSet& blocks, uint32_t count, uint8_t* to, Fill& fill) const {
  struct Progress {
    const HostRoute* route;
    BlockNumber first;
    uint8_t* to;
    Fill& fill;
    uint64_t rows;
  } progress{this, first, to, fill, 0};
  const auto visit = [](Buffer buffer, void* context) {
    auto& at = *static_cast<Progress*>(context);
    const uint32_t block = BufferGetBlockNumber(buffer) - at.first;
    Fill& fill = at.fill;
    const Copied page = at.route->copy_page(buffer, std::exchange(at.to, at.to + BLCKSZ), fill.first_followed_xid);
    at.rows += page.rows;
    if (fill.whole.has(block)) {
      if (!page.is_whole || page.has_older_writer) fill.whole.remove(block);
    } else if (fill.is_followed && !page.has_older_writer) {
      fill.whole.add(block);
      fill.is_unsettled = true;
    }
    CHECK_FOR_INTERRUPTS();
  };
  compat::read_blocks(relation_, strategy_, first, blocks, count, visit, &progress);
  return progress.rows;
}

}  // namespace millrace
