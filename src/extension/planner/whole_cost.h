// What a whole query costs in the engine, in the planner's units.
#pragma once

#include "extension/query/query.h"

namespace millrace {

// Below this, no plan is worth looking at again.
Cost least_whole_cost();
struct WholeCost {
  Cost now;
  Cost cached;   // if its wishes were met
  List* wishes;  // packed
  bool asks;
};

// By a dry run, which may find a hindrance.
WholeCost whole_cost(query::WholeQuery& query);

}  // namespace millrace
