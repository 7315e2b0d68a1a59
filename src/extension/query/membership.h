// IN and ANY over a subquery, as mark joins.
#pragma once

#include "extension/query/algebra.h"

namespace millrace::query {

// Whether any of the rows passes all the tests.
Expr* has_match(WholeQuery& query, JoinRel& outer, const View& rows, List* tests);

struct Tested {
  View rows;
  List* tests;  // with the outer row's values on their left
};

// The same with SQL's three values, from three readings of the rows.
Expr* has_match_or_null(WholeQuery& query, JoinRel& outer, std::span<const Tested, 3> readings);

}  // namespace millrace::query
