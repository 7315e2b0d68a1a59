// Where PostgreSQL's planner calls ours.
#pragma once

#include "extension/planner/inquiry.h"

namespace millrace {

void install_planner_hooks();

// Plans the inquiry's query as a client's would be, and fills its notes.
PlannedStmt* plan_with_notes(Inquiry& wanted, const char* text);

}  // namespace millrace
