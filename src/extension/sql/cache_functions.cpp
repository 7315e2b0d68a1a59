// The SQL functions over the column cache.

#include "extension/executor/fill.h"
#include "extension/pg/pool.h"
#include "extension/pg/set_result.h"
#include "extension/scan/router.h"
#include "protocol/board.h"

extern "C" {
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

PG_FUNCTION_INFO_V1(millrace_prewarm);
PG_FUNCTION_INFO_V1(millrace_evict);
PG_FUNCTION_INFO_V1(millrace_cache_entries);
}

namespace millrace {
namespace {

int64 prewarm(Link& link, Relation relation) {
  if (const char* obstacle = gate_obstacle(relation, GetActiveSnapshot())) {
    ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("cannot cache table \"%s\"", RelationGetRelationName(relation)),
            errdetail("The column cache is not used when %s.", obstacle));
  }

  const int attributes = RelationGetNumberOfAttributes(relation);
  int done = 0;
  int64 blocks = INT64_MAX;
  do {
    const int first = std::exchange(done, std::min<int>(done + kMaxColumns, attributes)) + 1;
    blocks = std::min<int64>(blocks, fill_cache(link, relation, {bms_add_range(nullptr, first, done), true}).cached);
  } while (done < attributes);
  return blocks;
}

int64 evict(Link& link, Relation relation) {
  link.control().scan.table = compat::table_id(relation);
  return static_cast<int64>(link.call(Verb::kEvict).value);
}

// Applies `act` to a table of the caller's, or to each of its partitions, and adds up the results.
int64 for_own_table(Oid table, int64 (*act)(Link&, Relation)) {
  if (!compat::is_owner(table))
    aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(table)), get_rel_name(table));
  Relation named = table_open(table, AccessShareLock);
  const bool partitioned = named->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
  if (!partitioned && named->rd_tableam != GetHeapamTableAmRoutine()) {
    ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
            errmsg("\"%s\" is not a heap table or materialized view", RelationGetRelationName(named)));
  }
  table_close(named, NoLock);

  Link& link = Link::require();
  MemoryContext memory =
      AllocSetContextCreate(CurrentMemoryContext, "pg_millrace cache function", ALLOCSET_DEFAULT_SIZES);
  const List* members = partitioned ? find_all_inheritors(table, AccessShareLock, nullptr) : lappend_oid(NIL, table);
  int64 blocks = 0;
  for (int i = 0; i < list_length(members); ++i) {
    Relation relation = table_open(list_nth_oid(members, i), NoLock);
    if (relation->rd_tableam == GetHeapamTableAmRoutine())
      blocks += within(memory, [&] { return act(link, relation); });
    table_close(relation, NoLock);
    MemoryContextReset(memory);
  }
  link.close();
  return blocks;
}

void list_entries(SetResult result) {
  Link* link = Link::open();
  if (link == nullptr) return;
  for (uint64_t seen = 0, count = 0; (count = link->call(Verb::kListCache, 0, seen).value) > 0; seen += count) {
    for (const CachedColumnInfo& entry : std::span(as<const CachedColumnInfo>(link->control().data), count)) {
      if (entry.table.database != MyDatabaseId) continue;
      const int attribute = entry.attribute == kRowsAttribute ? 0 : static_cast<int>(entry.attribute) + 1;
      result.add({ObjectIdGetDatum(entry.relation), ObjectIdGetDatum(entry.table.file), Int16GetDatum(attribute),
                  UInt64GetDatum(entry.blocks), UInt64GetDatum(entry.bytes), UInt64GetDatum(entry.hits)});
    }
  }
  link->close();
}

}  // namespace
}  // namespace millrace

Datum millrace_prewarm(PG_FUNCTION_ARGS) {
  PG_RETURN_INT64(millrace::for_own_table(PG_GETARG_OID(0), millrace::prewarm));
}
Datum millrace_evict(PG_FUNCTION_ARGS) { PG_RETURN_INT64(millrace::for_own_table(PG_GETARG_OID(0), millrace::evict)); }

Datum millrace_cache_entries(PG_FUNCTION_ARGS) {
  millrace::list_entries(millrace::SetResult(fcinfo));
  PG_RETURN_VOID();
}
