// Operators on floats. What PostgreSQL reports as an overflow, an underflow or a division by zero is handed back.

#include <cfenv>
#include <cfloat>
#include <cmath>

#include "fixtures.h"

namespace millrace::test {
namespace {

Value real(double value) { return float_word(value); }

class FloatTest : public OperatorTest {
 protected:
  Row samples() {
    Row values;
    for (const double size : {0.0, DBL_TRUE_MIN, DBL_MIN, 1e-200, 0.5, 1.0, 1.5, 2.5, 1e200, DBL_MAX, HUGE_VAL}) {
      values.insert(values.end(), {real(size), real(-size)});
    }
    values.push_back(real(NAN));
    while (values.size() < 50) values.push_back(real(std::ldexp(any_word(), static_cast<int>(between(-70, 10)))));
    return values;
  }

  // The reference asks the processor what went wrong. The devices' NaNs differ in their bits.
  void expect_arithmetic(Op op, double (*compute)(double, double)) {
    const Rows operands = pairs(samples(), samples());
    const Row answers = apply(op, 0, operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      const volatile double a = float_of(operands[i][0].word);
      const volatile double b = float_of(operands[i][1].word);
      std::feclearexcept(FE_ALL_EXCEPT);
      const volatile double result = compute(a, b);
      const bool fails =
          std::fetestexcept(result == 0 ? FE_UNDERFLOW : FE_OVERFLOW) != 0 || (op == Op::float_divide && b == 0);
      if (!fails && std::isnan(result)) {
        ASSERT_TRUE(!is_special(answers[i].word) && std::isnan(float_of(answers[i].word))) << a << ' ' << b;
      } else {
        ASSERT_EQ(answers[i], fails ? kUnfit : real(result)) << static_cast<int>(op) << ' ' << a << ' ' << b;
      }
    }
  }
};

MILLRACE_SUITE(Floats, FloatTest, each_device());

TEST_P(Floats, ComputeAsTheProcessorDoes) {
  expect_arithmetic(Op::float_add, [](double a, double b) { return a + b; });
  expect_arithmetic(Op::float_subtract, [](double a, double b) { return a - b; });
  expect_arithmetic(Op::float_multiply, [](double a, double b) { return a * b; });
  expect_arithmetic(Op::float_divide, [](double a, double b) { return a / b; });
  expect_cases(Op::float_negate, 0, {{real(0), real(-0.0)}, {real(-HUGE_VAL), real(HUGE_VAL)}});
  expect_cases(Op::float_absolute, 0, {{real(-0.0), real(0)}, {real(-2), real(2)}, {real(3), real(3)}});
}

TEST_P(Floats, SortNanLastAndZeroesTogether) {
  const double ascending[] = {-HUGE_VAL, -1, -0.0, 0, DBL_TRUE_MIN, HUGE_VAL, NAN, -NAN};
  const int ranks[] = {0, 1, 2, 2, 3, 4, 5, 5};
  expect_cases(
      Op::float_compare, 0, rows_of(64, [&](Word i) {
        return Row{real(ascending[i / 8]), real(ascending[i % 8]), std::clamp(ranks[i / 8] - ranks[i % 8], -1, 1)};
      }));
}

TEST_P(Floats, RoundInEachDirection) {
  const Rows operands = singles({real(-2.5), real(-0.5), real(1.5), real(2.75)});
  const auto rounded = [&](Rounding way) { return apply(Op::float_round, static_cast<int>(way), operands); };
  EXPECT_EQ(rounded(Rounding::kNearest), (Row{real(-2), real(-0.0), real(2), real(3)}));
  EXPECT_EQ(rounded(Rounding::kTowardZero), (Row{real(-2), real(-0.0), real(1), real(2)}));
  EXPECT_EQ(rounded(Rounding::kDown), (Row{real(-3), real(-1), real(1), real(2)}));
  EXPECT_EQ(rounded(Rounding::kUp), (Row{real(-2), real(-0.0), real(2), real(3)}));
}

TEST_P(Floats, ConvertOrHandBack) {
  expect_cases(Op::float_narrow, 0,
               {{real(0.1), real(0.1F)},
                {real(1e-45), real(FLT_TRUE_MIN)},
                {real(1e-46), kUnfit},
                {real(1e39), kUnfit},
                {real(HUGE_VAL), real(HUGE_VAL)}});
  expect_cases(Op::float_to_integer, 16,
               {{real(32'767.4), 32'767}, {real(32'767.5), kUnfit}, {real(-32'768.5), -32'768}});
  expect_cases(Op::float_to_integer, 64, {{real(-0x1p63), INT64_MIN}, {real(0x1p63), kUnfit}, {real(NAN), kUnfit}});
  expect_cases(Op::integer_to_float, 64, {{INT64_MAX, real(0x1p63)}, {16'777'217, real(16'777'217)}});
  // By way of a double, this would be rounded twice and come out as 2^60.
  expect_cases(Op::integer_to_float, 32, {{(Word{1} << 60) + (Word{1} << 36) + 1, real(0x1p60 + 0x1p37)}});
}

TEST_P(Floats, SumOnlyWhatCannotOverflow) {
  expect_cases(Op::float_summand, 64,
               {{real(-1e50), real(-1e50)}, {real(1e160), kUnfit}, {real(NAN), kUnfit}, {real(-0.0), kUnfit}});
  expect_cases(Op::float_summand, 32, {{real(1e10), real(1e10)}, {real(1e38), kUnfit}});
}

}  // namespace
}  // namespace millrace::test
