#include "extension/compiler/sieve.h"

#include "extension/compiler/functions.h"

extern "C" {
#include "utils/lsyscache.h"
}

namespace millrace {
namespace {

class FinishedGroups final : public StageColumns {
 public:
  explicit FinishedGroups(const PartialGroups& groups) : groups_(groups) {}

  Value load(Builder& builder, AttrNumber number, Use /*use*/) override {
    return groups_.finish(builder, values, number - 1);
  }

  GroupValues values;

 private:
  const PartialGroups& groups_;
};

bool describe_equality(const SieveRecipe& recipe, const PartialGroups& groups, GroupEquality& equality) {
  if (list_length(recipe.keys) > static_cast<int>(kMaxGroupKeys)) return false;
  for (int i = 0; i < list_length(recipe.keys); ++i) {
    const auto [key, repr] = groups.key_at(list_nth_int(recipe.keys, i) - 1);
    const std::optional<Comparison> equal =
        comparison_of(get_opcode(list_nth_oid(recipe.operators, i)), list_nth_oid(recipe.collations, i));
    const std::optional<Order> order = equal && equal->op == Op::equal ? order_for(repr, equal->order) : std::nullopt;
    if (!order) return false;
    equality.keys[equality.count] = key;
    equality.orders[equality.count++] = *order;
  }
  return true;
}

}  // namespace

std::optional<CompiledSieve> compile(const SieveRecipe& recipe, const PartialGroups& groups, LateValues& late_values) {
  SieveRequest request{};
  if (!describe_equality(recipe, groups, request.equality)) return std::nullopt;
  FinishedGroups columns(groups);
  Compiler compiler(&late_values, columns);
  Builder& builder = compiler.builder();
  // This is NULL for the parts that begin no chain.
  builder.filter(columns.values.load(builder, {GroupValue::Kind::kCount}, kBigint));

  int steps = 0;
  const auto try_step = [&](auto step) {
    const Builder::Mark mark = builder.mark();
    step();
    if (!builder.refusal()) return ++steps > 0;
    compiler.roll_back(mark);
    return false;
  };
  // A group that a later qual may yet reject must not take the place of another.
  const bool has_all_quals = std::ranges::all_of(items<Expr>(recipe.having), [&](Expr* qual) {
    return try_step([&] { builder.filter(compiler.compile(qual, nullptr)); });
  });
  if (has_all_quals && recipe.top) try_step([&] { compiler.keep_only(*recipe.top, nullptr); });
  if (steps == 0) return std::nullopt;

  builder.filter(builder.constant(kUnfit));
  builder.start_row(Sink::kRows);
  auto* program = make<Program>();
  builder.finish(*program);
  if (builder.refusal()) return std::nullopt;

  for (uint32_t i = 0; i < program->column_count; ++i) {
    Column& column = program->columns[i];
    request.values[i] = columns.values.of(column);
    column.attribute = i;
  }
  describe_stage(*program);
  return CompiledSieve{program, builder.constant_bytes(), request};
}

}  // namespace millrace
