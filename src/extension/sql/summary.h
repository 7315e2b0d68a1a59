// The short form of a plan's findings: a row for each table and each kind of work, the dearest first.
#pragma once

#include "extension/pg/set_result.h"
#include "extension/sql/findings.h"

namespace millrace {

void add_summary(const Vec<Finding>& findings, const SetResult& result);

}  // namespace millrace
