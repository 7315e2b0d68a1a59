#include "extension/pg/compat.h"

extern "C" {
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/transam.h"
#include "access/xact.h"
#include "access/xlogreader.h"
#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/fd.h"
#include "utils/acl.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
}

namespace millrace::compat {
namespace {

#if PG_VERSION_NUM >= 160000
const RelFileLocator& locator(Relation relation) { return relation->rd_locator; }
#else
const RelFileNode& locator(Relation relation) { return relation->rd_node; }
#endif

}  // namespace

Oid root_of(Oid table) {
  const List* ancestors = get_rel_relispartition(table) ? get_partition_ancestors(table) : NIL;
  return ancestors == NIL ? table : llast_oid(ancestors);
}

TableId table_id(Relation relation) {
  const auto& [tablespace, database, file] = locator(relation);
  return {tablespace, database, file};
}

char* segment_path(Relation relation, BlockNumber segment) {
#if PG_VERSION_NUM >= 180000
  char* path = pstrdup(relpathbackend(locator(relation), relation->rd_backend, MAIN_FORKNUM).str);
#else
  char* path = relpathbackend(locator(relation), relation->rd_backend, MAIN_FORKNUM);
#endif
  return segment == 0 ? path : psprintf("%s.%u", path, segment);
}

// The relcache knows this too, but not in a parallel worker.
bool has_new_storage(Relation relation) {
  HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(RelationGetRelid(relation)));
  if (row == nullptr) elog(ERROR, "cache lookup failed for relation %u", RelationGetRelid(relation));
  const bool is_new = TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row->t_data));
  ReleaseSysCache(row);
  return is_new;
}

bool server_reads_directly() {
#if PG_VERSION_NUM >= 160000
  return (io_direct_flags & IO_DIRECT_DATA) != 0;
#else
  return false;
#endif
}

bool snapshots_can_be_too_old() {
#if PG_VERSION_NUM < 170000
  return old_snapshot_threshold >= 0;
#else
  return false;
#endif
}

bool shows_storage(Oid function) {
#if PG_VERSION_NUM >= 170000
  if (function == F_PG_COLUMN_TOAST_CHUNK_ID) return true;
#endif
  return function == F_PG_COLUMN_SIZE || function == F_PG_COLUMN_COMPRESSION;
}

bool is_owner(Oid relation) {
#if PG_VERSION_NUM >= 160000
  return object_ownercheck(RelationRelationId, relation, GetUserId());
#else
  return pg_class_ownercheck(relation, GetUserId());
#endif
}

bool collates_as_c(Oid collation) {
#if PG_VERSION_NUM >= 180000
  return pg_newlocale_from_collation(collation)->collate_is_c;
#else
  return lc_collate_is_c(collation);
#endif
}

void count_returned_rows(Relation relation, uint64_t rows) {
  if (!pgstat_should_count_relation(relation)) return;
#if PG_VERSION_NUM >= 160000
  relation->pgstat_info->counts.tuples_returned += static_cast<PgStat_Counter>(rows);
#else
  relation->pgstat_info->t_counts.t_tuples_returned += static_cast<PgStat_Counter>(rows);
#endif
}

uint32 wait_event_for_engine() {
#if PG_VERSION_NUM >= 170000
  static uint32 event = 0;
  if (event == 0) event = WaitEventExtensionNew("MillraceEngine");
  return event;
#else
  return PG_WAIT_EXTENSION;
#endif
}

List* group_clauses(PlannerInfo* root) {
#if PG_VERSION_NUM >= 160000
  return root->processed_groupClause;
#else
  return root->parse->groupClause;
#endif
}

List* distinct_clauses(PlannerInfo* root) {
#if PG_VERSION_NUM >= 160000
  return root->processed_distinctClause;
#else
  return root->parse->distinctClause;
#endif
}

#if PG_VERSION_NUM >= 180000
int disabled_nodes(const Path* path) { return path->disabled_nodes; }
void set_disabled_nodes(Path* path, int count) { path->disabled_nodes = count; }
#else
int disabled_nodes(const Path* /*path*/) { return 0; }
void set_disabled_nodes(Path* /*path*/, int /*count*/) {}
#endif

std::pair<JoinType, bool> as_left_join(JoinType type) {
#if PG_VERSION_NUM >= 180000
  if (type == JOIN_RIGHT_SEMI) return {JOIN_SEMI, true};
#endif
#if PG_VERSION_NUM >= 160000
  if (type == JOIN_RIGHT_ANTI) return {JOIN_ANTI, true};
#endif
  return {type == JOIN_RIGHT ? JOIN_LEFT : type, type == JOIN_RIGHT};
}

SetOpKeys keys_of(const SetOp* plan) {
#if PG_VERSION_NUM >= 180000
  // A sorted one names the operators that it sorts by.
  Oid* operators = static_cast<Oid*>(palloc(plan->numCols * sizeof(Oid)));
  for (int i = 0; i < plan->numCols; ++i) {
    operators[i] = plan->strategy == SETOP_SORTED ? get_equality_op_for_ordering_op(plan->cmpOperators[i], nullptr)
                                                  : plan->cmpOperators[i];
  }
  return {plan->cmpColIdx, operators, plan->cmpCollations, 0};
#else
  return {plan->dupColIdx, plan->dupOperators, plan->dupCollations, plan->flagColIdx};
#endif
}

