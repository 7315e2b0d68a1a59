#include "extension/query/formulas.h"

#include "extension/compiler/lowerings.h"
#include "extension/query/ranks.h"

extern "C" {
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"
}

namespace millrace::query {
namespace {

// Only where equal values are the same, since the value of a rank may be that of a row in another group.
Expr* extreme_by_rank(const Aggref* whole) {
  constexpr Oid kMinima[] = {F_MIN_TEXT, F_MIN_ANYENUM, F_MIN_INET};
  constexpr Oid kMaxima[] = {F_MAX_TEXT, F_MAX_ANYENUM, F_MAX_INET};
  const bool is_minimum = std::ranges::count(kMinima, whole->aggfnoid) > 0;
  if (!is_minimum && std::ranges::count(kMaxima, whole->aggfnoid) == 0) return nullptr;
  const Oid type = getBaseType(exprType(as_node(argument_of(whole))));
  if ((whole->aggtype == TEXTOID && !equals_by_bytes(whole->inputcollid)) || order_of_type(type, whole->inputcollid))
    return nullptr;
  Expr* rank = rank_of(argument_of(whole), lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr, whole->inputcollid);
  return value_of_rank(&aggregate_call(is_minimum ? F_MIN_INT8 : F_MAX_INT8, INT8OID, rank, whole->aggfilter)->xpr,
                       rank);
}

// Months, days and time add up apart. A float holds the whole hours exactly, and the rest.
Expr* sum_of_intervals(const Aggref* whole) {
  const auto number = [](int64 value) {
    return makeConst(NUMERICOID, -1, InvalidOid, -1, NumericGetDatum(int64_to_numeric(value)), false, false);
  };
  const auto numeric = [](Oid function, void* a, void* b) { return call(function, NUMERICOID, {a, b}); };
  const auto field = [&](const char* name, int64 times = 1) {
    Expr* value =
        numeric(F_EXTRACT_TEXT_INTERVAL,
                makeConst(TEXTOID, -1, InvalidOid, -1, CStringGetTextDatum(name), false, false), argument_of(whole));
    return times == 1 ? value : numeric(F_NUMERIC_MUL, value, number(times));
  };
  const auto sum = [&](Expr* value) { return aggregate_call(F_SUM_NUMERIC, NUMERICOID, value, whole->aggfilter); };
  const auto times = [](void* count, Interval unit) {
    Const* one =
        makeConst(INTERVALOID, -1, InvalidOid, sizeof unit, IntervalPGetDatum(make<Interval>(unit)), false, false);
    return call(F_INTERVAL_MUL, INTERVALOID, {one, call(F_FLOAT8_NUMERIC, FLOAT8OID, {count})});
  };
  const auto plus = [](Expr* a, Expr* b) { return call(F_INTERVAL_PL, INTERVALOID, {a, b}); };

  Aggref* months = sum(numeric(F_NUMERIC_ADD, field("year", MONTHS_PER_YEAR), field("month")));
  Aggref* time = sum(numeric(F_NUMERIC_ADD,
                             numeric(F_NUMERIC_ADD, field("hour", USECS_PER_HOUR), field("minute", USECS_PER_MINUTE)),
                             field("microseconds")));
  Expr* rest = numeric(F_NUMERIC_MOD, time, number(USECS_PER_HOUR));
  Expr* hours = numeric(F_NUMERIC_DIV, numeric(F_NUMERIC_SUB, time, rest), number(USECS_PER_HOUR));
  return plus(plus(times(months, {0, 0, 1}), times(sum(field("day")), {0, 1, 0})),
              plus(times(hours, {USECS_PER_HOUR, 0, 0}), times(rest, {1, 0, 0})));
}

}  // namespace

Expr* formula_of(Aggref* whole) {
  if (Expr* extreme = extreme_by_rank(whole)) return extreme;
  if (whole->aggfnoid == F_SUM_INTERVAL && whole->aggdistinct == NIL) return sum_of_intervals(whole);
  if (whole->aggfnoid == F_AVG_INTERVAL && whole->aggdistinct == NIL) {
    Aggref* count = aggregate_call(F_COUNT_ANY, INT8OID, argument_of(whole), whole->aggfilter);
    return call(F_INTERVAL_DIV, INTERVALOID, {sum_of_intervals(whole), call(F_FLOAT8_INT8, FLOAT8OID, {count})});
  }

  struct Mean {
    Oid function;
    Oid sum;
    Oid sum_type;
  };
  constexpr Mean kMeans[] = {{F_AVG_INT2, F_SUM_INT2, INT8OID},       {F_AVG_INT4, F_SUM_INT4, INT8OID},
                             {F_AVG_INT8, F_SUM_INT8, NUMERICOID},    {F_AVG_NUMERIC, F_SUM_NUMERIC, NUMERICOID},
                             {F_AVG_FLOAT4, F_SUM_FLOAT8, FLOAT8OID}, {F_AVG_FLOAT8, F_SUM_FLOAT8, FLOAT8OID}};
  const Mean* mean = std::ranges::find(kMeans, whole->aggfnoid, &Mean::function);
  if (mean == std::end(kMeans)) return &whole->xpr;

  Expr* argument =
      whole->aggfnoid == F_AVG_FLOAT4 ? call(F_FLOAT8_FLOAT4, FLOAT8OID, {argument_of(whole)}) : argument_of(whole);
  Aggref* sum = aggregate_call(mean->sum, mean->sum_type, argument, whole->aggfilter);
  Aggref* count = aggregate_call(F_COUNT_ANY, INT8OID, argument, whole->aggfilter);
  sum->aggdistinct = count->aggdistinct = whole->aggdistinct;
  if (mean->sum_type == FLOAT8OID) {
    // A mean that rounds to zero is no error, as a quotient is.
    Expr* divisor = call(F_FLOAT8_INT8, FLOAT8OID, {count});
    const auto times = [](void* a, double b) { return call(F_FLOAT8MUL, FLOAT8OID, {a, float8(b)}); };
    Expr* is_visible =
        call(F_FLOAT8GT, BOOLOID, {times(call(F_FLOAT8ABS, FLOAT8OID, {sum}), 2), times(divisor, 0x1p-1074)});
    return when(is_visible, call(F_FLOAT8DIV, FLOAT8OID, {sum, divisor}), times(sum, 0));
  }
  Expr* dividend = mean->sum_type == INT8OID ? call(F_NUMERIC_INT8, NUMERICOID, {sum}) : &sum->xpr;
  return call(F_NUMERIC_DIV, NUMERICOID, {dividend, call(F_NUMERIC_INT8, NUMERICOID, {count})});
}

}  // namespace millrace::query
