// What a keeper does for one table: it patches its ranges, and fills again those that patches have worn.
#pragma once

#include "extension/client/link.h"

namespace millrace::journal {

using Duration = std::chrono::steady_clock::duration;

// Under the active snapshot. The time of its fills comes out of the allowance, and none begins once that is spent.
void keep_up(Link& link, Relation relation, Duration& allowance);

}  // namespace millrace::journal
