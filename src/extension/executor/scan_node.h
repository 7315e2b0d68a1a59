// MillraceScan.
#pragma once

#include "extension/executor/inner_side.h"
#include "extension/executor/nodes.h"

namespace millrace {

struct Feed {
  const InnerSide* side;
  uint64_t job;
  uint32_t table;
};

// Begins an execution in which the scan puts what rows it can straight into a join table, and returns only the others.
void feed_join_table(PlanState* scan, Feed feed);

}  // namespace millrace
