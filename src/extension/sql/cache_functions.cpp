// The SQL functions over the column cache.

#include "extension/executor/fill.h"
#include "extension/pg/pool.h"
#include "extension/pg/set_result.h"
#include "extension/scan/router.h"
#include "extension/upkeep/follower.h"
#include "protocol/board.h"

extern "C" {
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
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

// Calls act(set) for as many of a table's columns at a time as a program has room for, and gives the least result.
// With no names it takes every column.
template <class Act>
int64 in_batches(Relation relation, const List* names, Act act) {
  if (const char* obstacle = gate_obstacle(relation, GetActiveSnapshot())) {
    ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("cannot cache table \"%s\"", RelationGetRelationName(relation)),
            errdetail("The column cache is not used when %s.", obstacle));
  }
  Bitmapset* all = names == NIL ? bms_add_range(nullptr, 1, RelationGetNumberOfAttributes(relation)) : nullptr;
  for (const char* name : items<char>(names)) all = bms_add_member(all, get_attnum(RelationGetRelid(relation), name));
  int64 blocks = INT64_MAX;
  int number = bms_next_member(all, -1);
  do {
    Bitmapset* batch = nullptr;
    for (uint32_t count = 0; count < kMaxColumns / 2 && number >= 0; ++count, number = bms_next_member(all, number))
      batch = bms_add_member(batch, number);
    blocks = std::min<int64>(blocks, act(batch));
  } while (number >= 0);
  return blocks;
}

void check_table(Oid table) {
  if (!compat::is_owner(table))
    aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(table)), get_rel_name(table));
  Relation named = table_open(table, AccessShareLock);
  if (named->rd_rel->relkind != RELKIND_PARTITIONED_TABLE && named->rd_tableam != GetHeapamTableAmRoutine()) {
    ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
            errmsg("\"%s\" is not a heap table or materialized view", RelationGetRelationName(named)));
  }
  table_close(named, NoLock);
}

// Calls act(link, relation) for a table, or for each of its partitions, and adds up the results.
template <class Act>
int64 for_each_leaf(Oid table, Act act) {
  Link& link = Link::require();
  const List* members = get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE
                            ? find_all_inheritors(table, AccessShareLock, nullptr)
                            : lappend_oid(NIL, table);
  int64 blocks = 0;
  for (int i = 0; i < list_length(members); ++i) {
    Relation relation = table_open(list_nth_oid(members, i), NoLock);
    if (relation->rd_tableam == GetHeapamTableAmRoutine())
      blocks += with_scratch_memory([&] { return act(link, relation); });
    table_close(relation, NoLock);
  }
  link.close();
  return blocks;
}

List* column_names(Oid table, ArrayType* array) {
  List* names = NIL;
  ArrayIterator each = array_create_iterator(array, 0, nullptr);
  for (NullableDatum name{}; array_iterate(each, &name.value, &name.isnull);) {
    if (name.isnull) ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("column names must not be null"));
    names = lappend(names, TextDatumGetCString(name.value));
    if (get_attnum(table, static_cast<char*>(llast(names))) > 0) continue;
    ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
            errmsg("column \"%s\" of relation \"%s\" does not exist", static_cast<char*>(llast(names)),
                   get_rel_name(table)));
  }
  if (names == NIL) {
    ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the list of columns is empty"),
            errhint("Leave the list out to cache every column."));
  }
  return names;
}

// What comes late may have taken the room of what came early, so the count comes after it all.
int64 prewarm(Oid table, ArrayType* columns) {
  check_table(table);
  const List* names = columns != nullptr ? column_names(table, columns) : NIL;
  // Straight after a load it may be behind, and then only all-visible blocks would be cached.
  journal::await_follower();
  for_each_leaf(table, [&](Link& link, Relation leaf) {
    return in_batches(leaf, names, [&](const Bitmapset* some) {
      return fill_cache(link, leaf, {some, true, true}).cached;
    });
  });
  return for_each_leaf(table, [&](Link& link, Relation leaf) {
    return in_batches(leaf, names, [&](const Bitmapset* some) { return count_cached(link, leaf, some); });
  });
}

int64 evict(Oid table) {
  check_table(table);
  return for_each_leaf(table, [](Link& link, Relation leaf) {
    link.control().scan.table = compat::table_id(leaf);
    return static_cast<int64>(link.call(Verb::kEvict).value);
  });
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
  PG_RETURN_INT64(millrace::prewarm(PG_GETARG_OID(0), PG_NARGS() > 1 ? PG_GETARG_ARRAYTYPE_P(1) : nullptr));
}
Datum millrace_evict(PG_FUNCTION_ARGS) { PG_RETURN_INT64(millrace::evict(PG_GETARG_OID(0))); }

Datum millrace_cache_entries(PG_FUNCTION_ARGS) {
  millrace::list_entries(millrace::SetResult(fcinfo));
  PG_RETURN_VOID();
}
