// Aggregates in terms of the few that the device has.
#pragma once

#include "extension/query/expressions.h"

namespace millrace::query {

// An aggregate as an expression of simpler calls: an average is a sum over a count.
Expr* formula_of(Aggref* whole);

}  // namespace millrace::query