bool walk(Node* node, bool (*walker)(Node*, void*), void* context) {
#if PG_VERSION_NUM >= 160000
  return expression_tree_walker_impl(node, walker, context);
#else
  return expression_tree_walker(node, reinterpret_cast<bool (*)()>(reinterpret_cast<void (*)()>(walker)), context);
#endif
}

Node* mutate(Node* node, Node* (*mutator)(Node*, void*), void* context) {
#if PG_VERSION_NUM >= 160000
  return expression_tree_mutator_impl(node, mutator, context);
#else
  return expression_tree_mutator(node, reinterpret_cast<Node* (*)()>(reinterpret_cast<void (*)()>(mutator)), context);
#endif
}

bool walk(Query* query, bool (*walker)(Node*, void*), void* context) {
#if PG_VERSION_NUM >= 160000
  return query_tree_walker_impl(query, walker, context, QTW_EXAMINE_RTES_BEFORE);
#else
  return query_tree_walker(query, reinterpret_cast<bool (*)()>(reinterpret_cast<void (*)()>(walker)), context,
                           QTW_EXAMINE_RTES_BEFORE);
#endif
}

bool walk(PlanState* node, bool (*walker)(PlanState*, void*), void* context) {
#if PG_VERSION_NUM >= 160000
  return planstate_tree_walker_impl(node, walker, context);
#else
  return planstate_tree_walker(node, reinterpret_cast<bool (*)()>(reinterpret_cast<void (*)()>(walker)), context);
#endif
}

TIDBitmap* scan_into_bitmap(Relation index, Snapshot snapshot, std::span<ScanKeyData> keys) {
  const int count = static_cast<int>(keys.size());
#if PG_VERSION_NUM >= 180000
  IndexScanDesc scan = index_beginscan_bitmap(index, snapshot, nullptr, count);
#else
  IndexScanDesc scan = index_beginscan_bitmap(index, snapshot, count);
#endif
  TIDBitmap* bitmap = tbm_create(work_mem * 1024L, nullptr);
  index_rescan(scan, keys.data(), count, nullptr, 0);
  index_getbitmap(scan, bitmap);
  index_endscan(scan);
  return bitmap;
}

void each_block_of(TIDBitmap* bitmap, void (*visit)(BlockNumber, void*), void* context) {
#if PG_VERSION_NUM >= 180000
  TBMPrivateIterator* blocks = tbm_begin_private_iterate(bitmap);
  for (TBMIterateResult next; tbm_private_iterate(blocks, &next);) visit(next.blockno, context);
  tbm_end_private_iterate(blocks);
#else
  TBMIterator* blocks = tbm_begin_iterate(bitmap);
  while (const TBMIterateResult* next = tbm_iterate(blocks)) visit(next->blockno, context);
  tbm_end_iterate(blocks);
#endif
}

std::optional<std::optional<int>> zone_abbreviation(char* lower_case) {
  int offset = 0;
  pg_tz* zone = nullptr;
#if PG_VERSION_NUM >= 160000
  int type = 0;
  DateTimeErrorExtra extra;
  if (DecodeTimezoneAbbrev(0, lower_case, &type, &offset, &zone, &extra) != 0) type = DYNTZ;
#else
  const int type = DecodeTimezoneAbbrev(0, lower_case, &offset, &zone);
#endif
  if (type == TZ || type == DTZ) return offset;
  if (type == DYNTZ) return std::optional<int>();
  return std::nullopt;
}

std::optional<std::pair<TableId, BlockNumber>> block_of_main_fork(XLogReaderState* reader, int id) {
  const DecodedBkpBlock* block = XLogRecGetBlock(reader, id);
  if (!block->in_use || block->forknum != MAIN_FORKNUM) return std::nullopt;
#if PG_VERSION_NUM >= 160000
  return std::pair(std::bit_cast<TableId>(block->rlocator), block->blkno);
#else
  return std::pair(std::bit_cast<TableId>(block->rnode), block->blkno);
#endif
}

TransactionId oldest_xid_with_status() {
#if PG_VERSION_NUM >= 170000
  return TransamVariables->oldestClogXid;
#else
  return ShmemVariableCache->oldestClogXid;
#endif
}

void run_executor(QueryDesc* query, uint64 count) {
#if PG_VERSION_NUM >= 180000
  ExecutorRun(query, ForwardScanDirection, count);
#else
  ExecutorRun(query, ForwardScanDirection, count, count == 0);
#endif
}

void watch_executor_runs(void (*watch)(const QueryDesc*, uint64)) {
  static const auto watcher = watch;
  static const ExecutorRun_hook_type next = ExecutorRun_hook;
  // Before 18 there is one more argument.
  ExecutorRun_hook = [](QueryDesc* query, ScanDirection direction, uint64 count, auto... more) {
    watcher(query, count);
    (next != nullptr ? next : standard_ExecutorRun)(query, direction, count, more...);
  };
}

}  // namespace millrace::compat
