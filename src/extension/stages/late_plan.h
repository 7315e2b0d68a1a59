// The fallback of a whole query that has no plan of PostgreSQL's yet: it is planned and run only once a stage has
// failed.
#pragma once

#include "extension/pg/pool.h"

extern "C" {
#include "nodes/execnodes.h"
#include "utils/tuplestore.h"
}

namespace millrace {

class LatePlan {
 public:
  // It has the executor's snapshot and parameters, and allocates in the current memory context. Unless the caller may
  // stop early, all of it runs at once, which allows workers.
  LatePlan(const Query* query, int cursor_options, EState* executor, bool may_stop);

  // The slot has the columns of that target list, and gets NULL for the junk. Null after the last row.
  TupleTableSlot* next(const List* target_list, TupleTableSlot* slot);
  void end();

 private:
  bool may_stop_;
  Tuplestorestate* rows_;
  QueryDesc* run_;
  TupleTableSlot* stored_;
};

}  // namespace millrace
