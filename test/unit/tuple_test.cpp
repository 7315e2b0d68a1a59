// From tuples to values, out of pages and out of the cache.

#include "fixtures.h"
#include "kernels/shortcut.h"

namespace millrace::test {
namespace {

class TupleTest : public EngineTest {
 protected:
  Row load(const Heap& heap, uint16_t attribute, Form form, uint8_t scale = 0, const Value& missing = kNull) {
    Plan plan(heap);
    plan.emit({plan.load(attribute, form, scale, missing)});
    return column(heap, plan);
  }

  Value any_value(Attribute attribute) {
    if (attribute.length < 0) return any_text({"a", std::string(1, '\0'), "\x01"}, below(4) == 0 ? 200 : 9);
    if (attribute.length > 8) return image_of(any_word()) + image_of(any_word());
    return any_word() >> (64 - 8 * attribute.length);
  }

  std::string any_digits(size_t longest) { return any_text({"0", "0", "9", "1", "5"}, longest); }
};

MILLRACE_SUITE(Tuples, TupleTest, each_route());

TEST_P(Tuples, ExtendsTheSignOfIntegers) {
  const Rows rows = {
      {INT8_MIN, INT16_MIN, INT32_MIN, INT64_MIN}, {INT8_MAX, INT16_MAX, INT32_MAX, INT64_MAX}, Row(4, -1)};
  const Heap heap({kChar, kInt2, kInt4, kInt8}, rows);
  EXPECT_EQ(scan(heap, select(heap, {0, 1, 2, 3})).rows, rows);
}

// The attributes that are passed over stand for dropped columns too.
TEST_P(Tuples, FindsAnyAttributesInAnyLayout) {
  const Attribute types[] = {kChar, kInt2, kInt4, kInt8, kInterval, kUuid, kText, {-1, 8}};
  for (int round = 0; round < 40; ++round) {
    std::vector<Attribute> layout(between(1, 24));
    for (Attribute& attribute : layout) attribute = types[below(round % 2 == 0 ? 6 : 8)];
    std::vector<uint16_t> wanted(between(1, 6));
    for (uint16_t& attribute : wanted) attribute = below(layout.size());

    const Rows rows = rows_of(60, [&](Word i) {
      Row row(i % 5 == 4 ? below(layout.size()) : layout.size(), kNull);
      for (size_t at = 0; at < row.size(); ++at) {
        if (i % 3 != 0 || below(3) != 0) row[at] = any_value(layout[at]);
      }
      return row;
    });
    const Rows expected = rows_of(60, [&](Word i) {
      Row row;
      for (const uint16_t attribute : wanted) row.push_back(attribute < rows[i].size() ? rows[i][attribute] : kNull);
      return row;
    });
    const Heap heap(layout, rows);
    ASSERT_EQ(scan(heap, select(heap, wanted)).rows, expected) << "round " << round;
  }
}

TEST(Shortcuts, LeadThroughATupleWithoutNulls) {
  const std::vector<Attribute> layout = {kInt2, kInt8, kText, kText, kChar, kInt4, kText};
  Heap heap(layout, {{1, 2, "three", "four", 5, 6, "seven"}, {1, kNull, "three", "four", 5, 6, "seven"}});
  const kernels::Page page{heap.page(0), heap.block_size};
  const auto follow = [&](uint32_t line, uint16_t from, uint16_t to, kernels::Cursor& cursor) {
    return kernels::find_shortcut(layout.data(), from, to).follow(bytes_of(page.tuple(page.line(line))), cursor);
  };
  kernels::Cursor cursor = 0;
  EXPECT_EQ(follow(1, 0, 0, cursor), 0);
  EXPECT_EQ(follow(0, 3, 5, cursor), 0);
  EXPECT_EQ(size_of(follow(0, 0, 3, cursor)), 1 + 4);
  const Bytes sixth = bytes_of(follow(0, 3, 5, cursor));
  ASSERT_EQ(sixth.size, 4);
  EXPECT_EQ(sixth.data[0], 6);
  EXPECT_EQ(size_of(follow(0, 5, 6, cursor)), 1 + 5);
}

TEST_P(Tuples, ReachesTheLastOfTheMostAttributes) {
  Row full(kMaxAttributes, 7);
  full.back() = 9;
  Row sparse(kMaxAttributes, kNull);
  sparse[800] = 1;
  sparse.back() = 2;
  const Heap heap(std::vector(kMaxAttributes, kInt4), {full, sparse});
  EXPECT_EQ(scan(heap, select(heap, {1599, 800, 0})).rows, (Rows{{9, 7, 7}, {2, 1, kNull}}));
}

TEST_P(Tuples, GivesAShortTupleTheMissingValue) {
  const Heap heap({kInt4, kText, kInt4}, {{}, {1}, {1, kNull}, {1, "own", kNull}, {kNull, kNull, 5}});
  EXPECT_EQ(load(heap, 1, Form::kPayload, 0, "default"), (Row{"default", "default", kNull, "own", kNull}));
  EXPECT_EQ(load(heap, 2, Form::kInteger, 0, 42), (Row{42, 42, 42, kNull, 5}));
  EXPECT_EQ(load(heap, 2, Form::kInteger, 0, kUnfit), (Row{kUnfit, kUnfit, kUnfit, kNull, 5}));
}

// A four-byte header that starts with a zero byte looks like padding.
TEST_P(Tuples, TellsPaddingFromHeaders) {
  Rows rows;
  for (const size_t before : {0, 1, 2, 3}) {
    for (const size_t size : {0, 125, 126, 127, 188, 252})
      rows.push_back({std::string(before, 'a'), std::string(size, 'b'), 7});
  }
  const Heap heap({kText, kText, kInt8}, rows);
  EXPECT_EQ(scan(heap, select(heap, {0, 1, 2})).rows, rows);
}

TEST_P(Tuples, HandsBackToastOnlyWhereItsContentIsNeeded) {
  const std::string external = "\x01\x12" + std::string(16, 'p');
  const std::string compressed = image_of<uint32_t>(13 << 2 | 2) + std::string(9, 'z');
  const Heap heap({kChar, kText, kInt4},
                  {{0, varlena(external), 1}, {0, varlena(compressed), 2}, {0, "ok", 3}, {0, kNull, 4}});
  EXPECT_EQ(load(heap, 1, Form::kPayload), (Row{kUnfit, kUnfit, "ok", kNull}));
  Plan presence(heap);
  presence.emit({presence.glimpse(1, Reading::kPresence)});
  EXPECT_EQ(column(heap, presence), (Row{1, 1, 1, kNull}));
  EXPECT_EQ(load(heap, 1, Form::kVerbatim), (Row{external, compressed, "\x07ok", kNull}));
  EXPECT_EQ(load(heap, 2, Form::kInteger), (Row{1, 2, 3, 4}));
}

TEST_P(Tuples, HandsBackAValueThatLooksLikeAReservedWord) {
  const Heap heap({kInt8}, singles({kNull - 1, image_of(kNull), kUnfit, kNull + 255, kNull + 256}));
  EXPECT_EQ(load(heap, 0, Form::kInteger), (Row{kNull - 1, kUnfit, kUnfit, kUnfit, kNull + 256}));
}

TEST_P(Tuples, DecodesNumericsOfAKnownScale) {
  for (const uint8_t scale : {0, 1, 2, 3, 4, 5, 11}) {
    Row stored;
    Row expected;
    for (int i = 0; i < 200; ++i) {
      const std::string sign = below(2) == 0 ? "-" : "";
      const std::string whole = sign + "0" + any_digits(18 - scale);
      const std::string fraction = (any_digits(scale) + std::string(scale, '0')).substr(0, scale);
      stored.push_back(numeric(std::string(whole).append(".").append(fraction)));
      expected.emplace_back(std::stol(whole + fraction));
    }
    EXPECT_EQ(load(Heap({kText}, singles(stored)), 0, Form::kDecimal, scale), expected);
  }
}

TEST_P(Tuples, DecodesNumericsOfAnyScale) {
  std::vector<std::string> texts = {"0", "0.000", "0." + std::string(70, '0') + "1", "-" + std::string(35, '9')};
  for (int i = 0; i < 300; ++i) texts.push_back((i % 2 == 0 ? "-1" : "0") + any_digits(17) + "." + any_digits(17));
  Row stored;
  Row expected;
  for (const std::string& text : texts) {
    stored.push_back(numeric(text));
    expected.push_back(wide(text));
  }
  EXPECT_EQ(load(Heap({kText}, singles(stored)), 0, Form::kWide), expected);
}

TEST_P(Tuples, HandsBackNumericsThatItCannotHold) {
  const Heap heap({kText}, singles({from_hex("00c0"), from_hex("00d0"), from_hex("00f0"), "", "x", from_hex("0200"),
                                    numeric(std::string(37, '9') + ".00"), numeric("1" + std::string(300, '0') + ".00"),
                                    numeric("0." + std::string(80, '0') + "1")}));
  EXPECT_EQ(load(heap, 0, Form::kWide), Row(9, kUnfit));
  EXPECT_EQ(load(heap, 0, Form::kDecimal, 2), Row(9, kUnfit));
  const Heap edges({kText}, singles({numeric("1.5"), numeric("1.500"), numeric("92233720368547758.08")}));
  EXPECT_EQ(load(edges, 0, Form::kDecimal, 2), Row(3, kUnfit));
}

TEST_P(Tuples, HandsBackCorruptTuples) {
  Heap heap({kText, kInt8});
  const std::string sound = form_tuple(heap.attributes, {std::string(200, 'a'), 7});
  const auto with = [&](size_t at, const std::string& bytes) {
    return std::string(sound).replace(at, bytes.size(), bytes);
  };
  const std::vector<std::string> corrupt = {
      with(22, "\xF8"),                                            // the data starts past the end
      with(22, "\x10"),                                            // or inside the header
      with(22, "\x19"),                                            // or out of alignment
      with(18, image_of<uint16_t>(1600) + image_of<uint16_t>(1)),  // the NULL bitmap overlaps the data
      with(24, image_of<uint32_t>(0xFFFF'FFFC)),                   // a varlena longer than the tuple
      with(24, image_of<uint32_t>(3 << 2)),                        // or shorter than its header
      with(24, "\x01\x01"),                                        // a TOAST pointer into some process's memory
      sound.substr(0, sound.size() - 1),
      sound.substr(0, 26),
      sound.substr(0, 24)};
  for (const std::string& tuple : corrupt) {
    heap.add_page();  // so that nothing but the end of the page follows it
    heap.add_tuple(tuple);
    heap.add_tuple(sound);
  }
  const Row values = load(heap, 1, Form::kInteger);
  for (size_t i = 0; i < values.size(); ++i) EXPECT_EQ(values[i], i % 2 == 0 ? kUnfit : 7) << "case " << i / 2;
}

// Hint bits, freezing and row locks change these bytes while a page is being read.
TEST_P(Tuples, IgnoresWhatMayChangeInPlace) {
  Heap heap({kInt4, kText});
  std::string tuple = form_tuple(heap.attributes, {5, "five"});
  tuple.replace(0, 22, std::string(18, '\xFF') + image_of<uint16_t>(0xF800 | 2) + image_of<uint16_t>(0xFFFE));
  heap.add_tuple(tuple);
  EXPECT_EQ(scan(heap, select(heap, {0, 1})).rows, (Rows{{5, "five"}}));
}

// A text that is read from outside its tuple would hold some of the filler.
TEST_P(Tuples, ReadsNothingBesideADamagedTuple) {
  Heap heap({kInt2, kText, kInt8, kText});
  for (uint32_t i = 0; i < 1000; ++i) {
    std::string tuple = form_tuple(heap.attributes, {1, any_text({"a"}, 140), i % 2 == 0 ? kNull : 2, "b"});
    tuple[between(18, 30)] = static_cast<char>(below(255));
    tuple.resize(below(2) == 0 ? tuple.size() : between(kernels::kLeastTupleBytes, std::ssize(tuple)));
    heap.add_tuple(tuple);
    heap.add_tuple(std::string(24, '\xFF'));
  }
  const Outcome outcome = scan(heap, select(heap, {1, 3}));
  EXPECT_EQ(outcome.rows.size() + outcome.handed_back.size(), 2000);
  EXPECT_GT(outcome.rows.size(), 100);
  for (const Row& row : outcome.rows) ASSERT_EQ((row[0].bytes + row[1].bytes).find('\xFF'), std::string::npos);
}

}  // namespace
}  // namespace millrace::test
