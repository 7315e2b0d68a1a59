// From a finished plan of PostgreSQL's to a whole query.
#pragma once

#include "extension/query/query.h"

namespace millrace::query {

// The plan must be serial, and have only sequential scans. With an executor, late values are evaluated here, which may
// raise errors that the query would not.
WholeQuery* convert(const PlannedStmt* plan, bool keeps_order, EState* executor);

}  // namespace millrace::query
