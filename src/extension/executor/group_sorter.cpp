#include "extension/executor/group_sorter.h"

extern "C" {
#include "catalog/pg_collation.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"
}

namespace millrace {

GroupSorter::GroupSorter(TupleDesc rows, List* targets) : row_(MakeSingleTupleTableSlot(rows, &TTSOpsMinimalTuple)) {
  Vec<AttrNumber> columns;
  Vec<Oid> operators;
  Vec<Oid> collations;
  Vec<bool> nulls_first;
  for (TargetEntry* entry : items<TargetEntry>(targets)) {
    if (IsA(entry->expr, Aggref)) continue;
    const Oid type = getBaseType(exprType(as_node(entry->expr)));
    columns.add(entry->resno);
    operators.add(lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr);
    // The keys are equal only if their bytes are, so the cheapest collation serves.
    collations.add(type_is_collatable(type) ? C_COLLATION_OID : InvalidOid);
    nulls_first.add(false);
  }
  sort_ = tuplesort_begin_heap(rows, static_cast<int>(columns.size()), columns.begin(), operators.begin(),
                               collations.begin(), nulls_first.begin(), work_mem, nullptr, TUPLESORT_NONE);
}

void GroupSorter::put(TupleTableSlot* slot) {
  tuplesort_puttupleslot(sort_, ExecStoreVirtualTuple(slot));
  ExecClearTuple(slot);
}

TupleTableSlot* GroupSorter::next() {
  return tuplesort_gettupleslot(sort_, true, false, row_, nullptr) ? row_ : nullptr;
}

void GroupSorter::end() {
  ExecDropSingleTupleTableSlot(row_);
  tuplesort_end(sort_);
}

}  // namespace millrace
