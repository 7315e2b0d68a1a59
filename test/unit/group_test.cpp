// Partial aggregates. However the engine splits a group, its parts must add up.

#include <cmath>
#include <map>
#include <thread>

#include "fixtures.h"

namespace millrace::test {
namespace {

struct Totals {
  Word rows = 0;
  Word nulls = 0;
  Int128 sum = 0;
  Word least = INT64_MAX;
  Word greatest = INT64_MIN;

  void add(const Totals& part) {
    rows += part.rows;
    nulls += part.nulls;
    sum += part.sum;
    if (part.least != kNull) least = std::min(least, part.least);
    if (part.greatest != kNull) greatest = std::max(greatest, part.greatest);
  }

  bool operator==(const Totals&) const = default;
};

using Grouped = std::map<Row, Totals>;

// These tables have an integer key, a text key and a value.
Plan totals_plan(const Heap& heap) {
  Plan plan(heap);
  const Term value = plan.load(2);
  plan.aggregate({plan.load(0), plan.load(1, Form::kPayload)}, {{Accumulate::kNulls, value},
                                                                {Accumulate::kSum, value},
                                                                {Accumulate::kMinimum, value},
                                                                {Accumulate::kMaximum, value}});
  return plan;
}

void add_rows(Grouped& groups, const Rows& rows) {
  for (const Row& row : rows) {
    const Word value = row[2].word;
    groups[{row[0], row[1]}].add({1, value == kNull ? 1 : 0, value == kNull ? 0 : value, value, value});
  }
}

void add_partials(Grouped& groups, const Rows& partials) {
  for (const Row& row : partials) {
    const Int128 sum = row[4].word + row[5].word * (Int128{1} << 64);
    groups[{row[0], row[1]}].add({row[2].word, row[3].word, sum, row[6].word, row[7].word});
  }
}

class GroupTest : public EngineTest {
 protected:
  Rows any_rows(Word count, Word keys) {
    return rows_of(count, [&](Word) {
      const Word key = below(keys);
      return Row{key == 0 ? kNull : key / 3, key % 3 == 1 ? Value(kNull) : std::string(key % 3 * 5, 'k'),
                 below(8) == 0 ? kNull : between(INT64_MIN, INT64_MAX)};
    });
  }

  Outcome expect_totals(const Rows& rows, uint64_t memory, uint64_t expected_groups) {
    reconnect();
    backend().open_job({}, memory, expected_groups);
    const Heap heap(layout_, rows);
    Outcome outcome = scan(heap, totals_plan(heap));
    Grouped expected;
    Grouped found;
    add_rows(expected, rows);
    add_partials(found, outcome.rows);
    for (const uint32_t number : outcome.handed_back) add_rows(found, {rows[number]});
    EXPECT_TRUE(found == expected) << found.size() << " groups for " << expected.size();
    return outcome;
  }

  Rows ungrouped(const Heap& heap, Form form, const std::vector<Accumulator>& accumulators) {
    reconnect();
    backend().open_job();
    Plan plan(heap);
    const Term value = plan.load(0, form);
    std::vector<Aggregate> aggregates(accumulators.size());
    std::ranges::transform(accumulators, aggregates.begin(), [&](Accumulator each) {
      return Aggregate{each.kind, value, each.order};
    });
    plan.aggregate({}, aggregates);
    return scan(heap, plan).rows;
  }

