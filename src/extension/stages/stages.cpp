#include "extension/stages/stages.h"

#include "extension/client/board.h"
#include "extension/executor/row_buffer.h"
#include "extension/pg/settings.h"
#include "extension/query/expressions.h"
#include "extension/stats/totals.h"

extern "C" {
#include "miscadmin.h"
#include "utils/rel.h"
}

namespace millrace::stages {
namespace {

bool is_plain_copy(const Stream& stream, const Outlet& outlet) {
  if (stream.legs.size() != 1 || stream.legs[0].kept == nullptr || stream.legs[0].steps != NIL) return false;
  return outlet.groups == nullptr && !outlet.top &&
         std::ranges::all_of(outlet.columns,
                             [&](const Outlet::Column& each) { return stream.legs[0].kept->find(each.column) >= 0; });
}

// What the aggregates of no rows are.
List* empty_totals(const Outlet& outlet) {
  List* row = NIL;
  for (const Outlet::Column& each : outlet.columns) {
    const Oid function = castNode(Aggref, each.value)->aggfnoid;
    row =
        lappend(row, function == F_COUNT_ || function == F_COUNT_ANY ? query::bigint(0) : query::null_like(each.value));
  }
  return row;
}

}  // namespace

Counters Stages::counters() const {
  Counters total = counters_;
  for (const std::span<const Counters> some : table_counters_) {
    for (const Counters& each : some) total += each;
  }
  return total;
}

Counters* Stages::counters_for(std::span<const Relation> relations) {
  return within(memory_, [&] {
    auto* counters = palloc0_array(Counters, relations.size());
    table_counters_.add({counters, relations.size()});
    for (size_t i = 0; i < relations.size(); ++i) count_in_totals(RelationGetRelid(relations[i]), counters[i]);
    return counters;
  });
}

uint64_t Stages::stage_memory() { return uint64_t{1024} * settings::work_mem; }

uint32_t Stages::take_number() {
  if (numbers_ == kMaxKept - 1) query_.refuse("more stages than the engine has numbers for");
  return numbers_ = std::min(numbers_ + 1, kMaxKept - 1);
}

Kept* Stages::begin(StageNote::Kind kind, const Stream& stream, const Outlet& outlet) {
  CHECK_FOR_INTERRUPTS();
  Kept* result = make<Kept>(Kept{take_number(), static_cast<int>(notes_.size()) + 1, 0, {}, {}, false});
  if (!has_failed()) notes_.add({kind, stream, outlet, nullptr, result, 0, 1});
  began_ = std::chrono::steady_clock::now();
  return result;
}

Kept* Stages::end(Kept* result) {
  notes_.last().milliseconds +=
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began_).count();
  if (has_failed()) *result = {result->number, result->stage, 0, {}, {}, false};
  return result;
}

// Small ones can wait for the end of the query, and save a round trip.
void Stages::drop(Kept* rows) {
  constexpr double kFewWords = 1 << 15;
  if (!is_dry() && !has_failed() && rows != nullptr && !rows->is_shared && !rows->is_dropped &&
      rows->rows * rows->columns.size() > kFewWords) {
    link_->call(Verb::kDrop, rows->number);
    rows->is_dropped = true;
  }
}

Kept* Stages::keep(Stream stream, Outlet outlet) {
  if (is_plain_copy(stream, outlet)) return stream.legs[0].kept;
  Kept* result = run(stream, outlet);
  drop_inputs(stream);
  return result;
}

Stream Stages::group(const Stream& stream, Outlet outlet) {
  // Each part reads the source again, and PostgreSQL's hash aggregate spills to disk.
  constexpr uint32_t kMostParts = 16;
  const bool may_part = !has_failed() && std::ranges::any_of(outlet.groups->keys, can_part_by);
  Stream whole{};
  while (outlet.part < outlet.part_count) {
    Kept* part = run(stream, outlet);
    ++outlet.part;
    if (verdict_ == Verdict::kTooLarge && may_part && outlet.part == 1 && outlet.part_count < kMostParts) {
      verdict_ = Verdict::kDone;
      outlet.part = 0;
      outlet.part_count *= 4;
    } else {
      whole.legs.add({nullptr, part, NIL});
      whole.rows += part->rows;
    }
  }
  drop_inputs(stream);
  return whole;
}

