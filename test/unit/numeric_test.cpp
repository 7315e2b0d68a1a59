// Operators on numerics. A display scale is part of the answer.

#include <cmath>
#include <cstdio>

#include "fixtures.h"

namespace millrace::test {
namespace {

Wide number_in(const Value& value) { return wide_of(*reinterpret_cast<const Cell*>(value.bytes.data())); }

Int128 at_scale(Wide number, int scale) {
  for (; number.scale < scale; ++number.scale) number.mantissa *= 10;
  return number.mantissa;
}

class NumericTest : public OperatorTest {
 protected:
  std::string any_decimal(size_t digits) {
    const std::vector<std::string> figures = {"0", "0", "1", "4", "5", "9", "9"};
    return (below(2) == 0 ? "-0" : "0") + any_text(figures, digits) + "." + any_text(figures, digits);
  }

  // Each row ends in its answer, and "" stands for one that is handed back.
  void expect_numerics(Op op, int immediate, const std::vector<std::vector<std::string>>& cases) {
    expect_cases(op, immediate, rows_of(std::ssize(cases), [&](Word i) {
                   Row row;
                   for (const std::string& text : cases[i]) row.push_back(text.empty() ? kUnfit : wide(text));
                   return row;
                 }));
  }

  const std::string huge_ = std::string(35, '9');
  const std::string tiny_ = "0." + std::string(50, '0') + "1";
};

MILLRACE_SUITE(Numerics, NumericTest, each_device());

TEST_P(Numerics, AreExactWhereTheyFit) {
  const Rows operands = rows_of(2000, [&](Word) { return Row{wide(any_decimal(8)), wide(any_decimal(8))}; });
  const auto expect = [&](Op op, Value (*oracle)(Int128, Int128, int)) {
    expect_answers(op, 0, operands, [&](const Row& row) {
      const int scale = std::max(number_in(row[0]).scale, number_in(row[1]).scale);
      return oracle(at_scale(number_in(row[0]), scale), at_scale(number_in(row[1]), scale), scale);
    });
  };
  expect(Op::wide_compare, [](Int128 a, Int128 b, int) -> Value { return a < b ? -1 : a == b ? 0 : 1; });
  expect(Op::wide_add, [](Int128 a, Int128 b, int scale) -> Value { return image_of(cell_of({a + b, scale})); });
  expect(Op::wide_subtract, [](Int128 a, Int128 b, int scale) -> Value { return image_of(cell_of({a - b, scale})); });
  expect(Op::wide_modulo, [](Int128 a, Int128 b, int scale) {
    return b == 0 ? Value(kUnfit) : image_of(cell_of({a % b, scale}));
  });
  expect_answers(Op::wide_multiply, 0, operands, [](const Row& row) {
    const Wide a = number_in(row[0]);
    const Wide b = number_in(row[1]);
    return image_of(cell_of({a.mantissa * b.mantissa, a.scale + b.scale}));
  });
  expect_numerics(Op::wide_negate, 0, {{"1.50", "-1.50"}, {"0.0", "0.0"}});
  expect_numerics(Op::wide_absolute, 0, {{"-1.50", "1.50"}, {"2", "2"}});
}

TEST_P(Numerics, AreHandedBackWhereTheyDoNot) {
  expect_numerics(Op::wide_add, 0, {{huge_, "0.1", ""}, {huge_, tiny_, ""}, {huge_, "1", "1" + std::string(35, '0')}});
  expect_numerics(Op::wide_multiply, 0, {{huge_, huge_, ""}, {huge_, "10", ""}, {tiny_, tiny_, ""}});
  expect_numerics(Op::wide_modulo, 0, {{huge_, tiny_, ""}});
  expect_numerics(Op::wide_limit_digits, 4, {{"-99.99", "-99.99"}, {"100.00", ""}});
  expect_cases(Op::wide_compare, 0,
               {{wide(huge_), wide(tiny_), 1}, {wide(tiny_), wide(huge_), -1}, {wide(tiny_), wide("-" + huge_), 1}});
}

// The answers are PostgreSQL's.
TEST_P(Numerics, DivideToPostgreSQLsScale) {
  expect_numerics(Op::wide_divide, 0,
                  {{"1", "3", "0.33333333333333333333"},
                   {"-2", "3", "-0.66666666666666666667"},
                   {"10", "4", "2.5000000000000000"},
                   {"7", "7", "1.00000000000000000000"},
                   {"0", "5", "0.00000000000000000000"},
                   {"100000", "3", "33333.333333333333"},
                   {"0.0001", "7", "0.000014285714285714285714"},
                   {"12345.678", "0.001", "12345678.000000000000"},
                   {"1000000000000000000000000", "7", "142857142857142857142857"},
                   {"1", "0.0", ""},
                   {huge_, "0.00001", ""}});
}

TEST_P(Numerics, RoundInEachDirection) {
  const Rows operands = {{wide("-2.5"), 0}, {wide("1.245"), 2}, {wide("1250"), -2}, {wide("1.5"), 3}, {wide("1"), 99}};
  const auto expect = [&](Rounding way, const char* first, const char* second, const char* third) {
    EXPECT_EQ(apply(Op::wide_round, static_cast<int>(way), operands),
              (Row{wide(first), wide(second), wide(third), wide("1.500"), kUnfit}));
  };
  expect(Rounding::kNearest, "-3", "1.25", "1300");
  expect(Rounding::kTowardZero, "-2", "1.24", "1200");
  expect(Rounding::kDown, "-3", "1.24", "1200");
  expect(Rounding::kUp, "-2", "1.25", "1300");
}

TEST_P(Numerics, ConvertToAndFromIntegers) {
  expect_cases(Op::wide_to_integer, 16, {{wide("-32768.49"), -32'768}, {wide("32767.5"), kUnfit}, {wide(tiny_), 0}});
  expect_cases(Op::wide_to_integer, 64, {{wide("9223372036854775807"), INT64_MAX}, {wide(huge_), kUnfit}});
  expect_cases(Op::decimal_to_wide, 2, {{-5, wide("-0.05")}, {INT64_MIN, wide("-92233720368547758.08")}});
}

TEST_P(Numerics, SplitIntoLimbsThatAddUp) {
  const Rows operands = rows_of(200, [&](Word) { return Row{wide(any_decimal(17))}; });
  const Row scales = apply(Op::wide_scale, 0, operands);
  const Row low = apply(Op::wide_low_limb, 0, operands);
  const Row high = apply(Op::wide_high_limb, 0, operands);
  for (size_t i = 0; i < operands.size(); ++i) {
    const Int128 mantissa = high[i].word * (Int128{1} << kLimbBits) + low[i].word;
    ASSERT_EQ(Value(image_of(cell_of({mantissa, static_cast<int>(scales[i].word)}))), operands[i][0]);
  }
}

TEST_P(Numerics, BecomeFloatsAsStrtodReadsThem) {
  // The first three lie halfway between two floats, or just beyond.
  std::vector<std::string> texts = {"9007199254740993", "9007199254740993.0000000000000001", "16777217.000000000001"};
  while (texts.size() < 1000) texts.push_back(any_decimal(16) + "1");
  expect_cases(Op::wide_to_float, 64, rows_of(1000, [&](Word i) {
                 return Row{wide(texts[i]), float_word(std::stod(texts[i]))};
               }));
  expect_cases(Op::wide_to_float, 32, rows_of(1000, [&](Word i) {
                 return Row{wide(texts[i]), float_word(std::stof(texts[i]))};
               }));
}

TEST_P(Numerics, ComeFromFloatsAsPrintfWritesThem) {
  for (const int digits : {6, 15}) {
    // In this range %g writes no exponent.
    expect_cases(Op::float_to_wide, digits, rows_of(1000, [&](Word i) {
                   const double value = std::ldexp(between(1 << 20, Word{1} << 24) | 1, static_cast<int>(-5 - i % 28));
                   char text[32];
                   std::snprintf(text, sizeof text, "%.*g", digits, -value);
                   return Row{float_word(-value), wide(text)};
                 }));
  }
  expect_cases(Op::float_to_wide, 6,
               {{float_word(1'234'565), wide("1234560")},
                {float_word(999'999.5), wide("1000000")},
                {float_word(1e-10), wide("0.0000000001")},
                {float_word(-0.0), wide("0")},
                {float_word(NAN), kUnfit},
                {float_word(1e300), kUnfit}});
}

}  // namespace
}  // namespace millrace::test
