// The second planning of a query. Its plan has no index, no merge join and no worker, and so says only what is to be
// computed.
#pragma once

#include "extension/pg/pool.h"

extern "C" {
#include "optimizer/planner.h"
}

namespace millrace {

// What any level of a query has.
struct Traits {
  uint64_t shape = 0;
  int nodes = 0;
  uint32_t operators = 0;
  int relations = 0;
  bool has_work = false;
  bool sorts = false;
  bool has_partitions = false;
  bool has_foreign_call = false;   // of a function that the device lacks
  bool may_skip_subquery = false;  // under an OR, a CASE or the like
  const char* obstacle = nullptr;
  Vec<Oid> partitions;  // of a plan, all that any execution of it may read
};

void add_traits(Traits& traits, Query* query);

struct PlannerCall {
  planner_hook_type planner;
  const char* text;
  int options;
  ParamListInfo parameters;
};

// With the traits of its levels as they were planned.
std::pair<PlannedStmt*, Traits> plan_plainly(Query* query, const PlannerCall& call);

// A partitioned table is planned as one table. It is disguised before the planner expands it, and gets its size and
// its looks back once its conditions are known.
void hide_partitions(PlannerInfo* root, RelOptInfo* rel);
void size_partitions(PlannerInfo* root, RelOptInfo* rel, RangeTblEntry* entry);

// The planner may call a function, whose own queries must be planned under the user's settings. Between those and
// ours, these go back and forth.
void swap_plain_settings();

}  // namespace millrace
