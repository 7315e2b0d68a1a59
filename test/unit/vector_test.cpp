// Each device's screen, sums and LIKE, and the CPU's with each kind of vector that it has, against the scalar
// operators.

#include <hwy/targets.h>

#include <map>

#include "engine/device/cpu_rows.h"
#include "fixtures.h"

namespace millrace::test {
namespace {

class VectorTest : public EngineTest {
 protected:
  // Filters on a, b and the text, a semi join on the key, and a sum of `a op b` by the text and the key's remainder.
  struct Case {
    Op comparison;
    Word bound, least_b;
    Op arithmetic;
    int bits;
    bool is_joined;
    size_t key_count;
  };
  using Sums = std::map<Row, std::tuple<Word, Word, Int128>>;

  // Its span decides its width in the cache.
  Row any_column(size_t count, bool may_be_odd) {
    const Word span = Word{1} << std::array{3, 7, 15, 20, 31, 40}[below(6)];
    const Word least = below(4) == 0 ? any_word() / 4 : between(-span, 0);
    const Word odd = !may_be_odd ? 0 : std::array{Word{0}, Word{0}, kNull, kUnfit}[below(4)];
    Row column;
    while (column.size() < count) column.emplace_back(odd != 0 && below(300) == 0 ? odd : least + between(0, span));
    return column;
  }

  // By the interpreter's rules for one row: kNull drops it, and poison hands it back.
  static Word outcome_of(const Case& test, const Row& row, const std::set<Word>& keys, Word& result) {
    for (const auto& [value, comparison, bound] : {std::tuple(row[0].word, test.comparison, test.bound),
                                                   std::tuple(row[1].word, Op::greater_equal, test.least_b)}) {
      if (is_special(value)) return value;
      const Word holds = comparison == Op::equal        ? value == bound
                         : comparison == Op::not_equal  ? value != bound
                         : comparison == Op::less       ? value < bound
                         : comparison == Op::less_equal ? value <= bound
                         : comparison == Op::greater    ? value > bound
                                                        : value >= bound;
      if (holds == 0) return kNull;
    }
    if (row[2].word == kNull || row[2].bytes == "0") return kNull;
    if (test.is_joined && is_poison(row[3].word)) return kUnfit;
    if (test.is_joined && !keys.contains(row[3].word)) return kNull;
    const kernels::Extra extra{test.bits, nullptr};
    const Word a = row[0].word, b = row[1].word;
    result = fit(test.arithmetic == Op::add        ? kernels::op::add(a, b, extra)
                 : test.arithmetic == Op::subtract ? kernels::op::subtract(a, b, extra)
                                                   : kernels::op::multiply(a, b, extra));
    return is_poison(result) ? kUnfit : 0;
  }

  static Plan plan_of(const Case& test, const Heap& heap) {
    Plan plan(heap);
    const Term a = plan.load(0), b = plan.load(1), text = plan.load(2, Form::kPayload);
    plan.filter(a, test.comparison, test.bound);
    plan.filter(b, Op::greater_equal, test.least_b);
    plan.filter(plan.apply(Op::bytes_differ, {text, plan.constant("0")}), Op::not_equal, 0);
    if (test.is_joined) {
      plan.probe(JoinKind::kSemi, join_shape({Order::kWord}), {plan.load(3)});
      plan.match();
    }
    const Term result = plan.apply(test.arithmetic, {a, b}, test.bits);
    std::vector<Term> keys = {text, plan.load(4)};
    keys.resize(test.key_count);
    plan.aggregate(keys, {{Accumulate::kNulls, result}, {Accumulate::kSum, result}});
    return plan;
  }

