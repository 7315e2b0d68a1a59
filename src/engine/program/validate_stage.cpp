#include "engine/program/validate_stage.h"

namespace millrace::engine {
namespace {

constexpr uint64_t kMostMemory = uint64_t{1} << 48;

Shape checked_shape(const GroupValue& value, const GroupShape& groups) {
  const auto expect_at = [&](uint32_t word, Accumulate kind) {
    uint32_t index = 0;
    uint32_t at = 1;
    for (; index < groups.accumulator_count && at < word; ++index) at += words_of(groups.accumulators[index].kind);
    expect(index < groups.accumulator_count && at == word && groups.accumulators[index].kind == kind,
           "word of a group");
    return groups.accumulators[index];
  };
  if (value.nulls != 0) expect_at(value.nulls, Accumulate::kNulls);
  switch (value.kind) {
    using enum GroupValue::Kind;
    case kKey: expect(value.key < groups.key_count, "key number"); return groups.keys[value.key];
    case kCount: return Shape::kWord;
    case kWidenedSum: expect_at(value.word, Accumulate::kSum); return Shape::kCell;
    case kSum: expect_at(value.word, Accumulate::kSum); return Shape::kWord;
    case kFloat4Sum:
    case kFloat8Sum: expect_at(value.word, Accumulate::kFloatSum); return Shape::kWord;
    case kWideSum:
      expect_at(value.word, Accumulate::kSum);
      expect_at(value.high_limb, Accumulate::kSum);
      expect(value.key < groups.key_count, "key number");
      return Shape::kCell;
    case kExtreme:
      expect(is_extreme(value.extreme.kind) && expect_at(value.word, value.extreme.kind) == value.extreme, "extreme");
      return shape_of(value.extreme.order);
  }
  return Shape::kNone;
}

void check(const GroupEquality& equality, const GroupShape& groups) {
  expect(equality.count <= kMaxGroupKeys, "number of keys");
  for (uint32_t i = 0; i < equality.count; ++i) {
    const uint32_t key = equality.keys[i];
    const Order order = equality.orders[i];
    expect(key < groups.key_count && order <= Order::kInterval && shape_of(order) == groups.keys[key],
           "key of a group");
  }
}

// Only pages and the cache have headers and paths.
void expect_plain_loads(const Program& program) {
  for (const Instruction& each : std::span(program.instructions, program.instruction_count))
    expect(each.op != Op::load || static_cast<Reading>(each.immediate) != Reading::kStored, "reading");
  for (const Column& column : std::span(program.columns, program.column_count)) expect(column.path == 0, "path");
}

void check_key(uint32_t column, Order order, const RowShape& rows) {
  expect(column < rows.count && order <= Order::kInterval && rows.columns[column] == shape_of(order), "key of rows");
}

Shape checked_shape(const WindowColumn& window, const RowShape& rows) {
  using enum WindowColumn::Kind;
  expect(window.kind <= kMaximum && window.edge <= WindowColumn::Edge::kLastOfPartition && window.column < rows.count,
         "window");
  const Shape argument = rows.columns[window.column];
  switch (window.kind) {
    case kMinimum:
    case kMaximum: check_key(window.column, window.order, rows); return argument;
    case kValue: return argument;
    case kSum:
    case kFloatSum: check_key(window.column, Order::kWord, rows); return Shape::kWord;
    case kWideSum:
      check_key(window.column, window.order == Order::kWide ? Order::kWide : Order::kWord, rows);
      return Shape::kCell;
    default: return Shape::kWord;
  }
}

}  // namespace

void validate(const SieveRequest& sieve, const Program& program, const GroupShape& groups) {
  expect(program.sink == Sink::kRows && program.output.count == 0 && program.column_count >= 1 &&
             program.column_count <= kMaxGroupValues,
         "sieve");
  check(sieve.equality, groups);
  expect_plain_loads(program);
  for (uint32_t i = 0; i < program.column_count; ++i)
    expect(checked_shape(sieve.values[i], groups) == shape_of(program.columns[i].form), "column of a sieve");
}

void validate(const LegRequest& leg) {
  expect(leg.join_count <= kMaxJoins && leg.memory <= kMostMemory, "leg");
  validate(leg.row);
}

void validate_source(const Program& program, const RowShape& rows) {
  expect_plain_loads(program);
  for (const Column& column : std::span(program.columns, program.column_count))
    expect(column.attribute < rows.count && rows.columns[column.attribute] == shape_of(column.form), "column of rows");
}

JoinTableShape validate(const IndexRequest& index, const RowShape& rows) {
  expect(index.key_count >= 1 && index.key_count <= kMaxJoinKeys, "number of join keys");
  JoinTableShape shape{index.key_count, {}, rows};
  for (uint32_t i = 0; i < index.key_count; ++i) check_key(index.columns[i], shape.keys[i] = index.orders[i], rows);
  return shape;
}

RowShape validate(const CollectRequest& collect, const GroupShape& groups) {
  expect(collect.count >= 1 && collect.count <= kMaxCollected, "number of values");
  check(collect.equality, groups);
  RowShape rows{collect.count, {}};
  for (uint32_t i = 0; i < collect.count; ++i) rows.columns[i] = checked_shape(collect.values[i], groups);
  validate(rows);
  return rows;
}

RowShape validate(const ArrangeRequest& arrange, const RowShape& rows) {
  expect(arrange.count <= std::min(kMaxWindowColumns, kMaxColumns - rows.count) && arrange.memory <= kMostMemory,
         "arrangement");
  for (const SortKeys* keys : {&arrange.order, &arrange.partition, &arrange.peers}) {
    expect(keys->count <= kMaxSortKeys, "number of sort keys");
    for (const SortKey& key : std::span(keys->keys, keys->count)) check_key(key.column, key.order, rows);
  }
  RowShape result = rows;
  for (const WindowColumn& window : std::span(arrange.columns, arrange.count))
    result.columns[result.count++] = checked_shape(window, rows);
  return result;
}

}  // namespace millrace::engine
