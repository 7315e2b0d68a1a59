// A pipeline's fallback plan, taken apart: a Partial Aggregate or not, hash joins, and below them the sources.
#pragma once

#include "extension/executor/inner_side.h"
#include "extension/executor/source_node.h"

namespace millrace {

// ExecInitNode() for a plan that will most likely see few rows, or none.
PlanState* start_in_reserve(Plan* plan, EState* estate, int flags);

class Fallback {
 public:
  explicit Fallback(PlanState* root);

  PlanState* root() const { return root_; }
  // False if the plan has a shape that no program stands in for.
  bool is_understood() const { return understood_; }
  bool aggregates() const { return IsA(root_, AggState); }
  std::span<InnerSide> joins() const { return joins_; }
  std::span<Source* const> all_sources() const { return sources_; }

  // The work that the fallback does on one source, for the engine.
  Recipe recipe_for(const Source& source) const;
  // The sources that this execution scans, in the order in which the fallback reads them.
  Vec<Source*> call_roll() const;
  // Before the fallback runs: the engine's side has read its sources and its inner sides.
  void rewind_inputs() const;
  void rescan(Bitmapset* changed) const;

 private:
  void find_sources(PlanState* node, Vec<PlanState*>& above);

  PlanState* root_;
  PlanState* input_;      // the top of what is below the joins and the aggregate
  Vec<InnerSide> joins_;  // from the bottom up
  Vec<Source*> sources_;
  bool understood_ = true;
};

}  // namespace millrace
