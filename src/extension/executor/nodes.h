// Our plan nodes.
//
// MillraceScan gives the rows of one table. MillraceJoin and MillraceAggregate are *pipelines*: each has as its only
// child PostgreSQL's own plan for the same work, the *fallback*, whose outermost leaves are MillraceSources.
//
// The `custom_private` of each starts with a NodePlan. That of a scan or a source, a *leaf*, goes on with a LeafPlan
// and the numbers of the quals that run on the device. Its quals are in `custom_exprs`, all in PostgreSQL's order, so
// that the leaf and not the executor prepares them. A node that may leave rows out has a Pruning last: see pruning.h.
#pragma once

#include "extension/executor/demand.h"
#include "extension/pg/pool.h"
#include "extension/scan/burden.h"

extern "C" {
#include "nodes/extensible.h"
}

namespace millrace {

extern const CustomScanMethods kScanPlan;
extern const CustomScanMethods kSourcePlan;
extern const CustomScanMethods kJoinPlan;
extern const CustomScanMethods kAggregatePlan;

struct NodePlan {
  // What it should take, and how much of that in a backend. The cost that the planner sees may be higher.
  Cost likely_cost;
  Cost backend_cost;
  Cost head_start;  // the scanning that repays a call of the engine
  Demand demand = Demand::kMayStop;
  bool keeps_groups_together = false;
  bool prunes = false;
  double futile_groups = HUGE_VAL;  // with so many, the nodes above would have been quicker without this one
};

struct LeafPlan {
  BlockNumber family_blocks;  // as in ScanRequest
  ScanRates rates;
  uint64_t kind;  // as in short_scans.h
  uint64_t history_key;
  Outlook assumed;
  BlockNumber fill_blocks;  // as in RoutedTable
  bool wants_stored_form;   // the same
  BlockNumber blocks = 0;
  bool only_feeds = false;  // too small for the engine, unless its rows stay there
};

inline NodePlan& node_plan(const List* custom_private) { return unpack<NodePlan>(linitial(custom_private)); }
inline LeafPlan& leaf_plan(const List* custom_private) { return unpack<LeafPlan>(lsecond(custom_private)); }

inline bool is_plan_of(const Plan* plan, const CustomScanMethods& methods) {
  return IsA(plan, CustomScan) && castConstNode(CustomScan, plan)->methods == &methods;
}

template <class State>
Node* make_state(const CustomExecMethods& methods) {
  auto* state = as<CustomScanState>(make<State>());
  NodeSetTag(state, T_CustomScanState);
  state->methods = &methods;
  return as_node(state);
}

}  // namespace millrace
