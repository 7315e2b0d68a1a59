#include "extension/executor/inner_side.h"

#include "extension/compiler/functions.h"
#include "extension/executor/scan_node.h"

extern "C" {
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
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

Value convert(Builder& builder, Value value, Repr wanted) {
  if (wanted.kind == Repr::kWide) value = to_wide(builder, value);
  return value.repr == wanted ? value : Value{};
}

}  // namespace

std::optional<JoinKind> join_kind_of(JoinType type) {
  switch (type) {
    case JOIN_INNER: return JoinKind::kInner;
    case JOIN_LEFT: return JoinKind::kLeft;
    case JOIN_SEMI: return JoinKind::kSemi;
    case JOIN_ANTI: return JoinKind::kAnti;
    default: return std::nullopt;
  }
}

bool InnerSide::begin(HashJoinState* state) {
  join = state;
  List* keys = as<Hash>(hash()->plan)->hashkeys;
  if (list_length(keys) > static_cast<int>(kMaxJoinKeys) || !join_kind_of(plan()->join.jointype)) return false;
  key_states = ExecInitExprList(keys, hash());
  columns.attributes.extend(0);
  columns.reprs.extend(0);
  for (Node* key : items<Node>(keys)) {
    const int i = static_cast<int>(columns.key_count++);
    const std::optional<Comparison> equality =
        comparison_of(get_opcode(list_nth_oid(plan()->hashoperators, i)), list_nth_oid(plan()->hashcollations, i));
    if (!equality) return false;
    orders[i] = equality->order;
    key_reprs[i] = repr_of(exprType(key), exprTypmod(key));
  }
  // The fallback must join against the very rows that the engine got.
  if (IsA(rows(), MaterialState)) as<MaterialState>(rows())->eflags |= EXEC_FLAG_REWIND;
  return true;
}

void InnerSide::compile(Compiler& compiler, const Scope* scope) {
  Builder& builder = compiler.builder();
  JoinKey keys[kMaxJoinKeys];
  for (uint32_t i = 0; i < columns.key_count; ++i) {
    Value key = compiler.compile(items<Expr>(plan()->hashkeys)[i], scope);
    if (key.repr.is_numeric()) {
      const bool same_scale = key.repr.kind == Repr::kDecimal && key.repr == key_reprs[i];
      orders[i] = same_scale ? Order::kWord : Order::kWide;
      if (!same_scale) std::tie(key, key_reprs[i]) = std::pair(to_wide(builder, key), kWide);
    }
    keys[i] = {key, orders[i]};
  }
  builder.probe(join_kind_of(plan()->join.jointype).value_or(JoinKind::kInner), {keys, columns.key_count});
  List* residual = plan()->join.joinqual;
  builder.match(residual == NIL ? std::nullopt : std::optional(compiler.all_of(residual, scope)));
  compiler.filter(plan()->join.plan.qual, scope);
  if (columns.key_count + columns.reprs.size() > kMaxColumns) builder.fail();
}

JoinTableShape InnerSide::shape() const {
  JoinTableShape shape{};
  shape.key_count = columns.key_count;
  for (uint32_t i = 0; i < columns.key_count; ++i) {
    shape.keys[i] = orders[i];
    shape.row.columns[shape.row.count++] = shape_of(orders[i]);
  }
  for (const Repr repr : columns.reprs) shape.row.columns[shape.row.count++] = repr.shape();
  return shape;
}

// A key that the device cannot hold hands its row back, and so reaches the table by way of build().
void InnerSide::compile_feed(Compiler& compiler, const Scope* scan) const {
  Builder& builder = compiler.builder();
  const Scope scope{hash()->plan, scan, 0, nullptr};
  builder.start_row(Sink::kJoinTable);
  for (uint32_t i = 0; i < columns.key_count; ++i) {
    builder.store(
        convert(builder, compiler.compile(items<Expr>(as<Hash>(hash()->plan)->hashkeys)[i], &scope), key_reprs[i]));
  }
  for (uint32_t i = 0; i < columns.reprs.size(); ++i) {
    Expr* column = items<TargetEntry>(scan->plan->targetlist)[columns.attributes[i] - 1]->expr;
    builder.store(convert(builder, compiler.compile(column, scan), columns.reprs[i]));
  }
}

std::optional<uint64_t> InnerSide::build(Link& link, uint64_t job, uint32_t number, ExprContext* context) const {
  if (is_plan_of(rows()->plan, kScanPlan)) feed_join_table(rows(), {this, job, number});
  RowSender sender(link, number, columns.key_count + columns.reprs.size());
  Encoded values[kMaxColumns];
  for (TupleTableSlot* row = ExecProcNode(rows()); !TupIsNull(row); row = ExecProcNode(rows())) {
    ResetExprContext(context);
    context->ecxt_outertuple = row;
    const bool can_match = within(context->ecxt_per_tuple_memory, [&] {
      NullableDatum value{};
      for (uint32_t i = 0; i < columns.key_count; ++i) {
        value.value = ExecEvalExpr(items<ExprState>(key_states)[i], context, &value.isnull);
        // PostgreSQL too goes no further, and a later key might raise an error.
        if (value.isnull) return false;
        values[i] = encode(value, key_reprs[i]);
      }
      for (uint32_t i = 0; i < columns.reprs.size(); ++i) {
        value.value = slot_getattr(row, columns.attributes[i], &value.isnull);
        values[columns.key_count + i] = encode(value, columns.reprs[i]);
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
