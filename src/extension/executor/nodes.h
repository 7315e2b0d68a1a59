// Our plan nodes.
//
// MillraceScan gives the rows of one table. MillraceJoin and MillraceAggregate are *pipelines*: each has as its only
// child PostgreSQL's own plan for the same work, the *fallback*, whose outermost leaves are MillraceSources.
//
// A scan's or a source's `qual` has all of its quals, in PostgreSQL's order. Its `custom_private` has a list, by
// number, of those that run on the device, and then RoutedTable::family_blocks.
#pragma once

#include "extension/pg/compat.h"

extern "C" {
#include "nodes/extensible.h"
}

namespace millrace {

extern const CustomScanMethods kScanPlan;
extern const CustomScanMethods kSourcePlan;
extern const CustomScanMethods kJoinPlan;
extern const CustomScanMethods kAggregatePlan;

inline bool is_plan_of(const Plan* plan, const CustomScanMethods& methods) {
  return IsA(plan, CustomScan) && reinterpret_cast<const CustomScan*>(plan)->methods == &methods;
}

}  // namespace millrace
