#include "extension/stages/result.h"

#include "extension/pg/settings.h"
#include "extension/query/expressions.h"
#include "extension/query/ranks.h"
#include "extension/stages/opener.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
}

namespace millrace::stages {
namespace {

using query::SortBy;

List* target_list(const List* values) {
  List* targets = NIL;
  for (Expr* value : items<Expr>(values))
    targets =
        lappend(targets, makeTargetEntry(value, static_cast<AttrNumber>(list_length(targets) + 1), nullptr, false));
  return targets;
}

// Every Var is taken for a column.
bool compiles(Expr* value) {
  return with_scratch_memory([&] {
    LateValues late_values(nullptr);
    return static_cast<bool>(Compiler(late_values, nullptr).compile(value, nullptr));
  });
}

}  // namespace

QueryResult::QueryResult(Stages& stages)
    : stages_(stages),
      query_(stages.query()),
      view_(query_.result),
      to_skip_(view_.cut ? view_.cut->offset : 0),
      to_give_(view_.cut ? view_.cut->count.value_or(INT64_MAX) : INT64_MAX) {
  run_stages();
}

// The backend sorts the values for that, so they must be far fewer than the rows.
bool QueryResult::is_worth_ranking(const Expr* value, double rows) const {
  constexpr double kFarFewer = 8;
  const double domain = query_.domain_of(value);
  return domain > 0 && domain < most_answers(rows, true) / 2 && kFarFewer * domain < rows;
}

void QueryResult::run_stages() {
  Opener opener(stages_);
  opener.find_scalars();
  const Stream stream = opener.open(*view_.rel);

  auto* sort = query::make_rel<query::WindowRel>(stream.rows, 0);
  // The backend cannot turn a rank back into its value.
  Outlet outlet;
  const auto with_values = [&](Expr* tree) {
    return query::rewrite(
        tree, [&](Node* node) { return query::is_value_of_rank(node) ? outlet.add(query_, as<Expr>(node)) : nullptr; });
  };
  for (Expr* value : items<Expr>(view_.outputs)) outputs_ = lappend(outputs_, with_values(value));
  Bitmapset* read = query_.columns_in(outputs_);
  Bitmapset* read_by_keys = nullptr;
  bool has_all_keys = true;
  for (const SortBy* each : items<SortBy>(view_.order)) {
    const std::optional<Key> key = query::key_of(*each);
    has_all_keys &=
        key && compiles(each->value) && (!query::is_rank(key->value) || is_worth_ranking(each->value, stream.rows));
    sort_values_ = lappend(sort_values_, with_values(each->value));
    if (has_all_keys && key) sort->order.add(*key);
    read_by_keys = bms_join(read_by_keys, query_.columns_in(llast(sort_values_)));
  }
  outlet.add(query_, bms_union(read, read_by_keys));
  if (!sort->order.empty() && (settings::force || stream.rows > 8 * static_cast<double>(to_skip_ + to_give_)))
    outlet.want_first(sort->order[0], to_skip_ + to_give_);

  // The backend sorts a few rows in less time than it takes to ask.
  constexpr double kFewRows = 1000;
  const bool has_ties = view_.cut && view_.cut->ties != NIL;
  const bool may_sort = view_.order != NIL && has_all_keys && !has_ties && sort->order.size() <= kMaxSortKeys;
  const auto are_many = [](double rows) { return settings::force || rows > kFewRows; };
  const bool is_known_few = stream.probes == 0 && stream.legs.size() == 1 && stream.legs[0].kept != nullptr &&
                            !are_many(stream.legs[0].kept->rows);
  for (const Key& key : sort->order) {
    if (may_sort && !is_known_few) outlet.add(query_, key.value);
  }
  rows_ = stages_.keep(stream, outlet);
  sorts_ = view_.order != NIL && !(may_sort && !is_known_few && are_many(rows_->rows));
  if (view_.order != NIL && !sorts_) rows_ = stages_.arrange(rows_, *sort, outlet);

  constexpr double kBearableRows = 20'000;
  is_swamped_ = sorts_ && rows_->rows > 8 * view_.rel->rows + kBearableRows;

  if (sorts_) read = bms_join(read, read_by_keys);
  for (int id = -1; (id = bms_next_member(read, id)) >= 0;) columns_ = lappend(columns_, query_.facts(id).column);
  shipped_rows_ = sorts_ ? rows_->rows
                         : std::clamp(rows_->rows - static_cast<double>(to_skip_), 0.0, static_cast<double>(to_give_));
}

int QueryResult::shipped_width() const {
  int width = 0;
  for (const Var* column : items<Var>(columns_)) width += query_.width_of(column->varattno);
  return width;
}

Expr* QueryResult::for_backend(Expr* value) const {
  return query::rewrite(value, [&](Node* node) -> void* {
    if (!IsA(node, Var)) return nullptr;
    const Var* column = castNode(Var, node);
    if (const query::Scalar* scalar = query_.find_scalar(column->varattno)) return scalar->result;
    const auto number =
        std::ranges::find(items<Var>(columns_), column->varattno, &Var::varattno) - items<Var>(columns_).begin() + 1;
    return makeVar(OUTER_VAR, static_cast<AttrNumber>(number), column->vartype, column->vartypmod, column->varcollid,
                   0);
  });
}

void QueryResult::begin_sort() {
  List* values = NIL;
  for (Expr* column : items<Expr>(columns_)) values = lappend(values, for_backend(column));
  Vec<AttrNumber> numbers;
  Vec<Oid> operators;
  Vec<Oid> collations;
  Vec<bool> nulls_first;
  for (SortBy* key : items<SortBy>(view_.order)) {
    numbers.add(
        static_cast<AttrNumber>(query::add_once(values, for_backend(items<Expr>(sort_values_)[numbers.size()])) + 1));
    operators.add(key->sort_operator);
    collations.add(key->collation);
    nulls_first.add(key->nulls_first);
    if (!view_.cut || !list_member_ptr(view_.cut->ties, key)) continue;
    SortSupportData& peers = *ties_.extend(1);
    peers.ssup_cxt = CurrentMemoryContext;
    peers.ssup_collation = key->collation;
    peers.ssup_attno = numbers.last();
  }
  for (SortSupportData& peers : ties_)
    PrepareSortSupportFromOrderingOp(operators[std::ranges::find(numbers, peers.ssup_attno) - numbers.begin()], &peers);

  List* targets = target_list(values);
  TupleDesc rows = ExecTypeFromTL(targets);
  with_keys_ =
      ExecBuildProjectionInfo(targets, context_, MakeSingleTupleTableSlot(rows, &TTSOpsVirtual), nullptr, nullptr);
  stored_ = MakeSingleTupleTableSlot(rows, &TTSOpsMinimalTuple);
  last_ = MakeSingleTupleTableSlot(rows, &TTSOpsMinimalTuple);
  const bool is_bounded = ties_.empty() && to_give_ > 0 && to_skip_ + to_give_ < INT32_MAX;
  sort_ = tuplesort_begin_heap(rows, static_cast<int>(numbers.size()), numbers.begin(), operators.begin(),
                               collations.begin(), nulls_first.begin(), work_mem, nullptr,
                               is_bounded ? TUPLESORT_ALLOWBOUNDED : TUPLESORT_NONE);
  if (is_bounded) tuplesort_set_bound(sort_, static_cast<int64>(to_skip_ + to_give_));
}

void QueryResult::fetch(ExprContext* context, TupleTableSlot* slot) {
  if (stages_.has_failed()) return;
  context_ = context;
  shipped_ = MakeSingleTupleTableSlot(ExecTypeFromTL(target_list(columns_)), &TTSOpsVirtual);
  List* outputs = NIL;
  for (Expr* value : items<Expr>(outputs_)) outputs = lappend(outputs, for_backend(value));
  projection_ = ExecBuildProjectionInfo(target_list(outputs), context, slot, nullptr, nullptr);

  std::pair<uint64_t, uint64_t> range(0, UINT64_MAX);
  if (sorts_) {
    begin_sort();
  } else {
    store_ = tuplestore_begin_heap(false, false, work_mem);
    stored_ = MakeSingleTupleTableSlot(shipped_->tts_tupleDescriptor, &TTSOpsMinimalTuple);
    range = {to_skip_, to_skip_ + to_give_};
    to_skip_ = 0;
  }
  stages_.fetch(
      rows_, columns_, range,
      [](Datum* values, bool* is_null, void* self) { static_cast<QueryResult*>(self)->receive(values, is_null); },
      this);
  if (sorts_ && !stages_.has_failed()) tuplesort_performsort(sort_);
}

void QueryResult::receive(Datum* values, bool* is_null) {
  if (!sorts_) return tuplestore_putvalues(store_, shipped_->tts_tupleDescriptor, values, is_null);
  ExecClearTuple(shipped_);
  std::copy_n(values, list_length(columns_), shipped_->tts_values);
  std::copy_n(is_null, list_length(columns_), shipped_->tts_isnull);
  ResetExprContext(context_);
  context_->ecxt_outertuple = ExecStoreVirtualTuple(shipped_);
  tuplesort_puttupleslot(sort_, ExecProject(with_keys_));
}

bool QueryResult::next_row() {
  CHECK_FOR_INTERRUPTS();
  return sorts_ ? tuplesort_gettupleslot(sort_, true, false, stored_, nullptr)
                : tuplestore_gettupleslot(store_, true, false, stored_);
}

bool QueryResult::ties_with_last() {
  return std::ranges::all_of(ties_, [&](SortSupportData& key) {
    NullableDatum a{};
    NullableDatum b{};
    a.value = slot_getattr(last_, key.ssup_attno, &a.isnull);
    b.value = slot_getattr(stored_, key.ssup_attno, &b.isnull);
    return ApplySortComparator(a.value, a.isnull, b.value, b.isnull, &key) == 0;
  });
}

TupleTableSlot* QueryResult::next() {
  ResetExprContext(context_);
  if (to_give_ == 0 && (ties_.empty() || TupIsNull(last_))) return nullptr;
  for (; to_skip_ > 0; --to_skip_) {
    if (!next_row()) return nullptr;
  }
  if (!next_row()) return nullptr;
  if (to_give_ == 0 && !within(context_->ecxt_per_tuple_memory, [&] { return ties_with_last(); })) {
    ExecClearTuple(last_);
    return nullptr;
  }
  if (to_give_ > 0 && --to_give_ == 0 && !ties_.empty()) ExecCopySlot(last_, stored_);
  context_->ecxt_outertuple = stored_;
  return ExecProject(projection_);
}

void QueryResult::end() {
  if (sort_ != nullptr) tuplesort_end(std::exchange(sort_, nullptr));
  if (store_ != nullptr) tuplestore_end(std::exchange(store_, nullptr));
}

}  // namespace millrace::stages
