// Operators on integers and booleans, filters, and the way NULL and poison pass through them.

#include "fixtures.h"

namespace millrace::test {
namespace {

class IntegerTest : public OperatorTest {
 protected:
  // Both ends of the type, the neighbours of zero and of its square root, and then anything.
  Row samples(int bits) {
    const Word greatest = INT64_MAX >> (64 - bits);
    const Word root = Word{1} << (bits / 2);
    Row values = {-greatest - 1, -greatest, -root, -2, -1, 0, 1, 2, root / 2, root - 1, greatest - 1, greatest};
    while (values.size() < 30) values.emplace_back(any_word() >> (64 - bits));
    return values;
  }

  // The reference lets the compiler find overflows in the type itself.
  template <class T>
  void expect_arithmetic() {
    constexpr int kBits = sizeof(T) * 8;
    const Rows operands = pairs(samples(kBits), samples(kBits));
    const auto expect = [&](Op op, bool (*fails)(T, T, T*)) {
      expect_answers(op, kBits, operands, [&](const Row& row) {
        T result = 0;
        return fails(static_cast<T>(row[0].word), static_cast<T>(row[1].word), &result) ? kUnfit : Word{result};
      });
    };
    expect(Op::add, [](T a, T b, T* out) { return __builtin_add_overflow(a, b, out); });
    expect(Op::subtract, [](T a, T b, T* out) { return __builtin_sub_overflow(a, b, out); });
    expect(Op::multiply, [](T a, T b, T* out) { return __builtin_mul_overflow(a, b, out); });
    expect(Op::divide, [](T a, T b, T* out) { return b == 0 || __builtin_add_overflow(Int128{a} / b, 0, out); });
    expect(Op::modulo, [](T a, T b, T* out) { return b == 0 || __builtin_add_overflow(Int128{a} % b, 0, out); });
    expect(Op::negate, [](T a, T, T* out) { return __builtin_sub_overflow(0, a, out); });
    expect(Op::absolute, [](T a, T, T* out) { return __builtin_mul_overflow(a, a < 0 ? -1 : 1, out); });
    expect_answers(Op::narrow, kBits, singles(samples(64)),
                   [](const Row& row) { return std::in_range<T>(row[0].word) ? row[0] : kUnfit; });
  }

  static bool holds(Op comparison, Word a, Word b) {
    const bool answers[] = {a == b, a != b, (a < b), a <= b, (a > b), a >= b};
    return answers[static_cast<int>(comparison)];
  }

