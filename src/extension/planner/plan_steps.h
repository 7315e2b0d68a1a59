// The paths that we add at each step of planning.
#pragma once

#include "extension/planner/paths.h"

namespace millrace {

struct JoinSides {
  PlannerInfo* root;
  RelOptInfo* rel;
  RelOptInfo* outer;
  RelOptInfo* inner;
  JoinType type;
  JoinPathExtraData* extra;
};

void add_scan_paths(PlannerInfo* root, RelOptInfo* rel, RangeTblEntry* entry);
// As RelFacts::feed. A table that is too small to call the engine for may still be worth it beside a large one.
Path* feed_of(PlannerInfo* root, RelOptInfo* rel);
void add_join_paths(const JoinSides& join);
void add_aggregate_paths(PlannerInfo* root, RelOptInfo* input, RelOptInfo* rel, GroupPathExtraData* extra);
void add_distinct_paths(PlannerInfo* root, RelOptInfo* input, RelOptInfo* rel);

// For aggregates with DISTINCT. False if some aggregate counts its duplicates. `partial_target` has the keys, the
// aggregates, and the other columns that are read above them.
bool add_deduplicating_paths(PlannerInfo* root, RelOptInfo* input, RelOptInfo* rel, GroupPathExtraData* extra,
                             const PathTarget* partial_target);

}  // namespace millrace
