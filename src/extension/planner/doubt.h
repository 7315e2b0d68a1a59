// What a plan's nested loops may well take beyond their likely cost. A scan's cost has a bound, and theirs has none.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

// A statement's likely cost with that added, from its final relation. A lookup by constants is trusted.
Cost doubted_cost(PlannerInfo* root, const RelOptInfo* rel);

}  // namespace millrace
