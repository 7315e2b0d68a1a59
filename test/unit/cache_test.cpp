// The column cache: what it takes, when it may serve it, and when it lets go.

#include <filesystem>

#include "fixtures.h"

namespace millrace::test {
namespace {

class CacheTest : public EngineTest {
 protected:
  void fill(const Heap& heap) { backend().scan(heap, select(heap, {0}), Route::kFill); }

  // The blocks that the cache offers to a scan, which this begins.
  Numbers offered(const Heap& heap, const Plan& plan) {
    backend().request.use_cache = true;
    Numbers blocks;
    for (const CachedRun run : backend().begin(heap, plan)) {
      for (uint32_t i = 0; i < run.count; ++i) blocks.push_back(run.first + i);
    }
    return blocks;
  }

  Numbers offered(const Heap& heap) { return offered(heap, select(heap, {0})); }

  // Its one column takes most of the cache.
  static Heap large_table(Word rows = 800) {
    return Heap({kText}, rows_of(rows, [](Word i) { return Row{std::to_string(i) + std::string(7000, 'x')}; }));
  }

  const Rows rows_ = rows_of(600, [](Word i) { return Row{i, -i}; });
  const Heap heap_{{kInt4, kInt4}, rows_};
  const Numbers all_ = {0, 1, 2};
};

MILLRACE_SUITE(Cache, CacheTest, each_device());

TEST_P(Cache, KeepsIntegersAtTheEdgeOfEachWidth) {
  for (const int bits : {3, 8, 13, 16, 31, 32, 62}) {
    for (Word range = (Word{1} << bits) - 4; range <= Word{1} << bits; ++range) {
      const Rows rows = singles({-100, kNull, range - 100, range - 101});
      const Heap heap({kInt8}, rows);
      ASSERT_EQ(backend().scan(heap, select(heap, {0}), Route::kCached).rows, rows);
    }
  }
}

// Only a GPU's cache has the widths between bytes, so this packs them by itself.
TEST(Packing, ReadsBackCodesOfEveryWidth) {
  for (uint32_t bits = 2; bits <= kernels::CachedColumn::kMostCodeBits; ++bits) {
    const uint64_t values = (uint64_t{1} << bits) - kernels::kSpecialEntries;
    std::vector<Word> words = {kNull, -7, kUnfit, static_cast<Word>(values - 1) - 7};
    while (words.size() < 70 + bits) words.push_back(static_cast<Word>(kernels::mix(bits, words.size()) % values) - 7);
    std::vector<uint8_t> codes(kernels::CachedColumn::bytes_for(words.size(), bits), 0xA5);
    const kernels::CachedColumn column{codes.data(), nullptr, -7, bits};
    const kernels::PackWords pass = kernels::PackWords::into(column, words.size(), words.data());
    for (uint32_t item = pass.count; item-- > 0;) pass(item, item + 1);
    column.with_reader([&](auto read) {
      for (uint32_t row = 0; row < words.size(); ++row)
        ASSERT_EQ(read(row), words[row]) << bits << " bits, row " << row;
    });
  }
}

TEST_P(Cache, KeepsTextsWithAndWithoutADictionary) {
  for (const Word distinct : {1, 190, 193, 256, 1000}) {
    const Rows rows = rows_of(1200, [&](Word i) {
      return Row{i == 5 ? Value(kNull) : i == 6 ? "" : std::to_string(i % distinct)};
    });
    const Heap heap({kText}, rows);
    ASSERT_EQ(backend().scan(heap, select(heap, {0}), Route::kCached).rows, rows) << distinct;
  }
}

TEST_P(Cache, StoresNarrowColumnsNarrowlyAndCountsItsHits) {
  const Heap heap({kInt8, kText}, rows_of(3000, [](Word i) {
                    return Row{1'000'000 + i % 100, std::string(20, i % 2 == 0 ? 'a' : 'b')};
                  }));
  backend().scan(heap, select(heap, {0, 1}), Route::kCached);
  const std::vector<CachedColumnInfo> columns = cached_columns();
  ASSERT_EQ(columns.size(), 3);
  for (const CachedColumnInfo& info : columns) {
    EXPECT_EQ(info.table, heap.id);
    EXPECT_EQ(info.blocks, heap.blocks());
    EXPECT_EQ(info.hits, heap.blocks());
    EXPECT_LT(info.bytes, 3 * 3000);
  }
}

TEST_P(Cache, ServesOnlyAtTheLsnOfTheFill) {
  fill(heap_);
  ASSERT_EQ(offered(heap_), all_);
  for (const uint64_t lsn : {99, 101, 100}) {
    backend().lsn = lsn;
    EXPECT_EQ(backend().chunk(Route::kCached, 0, 3).status, lsn == 100 ? Status::kOk : Status::kRevoked);
  }
  EXPECT_EQ(backend().outcome.rows.size(), 600);
}

TEST_P(Cache, NeverGoesBackToAnEarlierLsn) {
  Heap changed({kInt4, kInt4}, Rows(600, {7, 7}));
  changed.id = heap_.id;
  fill(heap_);
  backend().lsn = 200;
  fill(changed);
  backend().lsn = 100;
  fill(heap_);
  EXPECT_EQ(backend().chunk(Route::kCached, 0, 3).status, Status::kRevoked);
  backend().lsn = 200;
  ASSERT_EQ(offered(heap_), all_);
  backend().chunks(Route::kCached, 0, 3);
  EXPECT_EQ(backend().outcome.rows, Rows(600, {7}));
}

TEST_P(Cache, TakesNothingAtLsnZero) {
  backend().lsn = 0;
  fill(heap_);
  EXPECT_EQ(offered(heap_), Numbers{});
}

TEST_P(Cache, TakesNoPageThatIsRejectedOrFiltered) {
  Heap stale = heap_;
  stale.header(0).flags = 0;
  fill(stale);
  EXPECT_EQ(offered(stale), (Numbers{1, 2}));
  EXPECT_EQ(backend().chunk(Route::kCached, 0, 3).status, Status::kRevoked);

  evict(heap_.id);
  ASSERT_EQ(offered(heap_), Numbers{});
  ChunkRequest& chunk = backend().route(Route::kHost, 0, 3);
  chunk.may_fill = true;
  chunk.whole.add(0);
  chunk.whole.add(2);
  value_of(backend().run());
  EXPECT_EQ(backend().outcome.rows.size(), 600);
  EXPECT_EQ(offered(heap_), (Numbers{0, 2}));
}

TEST_P(Cache, OffersOnlyWhereItHasEveryColumnInItsForm) {
  fill(heap_);
  EXPECT_EQ(offered(heap_, select(heap_, {})), all_);
  EXPECT_EQ(offered(heap_, select(heap_, {0, 1})), Numbers{});
  EXPECT_EQ(backend().chunk(Route::kCached, 0, 3).status, Status::kRevoked);
  for (int change = 0; change < 3; ++change) {
    Plan plan(heap_);
    plan.emit({plan.load(0, change == 0 ? Form::kFloat4 : Form::kInteger, 0, change == 1 ? 42 : kNull)});
    if (change == 2) plan.program().columns[0].type = 26;
    EXPECT_EQ(offered(heap_, plan), Numbers{}) << change;
  }
  Heap elsewhere = heap_;
  ++elsewhere.id.database;
  EXPECT_EQ(offered(elsewhere), Numbers{});
}

TEST_P(Cache, SharesAChunkWithTheOtherRoutes) {
  fill(heap_);
  backend().begin(heap_, select(heap_, {0}));
  ChunkRequest& chunk = backend().route(Route::kMixed, 0, 3);
  chunk.direct.remove(2);
  chunk.cached.add(2);
  backend().send_read();
  value_of(backend().receive());
  value_of(backend().run());
  EXPECT_EQ(backend().outcome.rows, rows_of(600, [](Word i) { return Row{i}; }));
}

TEST_P(Cache, SkipsNoRangeInWhichARowCouldFail) {
  const auto handed_back = [&](const Rows& rows, bool divide) {
    const Heap heap({kInt8}, rows);
    Plan plan(heap);
    const Term value = plan.load(0);
    if (divide) plan.filter(plan.apply(Op::divide, {value, value}), Op::equal, 1);
    plan.filter(value, Op::greater, 100);
    plan.emit({value});
    const Outcome outcome = backend().scan(heap, plan, Route::kCached);
    EXPECT_EQ(outcome.rows, Rows{});
    EXPECT_EQ(outcome.scanned, rows.size());
    return outcome.handed_back;
  };
  EXPECT_EQ(handed_back(singles({1, 100}), false), Numbers{});
  EXPECT_EQ(handed_back(singles({1, kUnfit}), false), Numbers{1});
  EXPECT_EQ(handed_back(singles({1, 0}), true), Numbers{1});
}

TEST_P(Cache, SkipsNoRangeThatAFilterTouches) {
  const Heap heap({kInt4}, singles({10, 20}));
  const std::pair<Op, Word> filters[] = {{Op::less, 11},          {Op::less_equal, 10}, {Op::greater, 19},
                                         {Op::greater_equal, 20}, {Op::equal, 20},      {Op::not_equal, 10}};
  for (const auto& [comparison, bound] : filters) {
    Plan plan(heap);
    plan.filter(plan.load(0), comparison, bound);
    plan.emit({});
    EXPECT_EQ(backend().scan(heap, plan, Route::kCached).rows.size(), 1) << static_cast<int>(comparison);
  }
}

TEST_P(Cache, StopsRefillingWhatKeepsChanging) {
  backend().request.eager_fill = false;
  int fills = 0;
  for (backend().lsn = 1; backend().lsn <= 12; ++backend().lsn) {
    fill(heap_);
    fills += offered(heap_).empty() ? 0 : 1;
  }
  EXPECT_GT(fills, 1);
  EXPECT_LT(fills, 6);
}

TEST_P(Cache, KeepsAStablePartOfATableThatDoesNotFit) {
  const Heap heap = large_table(1400);
  fill(heap);
  const Numbers part = offered(heap);
  EXPECT_GT(part.size(), 700);
  EXPECT_LT(part.size(), 1400);
  fill(heap);
  EXPECT_EQ(offered(heap), part);
  EXPECT_LE(board().cache_used, LocalEngine::kCacheBytes);
}

TEST_P(Cache, GivesUpAnIdleTableForOneThatIsScannedTwice) {
  const Heap idle = large_table();
  const Heap busy = large_table();
  backend().request.eager_fill = false;
  fill(idle);
  backend().begin(heap_, select(heap_, {}));
  for (const bool fits : {false, true}) {
    fill(busy);
    const auto is_whole = [&](const CachedColumnInfo& info) {
      return info.table == busy.id && info.attribute == 0 && info.blocks == 800;
    };
    EXPECT_EQ(std::ranges::any_of(cached_columns(), is_whole), fits);
    backend().begin(heap_, select(heap_, {}));
  }
}

TEST_P(Cache, GivesUpNothingRecentForAModestFill) {
  const Heap recent = large_table();
  const Heap wished = large_table();
  fill(recent);
  backend().request.modest_fill = true;
  for (int i = 0; i < 3; ++i) fill(wished);
  EXPECT_EQ(offered(recent).size(), 800);
  EXPECT_LT(offered(wished).size(), 800);
}

TEST_P(Cache, ForgetsATableWhoseFileIsGone) {
  fill(heap_);
  ASSERT_GT(board().cache_used, 0);
  std::filesystem::remove(backend().request.path);
  EXPECT_TRUE(eventually([&] { return board().cache_used == 0; }));
}

}  // namespace
}  // namespace millrace::test
