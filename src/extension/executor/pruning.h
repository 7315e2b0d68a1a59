// What the nodes above one of ours will throw away, so that it need not deliver it. They still do all of their work, on
// the rows that are left, so a node may prune as little as it likes.
#pragma once

#include "extension/compiler/sieve.h"

namespace millrace {

// Its expressions are in terms of the node's own target list, or for a MillraceJoin of its fallback's.
struct Pruning {
  // A LIMIT, and the first key of the Sort below it.
  Expr* count = nullptr;
  Expr* offset = nullptr;
  TopRows top = {};

  // A Finalize Aggregate, as in SieveRecipe.
  List* keys = NIL;
  List* operators = NIL;
  List* collations = NIL;
  List* having = NIL;

  void attach_to(CustomScan* node) const;
  static std::optional<Pruning> of(const PlanState& node);

  // Nothing if this execution's LIMIT wants too many.
  std::optional<TopRows> top_rows(PlanState& node) const;
  SieveRecipe sieve(PlanState& node) const { return {keys, operators, collations, having, top_rows(node)}; }
};

}  // namespace millrace
