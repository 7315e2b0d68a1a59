// Compiles expressions. The planner runs it to learn what the device can do; the executor runs it on the finished
// plan, so that a program and the fallback that stands in for it come from the same expressions.
#pragma once

#include "extension/compiler/builder.h"
#include "extension/compiler/late_values.h"

namespace millrace {

// The columns of a join's inner side that programs read, after its keys.
struct InnerColumns {
  uint32_t key_count;
  Vec<AttrNumber> attributes;
  Vec<Repr> reprs;
};

// A plan node whose expressions are compiled. Its OUTER_VARs are the target list of the node below, and the lowest
// node scans the table.
struct Scope {
  const Plan* plan;
  const Scope* below;
  uint32_t join;  // for a hash join, its number and its inner side
  InnerColumns* inner;
};

enum class Use : uint8_t {
  kCompute,
  kPassOn,    // the value only goes to the backend, so a column may stay as it is stored
  kPresence,  // only whether it is NULL matters
};

class Compiler {
 public:
  // Without a relation, as in the planner, every Var is taken for a column.
  Compiler(LateValues& late_values, Relation relation) : late_values_(late_values), relation_(relation) {}

  Builder& builder() { return builder_; }
  Value compile(Expr* expression, const Scope* scope, Use use = Use::kCompute);
  Value column(AttrNumber attribute, Use use);
  // As ExecQual does it: a NULL ends the evaluation too.
  Value all_of(List* quals, const Scope* scope);
  void filter(List* quals, const Scope* scope);

  // In the current memory context; null if the device cannot run it.
  Program* finish();
  void refuse(Expr* expression) {
    builder_.fail();
    if (culprit_ == nullptr) culprit_ = expression;
  }
  // The innermost expression that failed to compile.
  Expr* culprit() const { return culprit_; }

 private:
  Value dispatch(Expr* expression, const Scope* scope, Use use);
  Value variable(const Var* variable, const Scope* scope, Use use);
  Value literal(Expr* expression);
  Value call(Oid function, List* arguments, Expr* whole, const Scope* scope);
  Value relabel(const RelabelType* expression, const Scope* scope, Use use);
  Value logic(const BoolExpr* expression, const Scope* scope);
  Value boolean_test(const BooleanTest* test, const Scope* scope);
  Value null_test(const NullTest* test, const Scope* scope);
  Value case_of(const CaseExpr* expression, const Scope* scope);
  Value coalesce(const CoalesceExpr* expression, const Scope* scope);
  Value extreme(const MinMaxExpr* expression, const Scope* scope);
  Value null_aware(OpExpr* expression, const Scope* scope);
  Value any_or_all(ScalarArrayOpExpr* expression, const Scope* scope);
  // An operator whose result is one of its last two operands.
  Value either(Op op, std::optional<Value> condition, Value a, Value b);

  Builder builder_;
  LateValues& late_values_;
  Relation relation_;
  Value case_operand_;
  Vec<std::array<int, 2>> planned_columns_;
  Expr* culprit_ = nullptr;
};

}  // namespace millrace
