// Brings the partial states of each group together, for a Finalize GroupAggregate. The groups come in no useful order.
#pragma once

#include "extension/pg/compat.h"
#include "extension/pg/pool.h"

extern "C" {
#include "utils/tuplesort.h"
}

namespace millrace {

class GroupSorter {
 public:
  // `targets` describes the rows, and those of them that are no Aggref are the keys.
  GroupSorter(TupleDesc rows, List* targets);

  // Empties the slot.
  void put(TupleTableSlot* slot);
  void sort() { tuplesort_performsort(sort_); }
  // Null after the last row.
  TupleTableSlot* next();
  void end();

 private:
  Tuplesortstate* sort_;
  TupleTableSlot* row_;
};

}  // namespace millrace
