// Our paths, the plans that they become, and the prices at which the planner gets them.
#pragma once

#include "extension/planner/candidates.h"

namespace millrace {

bool is_ours(const Path* path);

// These have their likely costs, until they are offered.
Path* make_scan_path(RelOptInfo* rel, const TableScan& scan, Estimate estimate, int workers);
Path* make_source_path(RelOptInfo* rel, const TableScan& scan, Estimate estimate, int workers);
// A MillraceJoin or MillraceAggregate over a fallback.
Path* make_pipeline_path(RelOptInfo* rel, Path* fallback, double rows, Estimate estimate);

// Whether a serial path or a partial one of these costs would be offered. The second is 0 if there is none.
bool beats_rivals(const RelOptInfo* rel, const Rivals& rivals, Cost serial, Cost partial);
// Adds those that are quicker than the rivals. Under millrace.force, they displace all of PostgreSQL's.
void offer_paths(PlannerInfo* root, RelOptInfo* rel, const Rivals& rivals, Path* serial, Path* partial);

// A price at which add_path() prefers a path to its rival, and hardly any other choice changes.
Cost just_under(Cost rival);

}  // namespace millrace
