// Rows drop out of a fork with their values, and all go on after it.

#include "fixtures.h"

namespace millrace::test {
namespace {

MILLRACE_SUITE(Forks, EngineTest, each_route());

TEST_P(Forks, NestToTheLimitForEveryKindOfTruth) {
  constexpr uint16_t kColumns = 4;
  for (const uint32_t depth : {1U, 2U, 5U, kMaxForkDepth}) {
    Rows rows(3000);
    for (Row& row : rows) {
      for (int i = 0; i < kColumns; ++i) row.emplace_back(below(5) == 0 ? kNull : below(2));
    }
    const Heap heap{std::vector(kColumns, kInt4), rows};
    Plan plan(heap);
    std::vector<std::pair<Term, uint8_t>> levels;
    for (uint32_t level = 0; level < depth; ++level) {
      const uint8_t truths[] = {kIfTrue, kIfFalse, kIfNull, kIfFalse | kIfNull};
      levels.emplace_back(plan.fork(), truths[below(4)]);
      plan.settle(levels.back().first, plan.load(level % kColumns), levels.back().second, plan.constant(Word{level}));
    }
    Term value = plan.constant(-1);
    for (uint32_t level = depth; level-- > 0;) value = plan.rejoin(levels[level].first, value);
    plan.emit({value});

    Row expected;
    for (const Row& row : rows) {
      Word settled = -1;
      for (uint32_t level = depth; level-- > 0;) {
        const Word condition = row[level % kColumns].word;
        if (levels[level].second & (condition == kNull ? kIfNull : condition ? kIfTrue : kIfFalse)) settled = level;
      }
      expected.emplace_back(settled);
    }
    EXPECT_EQ(column(heap, plan), expected) << "depth " << depth;
  }
}

TEST_P(Forks, HandBackOnlyTheRowsThatReachAnError) {
  const Heap heap{{kInt4, kInt4}, {{1, 0}, {0, 0}, {0, 2}, {kNull, 0}}};
  Plan plan(heap);
  const Term fork = plan.fork();
  plan.settle(fork, plan.load(0), kIfTrue, plan.constant(7));
  plan.emit({plan.rejoin(fork, plan.apply(Op::divide, {plan.constant(10), plan.load(1)}))});
  EXPECT_EQ(column(heap, plan), (Row{7, kUnfit, 5, kUnfit}));
}

}  // namespace
}  // namespace millrace::test
