// Each relation that the engine could produce has a *candidate*: PostgreSQL's own paths for it, over sources of ours,
// which become the fallback of the pipeline that ends up with them.
#pragma once

#include "extension/compiler/recipe.h"
#include "extension/executor/nodes.h"
#include "extension/planner/costs.h"
#include "extension/planner/rivals.h"
#include "extension/planner/side_table.h"

namespace millrace {

struct Candidate {
  Path* fallback;  // null if some qual cannot run on the device
  Estimate estimate;
  List* quals;  // of the table, or of its first partition
  std::span<const JoinRecipe> joins;

  Recipe recipe(Sink sink, List* outputs) const {
    return {.relation = nullptr, .quals = quals, .joins = joins, .sink = sink, .outputs = outputs};
  }
};

// A table as the engine would scan it.
struct TableScan {
  List* quals;  // all of them, bare and in the plan's order
  List* device_numbers;
  bool has_backend_quals;
  double device_rows;
  double row_bytes;   // of what the device delivers
  Estimate estimate;  // up to the device's quals, and without the cost of starting
  LeafPlan plan;
};

// A relation as the inner side of a join.
struct InnerFacts {
  bool is_repeatable;
  Cost likely_cost;  // of its cheapest path
  Path* feed;
};

struct RelFacts {
  Candidate serial;
  Candidate partial;
  // Our scan of the table, at what it costs when its rows go into a join table within the engine.
  Path* feed;
  const TableScan* table;
  Rivals rivals;
  // Of a partitioned table: whether the device can run all of its quals, and the size of the partitions that are read.
  std::optional<bool> quals_compile;
  std::optional<BlockNumber> family_blocks;
  std::optional<InnerFacts> inner;
  // Of a join: the outer table's quals with which it was last compiled whole, and the result.
  std::optional<List*> compiled_with;
  std::optional<Refusal> refusal;
};

// Null if nothing is known.
inline RelFacts* find_facts(const RelOptInfo* rel) { return SideTable<RelOptInfo, RelFacts>::find(rel); }

inline RelFacts& facts_of(RelOptInfo* rel) {
  RelFacts* known = find_facts(rel);
  return known != nullptr ? *known : SideTable<RelOptInfo, RelFacts>::add(rel, {});
}

// Null if the relation has no candidate.
inline const RelFacts* find_candidates(const RelOptInfo* rel) {
  const RelFacts* facts = find_facts(rel);
  return facts != nullptr && facts->serial.fallback != nullptr ? facts : nullptr;
}

}  // namespace millrace
