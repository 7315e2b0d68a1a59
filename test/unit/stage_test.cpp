// The stages of whole queries: kept rows, their indexes, collected groups, sorts and windows.

#include <cmath>
#include <map>

#include "fixtures.h"

namespace millrace::test {
namespace {

// Kept rows, as a backend knows them. A GPU keeps them in any order until they are arranged.
struct Kept {
  uint32_t number;
  RowShape shape;
  uint32_t count = 0;
};

// The values of an order, rising. Those of one Row are equal.
Rows ladder_of(Order order) {
  switch (order) {
    case Order::kWord: return {{INT64_MIN}, {-1}, {0}, {3}, {INT64_MAX}};
    case Order::kFloat:
      return {{float_word(-INFINITY)},
              {float_word(-1.5)},
              {float_word(0.0), float_word(-0.0)},
              {float_word(INFINITY)},
              {float_word(NAN), float_word(-NAN)}};
    case Order::kBytes: return {{""}, {"eight by"}, {"eight bytes"}, {"eight bytes "}, {"é"}};
    case Order::kPadded: return {{"", "  "}, {"a", "a "}, {"a\t"}, {"eight bytes", "eight bytes  "}, {"eight bytez"}};
    case Order::kWide:
      return {{wide("-10")},
              {wide("0"), wide("0.00")},
              {wide("1.0"), wide("1.00")},
              {wide("1.00000000000000000001")},
              {wide("9.5")}};
    default:
      return {{interval(-1, 0, 0)},
              {interval(0, 0, 0)},
              {interval(1, 0, 0)},
              {interval(0, 30, 0), interval(0, 0, 1)},
              {interval(0, 31, 0)}};
  }
}

// The place of a value on its ladder, or kNull.
Word rung_of(const Rows& ladder, const Value& value) {
  const auto found = std::ranges::find_if(ladder, [&](const Row& equal) { return std::ranges::count(equal, value); });
  return value == kNull ? kNull : found - ladder.begin();
}

constexpr Order kEveryOrder[] = {Order::kWord,   Order::kFloat, Order::kBytes,
                                 Order::kPadded, Order::kWide,  Order::kInterval};

class StageTest : public EngineTest {
 protected:
  static constexpr uint64_t kMemory = 16 << 20;

  Control& control() { return backend().control(); }
  uint64_t device_bytes() const { return board().job_memory_used - board().mailbox_bytes; }

  Value any_of(const Rows& ladder) {
    const Row& equal = ladder[below(ladder.size())];
    return below(6) == 0 ? kNull : equal[below(equal.size())];
  }

  Kept keep(const std::vector<Shape>& columns, const Rows& rows) {
    Kept kept{++last_number_, control().leg.row = row_shape(columns)};
    write_rows(rows, control().data);
    kept.count = backend().require({Verb::kKeepRows, kept.number, rows.size()});
    return kept;
  }

  void drop(const Kept& kept) { backend().require({Verb::kDrop, kept.number, 0}); }

  // The index is number 0, which is what a leg probes.
  Reply index(const IndexRequest& request) {
    control().index = request;
    return backend().ask({Verb::kIndexRows, 0, 0});
  }

  void begin_leg(const Kept& source, const Plan& plan, uint64_t memory = kMemory, bool continues = false) {
    control().leg = {memory, 1, continues, plan.program().join_count, {}, plan.program().output};
    backend().require({Verb::kOpenLeg, 0, 0});
    plan.write_to(control());
    backend().require({Verb::kBeginRows, 0, source.number});
  }

  Reply slice(uint32_t first, uint32_t count) {
    backend().tray().request.first = first;
    backend().tray().request.count = count;
    return backend().ask({Verb::kRunRows, 0, 0});
  }

