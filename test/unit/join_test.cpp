// Hash joins, against nested loops.

#include <cmath>
#include <deque>

#include "fixtures.h"

namespace millrace::test {
namespace {

// Both sides of these joins have a key and a value. The residual qual wants the outer value to be the lesser.
Rows nested_loop(JoinKind kind, bool residual, const Rows& outer, const Rows& inner) {
  const bool pads = kind == JoinKind::kLeft || kind == JoinKind::kAnti;
  Rows joined;
  for (const Row& row : outer) {
    size_t matches = 0;
    for (const Row& other : inner) {
      if (row[0].word == kNull || row[0].word != other[0].word || (residual && row[1].word >= other[1].word)) continue;
      ++matches;
      if (kind == JoinKind::kInner || kind == JoinKind::kLeft) joined.push_back({row[1], other[1]});
    }
    if (pads ? matches == 0 : kind == JoinKind::kSemi && matches > 0) joined.push_back({row[1], kNull});
  }
  return sorted(joined);
}

class JoinTest : public EngineTest {
 protected:
  void build(const std::vector<JoinTableShape>& shapes, const std::vector<Rows>& tables) {
    reconnect();
    backend().open_job(shapes);
    for (uint32_t i = 0; i < tables.size(); ++i) backend().build(i, tables[i]);
  }

  // The numbers of the outer rows whose keys are among the inner ones.
  Numbers semi_join(Order order, Attribute attribute, Form form, const Row& outer, const Row& inner) {
    build({join_shape({order})}, {singles(inner)});
    const Heap heap({attribute}, singles(outer));
    Plan plan(heap);
    plan.probe(JoinKind::kSemi, join_shape({order}), {plan.load(0, form)});
    plan.match();
    plan.emit({});
    return scan(heap, plan).sources;
  }

  // Of the outer table's first attribute, emitting the value of the inner row.
  Plan look_up(const Heap& heap) const {
    Plan plan(heap);
    plan.probe(JoinKind::kInner, pair_, {plan.load(0)});
    plan.match();
    plan.emit({plan.fetch(1)});
    return plan;
  }

  // Makes `feeder` ready to give this backend's table, for each row of `inner`, its first attribute beside each number
  // below kFanOut. The second attribute must be 1.
  void begin_fanned_feed(Backend& feeder, const Heap& inner, uint64_t memory) {
    feeder.request.join_job = backend().open_job({pair_}, memory);
    feeder.open_job({pair_});
    feeder.build(0, rows_of(kFanOut, [](Word i) { return Row{1, i}; }));
    Plan feed(inner);
    feed.probe(JoinKind::kInner, pair_, {feed.load(1)});
    feed.match();
    feed.emit({feed.load(0), feed.fetch(1)}, Sink::kJoinTable);
    feeder.begin(inner, feed);
  }

  // For each key of `outer` that has matches: the key, their number and their sum.
  Rows sum_matches(const Heap& outer) {
    backend().require({Verb::kSeal, 0, 0});
    Plan plan(outer);
    const Term key = plan.load(0);
    plan.probe(JoinKind::kInner, pair_, {key});
    plan.match();
    plan.aggregate({key}, {{Accumulate::kSum, plan.fetch(1)}});
    return sorted(scan(outer, plan).rows);
  }

