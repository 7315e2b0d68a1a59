// Hash joins, against nested loops.

#include <cmath>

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

MILLRACE_SUITE(JoinTables, JoinTest, each_device());

TEST_P(JoinTables, StayTooLargeOnceTheyOutgrowTheirMemory) {
  backend().open_job({pair_}, 4096);
  EXPECT_EQ(backend().append(0, {{1, 1}}).status, Status::kOk);
  EXPECT_EQ(backend().append(0, Rows(1000, {2, 2})).status, Status::kTooLarge);
  EXPECT_EQ(backend().ask({Verb::kSeal, 0, 0}).status, Status::kTooLarge);
  const Heap heap({kInt4}, singles({1}));
  backend().begin(heap, look_up(heap));
  EXPECT_TRUE(failed_with(backend().chunk(Route::kDirect, 0, 1), "not sealed"));
}

TEST_P(JoinTables, OverflowASlotWithoutEffect) {
  build({pair_}, {Rows(3000, {1, 5})});
  Heap heap({kInt4}, Rows(200, {1}));
  heap.add_page();
  heap.add_tuple(form_tuple(heap.attributes, {1}));
  backend().begin(heap, look_up(heap));
  EXPECT_EQ(backend().chunk(Route::kDirect, 0, 2).status, Status::kOverflow);
  backend().chunks(Route::kDirect, 1, 2);
  EXPECT_EQ(backend().outcome.rows, Rows(3000, {5}));
}

}  // namespace
}  // namespace millrace::test
