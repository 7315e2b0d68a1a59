// The CPU device decodes a fill's columns as it reads their pages. The cache must get what it would from whole pages.

#include <hwy/targets.h>

#include "engine/device/simd_tuples.h"
#include "fixtures.h"

namespace millrace::test {
namespace {

class SheafTest : public EngineTest {
 protected:
  enum Kind : uint8_t { kSmall, kInteger, kBigint, kDecimal, kFewTexts, kTexts, kCells, kKinds };

  struct Field {
    Kind kind;
    uint8_t scale;
    int spread;  // from 0 to 2: how large its values get
  };

  std::string any_decimal(uint8_t scale, size_t whole_digits) {
    const std::vector<std::string> digits = {"0", "0", "0", "9", "1", "2"};
    return (below(3) == 0 ? "-0" : "0") + any_text(digits, whole_digits) + "." +
           (any_text(digits, scale) + std::string(scale, '0')).substr(0, scale);
  }

  Value any_value(Field field) {
    switch (field.kind) {
      case kSmall: return between(-9, 9);
      case kInteger: return field.spread == 0 ? between(-100, 100) : between(INT32_MIN, INT32_MAX);
      case kBigint: return field.spread < 2 && below(300) >= field.spread ? between(INT32_MIN, INT32_MAX) : any_word();
      case kDecimal: return numeric(any_decimal(field.scale + (below(200) == 0), 2 + 4 * field.spread));
      // These differ only between their first eight bytes and their last.
      case kFewTexts:
        return std::string(4 * field.spread, 'a') + any_text({"b", "c"}, 3) + std::string(4 * field.spread, 'd');
      case kTexts: return any_text({"a", std::string(1, '\0')}, below(100) == 0 ? 200 : 12);
      default: return image_of(between(0, 3)) + image_of(any_word());
    }
  }