  static constexpr Word kFanOut = 2000;
  const JoinTableShape pair_ = join_shape({Order::kWord}, {Shape::kWord});
};

MILLRACE_SUITE(Joins, JoinTest, each_route());

TEST_P(Joins, OfEachKindEqualANestedLoop) {
  // Keys that are dense or far apart, distinct or repeated, and none at all.
  for (int round = 0; round < 5; ++round) {
    const Word spread = round % 2 == 0 ? 1 : Word{1} << 55;
    const auto key = [&](Word number) { return below(10) == 0 ? kNull : (number - 20) * spread; };
    const Rows outer = rows_of(600, [&](Word i) { return Row{key(between(-5, 45)), i}; });
    const Rows inner = rows_of(round == 4 ? 0 : 40, [&](Word i) {
      return Row{key(round < 2 ? i : below(12)), below(600)};
    });
    const Heap heap({kInt8, kInt4}, outer);
    build({pair_}, {inner});
    for (const JoinKind kind : {JoinKind::kInner, JoinKind::kLeft, JoinKind::kSemi, JoinKind::kAnti}) {
      for (const bool residual : {false, true}) {
        Plan plan(heap);
        const Term value = plan.load(1);
        plan.probe(kind, pair_, {plan.load(0)});
        plan.match(residual ? plan.apply(Op::less, {value, plan.fetch(1)}) : Term{});
        plan.emit({value, kind <= JoinKind::kLeft ? plan.fetch(1) : plan.constant(kNull)});
        ASSERT_EQ(sorted(scan(heap, plan).rows), nested_loop(kind, residual, outer, inner))
            << "round " << round << ", kind " << static_cast<int>(kind) << ", residual " << residual;
      }
    }
  }
}

TEST_P(Joins, MatchKeysThatAreEqualButStoredDifferently) {
  EXPECT_EQ(semi_join(Order::kFloat, kInt8, Form::kInteger, {float_word(-0.0), float_word(-NAN), float_word(1)},
                      {float_word(0), float_word(NAN)}),
            (Numbers{0, 1}));
  EXPECT_EQ(semi_join(Order::kBytes, kText, Form::kPayload, {"a ", "a", "", "nine bytes"}, {"a", "", "nine byte"}),
            (Numbers{1, 2}));
  EXPECT_EQ(semi_join(Order::kPadded, kText, Form::kPayload, {"a   ", " a", "b"}, {"a", "b "}), (Numbers{0, 2}));
  EXPECT_EQ(semi_join(Order::kWide, kText, Form::kWide, {numeric("1.50"), numeric("15"), numeric("0")},
                      {wide("1.5"), wide("0.000")}),
            (Numbers{0, 2}));
  EXPECT_EQ(semi_join(Order::kInterval, kInterval, Form::kCell, {interval(0, 30, 0), interval(0, 31, 0)},
                      {interval(0, 0, 1)}),
            Numbers{0});
  EXPECT_EQ(semi_join(Order::kWord, kInt8, Form::kInteger, {INT64_MAX, 0, INT64_MIN}, {INT64_MIN, INT64_MAX}),
            (Numbers{0, 2}));
}

TEST_P(Joins, MultiplyTheirDuplicatesWhenChained) {
  const JoinTableShape names = join_shape({Order::kWord, Order::kBytes}, {Shape::kBytes});
  build({pair_, names}, {{{1, 10}, {1, 20}, {2, 30}},
                         {{10, "x", "p"}, {10, "x", "q"}, {10, "y", "r"}, {20, "x", kNull}, {30, kNull, "s"}}});
  const Heap heap({kInt4, kText}, {{1, "x"}, {2, kNull}, {3, "x"}});
  Plan plan(heap);
  plan.probe(JoinKind::kInner, pair_, {plan.load(0)});
  plan.match();
  const Term link = plan.fetch(1);
  plan.probe(JoinKind::kLeft, names, {link, plan.load(1, Form::kPayload)});
  plan.match();
  plan.emit({link, plan.fetch(2)});
  EXPECT_EQ(sorted(scan(heap, plan).rows), (Rows{{10, "p"}, {10, "q"}, {20, kNull}, {30, kNull}}));
}

TEST_P(Joins, CountNoMatchOfARowThatIsHandedBack) {
  build({pair_}, {{{1, 2}, {1, 0}, {1, 3}, {2, 4}, {2, 6}}});
  const Heap heap({kInt8}, singles({1, 2, kUnfit}));
  Plan plan(heap);
  plan.probe(JoinKind::kInner, pair_, {plan.load(0)});
  plan.match();
  plan.aggregate({}, {{Accumulate::kSum, plan.apply(Op::divide, {plan.constant(12), plan.fetch(1)})}});
  const Outcome outcome = scan(heap, plan);
  EXPECT_EQ(outcome.rows, (Rows{{2, 5, 0}}));
  EXPECT_EQ(outcome.handed_back, (Numbers{0, 2}));
}

TEST_P(Joins, TakeTheirInnerRowsFromAnotherScan) {
  Backend feeder(local());
  feeder.request.join_job = backend().open_job({pair_});
  const Heap inner({kInt4, kInt8}, rows_of(1000, [](Word i) { return Row{i, i == 7 ? kUnfit : -i}; }));
  Plan feed(inner);
  feed.emit({feed.load(0), feed.load(1)}, Sink::kJoinTable);
  const Outcome fed = feeder.scan(inner, feed, GetParam().route);
  EXPECT_EQ(fed.rows, Rows{});
  EXPECT_EQ(fed.handed_back, Numbers{7});
  backend().build(0, {{7, 70}});
  const Heap outer({kInt4}, singles({999, 7, 1000, 1}));
  EXPECT_EQ(scan(outer, look_up(outer)).rows, singles({-999, 70, -1}));
}

TEST_P(Joins, TakeAChunkWhoseBytesOverflowATray) {
  const JoinTableShape shape = join_shape({Order::kBytes}, {Shape::kBytes, Shape::kWord});
  const std::string padding(kResultBytes / 1000, 'p');
  const auto name = [](Word i) { return i % 100 == 3 ? Value(kNull) : Value("key " + std::to_string(i)); };
  // Row 700 is handed back only after most of it has been written.
  const Heap inner({kText, kInt8}, rows_of(1200, [&](Word i) { return Row{name(i), i == 700 ? kUnfit : -i}; }));
  ASSERT_LE(inner.blocks(), Backend::kChunkBlocks);
  Plan feed(inner);
  feed.emit({feed.load(0, Form::kPayload), feed.constant(padding), feed.load(1)}, Sink::kJoinTable);
  Backend feeder(local());
  feeder.request.join_job = backend().open_job({shape});
  const Outcome fed = feeder.scan(inner, feed, GetParam().route);
  EXPECT_EQ(fed.handed_back, Numbers{700});
  backend().build(0, {{name(700), padding, 7}});

  const Heap outer({kText}, rows_of(1300, [&](Word i) { return Row{name(i)}; }));
  Plan plan(outer);
  plan.probe(JoinKind::kInner, shape, {plan.load(0, Form::kPayload)});
  plan.match();
  plan.emit({plan.fetch(0), plan.apply(Op::bytes_compare, {plan.fetch(1), plan.constant(padding)}), plan.fetch(2)});
  Rows expected = rows_of(1200, [&](Word i) { return Row{name(i), 0, i == 700 ? 7 : -i}; });
  std::erase_if(expected, [](const Row& row) { return row[0].word == kNull; });
  const Outcome joined = scan(outer, plan);
  EXPECT_EQ(joined.rows, expected);
  EXPECT_EQ(joined.handed_back, Numbers{});
}

MILLRACE_SUITE(JoinTables, JoinTest, each_device());

TEST_P(JoinTables, StayTooLargeOnceTheyOutgrowTheirMemory) {
  backend().open_job({pair_}, 4096);
  EXPECT_EQ(backend().append(0, {{1, 1}}).status, Status::kOk);
  EXPECT_EQ(backend().append(0, Rows(1000, {2, 2})).status, Status::kTooLarge);
  EXPECT_EQ(backend().ask({Verb::kSeal, 0, 0}).status, Status::kTooLarge);
  const Heap heap({kInt4}, singles({1}));
  backend().begin(heap, look_up(heap));
  // A device that winnows meets the table as it reads.
  backend().route(Route::kDirect, 0, 1);
  backend().send_read();
  const Reply read = backend().receive();
  EXPECT_TRUE(failed_with(read.status == Status::kOk ? backend().run() : read, "not sealed"));

  reconnect();
  backend().open_job({pair_}, 4096);
  backend().begin(heap, look_up(heap));
  EXPECT_TRUE(failed_with(backend().chunk(Route::kHost, 0, 1), "not sealed"));
}

TEST_P(JoinTables, OverflowATrayWithoutEffect) {
  build({pair_}, {Rows(3000, {1, 5})});
  Heap heap({kInt4}, Rows(200, {1}));
  heap.add_page();
  heap.add_tuple(form_tuple(heap.attributes, {1}));
  backend().begin(heap, look_up(heap));
  EXPECT_EQ(backend().chunk(Route::kDirect, 0, 2).status, Status::kOverflow);
  backend().chunks(Route::kDirect, 1, 2);
  EXPECT_EQ(backend().outcome.rows, Rows(3000, {5}));
}

TEST_P(JoinTables, TakeAChunkWhoseRowsOverflowATray) {
  constexpr Word kRows = 180;
  static_assert((kRows - 1) * kFanOut * 3 * sizeof(Word) > kResultBytes);
  const Heap inner({kInt8, kInt4}, rows_of(kRows, [](Word i) { return Row{i == 5 ? kUnfit : i, 1}; }));
  Backend feeder(local());
  begin_fanned_feed(feeder, inner, 32 << 20);
  ASSERT_EQ(feeder.chunk(Route::kDirect, 0, inner.blocks()).status, Status::kOk);
  EXPECT_EQ(feeder.tray().result.fed, (kRows - 1) * kFanOut);
  EXPECT_EQ(feeder.outcome.scanned, kRows);
  EXPECT_EQ(feeder.outcome.handed_back, Numbers{5});

  Rows expected = rows_of(kRows, [](Word i) { return Row{i, kFanOut, kFanOut * (kFanOut - 1) / 2, 0}; });
  expected.erase(expected.begin() + 5);
  EXPECT_EQ(sum_matches(Heap({kInt4}, rows_of(kRows + 9, [](Word i) { return Row{i}; }))), expected);
}

TEST_P(JoinTables, TakeNothingOfAChunkForWhichTheyCannotLendRoom) {
  Heap inner({kInt8, kInt4}, rows_of(180, [](Word i) { return Row{i == 0 ? kUnfit : i, 1}; }));
  inner.add_page();
  inner.add_tuple(form_tuple(inner.attributes, {-1, 1}));
  Backend feeder(local());
  begin_fanned_feed(feeder, inner, 1 << 20);
  EXPECT_EQ(feeder.chunk(Route::kDirect, 0, 2).status, Status::kOverflow);
  // Its row has the position of the one that the overflowing run handed back.
  EXPECT_EQ(feeder.chunk(Route::kDirect, 1, 1).status, Status::kOk);
  EXPECT_EQ(feeder.outcome.handed_back, Numbers{});
  EXPECT_EQ(sum_matches(Heap({kInt4}, singles({-1, 0, 1}))), (Rows{{-1, kFanOut, kFanOut * (kFanOut - 1) / 2, 0}}));
}

TEST_P(JoinTables, AreFedByManyBackendsAtOnce) {
  constexpr uint32_t kFeeders = 4;
  const uint64_t job = backend().open_job({pair_});
  std::deque<Heap> parts;
  for (Word part = 0; part < kFeeders; ++part) {
    parts.emplace_back(std::vector{kInt8, kInt4}, rows_of(2000, [&](Word i) { return Row{i % 5 << 40, part}; }));
  }
  std::deque<Backend> feeders;
  for (const Heap& part : parts) {
    Plan feed(part);
    feed.emit({feed.load(0), feed.load(1)}, Sink::kJoinTable);
    feeders.emplace_back(local()).request.join_job = job;
    feeders.back().begin(part, feed);
  }
  for (uint32_t block = 0; block < parts[0].blocks(); ++block) {
    for (Backend& feeder : feeders) feeder.route(Route::kHost, block, 1);
    for (const Backend& feeder : feeders) feeder.send({Verb::kRun, 0, 0});
    for (Backend& feeder : feeders) ASSERT_EQ(feeder.receive().status, Status::kOk);
  }
  EXPECT_EQ(sum_matches(Heap({kInt8}, rows_of(6, [](Word i) { return Row{i << 40}; }))), rows_of(5, [](Word i) {
              return Row{i << 40, 1600, 2400, 0};
            }));
}

}  // namespace
}  // namespace millrace::test
