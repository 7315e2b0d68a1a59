// The backend's side of a sieve.
#pragma once

#include "extension/client/link.h"
#include "extension/compiler/sieve.h"

namespace millrace {

// For the last participant of a job, whose groups must be all that there are. Returns how many groups the
// engine has dropped, or nothing if all are still there to be drained. Those that it keeps come with their parts
// together.
std::optional<uint64_t> sift(Link& link, PlanState& node, const SieveRecipe& recipe, const PartialGroups& groups);

}  // namespace millrace
