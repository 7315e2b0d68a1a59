// The small functions that the rows of the function table name. Each turns a call into instructions.
#pragma once

#include "extension/compiler/functions.h"

namespace millrace::lower {

// `detail` is the immediate.
Value plain(const Function& function, const Call& call);
Value identity(const Function& function, const Call& call);
// `detail` is an Order.
Value comparison(const Function& function, const Call& call);
// The immediate is the result's width; a float4 is then rounded to that.
Value integer(const Function& function, const Call& call);
Value floating(const Function& function, const Call& call);

// `op` is the wide operator.
Value numeric(const Function& function, const Call& call);
Value numeric_from_integer(const Function& function, const Call& call);
Value numeric_cast(const Function& function, const Call& call);
Value numeric_typmod(const Function& function, const Call& call);
// `detail` is a Rounding.
Value numeric_round(const Function& function, const Call& call);

enum TextFlags : uint8_t { kCharacters = 1, kTrimmed = 2, kNegated = 4, kCollated = 8 };
// `detail` is TextFlags.
Value text(const Function& function, const Call& call);

// What the arguments of a function of time are, and what it does with the time zone.
enum Moment : uint8_t { kDate, kTimestamp, kTimestamptz, kTime, kInterval };
constexpr int moments(Moment first, Moment second) { return first | second << 4; }

// `detail` is moments() of the argument and the result, or of the two arguments.
Value time_cast(const Function& function, const Call& call);
Value time_comparison(const Function& function, const Call& call);
// `op` is add or subtract.
Value time_arithmetic(const Function& function, const Call& call);
// `detail` is the Moment of the second argument.
Value extract(const Function& function, const Call& call);
Value date_trunc(const Function& function, const Call& call);

}  // namespace millrace::lower
