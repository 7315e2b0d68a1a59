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
  // Runs all of it, with the executor's snapshot and parameters. Allocates in the current memory context.
  LatePlan(const Query* query, int cursor_options, EState* executor);

  // The slot has the columns of that target list, and gets NULL for the junk. Null after the last row.
  TupleTableSlot* next(const List* target_list, TupleTableSlot* slot);
  void end() { tuplestore_end(rows_); }

 private:
  Tuplestorestate* rows_;
  TupleTableSlot* stored_;
};

}  // namespace millrace
