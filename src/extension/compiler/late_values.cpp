#include "extension/compiler/late_values.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
}

namespace millrace {
namespace {

struct Search {
  bool in_case;  // below a node that gives its CaseTestExprs their value
  Vec<const Node*>* path;
};

bool depends_on_row(Node* node, void* context);

bool reads_row(Node* node, Search& search) {
  switch (nodeTag(node)) {
    case T_Var:
    case T_PlaceHolderVar:
    case T_Aggref:
    case T_GroupingFunc:
    case T_WindowFunc:
    case T_SubLink:
    case T_SubPlan:
    case T_AlternativeSubPlan:
    case T_CurrentOfExpr: return true;
    case T_CaseTestExpr: return !search.in_case;
    case T_CaseExpr: {
      const CaseExpr* whole = castNode(CaseExpr, node);
      Search in_arm{true, search.path};
      const auto arm_depends = [&](const CaseWhen* arm) {
        return depends_on_row(as_node(arm->expr), whole->arg != nullptr ? &in_arm : &search) ||
               depends_on_row(as_node(arm->result), &search);
      };
      return depends_on_row(as_node(whole->arg), &search) ||
             std::ranges::any_of(items<CaseWhen>(whole->args), arm_depends) ||
             depends_on_row(as_node(whole->defresult), &search);
    }
    case T_ArrayCoerceExpr: return depends_on_row(as_node(castNode(ArrayCoerceExpr, node)->arg), &search);
    default: return compat::walk(node, depends_on_row, &search);
  }
}

bool depends_on_row(Node* node, void* context) {
  auto& search = *static_cast<Search*>(context);
  check_stack_depth();
  if (node == nullptr || !reads_row(node, search)) return false;
  if (search.path != nullptr && !IsA(node, List)) search.path->add(node);
  return true;
}

}  // namespace

bool is_row_independent(Expr* expression, Vec<const Node*>* path) {
  Search search{false, path};
  return IsA(expression, Const) ||
         (!depends_on_row(as_node(expression), &search) && !contain_volatile_functions(as_node(expression)) &&
          !expression_returns_set(as_node(expression)));
}

bool LateValues::is_harmless(const Expr* expression) const {
  if (IsA(expression, RelabelType)) return is_harmless(castConstNode(RelabelType, expression)->arg);
  if (IsA(expression, FuncExpr)) return castConstNode(FuncExpr, expression)->funcid == F_NOW;
  if (!IsA(expression, Param)) return IsA(expression, SQLValueFunction);
  const auto* parameter = castConstNode(Param, expression);
  if (parameter->paramkind == PARAM_EXEC)
    return node_->state->es_param_exec_vals[parameter->paramid].execPlan == nullptr;
  // A language's hook can fail, as PL/pgSQL's does for a field of an unassigned record. Asked speculatively, it
  // gives no type instead.
  ParamListInfo list = node_->state->es_param_list_info;
  if (list == nullptr || parameter->paramid <= 0 || parameter->paramid > list->numParams) return false;
  ParamExternData scratch;
  return (list->paramFetch != nullptr ? list->paramFetch(list, parameter->paramid, true, &scratch)
                                      : &list->params[parameter->paramid - 1])
             ->ptype == parameter->paramtype;
}

std::optional<uint32_t> LateValues::find(Expr* expression) {
  ++uses_;
  const auto index = static_cast<uint32_t>(
      std::ranges::find_if(entries_, [&](const Entry& entry) { return equal(entry.expression, expression); }) -
      entries_.begin());
  if (index >= kMaxLateValues) return std::nullopt;
  if (index == entries_.size()) {
    within(memory_, [&] { entries_.add({expression, std::nullopt}); });
    if (node_ != nullptr && is_harmless(expression)) fill(uint64_t{1} << index);
  }
  return index;
}

bool LateValues::any_unset() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) { return !entry.value; });
}

bool LateValues::fill(uint64_t reached) {
  bool filled = false;
  for (uint32_t i = 0; i < entries_.size(); ++i) {
    if ((reached >> i & 1) == 0 || entries_[i].value) continue;
    filled = true;
    within(memory_, [&] {
      NullableDatum value{};
      // With no parent the expression is not compiled by the JIT, which one evaluation would not repay.
      ExprState* state = ExecInitExprWithParams(entries_[i].expression, node_->state->es_param_list_info);
      value.value = ExecEvalExpr(state, node_->ps_ExprContext, &value.isnull);
      int16 length = 0;
      bool by_value = false;
      get_typlenbyval(exprType(as_node(entries_[i].expression)), &length, &by_value);
      if (!value.isnull) value.value = datumCopy(value.value, by_value, length);
      entries_[i].value = value;
    });
  }
  return filled;
}

}  // namespace millrace