  static constexpr Op kComparisons[] = {Op::equal,      Op::not_equal, Op::less,
                                        Op::less_equal, Op::greater,   Op::greater_equal};
};

MILLRACE_SUITE(Integers, IntegerTest, each_device());

TEST_P(Integers, OverflowAtTheirOwnWidth) {
  expect_arithmetic<int16_t>();
  expect_arithmetic<int32_t>();
  expect_arithmetic<int64_t>();
}

TEST_P(Integers, Compare) {
  const Row values = samples(64);
  for (const Op op : kComparisons) {
    expect_answers(op, 0, pairs(values, values), [&](const Row& row) { return holds(op, row[0].word, row[1].word); });
  }
}

TEST_P(Integers, CombineBits) {
  expect_cases(Op::bit_and, 64, {{12, 10, 8}, {-1, INT64_MIN, INT64_MIN}});
  expect_cases(Op::bit_or, 64, {{12, 10, 14}, {-2, 1, -1}});
}

TEST_P(Integers, RoundHalvesAwayFromZero) {
  expect_answers(Op::divide_rounding, 64, pairs(samples(64), {1, 2, 4, 10, 1000, INT64_MAX}), [](const Row& row) {
    const Int128 divisor = row[1].word;
    return static_cast<Word>((Int128{row[0].word} * 2 + (row[0].word < 0 ? -divisor : divisor)) / (2 * divisor));
  });
  expect_cases(Op::divide_rounding, 64, {{1, 0, kUnfit}, {INT64_MIN, -1, kUnfit}});
}

TEST_P(Integers, NeverComputeAReservedWord) {
  expect_cases(Op::add, 64, {{kNull - 1, 1, kUnfit}, {kNull - 1, 256, kUnfit}, {kNull - 1, 257, kNull + 256}});
}

// PostgreSQL raises the error of an argument even if another is NULL.
TEST_P(Integers, PreferPoisonToNull) {
  expect_cases(Op::divide, 64,
               {{kNull, 0, kNull}, {1, kNull, kNull}, {kNull, kUnfit, kUnfit}, {kUnfit, kNull, kUnfit}});
}

TEST_P(Integers, FollowThreeValuedLogicFromTheLeft) {
  const Row truths = {0, kNull, 1, kUnfit};
  const auto table = [&](Op op) { return apply(op, 0, pairs(truths, truths)); };
  EXPECT_EQ(table(Op::logical_and),
            (Row{0, 0, 0, 0, 0, kNull, kNull, kUnfit, 0, kNull, 1, kUnfit, kUnfit, kUnfit, kUnfit, kUnfit}));
  EXPECT_EQ(table(Op::logical_or),
            (Row{0, kNull, 1, kUnfit, kNull, kNull, 1, kUnfit, 1, 1, 1, 1, kUnfit, kUnfit, kUnfit, kUnfit}));
  EXPECT_EQ(apply(Op::logical_not, 0, singles(truths)), (Row{1, kNull, 0, kUnfit}));
  EXPECT_EQ(apply(Op::is_null, 0, singles(truths)), (Row{0, 1, 0, kUnfit}));
}

TEST_P(Integers, DropThePoisonOfABranchNotTaken) {
  expect_cases(Op::coalesce, 0, {{1, kUnfit, 1}, {kNull, 2, 2}, {kNull, kUnfit, kUnfit}, {kUnfit, 2, kUnfit}});
  expect_cases(Op::choose, 0, {{1, 5, kUnfit, 5}, {0, kUnfit, 6, 6}, {kNull, kUnfit, 6, 6}, {kUnfit, 5, 6, kUnfit}});
}

TEST_P(Integers, SearchLists) {
  for (const size_t size : {1, 2, 3, 8, 30}) {
    const Row values = samples(64);
    const std::set<Value> members(values.begin(), values.begin() + static_cast<Word>(size));
    Row list(members.begin(), members.end());
    expect_answers(
        Op::among_words, 0, singles(values), [&](const Row& row) { return members.contains(row[0]); }, list);
  }
  expect_cases(Op::among_words, 0, {{1, 1}, {2, kNull}, {kNull, kNull}, {kUnfit, kUnfit}}, {1, kNull});
  expect_cases(Op::among_words, 0, {{1, 0}, {kNull, 0}}, {});
}

MILLRACE_SUITE(Filters, IntegerTest, each_route());

TEST_P(Filters, KeepWhatTheComparisonHoldsFor) {
  Row values = samples(64);
  values.insert(values.end(), {kNull, kUnfit});
  const Heap heap({kInt8}, singles(values));
  for (const Op op : kComparisons) {
    for (const Word bound : {INT64_MIN, Word{0}, INT64_MAX, kNull}) {
      Plan plan(heap);
      plan.filter(plan.load(0), op, bound);
      plan.emit({});
      Numbers kept;
      for (uint32_t i = 0; i < 30 && bound != kNull; ++i) {
        if (holds(op, values[i].word, bound)) kept.push_back(i);
      }
      const Outcome outcome = scan(heap, plan);
      ASSERT_EQ(outcome.sources, kept) << static_cast<int>(op) << ' ' << bound;
      ASSERT_EQ(outcome.handed_back, Numbers{31});
    }
  }
}

TEST_P(Filters, ReportOnlyTheLateValuesThatARowReaches) {
  const Heap heap({kInt4}, singles({1, 2, 3}));
  for (const Word wanted : {2, 9}) {
    Plan plan(heap);
    const Term value = plan.load(0);
    plan.filter(value, Op::equal, wanted);
    plan.emit({plan.apply(Op::add, {value, plan.constant(kFirstLateValue + 63)})});
    const Outcome outcome = scan(heap, plan);
    EXPECT_EQ(outcome.rows, Rows{});
    EXPECT_EQ(outcome.handed_back, wanted == 2 ? Numbers{1} : Numbers{});
    EXPECT_EQ(outcome.reached_late_values, wanted == 2 ? uint64_t{1} << 63 : 0);
  }
}

}  // namespace
}  // namespace millrace::test
