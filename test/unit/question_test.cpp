// Questions: the keys that a run wants answered, and the run of its marked rows once they are.

#include "fixtures.h"
#include "protocol/stage.h"

namespace millrace::test {
namespace {

class QuestionTest : public EngineTest {
 protected:
  static constexpr uint16_t kAnswers = 5;

  // Counts the rows for each answer to a question about both columns.
  void begin(const Rows& rows) {
    Control& control = backend().control();
    const RowShape shape = control.leg.row = row_shape({Shape::kWord, Shape::kBytes});
    write_rows(rows, control.data);
    backend().require({Verb::kKeepRows, 1, count_ = rows.size()});
    Plan plan(shape);
    plan.aggregate({plan.recall(kAnswers, {plan.column(0), plan.column(1)}, Shape::kBytes)}, {});
    control.leg = {16 << 20, 1, 0, 0, {}, {}};
    backend().require({Verb::kOpenLeg, 0, 0});
    plan.write_to(control);
    backend().require({Verb::kBeginRows, 0, 1});
  }

  // Returns the keys that are wanted.
  Rows run(bool is_again) {
    Tray& tray = backend().tray();
    tray.request.count = count_;
    tray.request.is_again = is_again;
    backend().require({Verb::kRunRows, 0, 0});
    std::vector shapes(1 + kMaxQuestionKeys, Shape::kWord);
    shapes.resize(kWantedWords, Shape::kBytes);
    Rows keys;
    for (size_t i = 0; i < tray.result.wanted; ++i) {
      const Row row = read_row(tray.rows, i * kWantedWords, shapes);
      keys.push_back({row[1], row[2 + kMaxQuestionKeys]});
    }
    return sorted(keys);
  }

  Reply answer(const Rows& rows, uint16_t number = kAnswers) {
    write_rows(rows, backend().control().data);
    return backend().ask({Verb::kAnswer, number, rows.size()});
  }

  Rows groups() {
    backend().control().collect = {
        {1, {0}, {Order::kBytes}}, 2, {{GroupValue::Kind::kKey}, {GroupValue::Kind::kCount}}};
    count_ = backend().require({Verb::kEndStage, 2, 1});
    const Plan plan = select_all(row_shape({Shape::kBytes, Shape::kWord}));
    backend().control().leg = {16 << 20, 1, 0, 0, {}, {}};
    backend().require({Verb::kOpenLeg, 0, 0});
    plan.write_to(backend().control());
    backend().require({Verb::kBeginRows, 0, 2});
    run(false);
    return sorted(rows_of(static_cast<Word>(count_), [&](Word i) {
      return read_row(backend().tray().rows, 3 * i + 1, result_shapes(plan.program()));
    }));
  }

  uint64_t count_ = 0;
};

MILLRACE_SUITE(Questions, QuestionTest, each_device());

TEST_P(Questions, CountsEachRowOnceHoweverOftenItRuns) {
  const Rows keys = sorted({{1, "a"}, {1, ""}, {kNull, "a"}, {2, kNull}});
  begin(rows_of(4000, [&](Word i) { return keys[i % 4]; }));
  EXPECT_EQ(run(false), keys);
  value_of(answer({{1, "a", "first"}, {2, kNull, kNull}}));
  EXPECT_EQ(run(true), sorted({{1, ""}, {kNull, "a"}}));
  EXPECT_EQ(backend().tray().result.marked, 2000U);
  value_of(answer({{1, "", "first"}, {kNull, "a", "second"}}));
  EXPECT_EQ(run(true), Rows());
  EXPECT_EQ(groups(), sorted({{"first", 2000}, {"second", 1000}, {kNull, 1000}}));
}

TEST_P(Questions, ListsSomeOfTooManyKeys) {
  begin(rows_of(40'000, [](Word i) { return Row{i, "key"}; }));
  const Rows wanted = run(false);
  const ChunkResult& result = backend().tray().result;
  EXPECT_GT(wanted.size(), 10'000U);
  EXPECT_EQ(std::set(wanted.begin(), wanted.end()).size(), wanted.size());
  EXPECT_EQ(result.wanted + result.unlisted, 40'000U);
  EXPECT_EQ(result.marked, 40'000U);
}

TEST_P(Questions, RefusesAnswersToWhatNobodyAsked) {
  begin({{1, "a"}});
  run(false);
  EXPECT_TRUE(failed_with(answer({{1, "a", "b"}}, kAnswers + 1), "question number"));
  EXPECT_TRUE(failed_with(answer({{kUnfit, "a", "b"}}), "key of an answer"));
}

}  // namespace
}  // namespace millrace::test
