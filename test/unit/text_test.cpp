// Operators on text, against references that work on whole characters.

#include "fixtures.h"

namespace millrace::test {
namespace {

using Characters = std::vector<std::string>;

Characters split(const std::string& text, bool utf8) {
  Characters characters;
  for (size_t at = 0; at < text.size(); at += characters.back().size()) {
    characters.push_back(text.substr(at, utf8 ? std::max(std::countl_one<uint8_t>(text[at]), 1) : 1));
  }
  return characters;
}

// The characters whose positions, counted from 1, lie in [from, to).
std::string joined(const Characters& characters, Word from, Word to) {
  std::string text;
  for (Word at = 1; at <= std::ssize(characters); ++at) text += at >= from && at < to ? characters[at - 1] : "";
  return text;
}

bool is_like(std::span<const std::string> text, std::span<const std::string> pattern) {
  if (pattern.empty()) return text.empty();
  if (pattern[0] == "%") {
    return is_like(text, pattern.subspan(1)) || (!text.empty() && is_like(text.subspan(1), pattern));
  }
  const size_t escape = pattern[0] == "\\" ? 1 : 0;
  return !text.empty() && (pattern[0] == "_" || text[0] == pattern[escape]) &&
         is_like(text.subspan(1), pattern.subspan(1 + escape));
}

class TextTest : public OperatorTest {
 protected:
  Row texts(const Characters& alphabet, size_t longest, size_t count) {
    Row values = {""};
    while (values.size() < count) values.emplace_back(any_text(alphabet, longest));
    return values;
  }
};

MILLRACE_SUITE(Texts, TextTest, each_device());

TEST_P(Texts, CompareAsUnsignedBytes) {
  const Row values = texts({"aaaaaaa", "a", "\xFF", std::string(1, '\0')}, 4, 50);
  const Rows operands = pairs(values, values);
  expect_answers(Op::bytes_compare, 0, operands,
                 [](const Row& row) { return std::clamp(row[0].bytes.compare(row[1].bytes), -1, 1); });
  expect_answers(Op::bytes_differ, 0, operands, [](const Row& row) { return row[0] != row[1]; });
  expect_answers(Op::starts_with, 0, operands, [](const Row& row) { return row[0].bytes.starts_with(row[1].bytes); });
  expect_cases(Op::trim_padding, 0, {{" a b  ", " a b"}, {"   ", ""}, {"a\t", "a\t"}});
}

TEST_P(Texts, AreCutBetweenCharacters) {
  const Row numbers = {INT32_MIN + 1, -9, -2, -1, 0, 1, 2, 3, 9, INT32_MAX};
  Rows operands = pairs(texts({"a", "é", "€", "𝄞"}, 6, 40), numbers);
  for (Row& row : operands) row.push_back(numbers[between(3, 9)]);
  for (const bool utf8 : {false, true}) {
    const auto expect = [&](Op op, Value (*oracle)(const Characters&, Word, Word)) {
      expect_answers(op, utf8 ? 1 : 0, operands,
                     [&](const Row& row) { return oracle(split(row[0].bytes, utf8), row[1].word, row[2].word); });
    };
    expect(Op::text_length, [](const Characters& text, Word, Word) -> Value { return std::ssize(text); });
    expect(Op::text_from, [](const Characters& text, Word from, Word) -> Value { return joined(text, from, 99); });
    expect(Op::text_from_for, [](const Characters& text, Word from, Word count) {
      return count < 0 ? Value(kUnfit) : joined(text, from, from + count);
    });
    expect(Op::text_left, [](const Characters& text, Word count, Word) -> Value {
      return joined(text, 1, 1 + count + (count < 0 ? std::ssize(text) : 0));
    });
    expect(Op::text_right, [](const Characters& text, Word count, Word) -> Value {
      return joined(text, 1 - count + (count < 0 ? 0 : std::ssize(text)), 99);
    });
  }
}

TEST_P(Texts, MatchPatterns) {
  const Rows operands = pairs(texts({"a", "a", "é", "è", "%", "\\"}, 6, 50),
                              texts({"a", "é", "%", "%", "%", "_", "\\%", "\\\\", "\\a"}, 5, 120));
  for (const bool utf8 : {false, true}) {
    expect_answers(Op::like, utf8 ? 1 : 0, operands,
                   [&](const Row& row) { return is_like(split(row[0].bytes, utf8), split(row[1].bytes, utf8)); });
  }
  expect_cases(Op::like, 1, {{"ab", "a\\", kUnfit}, {std::string(3000, 'a'), "%a%a%a%a%a%a%a%a%b", 0}});
}

// The planner's patterns are constants, which a device may treat in a way of their own.
TEST_P(Texts, MatchConstantPatterns) {
  const Row values = texts({"ab", "abab", "a", "b", "é"}, 12, 300);
  const Heap heap({kText}, singles(values));
  for (const char* pattern : {"%", "", "ab%", "%ab", "%bb%", "%ababababa%", "%aa%bb%", "a%é", "%é_", "%\\a_b%"}) {
    Plan plan(heap);
    plan.emit({plan.apply(Op::like, {plan.load(0, Form::kPayload), plan.constant(pattern)}, 1)});
    Row expected;
    for (const Value& value : values) expected.emplace_back(is_like(split(value.bytes, true), split(pattern, true)));
    ASSERT_EQ(column(heap, plan), expected) << pattern;
  }
}

TEST_P(Texts, SearchLists) {
  expect_cases(Op::among_texts, 0, {{"", 1}, {"b", 1}, {"a", 0}, {"aa", 1}, {"ab", 0}, {"é", 1}, {kNull, kNull}},
               {"", "b", "aa", "zz", "é"});
  expect_cases(Op::among_texts, 0, {{"a", 1}, {"b", kNull}}, {"a", kNull});
}

}  // namespace
}  // namespace millrace::test
