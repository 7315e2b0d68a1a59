// Puts into words why the device cannot run something.

#include "extension/compiler/aggregates.h"
#include "extension/compiler/functions.h"
#include "extension/planner/inquiry.h"

extern "C" {
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
}

namespace millrace {
namespace {

constexpr char kRewrite[] =
    "Rewrite it with what millrace_functions() lists, or keep its value in a stored generated column.";

// The first column that the expression reads, to tell it from others of its kind.
const char* place_of(const PlannerInfo* root, Expr* expression) {
  List* columns =
      pull_var_clause(as_node(expression), PVC_RECURSE_AGGREGATES | PVC_RECURSE_WINDOWFUNCS | PVC_RECURSE_PLACEHOLDERS);
  if (columns == NIL || root == nullptr) return "";
  const Var* column = items<Var>(columns)[0];
  RangeTblEntry* table = planner_rt_fetch(column->varno, root);
  return psprintf(" on %s.%s", quote_identifier(table->eref->aliasname),
                  column->varattno == 0 ? "*" : quote_identifier(get_rte_attribute_name(table, column->varattno)));
}

const char* type_of(const Expr* expression) { return format_type_be(exprType(as_node(expression))); }

Obstacle describe_call(const char* subject, Expr* call, bool is_listed) {
  if (!is_listed) return {psprintf("%s does not run on the device", subject), kRewrite};
  if (const Oid collation = exprInputCollation(as_node(call));
      OidIsValid(collation) && !IsA(call, FuncExpr) && !compat::collates_as_c(collation)) {
    return {psprintf("%s does not run on the device under collation \"%s\"", subject, get_collation_name(collation)),
            "Add COLLATE \"C\" if comparing bytes will do."};
  }
  return {psprintf("%s does not run on the device with these arguments, this collation or this encoding", subject),
          "See its conditions in docs/functions.md."};
}

Obstacle describe_aggregate(Aggref* call, const char* place) {
  const char* subject = psprintf("aggregate %s%s", format_procedure(call->aggfnoid), place);
  if (call->aggdistinct != NIL) {
    return {
        psprintf("%s has DISTINCT, beside an aggregate that counts duplicates or over values that cannot be grouped",
                 subject),
        "Group by its argument in a subquery, and aggregate that."};
  }
  if (call->aggorder != NIL)
    return {psprintf("%s has ORDER BY", subject), "Leave the order out if it does not matter."};
  if (std::ranges::count(all_aggregates(), call->aggfnoid) > 0) return describe_call(subject, as<Expr>(call), true);
  return {psprintf("%s does not run on the device", subject), "Use an aggregate that millrace_functions() lists."};
}

const char* name_of(Expr* expression) {
  switch (nodeTag(expression)) {
    case T_SubPlan:
    case T_AlternativeSubPlan: return "a subquery that is run for each row";
    case T_Var: return "a system column or whole row";
    case T_Const: return psprintf("this constant of type %s", type_of(expression));
    case T_CoerceViaIO:
      return psprintf("the cast from %s to %s", type_of(castNode(CoerceViaIO, expression)->arg), type_of(expression));
    case T_SubscriptingRef: return "subscripting";
    case T_FieldSelect: return "selecting a field";
    case T_MinMaxExpr: return psprintf("GREATEST or LEAST of type %s", type_of(expression));
    default: return psprintf("an expression of type %s", type_of(expression));
  }
}

Obstacle describe_culprit(const PlannerInfo* root, Expr* culprit) {
  const char* place = place_of(root, culprit);
  const auto describe_operator = [&](Oid oid) {
    return describe_call(psprintf("operator %s%s", format_operator(oid), place), culprit,
                         find_function(get_opcode(oid)) != nullptr);
  };
  switch (nodeTag(culprit)) {
    case T_Aggref: return describe_aggregate(castNode(Aggref, culprit), place);
    case T_OpExpr:
    case T_DistinctExpr:
    case T_NullIfExpr: return describe_operator(as<OpExpr>(culprit)->opno);
    case T_ScalarArrayOpExpr: return describe_operator(castNode(ScalarArrayOpExpr, culprit)->opno);
    case T_FuncExpr: {
      const Oid function = castNode(FuncExpr, culprit)->funcid;
      return describe_call(psprintf("function %s%s", format_procedure(function), place), culprit,
                           find_function(function) != nullptr);
    }
    default: return {psprintf("%s%s does not run on the device", name_of(culprit), place), kRewrite};
  }
}

}  // namespace

Obstacle describe(const PlannerInfo* root, Refusal refusal) {
  const auto past = [](const char* what) {
    return Obstacle{psprintf("it needs more %s than one program has", what),
                    "Split the query; docs/guarantees.md gives the limits."};
  };
  switch (refusal.cause) {
    case Refusal::kExpression:
      if (refusal.culprit != nullptr) return describe_culprit(root, refusal.culprit);
      return {"one of its values has a type that the device cannot compute with", kRewrite};
    case Refusal::kOvertaking:
      return {"a condition has to wait for another that stays in the backend",
              "Remove or rewrite the other conditions that stay in the backend."};
    case Refusal::kInstructions: return past("instructions");
    case Refusal::kRegisters: return past("values at once");
    case Refusal::kConstants: return past("constants");
    case Refusal::kLateValues: return past("subqueries and stable expressions");
    case Refusal::kNesting: return past("levels of AND, OR, CASE and COALESCE");
    case Refusal::kColumns: return past("columns");
    case Refusal::kJoins: return past("joins");
    case Refusal::kGroupKeys: return past("grouping keys");
    case Refusal::kAccumulators: return past("accumulators");
    case Refusal::kQuestions: return past("expressions that only PostgreSQL can evaluate");
    case Refusal::kAnswers: {
      const Obstacle obstacle = describe_culprit(root, refusal.culprit);
      return {psprintf("%s, and has too many distinct inputs for PostgreSQL to be asked about each", obstacle.reason),
              obstacle.remedy};
    }
  }
  pg_unreachable();
}

}  // namespace millrace
