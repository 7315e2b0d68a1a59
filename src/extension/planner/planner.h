// Planning. Each relation that the engine could produce has a *candidate*: PostgreSQL's own paths for it, over
// sources of ours, which become the fallback of the pipeline that ends up with them.
#pragma once

#include "extension/compiler/compiler.h"
#include "extension/executor/nodes.h"
#include "extension/planner/costs.h"
#include "extension/planner/inquiry.h"

namespace millrace {

struct PlannedJoin {
  const PlannedJoin* below;
  JoinKind kind;
  List* outer_keys;
  List* residual;
  List* filters;
};

struct Candidate {
  Path* fallback;  // null if some qual cannot run on the device
  Estimate estimate;
  List* quals;  // of the table, or of its first partition
  const PlannedJoin* last_join;
};

struct Candidates {
  Candidate serial;
  Candidate partial;
  // Our scan of the table, at what it costs when its rows go into a join table within the engine.
  Path* feed;
};

// Null if the relation has none.
Candidates* find_candidates(const RelOptInfo* rel);
Candidates& candidates_for(RelOptInfo* rel);

// Whether the device can run a candidate that ends in these outputs, which are groups or else a row.
bool compiles(const Candidate& candidate, List* outputs, bool groups);

CustomPath* make_path(RelOptInfo* rel, const CustomPathMethods& methods, double rows, Estimate estimate, int workers);
// A MillraceJoin or MillraceAggregate over a fallback.
Path* make_pipeline_path(RelOptInfo* rel, Path* fallback, double rows, Estimate estimate);
// Under millrace.force, ours displace PostgreSQL's.
void offer_paths(RelOptInfo* rel, Path* serial, Path* partial);

// Whether a cursor might move backwards over the scan, which only PostgreSQL's own can do.
bool may_be_scrolled(const PlannerInfo* root);

void add_scan_paths(PlannerInfo* root, RelOptInfo* rel, RangeTblEntry* entry);
void add_join_paths(PlannerInfo* root, RelOptInfo* rel, RelOptInfo* outer, RelOptInfo* inner, JoinType type,
                    JoinPathExtraData* extra);
void add_aggregate_paths(PlannerInfo* root, RelOptInfo* input, RelOptInfo* rel, GroupPathExtraData* extra);

// Plans the inquiry's query as a client's would be, and fills its notes.
PlannedStmt* plan_with_notes(Inquiry& wanted, const char* text);

void install_planner_hooks();

}  // namespace millrace