void Stages::drop_inputs(const Stream& stream) {
  for (const Leg& leg : stream.legs) {
    drop(leg.kept);
    for (const Step* step : items<Step>(leg.steps)) drop(step->kind == Step::Kind::kJoin ? step->inner : nullptr);
  }
}

Kept* Stages::run(const Stream& stream, Outlet outlet) {
  if (outlet.columns.empty())
    outlet.add(query_, outlet.groups == nullptr ? query::boolean(true)
                                                : &query::aggregate_call(F_COUNT_, INT8OID, nullptr)->xpr);
  Kept* result = begin(outlet.groups != nullptr ? StageNote::Kind::kGroups : StageNote::Kind::kRows, stream, outlet);
  if (has_failed()) return result;

  constexpr uint32_t kCpuSliceRows = 1 << 15;
  Attempt how{false, board().device == DeviceKind::kCuda ? kMaxSliceRows : kCpuSliceRows};
  Verdict verdict = attempt(stream, outlet, how, *result);
  while (!query_.hindrance && (verdict == Verdict::kPoisoned ? how.has_decimals && !how.is_wide
                                                             : verdict == Verdict::kTooSlow && how.slice_rows > 1)) {
    how = {how.is_wide || verdict == Verdict::kPoisoned,
           verdict == Verdict::kTooSlow ? std::max(how.slice_rows / 32, 1U) : how.slice_rows};
    ++notes_.last().attempts;
    verdict = attempt(stream, outlet, how, *result);
  }
  fail(verdict);
  return end(result);
}

Verdict Stages::attempt(const Stream& stream, const Outlet& outlet, Attempt& how, Kept& result) {
  for (const Leg& leg : stream.legs) {
    const Verdict verdict = with_scratch_memory([&] { return run_leg(stream, leg, outlet, how); });
    if (verdict != Verdict::kDone) return verdict;
  }
  if (!how.layout) return Verdict::kPoisoned;
  result.columns = {};
  if (outlet.groups != nullptr) return collect(outlet, how.layout->groups, result);

  for (const Repr repr : how.layout->columns)
    result.columns.add({outlet.columns[result.columns.size()].column->varattno, repr});
  result.rows = outlet.top ? std::min(stream.rows, 8.0 * outlet.top_count) : stream.rows;
  if (is_dry()) return Verdict::kDone;
  const Reply ended = link_->call(Verb::kEndStage, result.number);
  result.rows = static_cast<double>(ended.value);
  return verdict_of(ended.status);
}

Verdict Stages::collect(const Outlet& outlet, const PartialGroups& groups, Kept& result) {
  CollectRequest request{};
  if (outlet.columns.size() > kMaxCollected) query_.refuse({Refusal::kAccumulators});
  for (uint32_t i = 0; i < outlet.columns.size() && !query_.hindrance; ++i) {
    const Outlet::Column& column = outlet.columns[i];
    const std::optional<std::pair<GroupValue, Repr>> value = groups.value_at(i);
    const std::optional<Order> equality = i < outlet.groups->keys.size() ? outlet.groups->keys[i].order : std::nullopt;
    const std::optional<Order> order = value && equality ? order_for(value->second, *equality) : std::nullopt;
    if (!value || (equality && !order)) {
      query_.refuse({Refusal::kExpression, column.value});
      break;
    }
    request.values[request.count++] = value->first;
    result.columns.add({column.column->varattno, value->second});
    if (!order) continue;
    request.equality.keys[request.equality.count] = value->first.key;
    request.equality.orders[request.equality.count++] = *order;
  }
  result.rows = std::min(outlet.groups->rows, std::max(notes_.last().stream.rows, 1.0));
  if (query_.hindrance || is_dry()) return Verdict::kDone;

  link_->control().collect = request;
  Reply ended = link_->call(Verb::kEndStage, result.number, 1);
  // A sum may outgrow the 64 bits that its terms had.
  if (ended.status == Status::kUnfitResult) {
    for (uint32_t i = 0; i < request.count; ++i) {
      GroupValue& value = link_->control().collect.values[i];
      if (value.kind != GroupValue::Kind::kSum || !result.columns[i].repr.is_numeric()) continue;
      value.kind = GroupValue::Kind::kWidenedSum;
      value.key = std::exchange(result.columns[i].repr, kWide).scale;
    }
    ended = link_->call(Verb::kEndStage, result.number, 1);
  }
  result.rows = static_cast<double>(ended.value);
  if (ended.status != Status::kOk || ended.value > 0) return verdict_of(ended.status);
  return send_rows(result, outlet.groups->is_total ? query::list_of({empty_totals(outlet)}) : NIL);
}

