#include "extension/executor/inner_side.h"

#include "extension/executor/scan_node.h"

extern "C" {
#include "executor/executor.h"
}

namespace millrace {
namespace {

// Gathers rows in the link's mailbox: words from its start, and their bytes from its end.
class RowSender {
 public:
  RowSender(Link& link, uint32_t table, uint32_t width) : link_(link), table_(table), width_(width) {}

  bool add(const Encoded* values) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < width_; ++i) bytes += values[i].bytes ? round_up(values[i].bytes->size, 8) : 0;
    const auto fits = [&] { return size_t{rows_ + 1} * width_ * sizeof(Word) + bytes <= heap_start_; };
    if (!fits() && (!flush() || !fits())) return false;
    uint8_t* data = link_.control().data;
    Word* row = as<Word>(data) + size_t{rows_++} * width_;
    for (uint32_t i = 0; i < width_; ++i) {
      const std::optional<Bytes>& value = values[i].bytes;
      if (value) std::memcpy(data + (heap_start_ -= round_up(value->size, 8)), value->data, value->size);
      row[i] = value ? offset_word(heap_start_, value->size) : values[i].word;
    }
    return true;
  }

  bool flush() {
    heap_start_ = kControlBytes;
    return rows_ == 0 || link_.call(Verb::kAppendRows, table_, std::exchange(rows_, 0)).status == Status::kOk;
  }

 private:
  Link& link_;
  uint32_t table_;
  uint32_t width_;
  uint32_t rows_ = 0;
  size_t heap_start_ = kControlBytes;
};

}  // namespace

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

std::optional<uint64_t> InnerSide::build(Link& link, uint64_t job, uint32_t number, ExprContext* context) const {
  if (is_plan_of(rows()->plan, kScanPlan)) feed_join_table(rows(), {this, job, number});
  RowSender sender(link, number, layout->width());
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
    if (can_match && !sender.add(values)) return std::nullopt;
  }
  if (!sender.flush()) return std::nullopt;
  const auto sealed = link.call(Verb::kSeal, number);
  return sealed.status == Status::kOk ? std::optional(sealed.value) : std::nullopt;
}

}  // namespace millrace
