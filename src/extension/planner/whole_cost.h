// What a whole query costs in the engine, in the planner's units.
#pragma once

#include "extension/query/query.h"

namespace millrace {

// Below this, no plan is worth looking at again.
Cost least_whole_cost();
// By a dry run, which may find a hindrance.
Cost whole_cost(query::WholeQuery& query);

}  // namespace millrace
