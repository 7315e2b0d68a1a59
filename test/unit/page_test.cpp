// Step 8 of the protocol: which pages from storage the kernel lets through.

#include "fixtures.h"

namespace millrace::test {
namespace {

// Written by PostgreSQL 15 with checksums, as block 0:
//
//   CREATE TABLE t (a int2, gone int8, b text, c numeric(10,2), d float4, e interval, f numeric);
//   INSERT INTO t VALUES (-7, 1, 'mill', 1234.5, 1.5, '1 mon 2 days 3 us', -0.000012300),
//     (NULL, 2, repeat('race', 1000), NULL, NULL, NULL, 'NaN'), (3, 3, 'dead', 3, 3, '3 s', 3);
//   DELETE FROM t WHERE a = 3;
//   ALTER TABLE t DROP COLUMN gone, ADD COLUMN g int4 DEFAULT 42;
//   INSERT INTO t VALUES (32767, '', -0.01, '-inf', '-1 day', 1e30, 5);
//   VACUUM t;
Heap page_from_postgresql() {
  const std::string head = from_hex("00000000e09c77011e2805002800081f0020042000000000b09f9a00509fbe0000000000089f8800");
  const std::string tail = from_hex(
      "d802000000000000000000000000000004000800030918fdff7f030b7fa16400000080ff000000000000000000000000ffffffff00000000"
      "0b078064000000000500000000000000d5020000d6020000"
      "d802000000000000000000000000000004000800030918fdff7f030b7fa16400000080ff000000000000000000000000ffffffff00000000"
      "0b078064000000000500000000000000d502000000000000000000000000000002000700030918460200000000000000f2000000a00f0000"
      "f0726163650f04ff0f04ff0f04ff0f04ffff0f04ff0f04ff0f04ff0f04ff0f04ff0f04ff0f04ff0f04ff070f04ff0f04ff0f049c0700c000"
      "d50200000000000000000000000000000100070002091800f9ff00000000000001000000000000000b6d696c6c0f0081d20488130000c03f"
      "030000000000000002000000010000000bfea4ce04000000");
  // Four empty rows give its four line pointers their numbers.
  Heap heap({kInt2, kInt8, kText, kText, kInt4, kInterval, kText, kInt4}, Rows(4));
  const std::string page = head + std::string(kBlockSize - head.size() - tail.size(), '\0') + tail;
  heap.bytes.assign(page.begin(), page.end());
  return heap;
}

class PageTest : public EngineTest {
 protected:
  // Damages the middle page of three. Its neighbours must come through either way.
  bool rejects(const std::function<void(Heap&)>& damage) {
    Heap heap({kInt8}, rows_of(600, [](Word i) { return Row{i}; }));
    heap.set_checksums();
    damage(heap);
    const Outcome outcome = scan(heap, select(heap, {0}));
    if (outcome.rejected_blocks.empty()) return false;
    EXPECT_EQ(outcome.rejected_blocks, Numbers{1});
    EXPECT_EQ(outcome.rows.size(), 600 - (heap.rows_before(2) - heap.rows_before(1)));
    EXPECT_EQ(outcome.scanned, outcome.rows.size());
    EXPECT_EQ(outcome.handed_back, Numbers{});
    return true;
  }
};

MILLRACE_SUITE(PageCheck, PageTest, each_device());

TEST_P(PageCheck, DecodesAPageThatPostgreSQLWrote) {
  const Heap heap = page_from_postgresql();
  Plan plan(heap);
  plan.emit({plan.load(0), plan.load(2, Form::kPayload), plan.load(3, Form::kDecimal, 2), plan.load(4, Form::kFloat4),
             plan.load(5, Form::kCell), plan.load(6, Form::kWide), plan.load(7, Form::kInteger, 0, 42)});
  backend().request.checksums = true;
  const Outcome outcome = scan(heap, plan);
  const Rows expected = {
      {-7, "mill", 123'450, float_word(1.5), interval(3, 2, 1), wide("-0.000012300"), 42},
      {32'767, "", -1, float_word(-HUGE_VAL), interval(0, -1, 0), wide("1000000000000000000000000000000"), 5}};
  EXPECT_EQ(outcome.rows, expected);
  EXPECT_EQ(outcome.sources, (Numbers{0, 3}));
  EXPECT_EQ(outcome.handed_back, Numbers{1});
  EXPECT_EQ(outcome.scanned, 3);
}

// The other tests are worth only as much as their pages are like PostgreSQL's.
TEST(TestPages, AreLaidOutAsPostgreSQLs) {
  Heap heap = page_from_postgresql();
  const std::string ours = form_tuple(
      heap.attributes, {-7, 1, "mill", numeric("1234.50"), image_of(1.5F), interval(3, 2, 1), numeric("-0.000012300")});
  EXPECT_EQ(heap.line(0, 0), line_bits(8112, ours.size()));
  EXPECT_EQ(ours.substr(22), std::string(heap.page(0) + 8112 + 22, heap.page(0) + 8112 + ours.size()));
  heap.header(0).checksum = 0;
  heap.set_checksums();
  EXPECT_EQ(heap.header(0).checksum, 0x281E);
}

TEST_P(PageCheck, RequiresTheAllVisibleFlag) {
  EXPECT_FALSE(rejects([](Heap& heap) { heap.header(1).flags = 0x7; }));
  EXPECT_TRUE(rejects([](Heap& heap) { heap.header(1).flags = 0x3; }));
}

TEST_P(PageCheck, RejectsAnInsaneHeader) {
  EXPECT_TRUE(rejects([](Heap& heap) { heap.header(1).flags |= 0x8; }));
  EXPECT_TRUE(rejects([](Heap& heap) { heap.header(1).lower = 20; }));
  EXPECT_TRUE(rejects([](Heap& heap) { heap.header(1).lower = heap.header(1).upper + 4; }));
  EXPECT_TRUE(rejects([](Heap& heap) { heap.header(1).upper = kBlockSize + 8; }));
  EXPECT_TRUE(rejects([](Heap& heap) { heap.header(1).special -= 16; }));
  EXPECT_TRUE(rejects([](Heap& heap) { heap.header(1).size_and_version = kBlockSize | 3; }));
  EXPECT_TRUE(rejects([](Heap& heap) { heap.header(1).size_and_version = 4096 | 4; }));
  EXPECT_TRUE(rejects([](Heap& heap) { std::memset(heap.page(1), 0, kBlockSize); }));
  EXPECT_TRUE(rejects([](Heap& heap) { std::memset(heap.page(1), 0xFF, kBlockSize); }));
}

TEST_P(PageCheck, RejectsMoreLinePointersThanAHeapPageCanHave) {
  EXPECT_TRUE(rejects([](Heap& heap) {
    std::memset(&heap.line(1, 0), 0, kBlockSize - sizeof(kernels::PageHeader));
    heap.header(1).lower = heap.header(1).upper = kBlockSize;
  }));
}

TEST_P(PageCheck, RejectsAnyLinePointerOutOfBounds) {
  for (const uint32_t index : {0, 31, 32, 225}) {
    for (const uint32_t bits : {line_bits(kBlockSize - 24, 25), line_bits(32'760, 32'767), line_bits(8, 32),
                                line_bits(8004, 32), line_bits(8000, 23), line_bits(8000, 0)}) {
      EXPECT_TRUE(rejects([&](Heap& heap) { heap.line(1, index) = bits; })) << index << ' ' << bits;
    }
  }
}

TEST_P(PageCheck, SkipsLinePointersThatAreNotNormal) {
  Heap heap({kInt8}, singles({0, 1, 2, 3, 4}));
  heap.line(0, 0) = line_bits(3, 0, LineState::kRedirect);
  heap.line(0, 1) = line_bits(32'767, 32'767, LineState::kDead);
  heap.line(0, 4) = line_bits(0, 0, LineState::kUnused);
  heap.add_page();
  for (const Route route : {Route::kDirect, Route::kHost, Route::kCached}) {
    const Outcome outcome = backend().scan(heap, select(heap, {0}), route);
    EXPECT_EQ(outcome.rows, singles({2, 3}));
    EXPECT_EQ(outcome.sources, (Numbers{2, 3}));
    EXPECT_EQ(outcome.rejected_blocks, Numbers{});
  }
}

TEST_P(PageCheck, FindsAFlippedBitOnlyWithChecksums) {
  EXPECT_FALSE(rejects([](Heap& heap) { heap.page(1)[kBlockSize - 1] ^= 1; }));
  backend().request.checksums = true;
  EXPECT_FALSE(rejects([](Heap&) {}));
  // The LSN, the checksum itself, and a byte of each of the 32 sums.
  Numbers offsets = {0, 8, 9, kBlockSize - 1};
  for (uint32_t lane = 0; lane < 32; ++lane) offsets.push_back(1024 + lane * 132);
  for (const uint32_t at : offsets) EXPECT_TRUE(rejects([&](Heap& heap) { heap.page(1)[at] ^= 0x10; })) << at;
}

TEST_P(PageCheck, RejectsAPageInAnothersPlace) {
  backend().request.checksums = true;
  EXPECT_TRUE(rejects([](Heap& heap) { std::memcpy(heap.page(1), heap.page(0), kBlockSize); }));
}

// The buffer still holds the sound pages of the first scan when the second finds the file cut off.
TEST_P(PageCheck, RejectsWhatLiesPastTheEndOfTheFile) {
  const Heap heap({kInt8}, rows_of(900, [](Word i) { return Row{i}; }));
  ASSERT_EQ(scan(heap, select(heap, {0})).rows.size(), 900);
  ASSERT_EQ(truncate(backend().request.path, 3 * kBlockSize - 1), 0);
  backend().chunks(Route::kDirect, 0, 4);
  EXPECT_EQ(backend().outcome.rejected_blocks.size(), 2);
  EXPECT_EQ(backend().outcome.rows.size(), heap.rows_before(2));
}

TEST_P(PageCheck, HandsBackABadLinePointerOfAHostPage) {
  Heap heap({kInt8}, singles({0, 1, 2}));
  heap.header(0).flags = 0;
  heap.line(0, 1) = line_bits(32'760, 32'767);
  const Outcome outcome = backend().scan(heap, select(heap, {0}), Route::kHost);
  EXPECT_EQ(outcome.rows, singles({0, 2}));
  EXPECT_EQ(outcome.handed_back, Numbers{1});
}

MILLRACE_SUITE(BlockSize, EngineTest, each_block_size());

TEST_P(BlockSize, FitsTheSmallestRowsAndTheLargest) {
  const uint32_t size = GetParam().block_size;
  Rows rows(3000, Row{kNull});
  rows.push_back({std::string(size - 100, 'x')});
  Heap heap({kText}, rows, size);
  heap.set_checksums();
  backend().request.checksums = true;
  EXPECT_EQ(scan(heap, select(heap, {0})).rows, rows);
}

}  // namespace
}  // namespace millrace::test
