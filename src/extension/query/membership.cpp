#include "extension/query/membership.h"

extern "C" {
#include "catalog/pg_operator.h"
}

namespace millrace::query {
namespace {

// Whether any of the values on one side of the tests is NULL.
Expr* has_null(const List* tests, int side) {
  List* arms = NIL;
  for (const OpExpr* test : items<OpExpr>(tests)) arms = lappend(arms, is_null(list_nth(test->args, side)));
  return list_length(arms) == 1 ? items<Expr>(arms)[0] : make_orclause(arms);
}

// With one column: if there is a row, and either the value or that of any row is NULL.
Expr* is_unknown(WholeQuery& query, JoinRel& outer, const Tested& reading) {
  Expr* inner = items<Expr>(items<OpExpr>(reading.tests)[0]->args)[1];
  const View counts =
      group(query, reading.rows, {},
            list_of({aggregate_call(F_COUNT_, INT8OID, nullptr), aggregate_call(F_COUNT_ANY, INT8OID, inner)}),
            Total::kForEachOuterRow);
  attach(query, outer, JoinKind::kLeft, *counts.rel, NIL);
  const auto exceeds = [&](void* other) { return call(F_INT8GT, BOOLOID, {linitial(counts.outputs), other}); };
  return make_orclause(list_of(
      {exceeds(lsecond(counts.outputs)), make_andclause(list_of({has_null(reading.tests, 0), exceeds(bigint(0))}))}));
}

// With several, a NULL leaves the others to be compared. Every outer row meets the inner rows that have one, and an
// outer row that has one meets them all.
Expr* is_unknown(WholeQuery& query, JoinRel& outer, Tested with_nulls, const Tested& all) {
  filter(with_nulls.rows, list_of({has_null(with_nulls.tests, 1)}));
  Expr* by_inner = has_match(query, outer, with_nulls.rows, list_of({is_null(make_ands_explicit(with_nulls.tests))}));
  // A join's key must read its inner side.
  Expr* always = is_not_null(has_null(all.tests, 1));
  Expr* key =
      make_opclause(BooleanEqualOperator, BOOLOID, false, always, has_null(all.tests, 0), InvalidOid, InvalidOid);
  castNode(OpExpr, key)->opfuncid = F_BOOLEQ;
  Expr* by_outer = has_match(query, outer, all.rows, list_of({key, is_null(make_ands_explicit(all.tests))}));
  return make_orclause(list_of({by_inner, by_outer}));
}

}  // namespace

Expr* has_match(WholeQuery& query, JoinRel& outer, const View& rows, List* tests) {
  return is_not_null(attach(query, outer, JoinKind::kMark, *rows.rel, tests));
}

Expr* has_match_or_null(WholeQuery& query, JoinRel& outer, std::span<const Tested, 3> readings) {
  const auto& [first, second, third] = std::tie(readings[0], readings[1], readings[2]);
  if (first.tests == NIL ||
      !std::ranges::all_of(items<Expr>(first.tests), [](Expr* test) { return equality_of(test).has_value(); })) {
    query.refuse("ANY or ALL with an inequality, where NULL and false differ");
    return boolean(false);
  }
  Expr* found = has_match(query, outer, first.rows, list_copy(first.tests));
  Expr* unknown =
      list_length(first.tests) == 1 ? is_unknown(query, outer, second) : is_unknown(query, outer, second, third);
  return when(found, boolean(true), when(make_notclause(unknown), boolean(false)));
}

}  // namespace millrace::query
