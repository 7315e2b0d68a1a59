// What can be settled only once the whole plan is known.
#pragma once

#include "extension/pg/compat.h"

extern "C" {
#include "nodes/plannodes.h"
}

namespace millrace {

// Tells each of our nodes how much of its output will be read and what it may leave out, and decides on the JIT by the
// backend's work alone.
void finish_plan(PlannedStmt* plan, int cursor_options);

}  // namespace millrace