  void try_one_case() {
    const size_t count = between(600, 1700);
    const Row a = any_column(count, true), b = any_column(count, true), key = any_column(count, true);
    const size_t texts = between(2, 9), kinds = between(1, 5);
    Rows rows;
    for (size_t i = 0; i < count; ++i) {
      rows.push_back(
          {a[i], b[i], below(50) == 0 ? Value(kNull) : Value(std::to_string(below(texts))), key[i], below(kinds)});
    }
    const auto some_value = [&](const Row& column) {
      const Word value = column[below(count)].word;
      return is_special(value) ? INT64_MIN : value;
    };
    const Case test{static_cast<Op>(below(6)),
                    some_value(a),
                    below(2) == 0 ? INT64_MIN : some_value(b),
                    std::array{Op::add, Op::subtract, Op::multiply}[below(3)],
                    below(4) == 0 ? 32 : 64,
                    below(2) == 0,
                    static_cast<size_t>(below(3))};
    std::set<Word> keys;
    for (size_t i = between(1, 600); i > 0; --i) keys.insert(key[below(count)].word);
    std::erase_if(keys, is_special);

    Sums expected, found;
    Numbers handed_back;
    for (uint32_t i = 0; i < count; ++i) {
      Word result = 0;
      const Word outcome = outcome_of(test, rows[i], keys, result);
      if (outcome == kUnfit) handed_back.push_back(i);
      if (outcome != 0) continue;
      Row group = {rows[i][2], rows[i][4]};
      group.resize(test.key_count, 0);
      ++std::get<0>(expected[group]);
      std::get<2>(expected[group]) += result;
    }

    reconnect();
    backend().open_job(std::vector<JoinTableShape>(test.is_joined ? 1 : 0, join_shape({Order::kWord})), 16 << 20, 64);
    if (test.is_joined) backend().build(0, singles(Row(keys.begin(), keys.end())));
    const Heap heap({kInt8, kInt8, kText, kInt8, kInt8}, rows);
    const Outcome outcome = backend().scan(heap, plan_of(test, heap), below(3) == 0 ? Route::kDirect : Route::kCached);
    for (const Row& group : outcome.rows) {
      const Value* state = &group[test.key_count];
      if (state[0].word == 0) continue;
      auto& [counted, nulls, sum] = found[Row(group.data(), state)];
      counted += state[0].word;
      nulls += state[1].word;
      sum += Int128{state[3].word} * (Int128{1} << 64) + state[2].word;
    }
    ASSERT_EQ(outcome.handed_back, handed_back);
    ASSERT_TRUE(found == expected);
    evict(heap.id);
  }

  // Texts lie side by side in the cache and apart in pages, and a filter leaves gaps between them.
  void try_one_pattern() {
    const std::string pattern = "%" + any_text({"a", "b", "ab", "é", "abba", "%", "_", "\\a", "\\%", "\\"}, 5);
    const Word least = below(2) * between(0, 9);
    Rows rows;
    Rows expected;
    Numbers handed_back;
    for (uint32_t i = 0, count = between(1, 700); i < count; ++i) {
      const std::string text = any_text({"a", "b", "c", "cccc", "é", "%", "\5"}, below(20) == 0 ? 200 : 16);
      const Row& row = rows.emplace_back(Row{below(10), below(40) == 0 ? Value(kNull) : Value(text)});
      const Word outcome = row[1].word == kNull
                               ? kNull
                               : kernels::op::like(bytes_word(text.data(), text.size()),
                                                   bytes_word(pattern.data(), pattern.size()), {1, nullptr});
      if (row[0].word >= least) outcome == kUnfit ? handed_back.push_back(i) : expected.push_back({outcome});
    }
    const Heap heap({kInt8, kText}, rows);
    Plan plan(heap);
    plan.filter(plan.load(0), Op::greater_equal, least);
    plan.emit({plan.apply(Op::like, {plan.load(1, Form::kPayload), plan.constant(pattern)}, 1)});
    for (const Route route : {Route::kDirect, Route::kCached}) {
      reconnect();
      const Outcome outcome = backend().scan(heap, plan, route);
      ASSERT_EQ(outcome.handed_back, handed_back) << pattern;
      ASSERT_EQ(outcome.rows, expected) << pattern;
    }
    evict(heap.id);
  }
};

MILLRACE_SUITE(Warps, VectorTest, std::vector<Setting>{{DeviceKind::kCuda}});

TEST_P(Warps, GiveWhatTheScalarOperatorsDo) {
  for (int round = 0; round < 100 && !HasFatalFailure(); ++round) {
    try_one_case();
    try_one_pattern();
  }
}

MILLRACE_SUITE(Vectors, VectorTest, std::vector<Setting>{{DeviceKind::kCpu}});

TEST_P(Vectors, GiveWhatTheScalarOperatorsDo) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (auto& has_served : engine::vectorised) has_served = false;
    for (int round = 0; round < 80 && !HasFatalFailure(); ++round) {
      try_one_case();
      try_one_pattern();
    }
    for (const auto& has_served : engine::vectorised) EXPECT_TRUE(has_served) << &has_served - engine::vectorised;
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace millrace::test
