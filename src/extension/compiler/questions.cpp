#include "extension/compiler/questions.h"

#include "extension/compiler/late_values.h"

extern "C" {
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
}

namespace millrace {
namespace {

// These are made of nothing but expressions, and give none of those a value of their own.
bool is_call(const Expr* node) {
  constexpr NodeTag kTags[] = {T_FuncExpr,    T_OpExpr,    T_DistinctExpr,   T_NullIfExpr,      T_ScalarArrayOpExpr,
                               T_CoerceViaIO, T_ArrayExpr, T_MinMaxExpr,     T_SubscriptingRef, T_FieldSelect,
                               T_RelabelType, T_RowExpr,   T_CoerceToDomain, T_RowCompareExpr,  T_NullTest};
  return std::ranges::count(kTags, nodeTag(node)) > 0 &&
         !(IsA(node, SubscriptingRef) && castConstNode(SubscriptingRef, node)->refassgnexpr != nullptr);
}

Node* take_inputs(Node* node, void* context) {
  if (node == nullptr || IsA(node, Const)) return node;
  if (IsA(node, List)) return compat::mutate(node, take_inputs, context);
  auto*& inputs = *static_cast<List**>(context);
  inputs = lappend(inputs, node);
  return as_node(makeVar(OUTER_VAR, static_cast<AttrNumber>(list_length(inputs)), exprType(node), exprTypmod(node),
                         exprCollation(node), 0));
}

}  // namespace

std::optional<Formula> formula_for(Expr* node) {
  Formula formula{nullptr, NIL};
  void* inputs = static_cast<void*>(&formula.inputs);
  if (IsA(node, ArrayCoerceExpr)) {
    auto* copy = make<ArrayCoerceExpr>(*castNode(ArrayCoerceExpr, node));
    copy->arg = as<Expr>(take_inputs(as_node(copy->arg), inputs));
    formula.expression = &copy->xpr;
  } else if (is_call(node)) {
    formula.expression = as<Expr>(compat::mutate(as_node(node), take_inputs, inputs));
  } else {
    return std::nullopt;
  }
  Node* whole = as_node(formula.expression);
  const bool is_function = list_length(formula.inputs) <= static_cast<int>(kMaxQuestionKeys) &&
                           !contain_volatile_functions(whole) && !expression_returns_set(whole) &&
                           repr_of(exprType(whole), -1).length >= -1;
  return is_function ? std::optional(formula) : std::nullopt;
}

std::optional<uint16_t> Questions::number_of(Expr* formula, const Vec<Repr>& keys, Repr answer) {
  const Entry* known = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.keys == keys && equal(entry.formula, formula); });
  if (known != entries_.end()) return known - entries_.begin();
  if (entries_.size() == kMaxKept) return std::nullopt;
  return within(memory_, [&] {
    Entry entry{static_cast<Expr*>(copyObjectImpl(formula)), {}, answer};
    for (const Repr key : keys) entry.keys.add(key);
    return entries_.add(entry);
  });
}

}  // namespace millrace
