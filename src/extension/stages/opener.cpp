#include "extension/stages/opener.h"

#include "extension/query/expressions.h"

extern "C" {
#include "miscadmin.h"
#include "utils/datum.h"
}

namespace millrace::stages {

using query::Rel;
using query::rel_as;

Stream Opener::open(Rel& rel, std::span<const Reducer> reducers) {
  check_stack_depth();
  Stream stream{};
  switch (rel.kind) {
    case Rel::Kind::kJoin: return open_join(*this, rel_as<query::JoinRel>(rel), reducers);
    case Rel::Kind::kGroups: return open_groups(rel_as<query::GroupsRel>(rel), reducers);
    case Rel::Kind::kUnion: return open_union(rel_as<query::UnionRel>(rel), reducers);
    case Rel::Kind::kTable: stream = Stream::of({&rel_as<query::TableRel>(rel), nullptr, NIL}, rel.rows); break;
    case Rel::Kind::kValues: stream = Stream::of(stages_.send(rel_as<query::ValuesRel>(rel))); break;
    case Rel::Kind::kReading: stream = open_reading(rel_as<query::ReadingRel>(rel)); break;
    case Rel::Kind::kWindow: return open_window(rel_as<query::WindowRel>(rel), reducers);
  }
  reduce(stream, reducers);
  return stream;
}

std::optional<Reducer> Opener::reducer(Expr* key, Order order, Kept* rows, Var* column, double domain) {
  constexpr double kMostShare = 0.5;
  // Counting the distinct values takes a pass, which many rows of a large domain would not repay.
  constexpr double kFewRows = 1 << 16;
  if (domain <= 0 || (rows->rows > kFewRows && rows->rows > kMostShare * domain && domain > kFewRows))
    return std::nullopt;
  double distinct = rows->rows;
  if (distinct > domain / 64) distinct = stages_.index(*rows, query::list_of({column}), {&order, 1}, false)->distinct;
  if (distinct > kMostShare * domain) return std::nullopt;
  return Reducer{key, order, rows, column, distinct / domain};
}

void Opener::reduce(Stream& stream, std::span<const Reducer> reducers) {
  constexpr int kMostReducers = 3;
  Vec<Reducer> sorted;
  for (const Reducer& each : reducers) sorted.add(each);
  std::ranges::sort(sorted, {}, &Reducer::share);
  for (const Reducer& each : std::span(sorted).first(std::min<size_t>(sorted.size(), kMostReducers))) {
    if (stream.probes >= kMostProbes) return;
    const KeptIndex* index = stages_.index(*each.rows, query::list_of({each.column}), {&each.order, 1}, false);
    stream.add({.kind = Step::Kind::kReduce, .inner = each.rows, .index = index, .keys = query::list_of({each.key})});
    stream.rows *= each.share;
  }
}

Stream Opener::open_groups(const query::GroupsRel& groups, std::span<const Reducer> reducers) {
  Vec<Reducer> below;
  Vec<Reducer> above;
  for (Reducer each : reducers) {
    const int key = query::position_in(groups.key_columns, each.key);
    const bool passes = key >= 0 && groups.keys[key].order == each.order;
    if (passes) each.key = query::without_labels(groups.keys[key].value);
    (passes ? below : above).add(each);
  }
  Outlet outlet{.columns = {}, .groups = &groups};
  for (const Key& key : groups.keys)
    outlet.columns.add({items<Var>(groups.key_columns)[outlet.columns.size()], key.value, false});
  for (const query::Definition& each : groups.aggregates) {
    if (bms_is_member(each.column->varattno, groups.needed)) outlet.columns.add({each.column, each.value, false});
  }
  Stream stream = stages_.group(open(*groups.input, below), outlet);
  reduce(stream, above);
  return stream;
}

Stream Opener::open_union(const query::UnionRel& all, std::span<const Reducer> reducers) {
  Stream whole{};
  for (const query::UnionRel::Arm& arm : all.arms) {
    Vec<Reducer> own;
    for (Reducer each : reducers) {
      each.key = query::without_labels(query::rewrite(each.key, [&](Node* node) {
        const int position = IsA(node, Var) ? query::position_in(all.outputs, node) : -1;
        return position >= 0 ? list_nth(arm.values, position) : nullptr;
      }));
      own.add(each);
    }
    Stream stream = open(*arm.input, own);
    for (int i = 0; i < list_length(all.outputs); ++i) {
      if (bms_is_member(items<Var>(all.outputs)[i]->varattno, all.needed))
        stream.add({Step::Kind::kDefine, items<Expr>(arm.values)[i], items<Expr>(all.outputs)[i]});
    }
    for (const Leg& leg : stream.legs) whole.legs.add(leg);
    whole.rows += stream.rows;
    whole.probes = std::max(whole.probes, stream.probes);
  }
  return whole;
}

Stream Opener::open_reading(const query::ReadingRel& reading) {
  if (std::ranges::count(shared_, reading.shared, &Computed::rel) == 0) {
    Outlet outlet;
    outlet.add(query_, reading.shared->needed);
    Kept* rows = stages_.keep(open(*reading.shared), outlet);
    rows->is_shared = true;
    shared_.add({reading.shared, rows});
  }
  // The same rows, under the reading's own names.
  const Kept& shared = *std::ranges::find(shared_, reading.shared, &Computed::rel)->rows;
  Kept* rows = make<Kept>(Kept{shared.number, shared.stage, shared.rows, {}, {}, true});
  for (const KeptColumn& column : shared.columns) {
    const query::Definition* copy = std::ranges::find(
        reading.copies, column.id, [](query::Definition each) { return castNode(Var, each.value)->varattno; });
    rows->columns.add({copy != reading.copies.end() ? copy->column->varattno : 0, column.repr});
  }
  return Stream::of(rows);
}

Stream Opener::open_window(const query::WindowRel& window, std::span<const Reducer> reducers) {
  Vec<Reducer> below;
  Vec<Reducer> above;
  for (const Reducer& each : reducers) {
    const auto is_same = [&](const Key& key) {
      return key.order == each.order && equal(query::without_labels(key.value), each.key);
    };
    (std::ranges::any_of(window.partition, is_same) ? below : above).add(each);
  }
  Outlet outlet;
  outlet.add(query_, bms_intersect(window.needed, window.input->columns));
  for (const Vec<Key>* keys : {&window.order, &window.peers}) {
    for (const Key& key : *keys) outlet.add(query_, key.value);
  }
  for (const query::WindowRel::Function& function : window.functions) {
    if (function.value != nullptr && bms_is_member(function.column->varattno, window.needed))
      outlet.add(query_, function.value);
  }
  if (!window.order.empty()) outlet.want_first(window.order[0], window.wanted);
  Stream stream = Stream::of(stages_.arrange(stages_.keep(open(*window.input, below), outlet), window, outlet));
  reduce(stream, above);
  return stream;
}

void Opener::find_scalars() {
  for (query::Scalar& scalar : query_.scalars()) {
    Outlet outlet;
    Var* column = outlet.add(query_, scalar.value);
    Kept* rows = stages_.keep(open(*scalar.input), outlet);
    scalar.result = castNode(Const, query::null_like(scalar.value));
    // PostgreSQL raises an error, if it gets that far.
    if (rows->rows > 1 && !stages_.is_dry()) stages_.fail(Verdict::kPoisoned);
    const auto receive = [](Datum* values, bool* is_null, void* context) {
      auto* result = static_cast<Const*>(context);
      result->constisnull = is_null[0];
      if (!is_null[0]) result->constvalue = datumCopy(values[0], result->constbyval, result->constlen);
    };
    stages_.fetch(rows, query::list_of({column}), {0, 1}, receive, scalar.result);
  }
}

}  // namespace millrace::stages