Verdict Stages::send_rows(Kept& result, const List* rows) {
  result.rows = list_length(rows);
  if (is_dry()) return Verdict::kDone;
  RowBuffer buffer(*link_);
  for (const List* row : items<List>(rows)) {
    Encoded values[kMaxColumns] = {};
    for (uint32_t i = 0; i < std::min<uint32_t>(list_length(row), result.columns.size()); ++i) {
      const Node* value = items<Node>(row)[i];
      values[i] = IsA(value, Const)
                      ? encode({castConstNode(Const, value)->constvalue, castConstNode(Const, value)->constisnull},
                               result.columns[i].repr)
                      : Encoded{kUnfit};
      if (values[i].word == kUnfit) return Verdict::kPoisoned;
    }
    if (!buffer.add({values, result.columns.size()})) return Verdict::kTooLarge;
  }
  RowShape& shape = link_->control().leg.row = {};
  for (const KeptColumn& column : result.columns) shape.columns[shape.count++] = column.repr.shape();
  return verdict_of(link_->call(Verb::kKeepRows, result.number, buffer.take()).status);
}

Kept* Stages::send(const query::ValuesRel& values) {
  if (list_length(values.outputs) >= static_cast<int>(kMaxColumns)) query_.refuse({Refusal::kColumns});
  Kept* result = begin(StageNote::Kind::kValues, {}, {});
  if (has_failed()) return result;
  for (const Var* column : items<Var>(values.outputs))
    result->columns.add({column->varattno, repr_of(column->vartype, -1)});
  if (result->columns.empty()) result->columns.add({0, kBoolean});
  fail(send_rows(*result, values.lists));
  return end(result);
}

Kept* Stages::arrange(Kept* rows, const query::WindowRel& window, const Outlet& columns) {
  Kept* result = begin(StageNote::Kind::kArrangement, Stream::of(rows), {});
  if (has_failed()) return result;
  notes_.last().window = &window;
  const auto number_of = [&](Expr* value) {
    const auto* found = std::ranges::find_if(
        columns.columns, [&](const Outlet::Column& each) { return equal(each.value, query::without_labels(value)); });
    return static_cast<uint8_t>(rows->find(found->column));
  };
  const auto describe = [&](const Vec<Key>& keys) {
    SortKeys sort{};
    for (const Key& key : keys) {
      const uint8_t column = number_of(key.value);
      const std::optional<Order> order = order_for(rows->columns[column].repr, key.order.value_or(Order::kWord));
      if (!order || sort.count == kMaxSortKeys) {
        query_.refuse("a sort by so many keys, or by one of this type");
        break;
      }
      sort.keys[sort.count++] = {column, *order, key.direction};
    }
    return sort;
  };
  ArrangeRequest request{
      stage_memory(), rows->number, describe(window.order), describe(window.partition), describe(window.peers), 0, {}};
  for (const KeptColumn& column : rows->columns) result->columns.add(column);
  for (const query::WindowRel::Function& function : window.functions) {
    if (!bms_is_member(function.column->varattno, window.needed)) continue;
    if (request.count == kMaxWindowColumns || result->columns.size() == kMaxColumns) {
      query_.refuse({Refusal::kColumns});
      break;
    }
    using Kind = WindowColumn::Kind;
    WindowColumn& how = request.columns[request.count++] = function.how;
    how.column = function.value != nullptr ? number_of(function.value) : 0;
    const Repr argument = rows->columns[how.column].repr;
    if (how.kind == Kind::kWideSum)
      std::tie(how.order, how.scale) = std::pair(argument == kWide ? Order::kWide : Order::kWord, argument.scale);
    if (how.kind >= Kind::kMinimum) how.order = order_for(argument, how.order).value_or(how.order);
    const bool is_like_argument = how.kind == Kind::kValue || how.kind >= Kind::kFloatSum;
    result->columns.add({function.column->varattno, is_like_argument             ? argument
                                                    : how.kind == Kind::kWideSum ? kWide
                                                                                 : kBigint});
  }
  result->rows = rows->rows;
  if (!is_dry() && !has_failed()) {
    link_->control().arrange = request;
    fail(verdict_of(link_->call(Verb::kArrange, result->number).status));
    drop(rows);
  }
  return end(result);
}

