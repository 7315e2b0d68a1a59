// Time zones, as the device's tables.
#pragma once

#include "extension/compiler/builder.h"

namespace millrace {

Value session_zone(Builder& builder);
// For a timestamp without time zone.
inline Value no_zone(Builder& builder) { return builder.table({}); }
// As AT TIME ZONE reads a name. Invalid unless it is a constant, and a zone or an abbreviation of one offset.
Value zone_named(Builder& builder, Value name);

}  // namespace millrace
