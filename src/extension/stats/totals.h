// What the scans of each table have added up to, in shared memory, for pg_stat_millrace_tables.
#pragma once

#include "extension/stats/counters.h"

namespace millrace {

void request_totals();
void create_totals();

// What `counters` hold when the current memory context is reset, by success or by an error, goes to the table's totals.
void count_in_totals(Oid relation, const Counters& counters);

}  // namespace millrace
