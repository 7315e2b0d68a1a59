// PostgreSQL's base header, and everything that differs between the versions that we build for.
//
// The extension is compiled without exceptions, and none of its objects has a destructor: memory belongs to memory
// contexts and the rest to resource owners. So ereport may jump across any of its frames.
#pragma once

// PostgreSQL redefines the printf family, so the C++ library's headers must come first.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>
#include <initializer_list>
#include <new>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

extern "C" {
#include "postgres.h"

#include "fmgr.h"
#include "nodes/pathnodes.h"
#include "storage/buf.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"
#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif
}

#include "protocol/mailbox.h"

#if PG_VERSION_NUM < 150000
#error "pg_millrace needs PostgreSQL 15 or later"
#endif

struct Plan;
struct ScanKeyData;
struct TIDBitmap;
struct PlanState;
struct SetOp;
struct QueryDesc;
struct XLogReaderState;

namespace millrace::compat {

TableId table_id(Relation relation);
// The partitioned table at the top of a partition's tree, or any other table itself.
Oid root_of(Oid table);
char* segment_path(Relation relation, BlockNumber segment);
bool has_new_storage(Relation relation);
bool server_reads_directly();
bool snapshots_can_be_too_old();
// Whether the function tells how a value is stored.
bool shows_storage(Oid function);
bool is_owner(Oid relation);
bool collates_as_c(Oid collation);
void count_returned_rows(Relation relation, uint64_t rows);
uint32 wait_event_for_engine();
// Of the record that has been read. Nothing if it has no block of that number, or one of another fork.
std::optional<std::pair<TableId, BlockNumber>> block_of_main_fork(XLogReaderState* reader, int id);
// The caller holds XactTruncationLock.
TransactionId oldest_xid_with_status();
List* group_clauses(PlannerInfo* root);
List* distinct_clauses(PlannerInfo* root);
// A custom path inherits the disabled nodes of the plans that it really runs.
int disabled_nodes(const Path* path);
void set_disabled_nodes(Path* path, int count);
// An inner, left, semi or anti join, and whether that takes swapping its sides.
std::pair<JoinType, bool> as_left_join(JoinType type);

struct SetOpKeys {
  const AttrNumber* columns;
  const Oid* operators;
  const Oid* collations;
  AttrNumber side;  // where the node has one input: the column that is 0 for the left side's rows
};

SetOpKeys keys_of(const SetOp* plan);

bool walk(Node* node, bool (*walker)(Node*, void*), void* context);
Node* mutate(Node* node, Node* (*mutator)(Node*, void*), void* context);
// Its range table's entries are visited too.
bool walk(Query* query, bool (*walker)(Node*, void*), void* context);
bool walk(PlanState* node, bool (*walker)(PlanState*, void*), void* context);

TIDBitmap* scan_into_bitmap(Relation index, Snapshot snapshot, std::span<ScanKeyData> keys);
// Calls visit(block, context), in order.
void each_block_of(TIDBitmap* bitmap, void (*visit)(BlockNumber, void*), void* context);

// What an abbreviation for a time zone stands for: seconds east of UTC, or nothing if that has changed over time.
std::optional<std::optional<int>> zone_abbreviation(char* lower_case);

// For so many rows, 0 meaning all.
void run_executor(QueryDesc* query, uint64 count);
// From now on, calls watch(query, count) before the executor is asked for `count` rows of a query, 0 meaning all.
void watch_executor_runs(void (*watch)(const QueryDesc*, uint64 count));

}  // namespace millrace::compat
