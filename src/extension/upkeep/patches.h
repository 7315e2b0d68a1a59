// What a keeper does for one table: it patches its ranges, and fills again those that patches have worn.
#pragma once

#include "extension/client/link.h"

extern "C" {
#include "datatype/timestamp.h"
}

namespace millrace::journal {

// Under the active snapshot. It begins no fill after the deadline.
void keep_up(Link& link, Relation relation, TimestampTz deadline);

}  // namespace millrace::journal
