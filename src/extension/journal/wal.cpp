#include "extension/journal/wal.h"

#include <fcntl.h>
#include <unistd.h>

#include "extension/pg/settings.h"

extern "C" {
#include "access/heapam_xlog.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "catalog/pg_control.h"
#include "catalog/storage_xlog.h"
#include "commands/dbcommands_xlog.h"
#include "miscadmin.h"
#include "storage/fd.h"
}

namespace millrace::journal {
namespace {

using namespace format;

static_assert(kLog == RM_XLOG_ID && kStorage == RM_SMGR_ID && kDatabase == RM_DBASE_ID && kHeap2 == RM_HEAP2_ID &&
              kHeap == RM_HEAP_ID);
static_assert(kOperation == XLR_RMGR_INFO_MASK && kHintImage == XLOG_FPI_FOR_HINT && kCreate == XLOG_SMGR_CREATE &&
              kTruncate == XLOG_SMGR_TRUNCATE && kHeapOperation == XLOG_HEAP_OPMASK && kNewPage == XLOG_HEAP_INIT_PAGE);
static_assert(kInsert == XLOG_HEAP_INSERT && kDelete == XLOG_HEAP_DELETE && kUpdate == XLOG_HEAP_UPDATE &&
              kHotUpdate == XLOG_HEAP_HOT_UPDATE && kConfirm == XLOG_HEAP_CONFIRM && kLock == XLOG_HEAP_LOCK);
static_assert(kRewrite == XLOG_HEAP2_REWRITE && kVisible == XLOG_HEAP2_VISIBLE &&
              kMultiInsert == XLOG_HEAP2_MULTI_INSERT && kLockUpdated == XLOG_HEAP2_LOCK_UPDATED);
static_assert(kInsertedLine == offsetof(xl_heap_insert, offnum) && kOldLine == offsetof(xl_heap_delete, offnum) &&
              kOldLine == offsetof(xl_heap_update, old_offnum) && kNewLine == offsetof(xl_heap_update, new_offnum) &&
              kInsertedCount == offsetof(xl_heap_multi_insert, ntuples) &&
              kInsertedLines == offsetof(xl_heap_multi_insert, offsets));
static_assert(kCreatedFork == offsetof(xl_smgr_create, forkNum) && MAIN_FORKNUM == 0 &&
              offsetof(xl_smgr_truncate, blkno) == 0 && kTruncatedForks == offsetof(xl_smgr_truncate, flags) &&
              kTruncatesHeap == SMGR_TRUNCATE_HEAP);
static_assert(offsetof(xl_dbase_create_file_copy_rec, db_id) == 0 &&
              offsetof(xl_dbase_create_wal_log_rec, db_id) == 0 && offsetof(xl_dbase_drop_rec, db_id) == 0);

// PostgreSQL's own readers of pages wait for the WAL that they want, perhaps for a replay that is waiting for us.
class Pages {
 public:
  explicit Pages(WalPoint end) : end_(end) {}

  static int read(XLogReaderState* reader, XLogRecPtr page, int wanted, XLogRecPtr /*record*/, char* to) {
    return static_cast<Pages*>(reader->private_data)->read(page, wanted, to);
  }

  bool has_met_the_end() const { return has_met_the_end_; }

  void close() {
    if (file_ >= 0) CloseTransientFile(std::exchange(file_, -1));
  }

 private:
  int read(XLogRecPtr page, int wanted, char* to) {
    has_met_the_end_ = page + wanted > end_.position;
    if (has_met_the_end_) return -1;
    const XLogSegNo segment = page / wal_segment_size;
    if (file_ < 0 || segment != segment_) {
      close();
      char path[MAXPGPATH];
      XLogFilePath(path, end_.timeline, segment, wal_segment_size);
      file_ = OpenTransientFile(path, O_RDONLY);
      segment_ = segment;
    }
    const auto count = static_cast<int>(std::min<XLogRecPtr>(XLOG_BLCKSZ, end_.position - page));
    return file_ >= 0 && pread(file_, to, count, static_cast<off_t>(page % wal_segment_size)) == count ? count : -1;
  }