  // Returns the rows for the backend, and those that are handed back.
  Outcome run_leg(const Kept& source, const Plan& plan, bool continues = false) {
    constexpr uint32_t kSliceRows = 700;
    const std::vector<Shape> shapes = result_shapes(plan.program());
    const Tray& tray = backend().tray();
    Outcome outcome;
    begin_leg(source, plan, kMemory, continues);
    for (uint32_t first = 0; first < source.count; first += kSliceRows) {
      const uint32_t count = std::min(kSliceRows, source.count - first);
      value_of(slice(first, count));
      for (uint32_t i = 0; tray.result.marked > 0 && i < count; ++i) {
        if ((tray.marks[i / 64] >> i % 64 & 1) != 0) outcome.handed_back.push_back(first + i);
      }
      for (size_t i = 0; i < tray.result.rows; ++i)
        outcome.rows.push_back(read_row(tray.rows, i * (shapes.size() + 1) + 1, shapes));
    }
    return outcome;
  }

  Rows read(const Kept& kept) { return run_leg(kept, select_all(kept.shape)).rows; }

  Reply end_stage() { return backend().ask({Verb::kEndStage, ++last_number_, 0}); }

  Reply collect(const CollectRequest& request) {
    control().collect = request;
    return backend().ask({Verb::kEndStage, ++last_number_, 1});
  }

  Reply arrange(const ArrangeRequest& request) {
    control().arrange = request;
    return backend().ask({Verb::kArrange, ++last_number_, 0});
  }

  // The rows that the latest of those three has made.
  Kept made(const Reply& reply, const RowShape& shape) const {
    return {last_number_, shape, static_cast<uint32_t>(value_of(reply))};
  }

  // Both sides have a key, a number and a second key. It keeps the numbers of each pair of rows.
  static Plan join_plan(const Kept& outer, JoinKind kind, Order order, uint32_t key_count, bool fetches) {
    Plan plan(outer.shape);
    std::vector<Term> keys{plan.column(0), plan.constant(1)};
    keys.resize(key_count);
    plan.probe(kind, {key_count, {order, Order::kWord}, outer.shape}, keys);
    plan.match();
    plan.emit({plan.column(1), fetches ? plan.fetch(1) : plan.constant(kNull)}, Sink::kKeptRows);
    return plan;
  }

  // Keys are equal if identify() gives the same.
  void expect_joins(Order order, const Row& inner_keys, const Row& outer_keys, uint32_t key_count,
                    const std::function<Word(const Value&)>& identify) {
    const auto rows = [](const Row& keys) {
      return rows_of(std::ssize(keys), [&](Word i) { return Row{keys[i], i, i % 5 == 4 ? kNull : i % 2}; });
    };
    const Rows inner_rows = rows(inner_keys);
    const Kept inner = keep({shape_of(order), Shape::kWord, Shape::kWord}, inner_rows);
    const Kept outer = keep({shape_of(order), Shape::kWord, Shape::kWord}, rows(outer_keys));
    const Rows outer_rows = read(outer);
    std::map<Word, Row> matches;
    std::set<Row> distinct;
    for (const Row& row : inner_rows) {
      const Value second = key_count == 1 ? 1 : row[2];
      if (row[0] == kNull || second == kNull) continue;
      distinct.insert({identify(row[0]), second});
      if (second == 1) matches[identify(row[0])].push_back(row[1]);
    }

    using enum JoinKind;
    for (const JoinKind kind : {kInner, kLeft, kSemi, kAnti, kMark, kSingle}) {
      SCOPED_TRACE(testing::Message() << "order " << static_cast<int>(order) << ", kind " << static_cast<int>(kind));
      const bool finds_rows = passes_every_match(kind);
      ASSERT_EQ(value_of(index({inner.number, finds_rows, key_count, {0, 2}, {order, Order::kWord}})), distinct.size());
      Rows expected;
      Numbers ambiguous;
      for (uint32_t i = 0; i < outer.count; ++i) {
        const Row& row = outer_rows[i];
        Row found = matches[identify(row[0])];
        if (found.empty() && kind != kInner && kind != kSemi) expected.push_back({row[1], kNull});
        if (kind == kSingle && found.size() > 1) ambiguous.push_back(i);
        if (found.empty() || kind == kAnti || (kind == kSingle && found.size() > 1)) continue;
        if (!finds_rows) found = {kind == kMark ? 0 : kNull};
        for (const Value& match : found) expected.push_back({row[1], match});
      }
      const Plan plan = join_plan(outer, kind, order, key_count, finds_rows || kind == kMark);
      EXPECT_EQ(run_leg(outer, plan).handed_back, ambiguous);
      Rows joined = read(made(end_stage(), plan.program().output));
      // A mark says only that there was a row.
      for (Row& row : joined) row[1] = kind == kMark && row[1] != kNull ? 0 : row[1];
      EXPECT_EQ(sorted(joined), sorted(expected));
    }
  }

