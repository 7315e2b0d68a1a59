// The CPU device drops rows as it reads their pages. That must change nothing of what a run gives.

#include "fixtures.h"

namespace millrace::test {
namespace {

class WinnowTest : public EngineTest {
 protected:
  static constexpr Word kBound = 100;

  // Stretches of rows that mostly fail the filter, or mostly pass it.
  Rows any_rows() {
    Rows rows;
    for (int stretch = 0; stretch < 3; ++stretch) {
      const Word most = stretch == 0 || below(3) > 0 ? 40 * kBound : 2 * kBound;
      for (Word left = between(1500, 2500); left > 0; --left) {
        const Word key = below(500) == 0 ? std::array{kNull, kUnfit}[below(2)] : between(0, most);
        rows.push_back({std::string(between(100, 120), 'x') + std::to_string(rows.size()), key});
      }
    }
    return rows;
  }

  static Plan few_texts(const Heap& heap) {
    Plan plan(heap);
    plan.filter(plan.load(1), Op::less, kBound);
    plan.emit({plan.load(0, Form::kPayload)});
    return plan;
  }

  bool has_winnowed() { return backend().tray().result.winnowed_blocks > 0; }
};

MILLRACE_SUITE(Winnowing, WinnowTest, std::vector<Setting>{{DeviceKind::kCpu}});

TEST_P(Winnowing, GivesTheRowsOfTheAcceptedBlocksOnly) {
  for (int round = 0; round < 20; ++round) {
    const Rows rows = any_rows();
    const Heap heap({kText, kInt8}, rows);
    reconnect();
    backend().request.ordered = true;
    backend().begin(heap, few_texts(heap));
    ChunkRequest& request = backend().route(round % 2 == 0 ? Route::kDirect : Route::kMixed, 0, heap.blocks());
    backend().send_read();
    value_of(backend().receive());
    backend().accept();

    Rows expected;
    Numbers handed_back;
    for (uint32_t block = 0; block < heap.blocks(); ++block) {
      if (below(5) == 0) request.direct.remove(block);
      if (!request.direct.has(block) && !request.host.has(block)) continue;
      for (uint32_t i = heap.rows_before(block); i < heap.rows_before(block + 1); ++i) {
        if (rows[i][1].word == kUnfit) handed_back.push_back(i);
        if (rows[i][1].word < kBound) expected.push_back({rows[i][0]});
      }
    }
    value_of(backend().run());
    EXPECT_TRUE(has_winnowed());
    ASSERT_EQ(backend().outcome.rows, expected);
    ASSERT_EQ(backend().outcome.handed_back, handed_back);
  }
}

TEST_P(Winnowing, LeavesEveryRowForAFill) {
  const Heap heap({kText, kInt8}, any_rows());
  const Rows filling = backend().scan(heap, few_texts(heap), Route::kFill).rows;
  EXPECT_FALSE(has_winnowed());
  reconnect();
  EXPECT_EQ(backend().scan(heap, few_texts(heap), Route::kCached).rows, filling);
  evict(heap.id);
}

TEST_P(Winnowing, RefusesAFillThatItsReadDidNotAnnounce) {
  const Heap heap({kText, kInt8}, any_rows());
  backend().begin(heap, few_texts(heap));
  ChunkRequest& request = backend().route(Route::kDirect, 0, 8);
  backend().send_read();
  value_of(backend().receive());
  backend().accept();
  request.may_fill = true;
  EXPECT_TRUE(failed_with(backend().run(), "not announced"));
}

}  // namespace
}  // namespace millrace::test
