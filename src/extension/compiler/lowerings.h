// The small functions that the rows of the function table name. Each turns a call into instructions.
#pragma once

#include "extension/compiler/functions.h"

namespace millrace {

// With no collation PostgreSQL raises an error, which is then left to it.
bool equals_by_bytes(Oid collation);

}  // namespace millrace

namespace millrace::lower {

// `detail` is the immediate.
Value plain(const Function& function, const Call& call);
// The same, with the two arguments changing places.
Value swapped(const Function& function, const Call& call);
Value identity(const Function& function, const Call& call);
// `op` compares what operator `detail` gives with 0.
Value by_side(const Function& function, const Call& call);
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
Value numeric_sign(const Function& function, const Call& call);
Value bucket(const Function& function, const Call& call);
// `detail` is a Rounding.
Value numeric_round(const Function& function, const Call& call);

enum TextFlags : uint8_t { kCharacters = 1, kTrimmed = 2, kNegated = 4, kCollated = 8, kCaseless = 16 };
// `detail` is TextFlags.
Value text(const Function& function, const Call& call);
Value ilike(const Function& function, const Call& call);
Value regex(const Function& function, const Call& call);
// `detail` is 1 for upper case.
Value change_case(const Function& function, const Call& call);
// `detail` is TrimFlags.
Value trim(const Function& function, const Call& call);
Value concat(const Function& function, const Call& call);
Value text_of_boolean(const Function& function, const Call& call);
Value varchar_typmod(const Function& function, const Call& call);
// A cast by the output and input functions of two types, one of which is text.
Value via_text(Builder& builder, Value value, Oid from, Oid to);

// `op` makes the result of what the path has found.
Value jsonb_field(const Function& function, const Call& call);
Value jsonb_element(const Function& function, const Call& call);
Value jsonb_extract(const Function& function, const Call& call);
// `op` joins the results for the keys.
Value jsonb_keys(const Function& function, const Call& call);
// `op` takes the number further.
Value jsonb_cast(const Function& function, const Call& call);
// In these two, `detail` is the number of the argument that contains the other.
Value jsonb_containment(const Function& function, const Call& call);
Value arrays(const Function& function, const Call& call);
// The comparison with ANY or ALL of an array that depends on the row.
Value among_elements(const Function& function, const Call& call, bool any);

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
Value at_time_zone(const Function& function, const Call& call);
// `detail` is the Moment of the first argument.
Value to_char(const Function& function, const Call& call);
Value from_epoch(const Function& function, const Call& call);

}  // namespace millrace::lower
