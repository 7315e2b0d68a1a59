// Patches: a range that follows its table's changes, and the scans that began before them.

#include <map>

#include "fixtures.h"

namespace millrace::test {
namespace {

class PatchTest : public EngineTest {
 protected:
  // By place. No row erases what is there.
  using Changes = std::map<uint32_t, std::optional<Row>>;

  void TearDown() override {
    keeper_.reset();
    EngineTest::TearDown();
  }

  static Row row_of(Word number) { return {number, std::to_string(number % 5)}; }

  void fill(const Heap& heap, const Plan& plan, FillTerms terms = {{1, 1, 1}, 0, 1, 0}) {
    backend().request.use_cache = true;
    backend().begin(heap, plan);
    ChunkRequest& chunk = backend().route(Route::kHost, 0, heap.blocks());
    chunk.may_fill = true;
    chunk.whole.add_range(0, chunk.count);
    chunk.terms = terms;
    value_of(backend().run());
  }

  RangeNote note() {
    keeper_.emplace(local());
    keeper_->control().scan.table = heap_.id;
    RangeNote found{};
    if (keeper_->require({Verb::kListRanges, 0, 0}) > 0) std::memcpy(&found, keeper_->control().data, sizeof found);
    return found;
  }

  Reply patch(const Changes& changes, const RangeNote& range) {
    std::string message =
        image_of(RangePatch{range.serial, range.lineage, 0, range.lineage.version + 1, changes.size()});
    for (const auto& [place, row] : changes) {
      const Heap one({kInt4, kText}, row ? Rows{*row} : Rows{row_of(0)});
      const kernels::Page page{one.bytes.data(), one.block_size};
      const Bytes tuple = bytes_of(page.tuple(page.line(0)));
      message += image_of(PatchedRow{place, row ? tuple.size : 0});
      if (row) message.append(reinterpret_cast<const char*>(tuple.data), round_up(tuple.size, 8));
    }
    std::ranges::copy(message, keeper_->control().data);
    return keeper_->ask({Verb::kPatch, 0, 1});
  }

  // Of the scan that has begun, at another LSN than the fill's, by place.
  std::map<uint32_t, Row> served(std::vector<Shape> shapes = {Shape::kWord, Shape::kBytes}) {
    ChunkRequest& chunk = backend().route(Route::kCached, 0, heap_.blocks());
    chunk.lsn = 0;
    chunk.follows = true;
    value_of(backend().ask({Verb::kRun, 0, 0}));
    const Tray& tray = backend().tray(0);
    std::map<uint32_t, Row> rows;
    for (size_t at = 0; at < tray.result.rows * (shapes.size() + 1); at += shapes.size() + 1)
      rows[reinterpret_cast<const Word*>(tray.rows)[at]] = read_row(tray.rows, at + 1, shapes);
    EXPECT_EQ(tray.result.rows, rows.size());
    EXPECT_EQ(tray.result.scanned, rows.size());
    return rows;
  }

  static void erase_line(Heap& heap, uint32_t block, uint32_t line) {
    std::memset(heap.page(block) + sizeof(kernels::PageHeader) + line * sizeof(kernels::LinePointer), 0,
                sizeof(kernels::LinePointer));
  }

  Heap heap_{{kInt4, kText}, rows_of(1500, row_of)};
  std::optional<Backend> keeper_;
};

MILLRACE_SUITE(Patch, PatchTest, each_device());

TEST_P(Patch, AgreesWithAModel) {
  for (int i = 0; i < 40; ++i) erase_line(heap_, below(heap_.blocks()), below(100));
  const Plan plan = select(heap_, {0, 1});
  fill(heap_, plan);
  backend().begin(heap_, plan);
  std::map<uint32_t, Row> model = served();
  ASSERT_GT(model.size(), 1450);
  for (int round = 0; round < 30; ++round) {
    Changes changes;
    for (uint32_t count = below(90); count > 0; --count) {
      const uint32_t place = below(heap_.blocks()) * positions_per_block(heap_.block_size) + below(240);
      changes[place] = below(3) == 0 ? std::nullopt : std::optional(row_of(-below(9999)));
    }
    value_of(patch(changes, note()));
    ASSERT_EQ(served(), model) << "a scan keeps what it began with";
    for (const auto& [place, row] : changes) row ? void(model[place] = *row) : void(model.erase(place));
    backend().begin(heap_, plan);
    ASSERT_EQ(served(), model) << round;
  }
  EXPECT_LT(note().room, 0);
  backend().begin(heap_, select(heap_, {}));
  evict(heap_.id);
  EXPECT_EQ(board().cache_used, 0);
}

TEST_P(Patch, TakesALaterColumnForTheRowsThatItHas) {
  fill(heap_, select(heap_, {0}));
  value_of(patch({{0, row_of(77)}, {1, std::nullopt}}, note()));
  erase_line(heap_, 0, 0);
  erase_line(heap_, 0, 1);
  fill(heap_, select(heap_, {1}), {{1, 5, 5}, 0, 1, 0});
  EXPECT_EQ(note().lineage, (Lineage{1, 2, 1}));
  backend().begin(heap_, select(heap_, {0, 1}));
  const std::map<uint32_t, Row> rows = served();
  EXPECT_EQ(rows.size(), 1499);
  for (const auto& [place, row] : rows)
    ASSERT_TRUE(row == row_of(77) || std::ranges::count(rows_of(1500, row_of), row) == 1);
}

TEST_P(Patch, MissesARangeThatHasBeenReplaced) {
  const Plan plan = select(heap_, {0, 1});
  fill(heap_, plan);
  const RangeNote old = note();
  fill(heap_, plan, {{1, 1, 1}, 0, 1, 1});
  value_of(patch({{0, std::nullopt}}, old));
  backend().begin(heap_, plan);
  EXPECT_EQ(served().size(), 1500);
  EXPECT_EQ(note().lineage.version, 1);
}

TEST_P(Patch, RefusesAPlaceOutsideItsRange) {
  fill(heap_, select(heap_, {0}));
  EXPECT_EQ(patch({{1 << 20, row_of(1)}}, note()).status, Status::kFailed);
}

}  // namespace
}  // namespace millrace::test