const KeptIndex* Stages::index(Kept& rows, const List* columns, std::span<const Order> orders, bool finds_rows) {
  IndexRequest request{rows.number, finds_rows, 0, {}, {}};
  double domain = 1;
  for (const Var* column : items<Var>(columns)) {
    request.columns[request.key_count] = rows.find(column);
    request.orders[request.key_count] = orders[request.key_count];
    ++request.key_count;
    const double known = is_dry() ? query_.domain_of(&column->xpr) : 0;
    domain *= known > 0 ? known : rows.rows;
  }
  for (const KeptIndex* known : rows.indexes) {
    const IndexRequest& other = known->request;
    if (other.finds_rows >= request.finds_rows && other.key_count == request.key_count &&
        std::ranges::equal(other.columns, request.columns) && std::ranges::equal(other.orders, request.orders))
      return known;
  }
  auto* index = make<KeptIndex>(KeptIndex{request, take_number(), std::min(domain, rows.rows)});
  rows.indexes.add(index);
  if (is_dry() || has_failed()) return index;

  const auto start = std::chrono::steady_clock::now();
  link_->control().index = request;
  const Reply built = link_->call(Verb::kIndexRows, index->number);
  fail(verdict_of(built.status));
  index->distinct = static_cast<double>(built.value);
  notes_[rows.stage - 1].milliseconds +=
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  return index;
}

void Stages::fetch(Kept* rows, const List* columns, std::pair<uint64_t, uint64_t> range, RowReceiver receive,
                   void* context) {
  if (has_failed() || is_dry()) return;
  Outlet outlet;
  for (Var* column : items<Var>(columns)) outlet.columns.add({column, &column->xpr, false});
  const Leg leg{nullptr, rows, NIL};
  const LegProgram compiled = compile_leg(query_, leg, outlet, {nullptr, Sink::kRows, false, false});
  if (compiled.refusal) return query_.refuse(*compiled.refusal);
  fail(open_leg(leg, *compiled.program, false, 0));
  if (has_failed()) return;

  struct Decoding {
    const Vec<Repr>& reprs;
    RowReceiver receive;
    void* context;
    MemoryContext memory;
    Datum values[kMaxColumns] = {};
    bool is_null[kMaxColumns] = {};
  } decoding{compiled.layout.columns, receive, context,
             AllocSetContextCreate(CurrentMemoryContext, "MillraceQuery row", ALLOCSET_DEFAULT_SIZES)};
  const auto decode_row = [](const Word* row, const uint8_t* base, void* data) {
    auto& to = *static_cast<Decoding*>(data);
    within(to.memory, [&] {
      for (uint32_t i = 0; i < to.reprs.size(); ++i) {
        const NullableDatum value = decode(row[i], to.reprs[i], base);
        to.values[i] = value.value;
        to.is_null[i] = value.isnull;
      }
    });
    to.receive(to.values, to.is_null, to.context);
    MemoryContextReset(to.memory);
  };
  const auto count = static_cast<uint64_t>(rows->rows);
  fail(fetch_rows(*link_, compiled, *rows, {std::min(range.first, count), std::min(range.second, count)}, decode_row,
                  &decoding));
  MemoryContextDelete(decoding.memory);
}

}  // namespace millrace::stages
