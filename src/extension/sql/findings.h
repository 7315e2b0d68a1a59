// Sets the planner's notes beside the plan that it chose: what the engine does of it, and why not the rest.
#pragma once

#include "extension/planner/inquiry.h"

extern "C" {
#include "nodes/execnodes.h"
}

namespace millrace {

inline constexpr char kSeeAbove[] = "See the rows above.";

struct Finding {
  enum Kind : uint8_t {
    kQuery,
    kScan,
    kOfScan,  // about the scan before it
    kStep,
    kWork,  // a cost that no decision of the planner's was about
  };

  Kind kind;
  const char* step;
  const char* relation;  // as the plan reads them
  const char* tables;    // the same, with each partition stood for by its table
  std::optional<Obstacle> obstacle;
  Cost ours = 0;  // these two are 0 if unknown
  Cost theirs = 0;
  Cost own_cost = 0;         // what it adds to the plan's
  Oid scanned = InvalidOid;  // of a scan, and of what is about one
  BlockNumber blocks = 0;    // of a scan
  bool is_moot = false;      // the cache spares the query this obstacle
  bool is_of_route = false;  // it holds for a whole query too
};

// In the order of execution, after one on the whole query if that was weighed. If the engine runs that, the rest are of
// the plan that stands by.
Vec<Finding> examine_plan(PlanState* plan, const Inquiry& planning);

inline bool runs_whole(const Vec<Finding>& findings) {
  return !findings.empty() && findings[0].kind == Finding::kQuery && !findings[0].obstacle;
}

}  // namespace millrace
