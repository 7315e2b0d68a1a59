#include "extension/compiler/compiler.h"

#include "extension/compiler/lists.h"
#include "extension/compiler/lowerings.h"

extern "C" {
#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
}

namespace millrace {
namespace {

Repr repr_of_expression(const void* expression) {
  return repr_of(exprType(static_cast<const Node*>(expression)), exprTypmod(static_cast<const Node*>(expression)));
}

// `missing` is what a tuple too short for the attribute holds.
Value load_column(Builder& builder, Column column, Repr repr, Use use, int16 length, NullableDatum missing) {
  if (use == Use::kAsStored && length == -1) repr = {Repr::kVerbatim, 0, length};
  column.form = repr.form();
  column.scale = repr.scale;
  const Value constant = builder.constant(encode(missing, repr), repr);
  if (use == Use::kPresence) return builder.load(column, constant, kBoolean, Reading::kPresence);
  if (use == Use::kPassOn && repr.kind == Repr::kText && missing.isnull)
    return builder.load(column, constant, {Repr::kVerbatim, 0, length}, Reading::kStored);
  return builder.load(column, constant, repr);
}

}  // namespace

Value Compiler::compile(Expr* expression, const Scope* scope, Use use) {
  check_stack_depth();
  CHECK_FOR_INTERRUPTS();
  if (builder_.refusal()) return {};
  const uint32_t first_operand = operands_.size();
  const bool is_literal = is_constant(expression);
  Value value = is_literal ? literal(expression) : dispatch(expression, scope, use);
  if (const bool wants_rescue = std::exchange(wants_rescue_, false); questions_ != nullptr) {
    if (!is_literal && (!value || wants_rescue) && !builder_.refusal())
      value = ask(expression, scope, value, first_operand);
    operands_.truncate(first_operand);
    if (use == Use::kCompute) operands_.add({expression, scope, case_operand_.id, value});
  }
  if (!value) builder_.refuse({Refusal::kExpression, expression});
  return value;
}

Value Compiler::ask(Expr* expression, const Scope* scope, Value attempt, uint32_t first_operand) {
  const Repr repr = repr_of(exprType(as_node(expression)), -1);
  // The last of a program's questions are kept for those that it cannot do without.
  if (attempt && (attempt.repr != repr || builder_.question_count() >= kMaxQuestions / 2)) return attempt;
  const std::optional<Formula> formula = formula_for(expression);
  if (!formula) return attempt;
  Vec<Value> keys;
  Vec<Repr> reprs;
  for (Expr* input : items<Expr>(formula->inputs)) {
    const Forked* known =
        std::ranges::find(operands_.begin() + first_operand, operands_.end(), input, &Forked::expression);
    keys.add(known != operands_.end() && builder_.is_at_hand(known->value) ? known->value : compile(input, scope));
    if (!keys.last()) return {};
    reprs.add(keys.last().repr);
  }
  const std::optional<uint16_t> answers = questions_->number_of(formula->expression, reprs, repr);
  if (!answers) return attempt;
  if (!attempt) asked_.add({expression, formula->inputs});
  return builder_.recall(*answers, keys, attempt ? attempt : builder_.constant(Encoded{kUnfit}, repr));
}

void Compiler::roll_back(Builder::Mark mark) {
  builder_.roll_back(mark);
  forked_.truncate(0);
  known_to_read_row_.truncate(0);
}

// One search answers for all the nodes on its way, which are the next to be compiled. A search from each of them would
// take the square of an expression's depth.
bool Compiler::is_constant(Expr* expression) {
  if (late_values_ == nullptr) return IsA(expression, Const);
  const auto is_known = [&] { return !known_to_read_row_.empty() && known_to_read_row_.last() == as_node(expression); };
  if (!is_known() && is_row_independent(expression, &known_to_read_row_)) return true;
  if (is_known()) known_to_read_row_.remove_last();
  return false;
}

std::optional<uint32_t> Compiler::find_late_value(Expr* expression) {
  const std::optional<uint32_t> number = late_values_ != nullptr ? late_values_->find(expression) : std::nullopt;
  if (!number) builder_.refuse({Refusal::kLateValues});
  return number;
}

Value Compiler::once(Expr* expression, const Scope* scope) {
  for (const Forked& earlier : forked_) {
    if (earlier.scope == scope && earlier.case_operand == case_operand_.id && builder_.is_at_hand(earlier.value) &&
        equal(earlier.expression, expression)) {
      return earlier.value;
    }
  }
  const Value value = IsA(expression, BoolExpr)   ? logic(castNode(BoolExpr, expression), scope)
                      : IsA(expression, CaseExpr) ? case_of(castNode(CaseExpr, expression), scope)
                                                  : coalesce(castNode(CoalesceExpr, expression), scope);
  if (value) forked_.add({expression, scope, case_operand_.id, value});
  return value;
}

Value Compiler::dispatch(Expr* expression, const Scope* scope, Use use) {
  switch (nodeTag(expression)) {
    case T_Var: return variable(castNode(Var, expression), scope, use);
    // A Finalize Aggregate's only argument is the column with the partial states.
    case T_Aggref:
      return stage_ != nullptr ? compile(items<TargetEntry>(castNode(Aggref, expression)->args)[0]->expr, scope)
                               : Value{};
    case T_PlaceHolderVar: return compile(castNode(PlaceHolderVar, expression)->phexpr, scope, use);
    case T_RelabelType: return relabel(castNode(RelabelType, expression), scope, use);
    case T_CoerceViaIO: return via_text(castNode(CoerceViaIO, expression), scope);
    case T_FuncExpr:
      return call(castNode(FuncExpr, expression)->funcid, castNode(FuncExpr, expression)->args, expression, scope);
    case T_OpExpr:
      set_opfuncid(castNode(OpExpr, expression));
      return call(castNode(OpExpr, expression)->opfuncid, castNode(OpExpr, expression)->args, expression, scope);
    case T_DistinctExpr:
    case T_NullIfExpr: return null_aware(as<OpExpr>(expression), scope);
    case T_ScalarArrayOpExpr: return any_or_all(castNode(ScalarArrayOpExpr, expression), scope);
    case T_BoolExpr:
    case T_CaseExpr:
    case T_CoalesceExpr: return once(expression, scope);
    case T_BooleanTest: return boolean_test(castNode(BooleanTest, expression), scope);
    case T_NullTest: return null_test(castNode(NullTest, expression), scope);
    case T_CaseTestExpr: return case_operand_;
    case T_MinMaxExpr: return extreme(castNode(MinMaxExpr, expression), scope);
    default: return {};
  }
}

// A late value's representation must not depend on its value, since other participants may not know that yet.
Value Compiler::literal(Expr* expression) {
  Repr repr = repr_of(exprType(as_node(expression)), -1);
  if (!IsA(expression, Const)) {
    const std::optional<uint32_t> late = find_late_value(expression);
    if (!late) return {};
    const std::optional<NullableDatum>& value = (*late_values_)[*late].value;
    return builder_.constant(value ? encode(*value, repr) : Encoded{kFirstLateValue + *late}, repr);
  }
  const NullableDatum value{castNode(Const, expression)->constvalue, castNode(Const, expression)->constisnull};
  // A function that takes any type gets a literal as it was written.
  if (castNode(Const, expression)->consttype == UNKNOWNOID && !value.isnull)
    return builder_.constant(encode({CStringGetTextDatum(DatumGetCString(value.value)), false}, {Repr::kText}),
                             {Repr::kText});
  const Encoded encoded = encode(value, repr);
  if (encoded.word == kUnfit) return {};
  if (repr.kind == Repr::kWide && encoded.bytes) {
    const Repr narrow{Repr::kDecimal, static_cast<uint8_t>(wide_of(*as<const Cell>(encoded.bytes->data)).scale)};
    const Word mantissa = narrow.scale <= kMaxDecimalScale ? encode(value, narrow).word : kUnfit;
    if (mantissa != kUnfit) return builder_.constant(mantissa, narrow);
  }
  return builder_.constant(encoded, repr).literal();
}

Value Compiler::variable(const Var* variable, const Scope* scope, Use use) {
  if (stage_ != nullptr) return stage_->load(builder_, variable->varattno, use);
  if (variable->varno == OUTER_VAR) {
    return compile(items<TargetEntry>(scope->below->plan->targetlist)[variable->varattno - 1]->expr, scope->below, use);
  }
  const Repr repr = repr_of_expression(variable);
  if (variable->varno == INNER_VAR) {
    InnerLayout& layout = inner_[scope->join];
    const uint32_t index = layout.attributes.add_once(variable->varattno);
    if (index == layout.reprs.size()) layout.reprs.add(repr);
    return builder_.fetch(scope->join, layout.orders.size() + index, repr);
  }
  if (variable->varattno == TableOidAttributeNumber) {
    return builder_.constant(relation_ == nullptr ? 0 : static_cast<int32>(RelationGetRelid(relation_)), repr);
  }
  if (variable->varattno <= 0) return {};
  if (relation_ != nullptr) return column(variable->varattno, use);
  const auto number = static_cast<uint16_t>(planned_columns_.add_once({variable->varno, variable->varattno}));
  return load_column(builder_, {variable->vartype, number, 0, {}, 0}, repr, use, get_typlen(variable->vartype),
                     {0, true});
}

Value Compiler::column(AttrNumber attribute, Use use) {
  TupleDesc description = RelationGetDescr(relation_);
  const FormData_pg_attribute* stored = TupleDescAttr(description, attribute - 1);
  NullableDatum missing{};
  missing.value = getmissingattr(description, attribute, &missing.isnull);
  return load_column(builder_, {stored->atttypid, static_cast<uint16_t>(attribute - 1), 0, {}, 0},
                     repr_of(stored->atttypid, stored->atttypmod), use, stored->attlen, missing);
}

Value Compiler::via_text(CoerceViaIO* cast, const Scope* scope) {
  const Value value = compile(cast->arg, scope);
  const Oid from = getBaseType(exprType(as_node(cast->arg)));
  const Value result = value ? lower::via_text(builder_, value, from, cast->resulttype) : Value{};
  wants_rescue_ = value.repr.kind == Repr::kText || from == DATEOID;
  return result;
}

Value Compiler::call(Oid function, List* arguments, Expr* whole, const Scope* scope) {
  const Function* found = find_function(function);
  if (found == nullptr) return {};
  Vec<Value> values;
  for (Expr* argument : items<Expr>(arguments)) {
    values.add(compile(argument, scope));
    if (!values.last()) return {};
  }
  wants_rescue_ = found->coverage == Coverage::kMostValues;
  return found->lower(
      *found, {builder_, values, exprInputCollation(as_node(whole)), repr_of(exprType(as_node(whole)), -1), arguments,
               IsA(whole, FuncExpr) && castNode(FuncExpr, whole)->funcvariadic});
}

Value Compiler::relabel(const RelabelType* expression, const Scope* scope, Use use) {
  const Value value = compile(expression->arg, scope, use);
  const Repr from = repr_of(exprType(as_node(expression->arg)), -1);
  const Repr to = repr_of(expression->resulttype, -1);
  return use == Use::kPresence || from == to || (from.is_numeric() && to.is_numeric()) ? value : Value{};
}

Value Compiler::logic(const BoolExpr* expression, const Scope* scope) {
  Value result = compile(items<Expr>(expression->args)[0], scope);
  if (expression->boolop == NOT_EXPR) return builder_.apply(Op::logical_not, kBoolean, {result});
  const bool is_and = expression->boolop == AND_EXPR;
  builder_.fork();
  for (Expr* next : items<Expr>(expression->args).subspan(1)) {
    if (!result) break;
    builder_.settle(result, is_and ? kIfFalse : kIfTrue, result);
    result = builder_.apply(is_and ? Op::logical_and : Op::logical_or, kBoolean, {result, compile(next, scope)});
  }
  return builder_.rejoin(result);
}

Value Compiler::boolean_test(const BooleanTest* test, const Scope* scope) {
  const BoolTestType type = test->booltesttype;
  Value value = compile(test->arg, scope);
  if (type == IS_UNKNOWN || type == IS_NOT_UNKNOWN) {
    value = builder_.apply(Op::is_null, kBoolean, {value});
  } else {
    value =
        builder_.apply(Op::coalesce, kBoolean, {value, builder_.constant(type == IS_FALSE || type == IS_NOT_FALSE)});
  }
  return type == IS_NOT_UNKNOWN || type == IS_NOT_TRUE || type == IS_FALSE
             ? builder_.apply(Op::logical_not, kBoolean, {value})
             : value;
}

Value Compiler::null_test(const NullTest* test, const Scope* scope) {
  if (test->argisrow) return {};
  const Value is_null = builder_.apply(Op::is_null, kBoolean, {compile(test->arg, scope, Use::kPresence)});
  return builder_.apply(test->nulltesttype == IS_NULL ? Op::not_equal : Op::equal, kBoolean,
                        {is_null, builder_.constant(0)});
}

Value Compiler::either(Op op, std::optional<Value> condition, Value a, Value b) {
  // The display scale is part of a numeric, so only a literal NULL takes the other's.
  if (a.is_literal && builder_.word_of(a) == kNull) a.repr = b.repr;
  if (b.is_literal && builder_.word_of(b) == kNull) b.repr = a.repr;
  if (a.repr != b.repr && a.repr.is_numeric()) {
    a = builder_.to_wide(a);
    b = builder_.to_wide(b);
  }
  return condition ? builder_.apply(op, a.repr, {*condition, a, b}) : builder_.apply(op, a.repr, {a, b});
}

Value Compiler::only_if(Value condition, Expr* value, const Scope* scope, Use use) {
  builder_.fork();
  builder_.settle(condition, kIfFalse | kIfNull, builder_.constant(kNull));
  return builder_.rejoin(compile(value, scope, use));
}

Value Compiler::case_of(const CaseExpr* expression, const Scope* scope) {
  bool has_forked = false;
  // A CASE in the place of an ELSE is more arms, and no deeper a fork.
  for (;; expression = castNode(CaseExpr, expression->defresult)) {
    const Value operand = expression->arg != nullptr ? compile(expression->arg, scope) : case_operand_;
    for (const CaseWhen* arm : items<CaseWhen>(expression->args)) {
      if (builder_.refusal()) return {};
      const Value enclosing = std::exchange(case_operand_, operand);
      const Value condition = compile(arm->expr, scope);
      case_operand_ = enclosing;
      // Every row evaluates the first condition, so what it loads stays at hand for other expressions.
      if (!std::exchange(has_forked, true)) builder_.fork();
      // The operand is evaluated, with whatever error, even if the arm does not read it.
      if (expression->arg != nullptr && arm == linitial(expression->args))
        builder_.settle(operand, 0, builder_.constant(kNull));
      builder_.settle(condition, kIfTrue,
                      IsA(arm->result, Const) ? compile(arm->result, scope)
                                              : only_if(condition, arm->result, scope, Use::kCompute));
    }
    if (!IsA(expression->defresult, CaseExpr) || is_row_independent(expression->defresult))
      return builder_.rejoin(compile(expression->defresult, scope));
  }
}

Value Compiler::coalesce(const CoalesceExpr* expression, const Scope* scope) {
  Value result = compile(items<Expr>(expression->args)[0], scope);
  if (list_length(expression->args) == 2 && IsA(lsecond(expression->args), Const))
    return either(Op::coalesce, std::nullopt, result, compile(items<Expr>(expression->args)[1], scope));
  builder_.fork();
  for (Expr* next : items<Expr>(expression->args).subspan(1)) {
    if (!result) break;
    builder_.settle(result, kIfTrue | kIfFalse, result);
    result = compile(next, scope);
  }
  return builder_.rejoin(result);
}

// Of equal values the first is kept, and NULLs are passed over.
Value Compiler::extreme(const MinMaxExpr* expression, const Scope* scope) {
  const std::optional<Order> order = order_of_type(expression->minmaxtype, expression->inputcollid);
  if (!order) return {};
  Value best = compile(items<Expr>(expression->args)[0], scope);
  for (Expr* argument : items<Expr>(expression->args).subspan(1)) {
    const Value next = compile(argument, scope);
    const Value beaten =
        compare(builder_, {expression->op == IS_GREATEST ? Op::less : Op::greater, *order}, best, next);
    best = either(Op::coalesce, std::nullopt, either(Op::choose, beaten, next, best), next);
  }
  return best;
}

// IS DISTINCT FROM and NULLIF.
Value Compiler::null_aware(OpExpr* expression, const Scope* scope) {
  set_opfuncid(expression);
  const Function* function = find_function(expression->opfuncid);
  if (function == nullptr) return {};
  const Value both[] = {compile(items<Expr>(expression->args)[0], scope),
                        compile(items<Expr>(expression->args)[1], scope)};
  const Value same = function->lower(*function, {builder_, both, expression->inputcollid, kBoolean, expression->args});
  if (IsA(expression, NullIfExpr)) return either(Op::choose, same, builder_.constant(kNull, both[0].repr), both[0]);
  const auto is_null = [&](Value value) { return builder_.apply(Op::is_null, kBoolean, {value}); };
  return builder_.apply(Op::coalesce, kBoolean,
                        {builder_.apply(Op::logical_not, kBoolean, {same}),
                         builder_.apply(Op::not_equal, kBoolean, {is_null(both[0]), is_null(both[1])})});
}

Value Compiler::any_or_all(ScalarArrayOpExpr* expression, const Scope* scope) {
  set_sa_opfuncid(expression);
  const Function* function = find_function(expression->opfuncid);
  Expr* array = items<Expr>(expression->args)[1];
  if (function == nullptr) return {};
  if (!is_row_independent(array)) {
    const Value both[] = {compile(items<Expr>(expression->args)[0], scope), compile(array, scope)};
    return lower::among_elements(*function, {builder_, both, expression->inputcollid, kBoolean, expression->args},
                                 expression->useOr);
  }
  ListTest test{function,
                expression->inputcollid,
                expression->useOr,
                compile(items<Expr>(expression->args)[0], scope),
                get_base_element_type(exprType(as_node(array))),
                std::nullopt,
                0,
                relation_ == nullptr && stage_ == nullptr};
  if (IsA(array, Const)) {
    test.array = NullableDatum{castNode(Const, array)->constvalue, castNode(Const, array)->constisnull};
  } else if (const std::optional<uint32_t> late = find_late_value(array)) {
    test.array = (*late_values_)[*late].value;
    test.stand_in = test.array ? kUnfit : kFirstLateValue + *late;
  } else {
    return {};
  }
  return test.value ? compile_list_test(builder_, test) : Value{};
}

void Compiler::keep_only(const TopRows& top, const Scope* scope) {
  const std::optional<Comparison> before = comparison_of(get_opcode(top.sort_operator), top.collation);
  const Value key = compile(top.key, scope);
  const std::optional<Order> order = before ? order_for(key.repr, before->order) : std::nullopt;
  if (!order || (before->op != Op::less && before->op != Op::greater))
    return builder_.refuse({Refusal::kExpression, top.key});
  builder_.contend(key, *order, (before->op == Op::greater ? kDescending : 0) | (top.nulls_first ? kNullsFirst : 0),
                   top.count);
}

Value Compiler::all_of(List* quals, const Scope* scope) {
  Value result = compile(items<Expr>(quals)[0], scope);
  if (list_length(quals) == 1) return result;
  builder_.fork();
  for (Expr* qual : items<Expr>(quals).subspan(1)) {
    builder_.settle(result, kIfFalse | kIfNull, result);
    result = compile(qual, scope);
  }
  return builder_.rejoin(result);
}

}  // namespace millrace
