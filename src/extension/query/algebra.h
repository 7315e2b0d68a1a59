// Makes views of other views. Each uses up the views that it is given.
#pragma once

#include "extension/query/expressions.h"
#include "extension/query/query.h"

namespace millrace::query {

View view_of(Rel* rel, List* outputs);
void filter(View& view, List* conditions);

// Takes out the conditions that read the rows of an enclosing query.
List* take_correlated(const WholeQuery& query, JoinRel& rel);

struct Correlation {
  Expr* condition;
  std::optional<Key> key;
};

// Takes out those of them that hold for all the rows of a group or a partition, or for none, once their `key` is among
// its own.
Vec<Correlation> take_liftable(const WholeQuery& query, JoinRel& rel);
// A condition as an equality whose left side reads only `columns`, and whose right side none of them.
std::optional<Equality> split_equality(const WholeQuery& query, Expr* condition, const Bitmapset* columns);

// The cross product, in `outer`.
void merge(JoinRel& outer, const JoinRel& inner);
// Returns Attachment::present.
Var* attach(WholeQuery& query, JoinRel& outer, JoinKind kind, JoinRel& inner, List* conditions);
// Where the join has found no match, they are NULL.
List* padded(const WholeQuery& query, List* values, const JoinRel& inner, Var* present);
// The outputs are those of the left, and then those of the right. The conditions read them as INDEX_VARs.
View full_join(WholeQuery& query, View left, View right, List* conditions);

View unite(WholeQuery& query, std::span<const View> arms, const List* models);

// Rows that are computed once, and read several times.
struct Shared {
  View view;
  List* correlated;
};

Shared share(const WholeQuery& query, View view);
View read(WholeQuery& query, const Shared& shared);

enum class Total : uint8_t {
  kNo,
  kYes,
  // Its input is correlated. It gives a row for each outer key that has any input, and its outputs are right for an
  // outer row that finds none, too.
  kForEachOuterRow,
};

// The outputs are the keys, and then the calls, which are as in GroupsRel.
View group(WholeQuery& query, View input, std::span<const Key> keys, List* calls, Total total);

}  // namespace millrace::query