  const std::vector<Attribute> layout_ = {kInt4, kText, kInt8};
};

MILLRACE_SUITE(Groups, GroupTest, each_route());

TEST_P(Groups, AreExactFromOneToMany) {
  for (const Word keys : {1, 7, 3000}) {
    const Outcome outcome = expect_totals(any_rows(4000, keys), 16 << 20, keys);
    EXPECT_EQ(outcome.handed_back, Numbers{});
  }
}

TEST_P(Groups, AreFlushedWhenTheyOutgrowTheEstimateOrTheirMemory) {
  const Rows rows = any_rows(5000, 4000);
  for (const uint64_t memory : {16 << 20, 64 << 10}) {
    const Outcome outcome = expect_totals(rows, memory, 1);
    EXPECT_GT(outcome.flushes, 0);
    EXPECT_EQ(outcome.handed_back, Numbers{});
  }
}

TEST_P(Groups, HandBackAKeyThatNoTableHasRoomFor) {
  const Outcome outcome = expect_totals({{1, "a", 1}, {1, std::string(8000, 'b'), 2}, {1, "a", 3}}, 8 << 10, 1);
  EXPECT_EQ(outcome.handed_back, Numbers{1});
}

TEST_P(Groups, CountNothingOfARowThatIsHandedBack) {
  const Outcome outcome = expect_totals({{1, "a", 5}, {1, "a", kUnfit}, {2, "b", kUnfit}}, 1 << 20, 4);
  EXPECT_EQ(outcome.rows, (Rows{{1, "a", 1, 0, 5, 0, 5, 5}}));
  EXPECT_EQ(outcome.handed_back, (Numbers{1, 2}));
}

TEST_P(Groups, FindExtremesInEachOrder) {
  const auto extremes = [&](Order order, Attribute attribute, Form form, const Row& values) {
    const Rows rows = rows_of(900, [&](Word i) { return Row{values[i % values.size()]}; });
    const Row group =
        ungrouped(Heap({attribute}, rows), form, {{Accumulate::kMinimum, order}, {Accumulate::kMaximum, order}}).at(0);
    return Row{group[1], group[2]};
  };
  EXPECT_EQ(extremes(Order::kWord, kInt8, Form::kInteger, {kNull}), (Row{kNull, kNull}));
  EXPECT_EQ(extremes(Order::kWord, kInt8, Form::kInteger, {0, kNull}), (Row{0, 0}));
  EXPECT_EQ(extremes(Order::kFloat, kInt8, Form::kInteger, {float_word(-1), float_word(NAN), float_word(-2)}),
            (Row{float_word(-2), float_word(NAN)}));
  EXPECT_EQ(extremes(Order::kBytes, kText, Form::kPayload, {"z", "é", kNull, ""}), (Row{"", "é"}));
  EXPECT_EQ(extremes(Order::kPadded, kText, Form::kPayload, {"a\t", "a  "}), (Row{"a  ", "a\t"}));
  EXPECT_EQ(extremes(Order::kWide, kText, Form::kWide, {numeric("1.99"), numeric("2"), numeric("-0.5")}),
            (Row{wide("-0.5"), wide("2")}));
  EXPECT_EQ(extremes(Order::kInterval, kInterval, Form::kCell, {interval(0, 31, 0), interval(0, 0, 1)}),
            (Row{interval(0, 0, 1), interval(0, 31, 0)}));
}

// Sums of the squares themselves would lose all of this variance.
TEST_P(Groups, KeepTheVarianceOfValuesFarFromZero) {
  const Heap heap({kInt8}, rows_of(4000, [](Word i) { return Row{i % 4 == 3 ? kNull : float_word(1e12 + i % 4)}; }));
  const Row group =
      ungrouped(heap, Form::kInteger, {{Accumulate::kFloatSum, Order::kWord}, {Accumulate::kMoments, Order::kWord}})
          .at(0);
  EXPECT_EQ((Row{group[0], group[1], group[2]}), (Row{4000, float_word(3e15 + 3000), 3000}));
  const double distances = float_of(group[4].word);
  EXPECT_EQ(float_of(group[3].word) + distances / 3000, 1e12 + 1);
  EXPECT_EQ(float_of(group[5].word) - distances * distances / 3000, 2000);
}

MILLRACE_SUITE(SharedGroups, GroupTest, each_device());

TEST_P(SharedGroups, AddUpOverParticipantsThatRunAtOnce) {
  const Rows rows = any_rows(6000, 1500);
  const Heap heap(layout_, rows);
  const uint64_t job = backend().open_job({}, 128 << 10, 1);
  std::vector<std::unique_ptr<Backend>> participants;
  for (int i = 0; i < 4; ++i) {
    participants.push_back(std::make_unique<Backend>(local()));
    participants.back()->require({Verb::kAttach, 0, job});
    participants.back()->begin(heap, totals_plan(heap));
  }
  EXPECT_EQ(backend().require({Verb::kLeave, 0, 0}), 0);

  std::atomic<uint32_t> next = 0;
  std::atomic<int> last_to_leave = 0;
  std::vector<std::jthread> threads(participants.size());
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, &participant = *participants[i]] {
      for (uint32_t block = next++; block < heap.blocks(); block = next++) {
        participant.chunks(Route::kDirect, block, block + 1);
      }
      if (participant.require({Verb::kLeave, 0, 0}) == 0) return;
      ++last_to_leave;
      participant.drain();
    });
  }
  threads.clear();

  Grouped expected;
  Grouped found;
  add_rows(expected, rows);
  for (const auto& participant : participants) add_partials(found, participant->outcome.rows);
  EXPECT_TRUE(found == expected);
  EXPECT_EQ(last_to_leave, 1);
  EXPECT_EQ(Backend(local()).ask({Verb::kAttach, 0, job}).status, Status::kRefused);
}

TEST_P(SharedGroups, RefuseAChunkWhenTheyHaveNoMemoryAtAll) {
  const Heap heap(layout_, {{1, "a", 1}});
  backend().open_job({}, 0);
  backend().begin(heap, totals_plan(heap));
  EXPECT_EQ(backend().chunk(Route::kDirect, 0, 1).status, Status::kRefused);
}

}  // namespace
}  // namespace millrace::test
