// What PostgreSQL would do with a relation, and how long that would really take.
//
// Its costs put every page on a drive. That serves for choosing among its own plans, but the index plan that ours would
// displace may be twenty times as quick as its cost says. So ours are measured against a rival's *likely* cost.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

// Where in doubt, it is too low.
Cost likely_cost(PlannerInfo* root, const Path* path);
// The same for a partial path, on the cores that there are.
Cost likely_partial_cost(PlannerInfo* root, const Path* path);
// None for a kind of path that these functions do not look into.
List* inputs_of(const Path* path);
// What it adds to gather a partial path's rows.
Cost gathering_cost(double rows);

struct Rival {
  Cost cost;  // 0 if there is none
  Cost startup;
  Cost likely;
};

struct Rivals {
  Rival serial;
  Rival partial;

  // Takes note of the relation's cheapest paths, before ours displace them. True if one is new.
  bool update(PlannerInfo* root, const RelOptInfo* rel);
  // The cheaper of the two, with the gathering of so many rows.
  Rival best(double rows) const;
};

// Whether any of the relation's tables has an index that a join or an order could use. A cheap path of ours might
// then displace a plan that needs that index, at a later step, where no hook sees it happen.
bool is_contested(const PlannerInfo* root, const RelOptInfo* rel);

}  // namespace millrace
