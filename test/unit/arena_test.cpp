// Strings that a run makes: decompressed values, paths, and results that find no room. The SQL tests compare the
// operators' results with PostgreSQL's, and these give them what PostgreSQL would never store.

#include "fixtures.h"

namespace millrace::test {
namespace {

Value compressed(uint32_t method, uint32_t raw_size, const std::string& stream) {
  return varlena(image_of<uint32_t>((stream.size() + 8) << 2 | 2) + image_of(method << 30 | raw_size) + stream);
}

// {"k": value}
std::string document(const std::string& value) {
  return image_of<uint32_t>(1 << 29 | 1) + image_of(1U << 31 | 1) + image_of<uint32_t>(value.size()) + "k" + value;
}

MILLRACE_SUITE(Arenas, EngineTest, each_route());
MILLRACE_SUITE(Garbage, OperatorTest, each_device());

TEST_P(Arenas, DecompressesBothMethodsAndHandsBackWhatIsMalformed) {
  const std::string pglz = from_hex("0461620f0202");
  const std::string lz4 = from_hex("2f61620200011021");
  std::string twice;
  for (int i = 0; i < 11; ++i) twice += "ab";
  const Heap heap({kText}, {{compressed(0, 22, pglz)},
                            {compressed(1, 23, lz4)},
                            {compressed(0, 21, pglz)},
                            {compressed(0, 23, pglz)},
                            {compressed(1, 22, lz4)},
                            {compressed(2, 22, pglz)},
                            {compressed(0, 22, from_hex("0461620f0302"))},
                            {compressed(1, 23, from_hex("2f61620000011021"))},
                            {compressed(0, 1 << 20, pglz)}});
  EXPECT_EQ(column(heap, select(heap, {0})),
            (Row{twice, twice + "!", kUnfit, kUnfit, kUnfit, kUnfit, kUnfit, kUnfit, kUnfit}));
}

TEST_P(Arenas, GivesTheStoredFormOfEitherLength) {
  const std::string longest(126, 'a');
  const Heap heap({kText}, {{"ok"}, {longest}, {longest + "b"}, {""}, {kNull}});
  Plan plan(heap);
  plan.emit({plan.glimpse(0, Reading::kStored)});
  EXPECT_EQ(column(heap, plan),
            (Row{"\x07ok", "\xff" + longest, image_of<uint32_t>(131 << 2) + longest + "b", "\x03", kNull}));
}

TEST_P(Arenas, ReadsAPathAsAColumn) {
  const Heap heap({kText}, {{document("one")}, {kNull}, {document("")}, {"junk"}});
  for (const auto& [key, expected] :
       {std::pair("k", Row{"one", kNull, "", kUnfit}), {"other", Row{kNull, kNull, kNull, kUnfit}}}) {
    Plan plan(heap);
    plan.emit({plan.apply(Op::jsonb_text, {plan.load_path(0, {key})})});
    EXPECT_EQ(column(heap, plan), expected);
  }
}

TEST_P(Arenas, KeepsDictionariesOfEitherWidth) {
  for (const Word distinct : {1, 254, 255, 3000}) {
    const Rows rows =
        rows_of(9000, [&](Word i) { return Row{i % 101 == 0 ? Value(kNull) : std::to_string(i % distinct)}; });
    const Heap heap({kText}, rows);
    EXPECT_EQ(scan(heap, select(heap, {0})).rows, rows);
  }
}

TEST_P(Arenas, HandsBackTheRowsThatFindNoRoom) {
  const Heap heap({kInt4}, rows_of(2000, [](Word i) { return Row{i}; }));
  Plan plan(heap);
  Term text = plan.apply(Op::wide_to_text, {plan.apply(Op::decimal_to_wide, {plan.load(0)}, 0)});
  text = plan.apply(Op::concatenate, {text, plan.constant(std::string(30'000, 'x'))});
  const Term shorter = plan.apply(Op::text_left, {text, plan.constant(29'000)}, 0);
  plan.emit({plan.apply(Op::text_length, {plan.apply(Op::concatenate, {shorter, plan.constant("y")})}, 0)});
  const Row lengths = column(heap, plan);
  const auto unfit = std::ranges::count(lengths, Value(kUnfit));
  EXPECT_GT(unfit, 0);
  EXPECT_EQ(unfit + std::ranges::count(lengths, Value(29'001)), 2000);
}

TEST_P(Garbage, EndsAndStaysWithinItsOperands) {
  const std::vector<std::string> pieces = {
      std::string(1, '\0'), "\x01", "\x02", " ", "@", "P", "\x80", "\xff", "1", "-"};
  const Rows operands = rows_of(2000, [&](Word) { return Row{any_text(pieces, 40), any_text(pieces, 12)}; });
  for (const Op op : {Op::jsonb_exists, Op::jsonb_contains, Op::jsonb_differ, Op::array_overlap, Op::array_contains,
                      Op::inet_compare, Op::inet_relation, Op::text_position, Op::text_trim})
    EXPECT_EQ(apply(op, op == Op::text_trim ? 7 : 0, operands).size(), operands.size());

  const Rows texts = rows_of(2000, [&](Word) { return Row{any_text(pieces, 40)}; });
  Row table;
  for (int i = 0; i < 400; ++i) table.emplace_back(i == 0 ? 3 : below(0x7F) * 0x0001'0001'0001'0001);
  for (const Op op : {Op::regex_match, Op::map_case, Op::text_to_timestamp})
    EXPECT_EQ(apply(op, 1, texts, table).size(), texts.size());
}

}  // namespace
}  // namespace millrace::test
