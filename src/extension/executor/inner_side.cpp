#include "extension/executor/inner_side.h"

#include "extension/executor/row_buffer.h"
#include "extension/executor/scan_node.h"

extern "C" {
#include "executor/executor.h"
}

namespace millrace {
void InnerSide::begin(HashJoinState* state) {
  join = state;
  key_states = ExecInitExprList(keys(), hash());
  // The fallback must join against the very rows that the engine got.
  if (IsA(rows(), MaterialState)) castNode(MaterialState, rows())->eflags |= EXEC_FLAG_REWIND;
}

JoinRecipe InnerSide::recipe(const Scope* scope) const {
  const std::optional<JoinKind> kind = join_kind_of(plan()->join.jointype);
  Assert(kind);
  return {*kind,
          plan()->hashkeys,
          keys(),
          plan()->hashoperators,
          plan()->hashcollations,
          plan()->join.joinqual,
          plan()->join.plan.qual,
          scope};
}

JoinTableShape InnerSide::shape() const {
  JoinTableShape shape{};
  for (const Order order : layout->orders) {
    shape.keys[shape.key_count++] = order;
    shape.row.columns[shape.row.count++] = shape_of(order);
  }
  for (const Repr repr : layout->reprs) shape.row.columns[shape.row.count++] = repr.shape();
  return shape;
}

// A key that the device cannot hold hands its row back, and so reaches the table by way of build().
void InnerSide::end_in_table(Recipe& scan) const {
  scan.sink = Sink::kJoinTable;
  scan.use = Use::kCompute;
  scan.table = layout;
  scan.output_scope = make<Scope>(Scope{hash()->plan, scan.table_scope, 0});
  scan.outputs = list_copy(keys());
  for (const AttrNumber attribute : layout->attributes)
    scan.outputs = lappend(
        scan.outputs, makeVarFromTargetEntry(OUTER_VAR, items<TargetEntry>(rows()->plan->targetlist)[attribute - 1]));
}

void InnerSide::begin_build(uint64_t job, uint32_t number) const {
  if (is_plan_of(rows()->plan, kScanPlan)) feed_join_table(rows(), {this, job, number});
}

void InnerSide::abandon_build() const {
  if (is_plan_of(rows()->plan, kScanPlan)) ExecReScan(rows());
}

bool InnerSide::build(Link& link, uint32_t number, ExprContext* context) const {
  RowBuffer buffer(link);
  const auto flush = [&] {
    const size_t count = buffer.take();
    return count == 0 || link.call(Verb::kAppendRows, number, count).status == Status::kOk;
  };
  Encoded values[kMaxColumns];
  for (TupleTableSlot* row = ExecProcNode(rows()); !TupIsNull(row); row = ExecProcNode(rows())) {
    ResetExprContext(context);
    context->ecxt_outertuple = row;
    const bool can_match = within(context->ecxt_per_tuple_memory, [&] {
      NullableDatum value{};
      for (uint32_t i = 0; i < layout->orders.size(); ++i) {
        value.value = ExecEvalExpr(items<ExprState>(key_states)[i], context, &value.isnull);
        // PostgreSQL too goes no further, and a later key might raise an error.
        if (value.isnull) return false;
        values[i] = encode(value, layout->key_reprs[i]);
      }
      for (uint32_t i = 0; i < layout->reprs.size(); ++i) {
        value.value = slot_getattr(row, layout->attributes[i], &value.isnull);
        values[layout->orders.size() + i] = encode(value, layout->reprs[i]);
      }
      return true;
    });
    const std::span encoded(values, layout->width());
    if (can_match && !buffer.add(encoded) && !(flush() && buffer.add(encoded))) return false;
  }
  return flush();
}

}  // namespace millrace
