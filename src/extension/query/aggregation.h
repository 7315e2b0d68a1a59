// Rewrites SQL's aggregation into groups with counts, sums and extremes.
#pragma once

#include "extension/query/algebra.h"

namespace millrace::query {

// As group(), for any call that can be rewritten.
View aggregate(WholeQuery& query, View input, std::span<const Key> keys, List* calls, Total total);

// A view for each set, which lists the positions of its keys. Its outputs are all the keys, NULL for those outside
// the set, and then the calls.
Vec<View> aggregate_sets(WholeQuery& query, View input, std::span<const Key> keys, List* calls,
                         std::span<Bitmapset* const> sets);

// INTERSECT or EXCEPT, over the rows of both sides. `is_right` tells them apart. The outputs are the keys.
View combine_sets(WholeQuery& query, View input, std::span<const Key> keys, Expr* is_right, SetOpCmd command);

}  // namespace millrace::query
