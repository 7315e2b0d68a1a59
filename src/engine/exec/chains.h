// Makes SQL's groups of a job's partial ones.
#pragma once

#include "engine/exec/groups.h"
#include "engine/exec/kept_rows.h"

namespace millrace::engine {

// Rows, or why there are none.
struct Made {
  Status status;
  std::shared_ptr<const KeptRows> rows = {};
};

// Whether each chain needs a cell for the value.
inline bool makes_cells(const GroupValue& value) {
  return value.kind == GroupValue::Kind::kWideSum || value.kind == GroupValue::Kind::kWidenedSum;
}

// Sets all of `groups` but its links, and returns how many they are; 0 if they are too many to number.
uint32_t describe_groups(std::span<const std::shared_ptr<const GroupTable>> tables, const GroupShape& shape, Lane& lane,
                         kernels::GroupSet& groups);

// Whether a chain may have more than one part.
bool needs_links(const GroupEquality& equality, const GroupShape& shape, size_t tables);

// No kernel may still add to the groups. Throws BadRequest.
Made collect_groups(Groups& groups, const CollectRequest& request, Lane& lane, Budget& budget);

}  // namespace millrace::engine
