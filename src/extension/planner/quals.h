// Which of a table's quals run on the device.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

// The RestrictInfos that a scan of the table evaluates, in PostgreSQL's order.
List* quals_in_order(PlannerInfo* root, const RelOptInfo* rel);

// The numbers of those that run on the device. If that is not all, the program must have room for `columns` too.
List* choose_device_quals(List* clauses, List* columns);

}  // namespace millrace
