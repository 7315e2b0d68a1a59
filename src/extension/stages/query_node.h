// MillraceQuery: a whole query in the engine. Its child is the plan that there would be without it, which runs instead
// if any stage fails.
#pragma once

#include "extension/pg/pool.h"

extern "C" {
#include "nodes/extensible.h"
}

namespace millrace {

extern const CustomScanMethods kQueryPlan;

struct QueryPlan {
  bool keeps_order;
  bool has_late_values;
  bool may_be_stopped;  // the child gives its first rows sooner
  bool is_on_trial;     // the child runs until it has been seen to take longer
  uint64_t history_key;
  Cost cost;
  Cost bearable_loss;  // from wishes that are not met
  Cost saving;         // if all are
  int cursor_options;
};

// `source` is the plan that the stages are made from. The child runs until enough of the packed `wishes` are met.
// With an `unplanned` query the child never runs, and that is planned if a stage fails.
Plan* make_query_plan(Plan* child, PlannedStmt* source, const QueryPlan& details, List* wishes, Query* unplanned);

}  // namespace millrace
