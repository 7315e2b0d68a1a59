// The formats of to_char() for dates and times.
#pragma once

#include "extension/compiler/builder.h"

namespace millrace {

// `timestamp` has no time zone. Invalid if the format has anything that the device lacks.
Value format_time(Builder& builder, Value timestamp, Bytes format);

}  // namespace millrace
