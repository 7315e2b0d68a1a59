// Finds what a LIMIT over a Sort, or a HAVING, lets our nodes leave out: see executor/pruning.h.
#pragma once

#include "extension/pg/compat.h"

extern "C" {
#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"
}

namespace millrace {

// While paths are made: about how many of the relation's rows a scan or a join of ours would deliver, if a LIMIT makes
// that fewer than all. `pages` are those of the table that it scans.
std::optional<double> rows_under_limit(PlannerInfo* root, const RelOptInfo* rel, double pages);

// For each node of the finished plan, from the top down.
void prune_below(Plan* plan);

}  // namespace millrace
