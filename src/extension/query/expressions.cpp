#include "extension/query/expressions.h"

#include "extension/compiler/functions.h"

extern "C" {
#include "catalog/pg_aggregate.h"
#include "utils/lsyscache.h"
}

namespace millrace::query {
namespace {

Expr* null_test(void* value, NullTestType type) {
  NullTest* test = makeNode(NullTest);
  test->arg = static_cast<Expr*>(value);
  test->nulltesttype = type;
  return &test->xpr;
}

}  // namespace

List* list_of(std::initializer_list<void*> pointers) {
  List* list = NIL;
  for (void* pointer : pointers) list = lappend(list, pointer);
  return list;
}

Expr* call(Oid function, Oid type, std::initializer_list<void*> arguments) {
  return &makeFuncExpr(function, type, list_of(arguments), InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL)->xpr;
}

Expr* integer(int32 value) { return &makeConst(INT4OID, -1, InvalidOid, 4, Int32GetDatum(value), false, true)->xpr; }

Expr* bigint(int64 value) { return &makeConst(INT8OID, -1, InvalidOid, 8, Int64GetDatum(value), false, true)->xpr; }
Expr* float8(double value) { return &makeConst(FLOAT8OID, -1, InvalidOid, 8, Float8GetDatum(value), false, true)->xpr; }
Expr* boolean(bool value) { return as<Expr>(makeBoolConst(value, false)); }

Expr* null_like(const void* model) {
  const Node* node = as_node(model);
  return &makeNullConst(exprType(node), exprTypmod(node), exprCollation(node))->xpr;
}

Expr* is_null(void* value) { return null_test(value, IS_NULL); }
Expr* is_not_null(void* value) { return null_test(value, IS_NOT_NULL); }

Expr* when(void* condition, void* then, void* otherwise) {
  CaseWhen* arm = makeNode(CaseWhen);
  arm->expr = static_cast<Expr*>(condition);
  arm->result = static_cast<Expr*>(then);
  CaseExpr* whole = makeNode(CaseExpr);
  whole->casetype = exprType(as_node(then));
  whole->casecollid = exprCollation(as_node(then));
  whole->args = list_of({arm});
  whole->defresult = otherwise != nullptr ? static_cast<Expr*>(otherwise) : null_like(then);
  return &whole->xpr;
}

Expr* coalesce(void* first, void* second) {
  CoalesceExpr* whole = makeNode(CoalesceExpr);
  whole->coalescetype = exprType(as_node(first));
  whole->coalescecollid = exprCollation(as_node(first));
  whole->args = list_of({first, second});
  return &whole->xpr;
}

Aggref* aggregate_call(Oid function, Oid type, Expr* argument, Expr* filter) {
  Aggref* call = makeNode(Aggref);
  call->aggfnoid = function;
  call->aggtype = type;
  call->aggkind = AGGKIND_NORMAL;
  call->aggfilter = filter;
  call->aggstar = argument == nullptr;
  if (argument == nullptr) return call;
  call->args = list_of({makeTargetEntry(argument, 1, nullptr, false)});
  call->aggargtypes = lappend_oid(NIL, exprType(as_node(argument)));
  return call;
}

Expr* argument_of(const Aggref* call) { return call->args == NIL ? nullptr : items<TargetEntry>(call->args)[0]->expr; }

Expr* without_labels(Expr* value) {
  while (IsA(value, RelabelType)) {
    Expr* inner = castNode(RelabelType, value)->arg;
    if (repr_of(exprType(as_node(inner)), -1) != repr_of(exprType(as_node(value)), -1)) break;
    value = inner;
  }
  return value;
}

std::optional<Order> order_of_equality(Oid equality_operator, Oid collation) {
  const std::optional<Comparison> comparison = comparison_of(get_opcode(equality_operator), collation);
  return comparison && comparison->op == Op::equal ? std::optional(comparison->order) : std::nullopt;
}

std::optional<Equality> equality_of(Expr* condition) {
  if (!IsA(condition, OpExpr)) return std::nullopt;
  const OpExpr* test = castNode(OpExpr, condition);
  const std::optional<Order> order = order_of_equality(test->opno, test->inputcollid);
  if (!order) return std::nullopt;
  return Equality{without_labels(items<Expr>(test->args)[0]), without_labels(items<Expr>(test->args)[1]), *order};
}

int position_in(const List* list, const void* node) {
  const std::span all = items<Node>(list);
  const auto found = std::ranges::find_if(all, [&](const Node* each) { return equal(each, node); });
  return found == all.end() ? -1 : static_cast<int>(found - all.begin());
}

int add_once(List*& list, void* node) {
  if (const int position = position_in(list, node); position >= 0) return position;
  list = lappend(list, node);
  return list_length(list) - 1;
}

}  // namespace millrace::query
