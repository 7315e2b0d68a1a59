// Compiles expressions. Whole programs come from recipe.h.
#pragma once

#include "extension/compiler/builder.h"
#include "extension/compiler/late_values.h"
#include "extension/compiler/questions.h"

namespace millrace {

// The rows of a join's table: its keys, and then the columns of the inner side that the program reads.
struct InnerLayout {
  Vec<Order> orders;
  Vec<Repr> key_reprs;
  Vec<AttrNumber> attributes;
  Vec<Repr> reprs;

  bool operator==(const InnerLayout&) const = default;
  uint32_t width() const { return orders.size() + reprs.size(); }
};

// A plan node whose expressions are compiled. Its OUTER_VARs are the target list of the node below, and the lowest
// node scans the table.
struct Scope {
  const Plan* plan;
  const Scope* below;
  uint32_t join;  // for a hash join, its number
};

enum class Use : uint8_t {
  kCompute,
  kPassOn,    // the value only goes to the backend, so a column may stay as it is stored
  kAsStored,  // it must, and cannot come from the cache
  kPresence,  // only whether it is NULL matters
};

// What the Vars of a program stand for, if it is not compiled from a plan.
class StageColumns {
 public:
  virtual Value load(Builder& builder, AttrNumber number, Use use) = 0;

 protected:
  ~StageColumns() = default;
};

// The first key of an ORDER BY, of whose rows only so many are wanted.
struct TopRows {
  Expr* key;
  Oid sort_operator;
  Oid collation;
  bool nulls_first;
  uint32_t count;
};

class Compiler {
 public:
  // Without a relation, as in the planner, every Var is taken for a column.
  Compiler(LateValues& late_values, Relation relation) : late_values_(&late_values), relation_(relation) {
    builder_.is_only_planned = relation == nullptr;
  }
  // Without late values, the device computes whatever is not a Const.
  Compiler(LateValues* late_values, StageColumns& columns, Relation relation = nullptr)
      : late_values_(late_values), relation_(relation), stage_(&columns) {}

  // From now on, what the device lacks becomes a question.
  void ask_through(Questions& questions) { questions_ = &questions; }
  // Those that every row which reaches them has to have answered, each with its inputs.
  std::span<const Formula> asked() const { return asked_; }

  Builder& builder() { return builder_; }
  InnerLayout& inner(uint32_t join) { return inner_[join]; }
  // An invalid value comes with a refusal in the builder.
  Value compile(Expr* expression, const Scope* scope, Use use = Use::kCompute);
  Value column(AttrNumber attribute, Use use);
  void roll_back(Builder::Mark mark);
  // As ExecQual does it: a NULL ends the evaluation too.
  Value all_of(List* quals, const Scope* scope);
  // NULL for the rows whose condition is not true, which do not evaluate `value`.
  Value only_if(Value condition, Expr* value, const Scope* scope, Use use);

  // Drops rows that cannot be among them.
  void keep_only(const TopRows& top, const Scope* scope);

 private:
  // An expression that forks. The builder cannot see that two of them are the same.
  struct Forked {
    Expr* expression;
    const Scope* scope;
    uint32_t case_operand;
    Value value;
  };

  bool is_constant(Expr* expression);
  Value once(Expr* expression, const Scope* scope);
  std::optional<uint32_t> find_late_value(Expr* expression);
  Value dispatch(Expr* expression, const Scope* scope, Use use);
  Value variable(const Var* variable, const Scope* scope, Use use);

  Value literal(Expr* expression);
  // `attempt` is the device's own value, if it has one for most rows.
  Value ask(Expr* expression, const Scope* scope, Value attempt, uint32_t first_operand);
  Value via_text(CoerceViaIO* cast, const Scope* scope);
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
  LateValues* late_values_;
  Relation relation_ = nullptr;
  StageColumns* stage_ = nullptr;
  Value case_operand_;
  Vec<std::array<int, 2>> planned_columns_;
  InnerLayout inner_[kMaxJoins];
  Vec<const Node*> known_to_read_row_;
  Vec<Forked> forked_;
  Questions* questions_ = nullptr;
  Vec<Formula> asked_;
  Vec<Forked> operands_;       // of the nodes that are being compiled, so that a question need not compile them again
  bool wants_rescue_ = false;  // the node just compiled gives up on some values that PostgreSQL has a result for
};

}  // namespace millrace