  // With NULLs, short and damaged tuples, and lines that have none.
  Heap any_heap(const std::vector<Field>& fields) {
    std::vector<Attribute> layout;
    layout.reserve(fields.size());
    for (const Field field : fields)
      layout.push_back(std::array{kInt2, kInt4, kInt8, kText, kText, kText, kInterval}[field.kind]);
    Heap heap(layout, {}, GetParam().block_size);
    const Word odds = std::array{3, 50, 100'000}[below(3)];
    for (Word left = between(1, 900); left > 0; --left) {
      Row row;
      for (const Field field : fields) row.push_back(below(odds * 4) == 0 ? Value(kNull) : any_value(field));
      if (below(odds) == 0) row.resize(below(row.size()), kNull);
      std::string tuple = form_tuple(layout, row);
      if (below(odds) == 0) tuple[between(18, std::ssize(tuple) - 1)] = static_cast<char>(below(256));
      if (below(odds) == 0) tuple.resize(between(kernels::kLeastTupleBytes, std::ssize(tuple)));
      heap.add_tuple(tuple);
    }
    for (uint32_t block = 0; block < heap.blocks(); ++block) {
      const uint32_t lines = kernels::Page{heap.page(block), heap.block_size}.lines();
      for (uint32_t line = 0; block % 3 == 1 && line < lines; ++line) {
        if (block == 4 || below(4) == 0) heap.line(block, line) = line_bits(0, 0, LineState::kDead);
      }
    }
    return heap;
  }

  void try_one_table() {
    std::vector<Field> fields(between(1, 10));
    for (Field& field : fields) field = {Kind(below(kKinds)), uint8_t(below(7)), int(below(3))};
    const Heap heap = any_heap(fields);
    Plan plan(heap);
    std::vector<Term> terms(between(1, 4));
    for (Term& term : terms) {
      const uint16_t i = below(fields.size());
      const Kind kind = fields[i].kind;
      const Form form = kind < kDecimal    ? Form::kInteger
                        : kind == kDecimal ? Form::kDecimal
                        : kind == kCells   ? Form::kCell
                                           : Form::kPayload;
      term = plan.load(i, form, kind == kDecimal ? fields[i].scale : 0);
    }
    plan.emit(terms);
    reconnect();
    const Outcome expected = backend().scan(heap, plan, Route::kHost);
    for (const Route way : {Route::kFill, Route::kCached}) {
      reconnect();
      const Outcome outcome = backend().scan(heap, plan, way);
      ASSERT_TRUE(way == Route::kCached || has_decoded());
      ASSERT_EQ(outcome.rows, expected.rows);
      ASSERT_EQ(outcome.sources, expected.sources);
      ASSERT_EQ(outcome.handed_back, expected.handed_back);
    }
    evict(heap.id);
  }

  // Begins a scan, and reads its first chunk as one that may fill the cache.
  ChunkRequest& read_for_fill(const Heap& heap, const Plan& plan, Route way) {
    backend().request.use_cache = true;
    backend().begin(heap, plan);
    ChunkRequest& request = backend().route(way, 0, heap.blocks());
    request.may_fill = true;
    request.whole.add_range(0, heap.blocks());
    backend().send_read();
    value_of(backend().receive());
    backend().accept();
    return request;
  }

  Rows from_cache(const Heap& heap, const Plan& plan) {
    reconnect();
    backend().request.use_cache = true;
    for (const CachedRun run : backend().begin(heap, plan))
      backend().chunks(Route::kCached, run.first, run.first + run.count);
    return backend().outcome.rows;
  }

  bool has_decoded() { return backend().tray().result.decoded_blocks > 0; }

  const Rows rows_ = rows_of(3000, [](Word i) { return Row{i, i % 700 == 0 ? Value(kNull) : std::to_string(i % 9)}; });
};

MILLRACE_SUITE(Sheaves, SheafTest,
               (std::vector<Setting>{{DeviceKind::kCpu}, {DeviceKind::kCpu, Route::kDirect, 32768}}));

TEST_P(Sheaves, GiveWhatWholePagesDo) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (int round = 0; round < 25 && !HasFatalFailure(); ++round) try_one_table();
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_P(Sheaves, TakeInHostBlocksAndLeaveOutThoseNotAccepted) {
  for (int round = 0; round < 10; ++round) {
    const Heap heap({kInt4, kText}, rows_, GetParam().block_size);
    const Plan plan = select(heap, {0, 1});
    reconnect();
    ChunkRequest& request = read_for_fill(heap, plan, Route::kMixed);
    Rows expected;
    for (uint32_t block = 0; block < heap.blocks(); ++block) {
      if (block > 0 && below(4) == 0) request.direct.remove(block);
      if (!request.direct.has(block) && !request.host.has(block)) continue;
      expected.insert(expected.end(), rows_.begin() + heap.rows_before(block),
                      rows_.begin() + heap.rows_before(block + 1));
    }
    value_of(backend().run());
    EXPECT_TRUE(has_decoded());
    ASSERT_EQ(backend().outcome.rows, expected);
    ASSERT_EQ(from_cache(heap, plan), expected);
    evict(heap.id);
  }
}

TEST_P(Sheaves, HaveTheirBlocksReadAgainIfTheFillIsCalledOff) {
  const Heap heap({kInt4, kText}, rows_, GetParam().block_size);
  read_for_fill(heap, select(heap, {0, 1}), Route::kDirect).may_fill = false;
  EXPECT_EQ(backend().run().status, Status::kRevoked);
  value_of(backend().chunk(Route::kFill, 0, heap.blocks()));
  EXPECT_FALSE(has_decoded());
  EXPECT_EQ(backend().outcome.rows, rows_);
  evict(heap.id);
}

TEST_P(Sheaves, AreOfNoUseToAnotherProgram) {
  const Heap heap({kInt4, kText}, rows_, GetParam().block_size);
  read_for_fill(heap, select(heap, {0}), Route::kDirect);
  select(heap, {1, 0}).write_to(backend().control());
  backend().control().scan = backend().request;
  backend().require({Verb::kReload, 0, 0});
  EXPECT_EQ(backend().run().status, Status::kRevoked);
  EXPECT_TRUE(from_cache(heap, select(heap, {1})).empty());
}

TEST_P(Sheaves, AreNotMadeOfDearColumnsThatTheCacheHas) {
  for (const uint16_t cached : {0, 1}) {
    const Heap heap({kInt4, kText}, rows_, GetParam().block_size);
    backend().scan(heap, select(heap, {cached}), Route::kFill);
    EXPECT_EQ(backend().scan(heap, select(heap, {0, 1}), Route::kFill).rows, rows_);
    EXPECT_EQ(has_decoded(), cached == 0);
    EXPECT_EQ(from_cache(heap, select(heap, {0, 1})), rows_);
    evict(heap.id);
  }
}

TEST_P(Sheaves, AreNotMadeForACacheThatIsFull) {
  const auto large = [&] {
    return Heap({kText}, rows_of(800, [](Word i) { return Row{std::to_string(i) + std::string(7000, 'x')}; }),
                GetParam().block_size);
  };
  const Heap first = large(), second = large();
  for (const Heap* heap : {&first, &second}) backend().scan(*heap, select(*heap, {0}), Route::kFill);
  const Heap third = large();
  backend().begin(third, select(third, {0}));
  value_of(backend().chunk(Route::kFill, 0, Backend::kChunkBlocks));
  EXPECT_FALSE(has_decoded());
  for (const Heap* heap : {&first, &second, &third}) evict(heap->id);
}

TEST_P(Sheaves, GiveWayToWholePagesWhereTheRoomRunsOut) {
  const Word length = 2000;
  const Word count = (4 << 20) / GetParam().block_size * (GetParam().block_size / (length + 40));
  const Rows rows = rows_of(count, [&](Word i) {
    return Row{i, (std::to_string(i) + std::string(length, 'x')).substr(0, length)};
  });
  const Heap heap({kInt4, kText}, rows, GetParam().block_size);
  Plan plan(heap);
  plan.filter(plan.load(0), Op::less, 3);
  plan.emit({plan.load(0), plan.load(1, Form::kPayload)});
  read_for_fill(heap, plan, Route::kDirect);
  value_of(backend().run());
  EXPECT_FALSE(has_decoded());
  EXPECT_EQ(backend().outcome.rows, Rows(rows.begin(), rows.begin() + 3));
  EXPECT_EQ(from_cache(heap, plan), Rows(rows.begin(), rows.begin() + 3));
  evict(heap.id);
}

// The tests above would pass if the vector loops left every row to the others.
TEST(TupleVectors, DecodeOrdinaryRowsThemselves) {
  const std::vector<Attribute> layout = {kInt4, kText, kText, kInt8, kText};
  const std::vector<std::string> decimals = {"0.00", "-0.07", "12.00", "10000.00", "-12345.67", "21474835.99"};
  Heap heap(layout, rows_of(std::ssize(decimals), [&](Word i) {
              return Row{-i, "ab", std::string(i, 'c'), -i, numeric(decimals[i])};
            }));
  const kernels::Page page{heap.page(0), heap.block_size};
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::array<uint32_t, engine::simd::kStride> starts{}, sizes{}, attributes{}, cursors{}, marks{};
    for (uint32_t i = 0; i < page.lines(); ++i)
      std::tie(starts[i], sizes[i]) = std::pair(page.line(i).offset(), page.line(i).length());
    const engine::simd::Tuples tuples{page.data,    page.lines(),      starts.data(),
                                      sizes.data(), attributes.data(), cursors.data()};
    engine::simd::count_attributes(tuples);
    const auto decode = [&](uint16_t from, uint16_t to, Form form) {
      Column column{};
      column.form = form;
      column.scale = 2;
      std::vector<int32_t> values(engine::simd::kStride);
      EXPECT_TRUE(engine::simd::decode(tuples, column, kernels::find_shortcut(layout.data(), from, to), values.data(),
                                       marks.data()));
      values.resize(page.lines());
      return values;
    };
    EXPECT_EQ(decode(0, 0, Form::kInteger), (std::vector{0, -1, -2, -3, -4, -5}));
    EXPECT_EQ(decode(0, 3, Form::kInteger), (std::vector{0, -1, -2, -3, -4, -5}));
    EXPECT_EQ(decode(3, 4, Form::kDecimal), (std::vector{0, -7, 1200, 1'000'000, -1'234'567, 2'147'483'599}));
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace millrace::test
