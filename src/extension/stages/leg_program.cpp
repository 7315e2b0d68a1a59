#include "extension/stages/leg_program.h"

#include "extension/compiler/functions.h"
#include "extension/compiler/recipe.h"
#include "extension/query/expressions.h"

extern "C" {
#include "utils/lsyscache.h"
#include "utils/rel.h"
}

namespace millrace::stages {
namespace {

class LegCompiler final : public StageColumns {
 public:
  LegCompiler(const WholeQuery& query, const Leg& leg, LegOptions options)
      : query_(query),
        leg_(leg),
        options_(options),
        compiler_(options.is_only_planned ? &late_values_ : nullptr, *this, options.relation) {
    compiler_.builder().is_only_planned = options.is_only_planned;
    if (options.questions != nullptr) compiler_.ask_through(*options.questions);
  }

  Value load(Builder& builder, AttrNumber id, Use use) override {
    const Value value = find(id, use);
    has_decimals_ |= value.repr.kind == Repr::kDecimal;
    return options_.is_wide ? builder.to_wide(value) : value;
  }

  LegProgram compile(const Outlet& outlet) {
    Builder& builder = compiler_.builder();
    Vec<Asking> asked;
    const auto note_questions = [&](int steps) {
      for (const Formula& formula : compiler_.asked().subspan(asked.size())) asked.add({formula, steps});
    };
    for (int i = 0; i < list_length(leg_.steps); ++i) {
      take(*items<Step>(leg_.steps)[i]);
      note_questions(i);
    }
    SinkLayout layout{};
    if (options_.sink == Sink::kGroups) {
      if (outlet.part_count > 1) keep_part(outlet);
      List* values = NIL;
      for (const Outlet::Column& each : outlet.columns) values = lappend(values, each.value);
      layout.groups.compile(compiler_, items<Expr>(values), nullptr);
    } else {
      add_rows(outlet, layout.columns);
    }

    note_questions(list_length(leg_.steps));
    auto* program = make<Program>();
    builder.finish(*program);
    if (options_.relation != nullptr) {
      describe_tuples(builder, RelationGetDescr(options_.relation), *program);
    } else {
      describe_stage(*program);
    }
    if (builder.refusal()) return {builder.refusal(), nullptr, {}, {}, false, {}};
    return {std::nullopt, program, builder.constant_bytes(), layout, has_decimals_, asked};
  }

 private:
  // A step whose columns later steps may read.
  struct Binding {
    const Step* step;
    uint32_t join;
  };

  Value value_of(Expr* expression) { return compiler_.compile(expression, nullptr); }

  Value find(int id, Use use) {
    Builder& builder = compiler_.builder();
    if (const query::Scalar* scalar = query_.find_scalar(id)) return value_of(&scalar->result->xpr);
    for (uint32_t i = bindings_.size(); i-- > 0;) {
      const auto [step, join] = bindings_[i];
      if (step->kind == Step::Kind::kDefine) {
        if (castNode(Var, step->other)->varattno == id) return compiler_.compile(step->value, nullptr, use);
      } else if (const int column = step->inner->find(id); column >= 0) {
        return builder.fetch(join, column, step->inner->columns[column].repr);
      }
    }
    if (leg_.table != nullptr) {
      const query::ColumnFacts& facts = query_.facts(id);
      if (facts.table != leg_.table) return {};
      return compiler_.column(
          leg_.table->is_partitioned ? get_attnum(RelationGetRelid(options_.relation), facts.name) : facts.attribute,
          use);
    }
    const int column = leg_.kept->find(id);
    return column >= 0 ? builder.load_from_stage(column, leg_.kept->columns[column].repr) : Value{};
  }

  void take(const Step& step) {
    Builder& builder = compiler_.builder();
    switch (step.kind) {
      case Step::Kind::kFilter: return builder.filter(value_of(step.value));
      case Step::Kind::kEqual: {
        const Value a = value_of(step.value);
        const Value b = value_of(step.other);
        return builder.filter(a && b ? compare(builder, {Op::equal, step.order}, a, b) : Value{});
      }
      case Step::Kind::kDefine: bindings_.add({&step, 0}); return;
      default: return probe(step);
    }
  }

  void probe(const Step& step) {
    Builder& builder = compiler_.builder();
    Vec<JoinKey> keys;
    for (Expr* key : items<Expr>(step.keys))
      keys.add({builder.to_wide(value_of(key)), step.index->request.orders[keys.size()]});
    builder.probe(step.join, keys);
    bindings_.add({&step, joins_++});
    builder.match(step.value != nullptr ? std::optional(compiler_.all_of(make_ands_implicit(step.value), nullptr))
                                        : std::nullopt);
    if (step.join == JoinKind::kSemi || step.join == JoinKind::kAnti) bindings_.remove_last();
  }

  void keep_part(const Outlet& outlet) {
    Builder& builder = compiler_.builder();
    Value sum = builder.constant(0);
    for (const Key& key : outlet.groups->keys) {
      if (!can_part_by(key)) continue;
      Value value = value_of(key.value);
      if (key.order == Order::kPadded) value = builder.apply(Op::trim_padding, value.repr, {value});
      const Value hash = builder.apply(key.order == Order::kWord ? Op::hash_word : Op::hash_bytes, kBigint, {value});
      sum =
          builder.apply(Op::add, kBigint, {sum, builder.apply(Op::coalesce, kBigint, {hash, builder.constant(0)})}, 64);
    }
    const Value part = builder.apply(Op::bit_and, kBigint, {sum, builder.constant(outlet.part_count - 1)});
    builder.filter(builder.apply(Op::equal, kBoolean, {part, builder.constant(outlet.part)}));
  }

  void add_rows(const Outlet& outlet, Vec<Repr>& reprs) {
    Builder& builder = compiler_.builder();
    if (outlet.top && outlet.top->order) {
      const Value key = value_of(outlet.top->value);
      if (const std::optional<Order> order = order_for(key.repr, *outlet.top->order))
        builder.contend(key, *order, outlet.top->direction, outlet.top_count);
    }
    builder.start_row(options_.sink);
    for (const Outlet::Column& each : outlet.columns) {
      Value value = value_of(each.value);
      if (each.is_wide || options_.is_wide) value = builder.to_wide(value);
      builder.store(value);
      reprs.add(value.repr);
    }
  }

  const WholeQuery& query_;
  const Leg& leg_;
  const LegOptions options_;
  LateValues late_values_{nullptr};
  Compiler compiler_;
  Vec<Binding> bindings_;
  uint32_t joins_ = 0;
  bool has_decimals_ = false;
};

}  // namespace

LegProgram compile_leg(const WholeQuery& query, const Leg& leg, const Outlet& outlet, LegOptions options) {
  return LegCompiler(query, leg, options).compile(outlet);
}

}  // namespace millrace::stages