  // Whether a step is refused with that complaint, on a fresh connection that has kept a text and a Word as number 1.
  testing::AssertionResult refuses(std::string_view complaint, const std::function<Reply(const Kept&)>& step) {
    reconnect();
    last_number_ = 0;
    return failed_with(step(keep({Shape::kBytes, Shape::kWord}, {{"a", 1}, {"b", 2}})), complaint);
  }

  // Groups of the first column, with the sum of the second.
  static Plan sums_plan(const Kept& source) {
    Plan plan(source.shape);
    plan.aggregate({plan.column(0)}, {{Accumulate::kSum, plan.column(1)}});
    return plan;
  }

  static Plan copy_plan(const Kept& source) {
    Plan plan = select_all(source.shape);
    plan.program().sink = Sink::kKeptRows;
    return plan;
  }

 private:
  uint32_t last_number_ = 0;
};

MILLRACE_SUITE(Stages, StageTest, each_device());

TEST_P(Stages, GatherTheRowsOfTablesAndOfKeptRows) {
  Rows rows = rows_of(900, [&](Word i) { return Row{i, i % 7 == 0 ? Value(kNull) : any_text({"a", "é"}, 20)}; });
  const Kept sent = keep({Shape::kWord, Shape::kBytes}, rows);
  EXPECT_EQ(sorted(read(sent)), rows);

  const Heap heap({kInt8, kText}, {{-1, "table"}, {kUnfit, "void"}, {-2, kNull}});
  const Plan plan = copy_plan(sent);
  run_leg(sent, plan);
  control().leg.continues = 1;
  backend().require({Verb::kOpenLeg, 0, 0});
  EXPECT_EQ(scan(heap, plan).handed_back, Numbers{1});
  const Kept both = made(end_stage(), sent.shape);
  drop(sent);
  rows.insert(rows.end(), {{-1, "table"}, {-2, kNull}});
  EXPECT_EQ(sorted(read(both)), sorted(rows));
}

TEST_P(Stages, SortStablyInEachOrderAndDirection) {
  for (const Order order : kEveryOrder) {
    const Rows ladder = ladder_of(order);
    const Kept kept = keep({shape_of(order), Shape::kWord, Shape::kWord}, rows_of(150, [&](Word i) {
                             return Row{any_of(ladder), below(3), i};
                           }));
    const Rows rows = read(kept);
    for (const uint8_t direction : {0, +kDescending, +kNullsFirst, kDescending | kNullsFirst}) {
      const auto place = [&](const Row& row) {
        const Word rung = rung_of(ladder, row[0]);
        const Word sign = (direction & (rung == kNull ? kNullsFirst : kDescending)) != 0 ? -1 : 1;
        return std::tuple(sign * rung, -row[1].word, &row - rows.data());
      };
      std::map<std::tuple<Word, Word, Word>, Row> in_order;
      for (const Row& row : rows) in_order[place(row)] = row;
      Rows expected;
      for (const auto& item : in_order) expected.push_back(item.second);
      const SortKeys keys{2, {{0, order, direction}, {1, Order::kWord, kDescending}}};
      EXPECT_EQ(read(made(arrange({kMemory, kept.number, keys, {}, {}, 0, {}}), kept.shape)), expected)
          << "order " << static_cast<int>(order) << ", direction " << int{direction};
    }
  }
}

// Over sorted rows of a partition key, a peer key, an integer, that as a float and as a wide numeric, and a text.
Value window_value(const Rows& rows, Word row, const WindowColumn& window) {
  using enum WindowColumn::Kind;
  const auto reach = [&](Word step, bool among_peers) {
    Word at = row;
    while (at + step >= 0 && at + step < std::ssize(rows) && rows[at + step][0] == rows[row][0] &&
           (!among_peers || rows[at + step][1] == rows[row][1]))
      at += step;
    return at;
  };
  const Word first = reach(-1, false);
  const Word last = reach(1, false);
  const Word at =
      std::array{row, reach(-1, true), reach(1, true), first, last}[static_cast<int>(window.edge)] + window.offset;
  if (window.kind == kPosition) return row;
  if (at < first || at > last) return kNull;

  std::set<Value> peers;
  std::multiset<Value> values;
  Word sum = 0;
  for (Word i = first; i <= at; ++i) {
    peers.insert(rows[i][1]);
    if (rows[i][window.column] != kNull) values.insert(rows[i][window.column]);
    if (rows[i][2] != kNull) sum += rows[i][2].word;
  }
  if (window.kind == kRows) return at - first + 1;
  if (window.kind == kPeerGroups) return std::ssize(peers);
  if (window.kind == kValue) return rows[at][window.column];
  if (window.kind == kCount) return std::ssize(values);
  if (values.empty()) return kNull;
  if (window.kind == kSum) return sum;
  if (window.kind == kFloatSum) return float_word(static_cast<double>(sum));
  if (window.kind == kWideSum) return image_of(cell_of({sum, 2}));
  return window.kind == kMinimum ? *values.begin() : *values.rbegin();
}

TEST_P(Stages, ComputeEachWindowColumnAtEachEdge) {
  using enum WindowColumn::Kind;
  using enum WindowColumn::Edge;
  const auto or_null = [&](const Value& value) { return below(4) == 0 ? kNull : value; };
  const Rows unsorted = rows_of(90, [&](Word) {
    const Word number = between(-99, 99);
    Row row{or_null(below(16)),
            or_null(below(3)),
            number,
            float_word(static_cast<double>(number)),
            image_of(cell_of({number, 2})),
            or_null(any_text({"a", "b"}, 10))};
    if (below(3) == 0) row[2] = row[3] = row[4] = kNull;
    return row;
  });
  const std::vector columns{Shape::kWord, Shape::kWord, Shape::kWord, Shape::kWord, Shape::kCell, Shape::kBytes};
  const Kept kept = keep(columns, unsorted);
  const Rows stored = read(kept);
  std::multimap<Row, Row> by_keys;
  for (const Row& row : stored) by_keys.emplace(Row{row[0], row[1]}, row);
  Rows rows;
  for (const auto& item : by_keys) rows.push_back(item.second);
  const SortKey partition{0, Order::kWord, 0};
  const SortKey peers{1, Order::kWord, 0};

  for (WindowColumn window : std::vector<WindowColumn>{{kPosition},
                                                       {kRows},
                                                       {kPeerGroups},
                                                       {kValue, kRow, 5},
                                                       {kCount, kRow, 5},
                                                       {kSum, kRow, 2},
                                                       {kFloatSum, kRow, 3},
                                                       {kWideSum, kRow, 2, Order::kWord, 2},
                                                       {kWideSum, kRow, 4, Order::kWide},
                                                       {kMinimum, kRow, 2},
                                                       {kMaximum, kRow, 5, Order::kBytes}}) {
    ArrangeRequest request{kMemory, kept.number, {2, {partition, peers}}, {1, {partition}}, {1, {peers}}, 0, {}};
    RowShape shape = kept.shape;
    const bool gives_argument = window.kind == kValue || window.kind >= kMinimum;
    for (const WindowColumn::Edge edge : {kRow, kFirstPeer, kLastPeer, kFirstOfPartition, kLastOfPartition}) {
      for (const int32_t offset : {0, edge == kRow                                     ? INT32_MAX
                                      : edge == kLastPeer || edge == kFirstOfPartition ? 2
                                                                                       : -1}) {
        window.edge = edge;
        window.offset = offset;
        request.columns[request.count++] = window;
        shape.columns[shape.count++] = gives_argument            ? columns[window.column]
                                       : window.kind == kWideSum ? Shape::kCell
                                                                 : Shape::kWord;
      }
    }
    const Rows found = read(made(arrange(request), shape));
    ASSERT_EQ(found.size(), rows.size());
    for (Word i = 0; i < std::ssize(rows); ++i) {
      Row expected = rows[i];
      for (const WindowColumn& each : std::span(request.columns, request.count))
        expected.push_back(window_value(rows, i, each));
      ASSERT_EQ(found[i], expected) << "kind " << static_cast<int>(window.kind) << ", row " << i;
    }
  }
}

TEST_P(Stages, TellOfAWindowSumThatDoesNotFit) {
  const Kept kept = keep({Shape::kWord}, {{INT64_MAX}, {1}});
  const SortKeys falling{1, {{0, Order::kWord, kDescending}}};
  const auto sum = [&](WindowColumn::Kind kind) {
    return arrange({kMemory, kept.number, falling, {}, {}, 1, {{kind}}});
  };
  EXPECT_EQ(sum(WindowColumn::Kind::kSum).status, Status::kUnfitResult);
  EXPECT_EQ(read(made(sum(WindowColumn::Kind::kWideSum), row_shape({Shape::kWord, Shape::kCell}))).at(1),
            (Row{1, wide("9223372036854775808")}));

  // PostgreSQL raises an error for an infinity that no argument brought.
  for (const double first : {1e308, double{INFINITY}}) {
    const Kept floats = keep({Shape::kWord}, {{float_word(first)}, {float_word(1e308)}});
    EXPECT_EQ(arrange({kMemory, floats.number, {}, {}, {}, 1, {{WindowColumn::Kind::kFloatSum}}}).status,
              std::isinf(first) ? Status::kOk : Status::kUnfitResult);
  }
}

// The spread of integer keys decides among direct buckets, hashing behind bits of presence, and hashing alone.
TEST_P(Stages, JoinByIntegersOfAnySpread) {
  for (const Word spread : {Word{1}, Word{20'000}, INT64_MAX / 32}) {
    const auto keys = [&](Word count, Word most) {
      Row made;
      for (Word i = 0; i < count; ++i) made.push_back(below(8) == 0 ? kNull : between(-most, most) * spread);
      return made;
    };
    for (const uint32_t key_count : {1, 2})
      expect_joins(Order::kWord, keys(40, 20), keys(50, 30), key_count, &Value::word);
  }
  for (const Row& inner : {Row{}, Row{kNull}, Row{1, 2, 3}, Row{INT64_MIN, INT64_MAX}, Row{kNull - 1, kNull + 256}})
    expect_joins(Order::kWord, inner, {0, 1, kNull, INT64_MIN, INT64_MAX, kNull - 1}, 1, &Value::word);
}

TEST_P(Stages, JoinByTheEqualityOfEachOrder) {
  for (const Order order : kEveryOrder) {
    const Rows ladder = ladder_of(order);
    Row outer{kNull};
    for (const Row& equal : ladder) outer.insert(outer.end(), equal.begin(), equal.end());
    const Row inner{ladder[1].back(), ladder[2].back(), kNull, ladder[3].back(), ladder[2].front(), ladder[4].back()};
    expect_joins(order, inner, outer, 1, [&](const Value& key) { return rung_of(ladder, key); });
  }
}

TEST_P(Stages, SpendOnlyABitOnAKeyWhoseRowsAreNotWanted) {
  const Kept kept = keep({Shape::kWord}, rows_of(4000, [](Word i) { return Row{i}; }));
  const uint64_t before = device_bytes();
  EXPECT_EQ(value_of(index({kept.number, 0, 1, {0}, {Order::kWord}})), kept.count);
  EXPECT_LT(device_bytes() - before, kept.count / 4);
}

TEST_P(Stages, CollectGroupsBySqlsEquality) {
  using enum GroupValue::Kind;
  for (const Order order : kEveryOrder) {
    const Rows ladder = ladder_of(order);
    // The last column is a hidden key, which splits the groups over several tables.
    const Rows rows = rows_of(400, [&](Word) {
      return Row{any_of(ladder), below(4) == 0 ? kNull : between(-99, 99), below(60)};
    });
    const Kept kept = keep({shape_of(order), Shape::kWord, Shape::kWord}, rows);
    Plan plan(kept.shape);
    const Term value = plan.column(1);
    plan.aggregate({plan.column(0), plan.column(2)},
                   {{Accumulate::kNulls, value}, {Accumulate::kSum, value}, {Accumulate::kMaximum, value}});
    run_leg(kept, plan);
    run_leg(kept, plan, true);
    EXPECT_GT(backend().require({Verb::kCountGroupTables, 0, 0}), 1);
    const Reply reply = collect({{1, {0}, {order}},
                                 4,
                                 {{.kind = kKey},
                                  {.kind = kCount, .nulls = 1},
                                  {.kind = kSum, .word = 2, .nulls = 1},
                                  {.kind = kExtreme, .extreme = {Accumulate::kMaximum, Order::kWord}, .word = 4}}});
    const Kept groups = made(reply, row_shape({shape_of(order), Shape::kWord, Shape::kWord, Shape::kWord}));
    drop(kept);

    std::map<Word, Row> totals;
    for (const Row& row : rows) {
      const Word rung = rung_of(ladder, row[0]);
      Row& total = totals.try_emplace(rung, Row{rung, 0, kNull, kNull}).first->second;
      if (row[1] == kNull) continue;
      total = total[1] == 0 ? Row{rung, 2, 2 * row[1].word, row[1]}
                            : Row{rung, total[1].word + 2, total[2].word + 2 * row[1].word, std::max(total[3], row[1])};
    }
    Rows expected;
    for (const auto& item : totals) expected.push_back(item.second);
    Rows found = read(groups);
    for (Row& row : found) row[0] = rung_of(ladder, row[0]);
    EXPECT_EQ(sorted(found), expected) << "order " << static_cast<int>(order);
  }
}

TEST_P(Stages, CountEachMatchOnceWhenTheirGroupsFillATable) {
  constexpr Word kMatches = 300;
  const Kept inner = keep({Shape::kWord, Shape::kWord}, rows_of(kMatches, [](Word i) { return Row{7, i}; }));
  const Kept outer = keep({Shape::kWord}, {{7}, {7}});
  value_of(index({inner.number, 1, 1, {0}, {Order::kWord}}));
  Plan plan(outer.shape);
  plan.probe(JoinKind::kInner, {1, {Order::kWord}, inner.shape}, {plan.column(0)});
  plan.match();
  plan.aggregate({plan.fetch(1)}, {});
  EXPECT_EQ(run_leg(outer, plan).handed_back, Numbers{});
  const Reply reply = collect({{1, {0}, {Order::kWord}}, 2, {{GroupValue::Kind::kKey}, {GroupValue::Kind::kCount}}});
  EXPECT_EQ(sorted(read(made(reply, inner.shape))), rows_of(kMatches, [](Word i) { return Row{i, 2}; }));
}

TEST_P(Stages, CollectASumAgainWhenItOutgrowsAWord) {
  using enum GroupValue::Kind;
  const Kept kept = keep({Shape::kWord, Shape::kWord}, {{0, INT64_MAX}, {0, 1}});
  run_leg(kept, sums_plan(kept));
  EXPECT_EQ(collect({{}, 1, {{.kind = kSum, .word = 1}}}).status, Status::kUnfitResult);
  EXPECT_EQ(read(made(collect({{}, 1, {{.kind = kWidenedSum, .key = 2, .word = 1}}}), row_shape({Shape::kCell}))),
            Rows{{wide("92233720368547758.08")}});
}

TEST_P(Stages, ShareTheWidenedSumWithASieve) {
  const Heap heap({kInt8, kInt8}, rows_of(50, [](Word i) { return Row{i, i}; }));
  control().job.holds_groups = 1;
  backend().open_job({}, kMemory, 50);
  backend().begin(heap, sums_plan({0, row_shape({Shape::kWord, Shape::kWord})}));
  backend().chunks(Route::kDirect, 0, heap.blocks());
  backend().require({Verb::kLeave, 0, 0});

  Plan sieve(row_shape({Shape::kCell, Shape::kWord}));
  const Term sum = sieve.column(0);
  sieve.filter(sieve.column(1), Op::less, 20);
  sieve.filter(sieve.apply(Op::wide_compare, {sum, sieve.constant(wide("1.75"), Shape::kCell)}), Op::greater, 0);
  sieve.filter(sieve.constant(kUnfit), Op::not_equal, 0);
  sieve.emit({});
  sieve.write_to(control());
  control().sieve = {{1, {0}, {Order::kWord}},
                     {{.kind = GroupValue::Kind::kWidenedSum, .key = 1, .word = 1}, {GroupValue::Kind::kKey}}};
  backend().require({Verb::kBeginSieve, 0, 0});
  while (backend().ask({Verb::kSift, 0, 0}).status == Status::kSifting) {
  }
  backend().drain();
  EXPECT_EQ(sorted(backend().outcome.rows), (Rows{{18, 1, 18, 0}, {19, 1, 19, 0}}));
}

TEST_P(Stages, TakeNoRows) {
  const Kept none = keep({Shape::kWord, Shape::kWord}, {});
  const SortKeys keys{1, {{0, Order::kWord, 0}}};
  EXPECT_EQ(value_of(arrange({kMemory, none.number, keys, keys, keys, 1, {{WindowColumn::Kind::kSum}}})), 0);
  run_leg(none, copy_plan(none));
  EXPECT_EQ(value_of(end_stage()), 0);
  run_leg(none, sums_plan(none));
  EXPECT_EQ(value_of(collect({{}, 1, {{GroupValue::Kind::kCount}}})), 0);
}

TEST_P(Stages, SayWhenTheyOutgrowTheirMemoryAndGiveItAllBack) {
  constexpr uint64_t kLittle = 16 << 10;
  const Kept kept = keep({Shape::kWord, Shape::kWord}, rows_of(2000, [](Word i) { return Row{i, i}; }));
  const uint64_t before = device_bytes();

  begin_leg(kept, copy_plan(kept), kLittle);
  EXPECT_EQ(slice(0, 100).status, Status::kOk);
  EXPECT_EQ(slice(0, kept.count).status, Status::kTooLarge);
  EXPECT_EQ(end_stage().status, Status::kTooLarge);
  EXPECT_EQ(device_bytes(), before);

  begin_leg(kept, sums_plan(kept), kLittle);
  value_of(slice(0, kept.count));
  EXPECT_TRUE(backend().tray().result.drain);
  EXPECT_EQ(collect({{}, 1, {{GroupValue::Kind::kCount}}}).status, Status::kTooLarge);
  EXPECT_EQ(arrange({kLittle, kept.number, {}, {}, {}, 0, {}}).status, Status::kTooLarge);
  EXPECT_EQ(device_bytes(), before);

  // Only the engine's own limit bounds indexes, and each of these has 8 MB of presence.
  const Kept sparse = keep({Shape::kWord}, {{0}, {(1 << 26) - 1}});
  control().index = {sparse.number, 0, 1, {0}, {Order::kWord}};
  Status status = Status::kOk;
  for (uint32_t number = 0; status == Status::kOk && number < 9; ++number)
    status = backend().ask({Verb::kIndexRows, number, 0}).status;
  EXPECT_EQ(status, Status::kTooLarge);
  drop(sparse);
  drop(kept);
  EXPECT_EQ(device_bytes(), 0);
}

TEST_P(Stages, ForgetTheIndexesOfRowsWhoseNumberIsTaken) {
  const Kept kept = keep({Shape::kWord}, {{1}});
  value_of(index({kept.number, 1, 1, {0}, {Order::kWord}}));
  backend().require({Verb::kKeepRows, kept.number, 0});
  drop(kept);
  EXPECT_EQ(device_bytes(), 0);
}

TEST_P(Stages, RefuseUnknownNumbers) {
  for (const Request request : {Request{Verb::kDrop, 9, 0}, Request{Verb::kKeepRows, kMaxKept, 1}})
    EXPECT_TRUE(refuses("number of kept rows", [&](const Kept&) { return backend().ask(request); }));
  EXPECT_TRUE(refuses("number of kept rows", [&](const Kept&) { return index({9, 1, 1, {1}, {}}); }));
  EXPECT_TRUE(refuses("number of kept rows", [&](const Kept&) { return arrange({kMemory, 9, {}, {}, {}, 0, {}}); }));
  EXPECT_TRUE(refuses("number of kept rows", [&](const Kept& kept) {
    begin_leg(kept, copy_plan(kept));
    return backend().ask({Verb::kBeginRows, 0, kept.number + (uint64_t{1} << 32)});
  }));
  EXPECT_TRUE(refuses("index number", [&](const Kept& kept) {
    value_of(index({kept.number, 1, 1, {1}, {}}));
    drop(kept);
    control().leg.join_count = 1;
    return backend().ask({Verb::kOpenLeg, 0, 0});
  }));
  for (const auto& range : {std::pair{0U, 0U}, {1, 2}, {UINT32_MAX, 2}}) {
    EXPECT_TRUE(refuses("slice", [&](const Kept& kept) {
      begin_leg(kept, copy_plan(kept));
      return slice(range.first, range.second);
    }));
  }
}

TEST_P(Stages, RefuseWrongShapes) {
  using enum WindowColumn::Kind;
  EXPECT_TRUE(refuses("number of rows", [&](const Kept&) {
    return backend().ask({Verb::kKeepRows, 2, kControlBytes});
  }));
  for (const IndexRequest& request : {IndexRequest{1, 1, 0, {}, {}},
                                      {1, 1, kMaxJoinKeys + 1, {}, {}},
                                      {1, 1, 1, {0}, {Order::kWord}},
                                      {1, 1, 1, {2}, {}}})
    EXPECT_TRUE(refuses("key", [&](const Kept&) { return index(request); }));
  for (const SortKeys& keys :
       {SortKeys{kMaxSortKeys + 1, {}}, {1, {{1, Order::kBytes, 0}}}, {1, {{2, Order::kWord, 0}}}})
    EXPECT_TRUE(refuses("key", [&](const Kept&) { return arrange({kMemory, 1, {}, keys, {}, 0, {}}); }));
  for (const WindowColumn window : {WindowColumn{.kind = kValue, .column = 2},
                                    {kSum},
                                    {kFloatSum},
                                    {kWideSum},
                                    {kMinimum},
                                    {kRows, static_cast<WindowColumn::Edge>(5)}})
    EXPECT_TRUE(refuses("bad request", [&](const Kept&) { return arrange({kMemory, 1, {}, {}, {}, 1, {window}}); }));
  for (const CollectRequest& request : {CollectRequest{},
                                        {{1, {0}, {Order::kWord}}, 1, {}},
                                        {{}, 1, {{GroupValue::Kind::kKey, 1}}},
                                        {{}, 1, {{.kind = GroupValue::Kind::kSum, .word = 2}}}}) {
    EXPECT_TRUE(refuses("bad request", [&](const Kept& kept) {
      run_leg(kept, sums_plan(kept));
      return collect(request);
    }));
  }
  const auto begin_with = [&](const Kept& kept, const Plan& other) {
    begin_leg(kept, copy_plan(kept));
    other.write_to(control());
    return backend().ask({Verb::kBeginRows, 0, kept.number});
  };
  EXPECT_TRUE(refuses("column of rows",
                      [&](const Kept& kept) { return begin_with(kept, select_all(row_shape({Shape::kWord}))); }));
  EXPECT_TRUE(refuses("another shape", [&](const Kept& kept) {
    return begin_with(kept, copy_plan({0, row_shape({Shape::kBytes})}));
  }));
}

TEST_P(Stages, RefuseVerbsOutOfTurn) {
  for (const Verb verb : {Verb::kBeginRows, Verb::kRunRows, Verb::kEndStage})
    EXPECT_TRUE(refuses("bad request", [&](const Kept& kept) { return backend().ask({verb, 0, kept.number}); }));
  for (const Verb verb : {Verb::kRunRows, Verb::kEndStage, Verb::kOpenLeg}) {
    EXPECT_TRUE(refuses("bad request", [&](const Kept& kept) {
      run_leg(kept, copy_plan(kept));
      value_of(end_stage());
      control().leg.continues = 1;
      return backend().ask({verb, 0, 0});
    }));
  }
  for (const Verb verb : {Verb::kOpenJob, Verb::kSeal, Verb::kLeave, Verb::kRun, Verb::kEndStage}) {
    EXPECT_TRUE(refuses("bad request", [&](const Kept& kept) {
      run_leg(kept, sums_plan(kept));
      return backend().ask({verb, 0, 0});
    }));
  }
  EXPECT_TRUE(refuses("within a job", [&](const Kept&) {
    backend().open_job();
    return backend().ask({Verb::kOpenLeg, 0, 0});
  }));
}

}  // namespace
}  // namespace millrace::test