  WalPoint end_;
  int file_ = -1;
  XLogSegNo segment_ = 0;
  bool has_met_the_end_ = false;
};

void visit_record(XLogReaderState* reader, void (*visit)(const Logged&, void*), void* context) {
  NamedBlock blocks[XLR_MAX_BLOCK_ID + 1];
  size_t count = 0;
  for (int id = 0; id <= XLogRecMaxBlockId(reader); ++id) {
    if (const auto named = compat::block_of_main_fork(reader, id))
      blocks[count++] = {static_cast<uint32_t>(id), named->first, named->second};
  }
  const Record record{XLogRecGetRmid(reader),
                      XLogRecGetInfo(reader),
                      {reinterpret_cast<const uint8_t*>(XLogRecGetData(reader)), XLogRecGetDataLen(reader)},
                      {blocks, count}};
  each_change(record, [&](Change change) { visit({change, XLogRecGetXid(reader), reader->ReadRecPtr}, context); });
}

WalPoint point_by(XLogRecPtr (*on_a_primary)(), XLogRecPtr (*on_a_standby)(TimeLineID*)) {
  if (!RecoveryInProgress()) return {on_a_primary(), GetWALInsertionTimeLine()};
  WalPoint point{};
  point.position = on_a_standby(&point.timeline);
  return point;
}

size_t header_bytes(XLogRecPtr page) { return page % wal_segment_size == 0 ? SizeOfXLogLongPHD : SizeOfXLogShortPHD; }

}  // namespace

WalPoint next_record() { return point_by(GetXLogInsertRecPtr, GetXLogReplayRecPtr); }
WalPoint written_end() { return point_by(GetXLogWriteRecPtr, GetXLogReplayRecPtr); }
WalPoint end_for_pages() { return point_by(GetXLogWriteRecPtr, GetCurrentReplayRecPtr); }

void write_up_to(XLogRecPtr position) {
  if (position > written_end().position) XLogFlush(position);
}

// The place of the next record may lie past the header of a page that does not exist yet.
void write_all() {
  if (RecoveryInProgress()) return;
  const XLogRecPtr next = GetXLogInsertRecPtr();
  const XLogRecPtr page = next - next % XLOG_BLCKSZ;
  write_up_to(next - page == header_bytes(page) ? page : next);
}

std::optional<XLogRecPtr> read_wal(WalPoint from, WalPoint to, XLogRecPtr enough, void (*visit)(const Logged&, void*),
                                   void* context) {
  const auto unreadable = settings::test_orders().omits(Omission::kGaps) ? std::optional(to.position) : std::nullopt;
  if (from.timeline != to.timeline) return unreadable;
  if (from.position >= to.position) return from.position;
  Pages pages(to);
  XLogReaderRoutine routine{};
  routine.page_read = Pages::read;
  XLogReaderState* reader = XLogReaderAllocate(wal_segment_size, nullptr, &routine, &pages);
  if (reader == nullptr) return std::nullopt;
  // A record may end with its page. PostgreSQL 15 asserts that reading begins past the next one's header.
  XLogBeginRead(reader, from.position + (from.position % XLOG_BLCKSZ == 0 ? header_bytes(from.position) : 0));
  XLogRecPtr reached = from.position;
  bool is_sound = true;
  for (char* complaint = nullptr; reached < std::min(to.position, enough); reached = reader->EndRecPtr) {
    CHECK_FOR_INTERRUPTS();
    if (XLogReadRecord(reader, &complaint) == nullptr) {
      is_sound = pages.has_met_the_end();
      break;
    }
    visit_record(reader, visit, context);
  }
  pages.close();
  XLogReaderFree(reader);
  return is_sound ? std::optional(reached) : unreadable;
}

}  // namespace millrace::journal
