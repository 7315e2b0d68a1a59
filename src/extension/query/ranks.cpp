#include "extension/query/ranks.h"

#include "extension/query/expressions.h"

extern "C" {
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
}

namespace millrace::query {
namespace {

// They pass for window functions, which no FuncExpr has otherwise, so that PostgreSQL's walkers find them in its
// catalog.
constexpr Oid kRank = F_RANK_;
constexpr Oid kValueOfRank = F_NTH_VALUE;

bool is_call_of(const void* node, Oid function) {
  return IsA(node, FuncExpr) && castConstNode(FuncExpr, node)->funcid == function;
}

}  // namespace

Expr* rank_of(Expr* value, Oid less, Oid collation) {
  Expr* rank = call(kRank, INT8OID, {value, integer(static_cast<int32>(less))});
  castNode(FuncExpr, rank)->inputcollid = collation;
  return rank;
}

Expr* value_of_rank(Expr* rank, const Expr* model) {
  const auto* ranking = castConstNode(FuncExpr, model);
  const Node* value = as_node(operand_of_rank(model));
  return &makeFuncExpr(kValueOfRank, exprType(value), list_of({rank, lsecond(ranking->args)}), exprCollation(value),
                       ranking->inputcollid, COERCE_EXPLICIT_CALL)
              ->xpr;
}

bool is_rank(const void* node) { return is_call_of(node, kRank); }
bool is_value_of_rank(const void* node) { return is_call_of(node, kValueOfRank); }

Node* without_ranks(Node* tree) {
  return rewrite(tree, [](Node* node) {
    return is_rank(node) || is_value_of_rank(node) ? without_ranks(as_node(operand_of_rank(node))) : nullptr;
  });
}

std::array<Oid, 3> Ranking::order_of(const Expr* node) {
  const auto* call = castConstNode(FuncExpr, node);
  return {getBaseType(exprType(as_node(is_rank(node) ? operand_of_rank(node) : node))),
          DatumGetObjectId(lsecond_node(Const, call->args)->constvalue), call->inputcollid};
}

Ranking::Ranking(const Expr* node) : order_(order_of(node)) {
  support_.ssup_cxt = CurrentMemoryContext;
  support_.ssup_collation = order_[2];
  PrepareSortSupportFromOrderingOp(order_[1], &support_);
  entries_.extend(0);
}

bool Ranking::add(std::span<const NullableDatum> values) {
  // Values that come in order then never use up the room at either end.
  constexpr int64 kStride = int64{1} << 40;
  int16 length = 0;
  bool by_value = false;
  get_typlenbyval(order_[0], &length, &by_value);

  Vec<Datum> fresh;
  for (const auto [value, is_null] : values) {
    if (!is_null) fresh.add(value);
  }
  const auto by_order = [](const void* a, const void* b, void* self) {
    return static_cast<Ranking*>(self)->compare(*static_cast<const Datum*>(a), *static_cast<const Datum*>(b));
  };
  qsort_interruptible(fresh.begin(), fresh.size(), sizeof(Datum), by_order, this);
  fresh.truncate(std::ranges::unique(fresh, [&](Datum a, Datum b) { return compare(a, b) == 0; }).begin() -
                 fresh.begin());

  const uint32_t known = entries_.size();
  for (uint32_t first = 0, end = 0; first < fresh.size(); first = std::max(end, first + 1)) {
    CHECK_FOR_INTERRUPTS();
    const auto place =
        static_cast<uint32_t>(std::partition_point(entries_.begin(), entries_.begin() + known,
                                                   [&](Entry each) { return compare(each.value, fresh[first]) < 0; }) -
                              entries_.begin());
    for (end = first; end < fresh.size() && (place == known || compare(fresh[end], entries_[place].value) < 0);) ++end;
    const int64 steps = end - first + 1;
    const int64 low = place > 0 ? entries_[place - 1].rank : known > 0 ? entries_[0].rank - steps * kStride : 0;
    const int64 stride = place < known ? (entries_[place].rank - low) / steps : kStride;
    if (stride == 0) return false;
    for (uint32_t i = first; i < end; ++i)
      entries_.add({within(support_.ssup_cxt, [&] { return datumCopy(fresh[i], by_value, length); }),
                    low + (i - first + 1) * stride});
  }
  std::ranges::sort(entries_, {}, &Entry::rank);
  return true;
}

Datum Ranking::rank_of(Datum value) {
  const Entry* found =
      std::ranges::partition_point(entries_, [&](Entry each) { return compare(each.value, value) < 0; });
  if (found == entries_.end()) elog(ERROR, "operator %u does not order its values", order_[1]);
  return Int64GetDatum(found->rank);
}

Datum Ranking::value_of(Datum rank) const {
  const Entry* found = std::ranges::lower_bound(entries_, DatumGetInt64(rank), {}, &Entry::rank);
  if (found == entries_.end()) elog(ERROR, "no value has this rank");
  return found->value;
}

}  // namespace millrace::query
