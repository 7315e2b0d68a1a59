// What the paths for GROUP BY and for DISTINCT have in common: a MillraceAggregate, and PostgreSQL's nodes above it.
#pragma once

#include "extension/planner/candidates.h"

namespace millrace {

struct Grouping {
  PlannerInfo* root;
  RelOptInfo* input;
  RelOptInfo* rel;
  PathTarget* row_target;      // what the fallback groups
  PathTarget* partial_target;  // what the engine gives
  List* clauses;
  AggStrategy strategy;
  double groups;
  AggClauseCosts partial_costs = {};
  double fewest_groups = 1;
  double futile_groups = HUGE_VAL;  // as in NodePlan

  // How many partial groups to reckon with.
  double likely_groups() const;

  // They come from all participants. A group may come in several parts, and those anywhere.
  Path* make_partial_path(const Candidate& candidate) const;

  // With the Finalize Aggregate.
  Path* make_final_path(const Candidate& candidate, PathTarget* target, List* having) const;

  // Adds the cheaper of make(candidate) for the serial and the parallel candidate, if it beats PostgreSQL's paths.
  template <class Make>
  void offer(const RelFacts& candidates, Make make) const {
    const bool may_have_workers =
        rel->consider_parallel && input->consider_parallel && candidates.partial.fallback != nullptr;
    offer(make(candidates.serial), may_have_workers ? make(candidates.partial) : nullptr);
  }

  void offer(Path* serial, Path* parallel) const;
};

// Whether values of a column that this clause finds equal have equal bytes.
bool is_exact(const Node* column, const SortGroupClause* clause);

}  // namespace millrace
