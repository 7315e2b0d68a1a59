#include "extension/compiler/recipe.h"

#include "extension/compiler/functions.h"

extern "C" {
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
}

namespace millrace {
namespace {

void add_filters(Compiler& compiler, List* quals, const Scope* scope) {
  for (Expr* qual : items<Expr>(quals)) {
    if (compiler.builder().refusal()) return;
    compiler.builder().filter(compiler.compile(qual, scope));
  }
}

void add_join(Compiler& compiler, const JoinRecipe& join, InnerLayout& layout) {
  Builder& builder = compiler.builder();
  Vec<JoinKey> keys;
  for (int i = 0; i < list_length(join.outer_keys); ++i) {
    const std::optional<Comparison> equality =
        comparison_of(get_opcode(list_nth_oid(join.operators, i)), list_nth_oid(join.collations, i));
    Assert(equality && equality->op == Op::equal);
    const Node* inner_key = items<Node>(join.inner_keys)[i];
    Repr repr = repr_of(exprType(inner_key), exprTypmod(inner_key));
    JoinKey key{compiler.compile(items<Expr>(join.outer_keys)[i], join.scope), equality->order};
    if (key.value.repr.kind == Repr::kDecimal && key.value.repr == repr) {
      key.order = Order::kWord;
    } else if (key.value.repr.is_numeric()) {
      key.value = builder.to_wide(key.value);
      repr = kWide;
    }
    keys.add(key);
    layout.orders.add(key.order);
    layout.key_reprs.add(repr);
  }
  builder.probe(join.kind, keys);
  builder.match(join.residual == NIL ? std::nullopt : std::optional(compiler.all_of(join.residual, join.scope)));
  add_filters(compiler, join.filters, join.scope);
}

void add_rows(Compiler& compiler, const Recipe& recipe, Vec<Repr>& columns) {
  Builder& builder = compiler.builder();
  if (recipe.top) compiler.keep_only(*recipe.top, recipe.output_scope);
  builder.start_row(recipe.sink);
  for (Expr* output : items<Expr>(recipe.outputs)) {
    Value value = compiler.compile(output, recipe.output_scope, recipe.use);
    if (recipe.sink == Sink::kJoinTable) {
      const uint32_t keys = recipe.table->key_reprs.size();
      const Repr wanted =
          columns.size() < keys ? recipe.table->key_reprs[columns.size()] : recipe.table->reprs[columns.size() - keys];
      if (wanted.kind == Repr::kWide) value = builder.to_wide(value);
      if (value.repr != wanted) builder.refuse({Refusal::kExpression, output});
    }
    builder.store(value);
    columns.add(value.repr);
  }
}

uint16_t alignment_of(char code) {
  return code == TYPALIGN_DOUBLE  ? ALIGNOF_DOUBLE
         : code == TYPALIGN_INT   ? ALIGNOF_INT
         : code == TYPALIGN_SHORT ? ALIGNOF_SHORT
                                  : 1;
}

}  // namespace

void describe_tuples(Builder& builder, TupleDesc description, Program& program) {
  for (int i = 0; i < description->natts; ++i) {
    const FormData_pg_attribute* stored = TupleDescAttr(description, i);
    if (stored->attlen < -1) builder.refuse({Refusal::kColumns});
    program.attributes[program.attribute_count++] = {stored->attlen, alignment_of(stored->attalign)};
  }
}

Compiled compile(const Recipe& recipe, LateValues& late_values) {
  if (recipe.joins.size() > kMaxJoins) return {Refusal{Refusal::kJoins}, nullptr, {}, {}};
  const uint32_t known_late_values = late_values.size();
  Compiler compiler(late_values, recipe.relation);
  Builder& builder = compiler.builder();
  Layout layout{};

  add_filters(compiler, recipe.quals, recipe.table_scope);
  for (uint32_t i = 0; i < recipe.joins.size(); ++i) add_join(compiler, recipe.joins[i], compiler.inner(i));
  if (recipe.sink == Sink::kGroups) {
    layout.groups.compile(compiler, items<Expr>(recipe.outputs), recipe.output_scope);
  } else {
    add_rows(compiler, recipe, layout.columns);
  }

  auto* program = make<Program>();
  builder.finish(*program);
  if (recipe.relation != nullptr) describe_tuples(builder, RelationGetDescr(recipe.relation), *program);
  if (builder.refusal()) {
    late_values.truncate(known_late_values);
    if (!recipe.top) return {builder.refusal(), nullptr, {}, {}};
    Recipe all_rows = recipe;
    all_rows.top.reset();
    return compile(all_rows, late_values);
  }
  layout.group_words = program->group.key_count + state_words(program->group);
  for (uint32_t i = 0; i < recipe.joins.size(); ++i) layout.joins.add(compiler.inner(i));
  return {std::nullopt, program, builder.constant_bytes(), layout};
}

std::optional<Refusal> refusal_of(const Recipe& recipe) {
  Assert(recipe.relation == nullptr);
  return with_scratch_memory([&] {
    LateValues late_values(nullptr);
    return compile(recipe, late_values).refusal;
  });
}

bool compiles(const TopRows& top) {
  return with_scratch_memory([&] {
    LateValues late_values(nullptr);
    Compiler compiler(late_values, nullptr);
    compiler.keep_only(top, nullptr);
    return !compiler.builder().refusal();
  });
}

std::optional<Refusal> QualTrial::add(Expr* qual, bool may_have_late_values) {
  Builder& builder = compiler_.builder();
  const Builder::Mark mark = builder.mark();
  const uint32_t known_late_values = late_values_.size();
  const uint64_t uses = late_values_.uses();
  builder.filter(compiler_.compile(qual, nullptr));
  if (!may_have_late_values && late_values_.uses() > uses) builder.refuse({Refusal::kOvertaking});
  const std::optional<Refusal> refusal = builder.refusal();
  if (refusal) {
    compiler_.roll_back(mark);
    late_values_.truncate(known_late_values);
  }
  return refusal;
}

std::optional<JoinKind> join_kind_of(JoinType type) {
  switch (type) {
    case JOIN_INNER: return JoinKind::kInner;
    case JOIN_LEFT: return JoinKind::kLeft;
    case JOIN_SEMI: return JoinKind::kSemi;
    case JOIN_ANTI: return JoinKind::kAnti;
    default: return std::nullopt;
  }
}

}  // namespace millrace
