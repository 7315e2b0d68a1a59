// The conversion of expressions. A subquery among them becomes a join, or a scalar.

#include "extension/query/converter.h"
#include "extension/query/membership.h"
#include "extension/query/windows.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
}

namespace millrace::query {
namespace {

// Outputs are written out wherever they are read, so subqueries of subqueries could double them at each level.
constexpr uint64_t kMostNodes = 200'000;

// The other nodes are only parts of these, or are left to the backend.
bool can_be_late(const Node* node) {
  constexpr NodeTag kTags[] = {T_Param,        T_FuncExpr,          T_OpExpr,           T_DistinctExpr,
                               T_NullIfExpr,   T_ScalarArrayOpExpr, T_BoolExpr,         T_RelabelType,
                               T_CoerceViaIO,  T_ArrayCoerceExpr,   T_CaseExpr,         T_ArrayExpr,
                               T_CoalesceExpr, T_MinMaxExpr,        T_SQLValueFunction, T_NullTest,
                               T_BooleanTest,  T_CoerceToDomain,    T_FieldSelect,      T_SubscriptingRef};
  return std::ranges::count(kTags, nodeTag(node)) > 0;
}

Const* evaluate(Expr* expression, EState* executor) {
  ExprContext* context = CreateStandaloneExprContext();
  context->ecxt_param_list_info = executor->es_param_list_info;
  auto* result = castNode(Const, null_like(expression));
  const Datum value =
      ExecEvalExpr(ExecInitExprWithParams(expression, executor->es_param_list_info), context, &result->constisnull);
  if (!result->constisnull) {
    result->constvalue = result->constlen == -1 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(value))
                                                : datumCopy(value, result->constbyval, result->constlen);
  }
  FreeExprContext(context, true);
  return result;
}

}  // namespace

Node* Converter::translate_tree(Node* tree, Context& context) {
  return fold(rewrite(tree, [&](Node* node) { return translate_node(node, context); }));
}

Node* Converter::fold(Node* tree) {
  return rewrite(tree, [&](Node* node) -> void* {
    if (++nodes_ > kMostNodes) query_.refuse({Refusal::kInstructions});
    if (query_.hindrance && !IsA(node, List)) return node;
    if (!can_be_late(node) || !is_row_independent(as<Expr>(node))) return nullptr;
    query_.has_late_values = true;
    return executor_ != nullptr ? as_node(evaluate(as<Expr>(node), executor_)) : node;
  });
}

void* Converter::translate_node(Node* node, Context& context) {
  switch (nodeTag(node)) {
    case T_Var: return variable(castNode(Var, node), context);
    case T_Param: return parameter(castNode(Param, node));
    case T_SubPlan: return subquery(castNode(SubPlan, node), context);
    case T_GroupingFunc:
      // Without grouping sets it has no columns, and may stand above the node that groups.
      if (castNode(GroupingFunc, node)->cols == NIL) return integer(0);
      [[fallthrough]];
    case T_Aggref:
    case T_WindowFunc: {
      const int position = position_in(context.calls, node);
      return position >= 0 ? list_nth(context.results, position) : nullptr;
    }
    default: return nullptr;
  }
}

Expr* Converter::variable(const Var* variable, Context& context) {
  if (variable->varattno <= 0) {
    query_.refuse("a system column or a whole row");
    return null_like(variable);
  }
  const List* side = variable->varno == OUTER_VAR   ? context.outer
                     : variable->varno == INNER_VAR ? context.inner
                                                    : context.scanned;
  if (variable->varattno > list_length(side)) {
    if (!context.is_empty) query_.refuse("a column that the plan does not show the source of");
    return null_like(variable);
  }
  void*& value = lfirst(list_nth_cell(side, variable->varattno - 1));
  if (value != nullptr) return static_cast<Expr*>(value);

  Var* column = query_.add_column(variable->vartype, variable->vartypmod, variable->varcollid,
                                  get_attname(context.table->oid, variable->varattno, false));
  query_.facts(column->varattno).table = context.table;
  query_.facts(column->varattno).attribute = variable->varattno;
  for (Rel* rel : std::initializer_list<Rel*>{context.table, context.rel})
    rel->columns = bms_add_member(rel->columns, column->varattno);
  value = column;
  return &column->xpr;
}

