// A partitioned table is one relation to a whole query. This finds the partitions that it has to read.
#pragma once

#include "extension/pg/pool.h"

namespace millrace::query {

enum class Pruning : uint8_t {
  kForGood,   // for every execution of a plan
  kEstimate,  // stable expressions are taken to keep their values
  kNow,       // for an execution, whose late values have become constants
};

struct TableSize {
  BlockNumber pages;
  double tuples;
  double visible_share;
};

// By the catalog, where that is known and partitions are too many to look at each file.
TableSize size_of(Relation table, bool is_one_of_many);

struct Leaves {
  Vec<Oid> oids;
  double pages = 0;
  double tuples = 0;
  Oid typical = InvalidOid;
  bool are_heaps = true;
};

// Locks them. The quals have the table as relation 1. A table that is not partitioned is its own leaf.
Leaves leaves_of(Oid table, List* quals, Pruning pruning);

}  // namespace millrace::query
