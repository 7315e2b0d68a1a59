#include "extension/executor/fill.h"

#include "extension/executor/engine_scan.h"
#include "extension/executor/leaf.h"

extern "C" {
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/snapmgr.h"
}

namespace millrace {

Filled fill_cache(Link& link, Relation relation, const FillOrder& order) {
  // It keeps no row: the cache fills from every column that a program has.
  const Recipe recipe{.relation = relation,
                      .quals = lappend(NIL, makeBoolConst(false, false)),
                      .unread = columns_of(relation, 1, order.attributes)};
  LateValues late_values(nullptr);
  const Compiled compiled = compile(recipe, late_values);
  if (compiled.refusal) return {};

  ScanRequest request{};
  request.eager_fill = order.is_eager;
  request.modest_fill = !order.is_eager;
  const BlockNumber blocks = RelationGetNumberOfBlocks(relation);
  Claims claims{blocks, std::min(order.first, blocks)};
  Counters counters{};
  const auto begin = [&] {
    return make<EngineScan>(link, RoutedTable{relation, GetActiveSnapshot(), &claims, &counters}, late_values, recipe,
                            compiled, request);
  };
  std::optional<BlockNumber> next;
  for (EngineScan* scan = begin(); scan->next();) {
    CHECK_FOR_INTERRUPTS();
    if (!claims.any_left() || claims.next - order.first < order.count) continue;
    next = claims.next;
    claims.skip_the_rest();
  }
  return {begin()->cached_blocks(), next};
}

}  // namespace millrace