Expr* Converter::parameter(Param* parameter) {
  if (parameter->paramkind != PARAM_EXEC) return &parameter->xpr;
  Expr*& value = parameters_[parameter->paramid];
  if (value != nullptr) return value;
  const SubPlan* plan = init_plans_[parameter->paramid];
  if (plan == nullptr || (plan->subLinkType != EXPR_SUBLINK && plan->subLinkType != EXISTS_SUBLINK)) {
    query_.refuse("a subquery that gives an array or a row");
    return null_like(parameter);
  }
  query_.has_work = true;
  const int enclosing = std::exchange(correlation_, 0);
  View rows = input(plan_of(plan));
  correlation_ = enclosing;
  if (plan->subLinkType == EXISTS_SUBLINK) {
    rows = group(query_, rows, {}, list_of({aggregate_call(F_COUNT_, INT8OID, nullptr)}), Total::kYes);
    rows.outputs = list_of({call(F_INT8GT, BOOLOID, {linitial(rows.outputs), bigint(0)})});
  }
  return value = &query_.add_scalar(rows.rel, items<Expr>(rows.outputs)[0])->xpr;
}

Expr* Converter::subquery(const SubPlan* plan, Context& context) {
  const SubLinkType type = plan->subLinkType;
  if (context.rel == nullptr) query_.refuse("a subquery in this place");
  if (type != EXISTS_SUBLINK && type != EXPR_SUBLINK && type != ANY_SUBLINK && type != ALL_SUBLINK)
    query_.refuse("a subquery that gives an array or a row");
  if (query_.hindrance) return null_like(plan);
  const List* arguments = translate(plan->args, context);
  for (int i = 0; i < list_length(arguments); ++i)
    parameters_[list_nth_int(plan->parParam, i)] = items<Expr>(arguments)[i];

  const bool reads_other =
      context.other_rel != nullptr && bms_overlap(query_.columns_in(arguments), context.other_rel->columns);
  JoinRel& outer = reads_other ? *context.other_rel : *context.rel;
  correlation_ += arguments != NIL;
  Expr* value = type == EXPR_SUBLINK ? scalar_subquery(plan_of(plan), outer)
                : type == EXISTS_SUBLINK
                    ? is_not_null(attach(query_, outer, JoinKind::kMark, *input(plan_of(plan)).rel, NIL))
                    : any_subquery(plan, outer, context);
  correlation_ -= arguments != NIL;
  return type == ALL_SUBLINK ? make_notclause(value) : value;
}

Expr* Converter::scalar_subquery(const Plan* plan, JoinRel& outer) {
  if (gives_one_row(plan)) {
    List* conditions = NIL;
    Expr* value = items<Expr>(one_row(plan, outer, conditions))[0];
    return conditions == NIL ? value : when(make_ands_explicit(conditions), value);
  }
  View rows = convert(plan);
  // With no order, it mostly guards against a second row that never comes. If one does, PostgreSQL chooses.
  if (rows.cut && rows.order == NIL && !rows.has_unknown_order && rows.cut->offset == 0 && rows.cut->count != 0U)
    rows.cut.reset();
  rows = apply_cut(query_, rows);
  Var* present = attach(query_, outer, JoinKind::kSingle, *rows.rel, NIL);
  return items<Expr>(padded(query_, rows.outputs, *rows.rel, present))[0];
}

// For ALL, whether any row fails the test.
Expr* Converter::any_subquery(const SubPlan* plan, JoinRel& outer, Context& context) {
  const bool is_all = plan->subLinkType == ALL_SUBLINK;
  const auto tests_against = [&](const View& rows) {
    for (int i = 0; i < list_length(plan->paramIds); ++i)
      parameters_[list_nth_int(plan->paramIds, i)] = items<Expr>(rows.outputs)[i];
    return make_ands_implicit(as<Expr>(translate(is_all ? negate_clause(plan->testexpr) : plan->testexpr, context)));
  };
  const View rows = input(plan_of(plan));
  if (plan->unknownEqFalse && !is_all) return has_match(query_, outer, rows, tests_against(rows));

  const Shared shared = share(query_, rows);
  Tested readings[3];
  for (Tested& each : readings) {
    each.rows = read(query_, shared);
    each.tests = tests_against(each.rows);
  }
  return has_match_or_null(query_, outer, readings);
}

}  // namespace millrace::query
