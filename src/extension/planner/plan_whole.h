// Offers the engine a whole query, once PostgreSQL has a plan for it.
#pragma once

#include "extension/planner/inquiry.h"
#include "extension/planner/plain.h"

namespace millrace {

// Planning changes a query, so this is a copy from before. Null if it is of a kind that the engine never does whole.
Query* copy_for_whole(Query* query, int options);

// Puts a MillraceQuery over the plan, if that promises to take much less than `likely`.
void offer_whole(PlannedStmt* plan, Cost likely, Query* copy, const PlannerCall& call);

// PostgreSQL may take longer to plan many partitions than the engine takes to read them. So where the whole query has
// lately won by far, for the same shape and like estimates, it is the only plan that is made. Otherwise this is null.
PlannedStmt* plan_only_whole(Query* copy, const PlannerCall& call);

}  // namespace millrace
