// Scans that a function plans again and again, and that end before the engine is called. Weighing the engine for one
// takes about as long as the scan. What is noted here holds for this backend's current statement.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

void note_scan(uint64_t kind, bool called_engine);

// Asked once for each planning. Now and then it says no regardless, in case the scans have become longer.
bool is_likely_short(uint64_t kind);

}  // namespace millrace
