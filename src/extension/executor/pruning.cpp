#include "extension/executor/pruning.h"

#include "extension/executor/nodes.h"

extern "C" {
#include "executor/executor.h"
}

namespace millrace {
namespace {

// The Limit node has evaluated the same, and checked that it is not negative.
std::optional<int64> evaluate(Expr* expression, PlanState& node) {
  if (expression == nullptr) return std::nullopt;
  bool is_null = false;
  const Datum value =
      ExecEvalExpr(ExecInitExprWithParams(expression, node.state->es_param_list_info), node.ps_ExprContext, &is_null);
  return is_null ? std::nullopt : std::optional(DatumGetInt64(value));
}

}  // namespace

void Pruning::attach_to(CustomScan* node) const {
  List* parts = NIL;
  for (void* part : std::initializer_list<void*>{count, offset, top.key, keys, operators, collations, having})
    parts = lappend(parts, part);
  parts = lappend(parts, pack(TopRows{nullptr, top.sort_operator, top.collation, top.nulls_first, 0}));
  node->custom_private = lappend(node->custom_private, copyObjectImpl(parts));
  node_plan(node->custom_private).prunes = true;
}

std::optional<Pruning> Pruning::of(const PlanState& node) {
  const List* all = castNode(CustomScan, node.plan)->custom_private;
  if (!node_plan(all).prunes) return std::nullopt;
  const std::span parts = items<Node>(llast_node(List, all));
  TopRows top = unpack<TopRows>(parts.back());
  top.key = as<Expr>(parts[2]);
  return Pruning{as<Expr>(parts[0]),       as<Expr>(parts[1]),       top,
                 castNode(List, parts[3]), castNode(List, parts[4]), castNode(List, parts[5]),
                 castNode(List, parts[6])};
}

std::optional<TopRows> Pruning::top_rows(PlanState& node) const {
  const int64 wanted = top.key == nullptr ? 0 : evaluate(count, node).value_or(0);
  if (wanted <= 0 || wanted > kMaxLeaders) return std::nullopt;
  const int64 skipped = evaluate(offset, node).value_or(0);
  if (skipped < 0 || skipped > kMaxLeaders - wanted) return std::nullopt;
  TopRows rows = top;
  rows.count = wanted + skipped;
  return rows;
}

}  // namespace millrace
