// The conversation between a backend and the engine, and what becomes of one that goes wrong.

#include <sys/socket.h>

#include "fixtures.h"

namespace millrace::test {
namespace {

class ProtocolTest : public EngineTest {
 protected:
  // Whatever one connection did, the next is served.
  void TearDown() override {
    if (!IsSkipped()) {
      reconnect();
      EXPECT_EQ(scan(heap_, plan_).rows, rows_);
    }
    EngineTest::TearDown();
  }

  // Spoils a chunk of a fresh scan before it is read or run.
  bool refuses(Verb verb, const std::function<void(ChunkRequest&)>& spoil) {
    reconnect();
    backend().request.segment_blocks = 100;
    backend().request.map_page_blocks = 70'000;
    backend().request.block_count = 80'000;
    backend().begin(heap_, plan_);
    spoil(backend().route(verb == Verb::kRead ? Route::kDirect : Route::kHost, 0, 2));
    if (verb == Verb::kRun) return failed_with(backend().run(), "bad request");
    backend().send_read();
    return failed_with(backend().receive(), "bad request");
  }

  uint32_t taken_host_buffers() {
    const HostBuffers& buffers = backend().host_buffers();
    return buffers.count - std::count(buffers.owners, buffers.owners + buffers.count, 0);
  }

  const Rows rows_ = rows_of(900, [](Word i) { return Row{i}; });
  const Heap heap_{{kInt8}, rows_};
  const Plan plan_ = select(heap_, {0});
};

bool can_empty_mappings() {
  const engine::Mapping<uint8_t> page = engine::map<uint8_t>(4096);
  return madvise(page.get(), 4096, MADV_REMOVE) == 0 || errno != ENOSYS;
}

MILLRACE_SUITE(Protocol, ProtocolTest, each_device());

TEST_P(Protocol, StartsWithOneGreetingThatHasTheToken) {
  Connection stranger(local());
  EXPECT_TRUE(failed_with(stranger.greet(board().token + 1), "earlier life"));
  EXPECT_TRUE(stranger.is_dropped());
  EXPECT_TRUE(failed_with(Connection(local()).ask({Verb::kListCache, 0, 0}), "greeting"));
  EXPECT_TRUE(failed_with(Connection(local()).ask({Verb::kHello, 0, board().token}), "mailbox"));
  EXPECT_TRUE(failed_with(Connection(local(), 4096).greet(board().token), "mailbox"));
  EXPECT_TRUE(failed_with(backend().greet(board().token), "greeting"));
}

TEST_P(Protocol, KeepsNothingOfAConnectionThatRestsButItsMailbox) {
  backend().open_job({join_shape({Order::kWord})});
  backend().build(0, rows_);
  backend().take_host_buffer();
  backend().send({Verb::kRest, 0, 0});
  EXPECT_TRUE(eventually(
      [&] { return board().connections == 0 && board().job_memory_used == 0 && taken_host_buffers() == 0; }));
  backend().require({Verb::kHello, 0, board().token});
  EXPECT_EQ(backend().scan(heap_, plan_).rows, rows_);
  EXPECT_TRUE(failed_with(backend().ask({Verb::kSeal, 0, 0}), "no job"));
}

TEST_P(Protocol, LetsOnlySoManyRestAndEmptiesTheOthersMailboxes) {
  std::deque<Connection> resting;
  for (uint32_t i = 0; i <= 4 * board().threads; ++i) {
    Connection& connection = resting.emplace_back(local());
    value_of(connection.greet(board().token));
    connection.control().job.memory = 1;
    connection.send({Verb::kRest, 0, 0});
  }
  EXPECT_TRUE(resting.back().is_dropped());
  EXPECT_TRUE(failed_with(resting.front().ask({Verb::kListCache, 0, 0}), "greeting"));
  // The rest of the second ends by itself.
  EXPECT_TRUE(resting[1].is_dropped());
  if (!can_empty_mappings()) GTEST_SKIP() << "this kernel lacks MADV_REMOVE";
  EXPECT_TRUE(eventually([&] {
    return std::atomic_ref(resting[1].control().job.memory) == 0 &&
           std::atomic_ref(resting.back().control().job.memory) == 0;
  }));
}

TEST_P(Protocol, RefusesUnknownVerbsAndDatagramsOfAnotherSize) {
  EXPECT_TRUE(failed_with(backend().ask({static_cast<Verb>(200), 0, 0}), "verb"));
  const Request twice[2] = {{Verb::kListCache, 0, 0}, {}};
  for (const size_t size : {size_t{1}, sizeof twice}) {
    reconnect();
    ASSERT_EQ(send(backend().socket(), twice, size, 0), size);
    EXPECT_TRUE(failed_with(backend().receive(), "verb"));
  }
}

TEST_P(Protocol, RefusesRequestsThatLackWhatTheyAreAbout) {
  for (const Verb verb :
       {Verb::kAppendRows, Verb::kSeal, Verb::kLeave, Verb::kDrain, Verb::kInspect, Verb::kRead, Verb::kRun}) {
    EXPECT_TRUE(failed_with(Backend(local()).ask({verb, 0, 0}), "bad request")) << static_cast<int>(verb);
  }
  EXPECT_EQ(backend().ask({Verb::kAttach, 0, UINT64_MAX}).status, Status::kRefused);
  backend().begin(heap_, plan_);
  EXPECT_TRUE(failed_with(backend().ask({Verb::kRun, kTrayCount, 0}), "tray"));
}

TEST_P(Protocol, RefusesToDoTwiceWhatIsDoneOnce) {
  const uint64_t job = backend().open_job({join_shape({Order::kWord})});
  backend().build(0, {});
  backend().require({Verb::kLeave, 0, 0});
  for (const Verb verb : {Verb::kOpenJob, Verb::kAttach, Verb::kAppendRows, Verb::kSeal, Verb::kLeave}) {
    EXPECT_TRUE(failed_with(backend().ask({verb, 0, job}), "bad request")) << static_cast<int>(verb);
  }
}

TEST_P(Protocol, RefusesMalformedChunks) {
  for (const Verb verb : {Verb::kRead, Verb::kRun}) {
    EXPECT_FALSE(refuses(verb, [](ChunkRequest&) {}));
    for (const uint32_t count : {0U, kMaxChunkBlocks + 1, UINT32_MAX}) {
      EXPECT_TRUE(refuses(verb, [&](ChunkRequest& chunk) { chunk.count = count; }));
    }
    for (const uint32_t first : {69'999U, 80'000U, UINT32_MAX}) {
      EXPECT_TRUE(refuses(verb, [&](ChunkRequest& chunk) { chunk.first = first; }));
    }
  }
  EXPECT_TRUE(refuses(Verb::kRead, [](ChunkRequest& chunk) { chunk.first = 99; }));
  EXPECT_TRUE(refuses(Verb::kRead, [](ChunkRequest& chunk) { chunk.direct.clear(2); }));
  EXPECT_TRUE(refuses(Verb::kRun, [](ChunkRequest& chunk) { chunk.cached.add(1); }));
  EXPECT_TRUE(refuses(Verb::kRun, [](ChunkRequest& chunk) { chunk.host.add_range(0, chunk.count = 30'000); }));
  EXPECT_TRUE(refuses(Verb::kRun, [](ChunkRequest& chunk) { chunk.host_buffer = kNoBuffer; }));
  EXPECT_TRUE(refuses(Verb::kRun, [](ChunkRequest& chunk) { chunk.host_buffer = kMaxHostBuffers; }));
  Backend other(local());
  EXPECT_TRUE(refuses(Verb::kRun, [&](ChunkRequest& chunk) { chunk.host_buffer = other.take_host_buffer(); }));
}

TEST_P(Protocol, EvaluatesOnlyBlocksThatWereReadPassedAndAccepted) {
  Heap stale = heap_;
  stale.header(1).flags = 0;
  backend().begin(stale, plan_);
  backend().route(Route::kDirect, 0, 3);
  EXPECT_EQ(backend().run().status, Status::kRevoked);

  backend().send_read();
  value_of(backend().receive());
  backend().accept();
  backend().tray().request.direct.remove(2);
  value_of(backend().run());
  EXPECT_EQ(backend().outcome.rows.size(), stale.rows_before(1));

  backend().route(Route::kDirect, 0, 3);
  backend().send_read();
  value_of(backend().receive());
  EXPECT_TRUE(failed_with(backend().run(), "rejected block"));
}

TEST_P(Protocol, KeepsChunksInFlightApart) {
  backend().begin(heap_, plan_);
  for (uint32_t tray = 0; tray < 4; ++tray) {
    backend().route(Route::kDirect, 3 - tray, 1, tray);
    backend().send_read(tray);
  }
  std::set<uint32_t> answered;
  for (int i = 0; i < 4; ++i) answered.insert(backend().receive().index);
  EXPECT_EQ(answered, (std::set<uint32_t>{0, 1, 2, 3}));
  for (uint32_t tray = 4; tray-- > 0;) value_of(backend().run(tray));
  EXPECT_EQ(backend().outcome.rows, rows_);
}

TEST_P(Protocol, RevokesTheChunksOfAStalledBackendForOthers) {
  std::vector<std::unique_ptr<Backend>> stalled;
  for (uint32_t reads = 0; reads <= backend().host_buffers().count; reads += kTrayCount) {
    Backend& next = *stalled.emplace_back(std::make_unique<Backend>(local()));
    next.begin(heap_, plan_);
    for (uint32_t tray = 0; tray < kTrayCount; ++tray) {
      next.route(Route::kDirect, 0, 1, tray);
      next.send_read(tray);
    }
    for (uint32_t tray = 0; tray < kTrayCount; ++tray) value_of(next.receive());
  }
  EXPECT_EQ(scan(heap_, plan_).rows, rows_);
  EXPECT_EQ(stalled[0]->run().status, Status::kRevoked);
  EXPECT_EQ(stalled[0]->outcome.rows, Rows{});
}

TEST_P(Protocol, TakesBackWhatABackendLeavesBehind) {
  for (int round = 0; round < 20; ++round) {
    Backend leaver(local());
    leaver.open_job({join_shape({Order::kWord})});
    leaver.build(0, rows_);
    Plan plan(heap_);
    plan.probe(JoinKind::kInner, join_shape({Order::kWord}), {plan.load(0)});
    plan.match();
    plan.aggregate({plan.fetch(0)}, {});
    leaver.begin(heap_, plan);
    leaver.route(Route::kHost, 0, 4, 0);
    leaver.route(Route::kMixed, 0, 4, 1);
    leaver.send({Verb::kRun, 0, 0});
    leaver.send_read(1);
  }
  EXPECT_TRUE(eventually([&] { return board().connections == 1 && taken_host_buffers() == 0; }));
}

// Until it has read the refusal, a backend may be writing one buffer, and take another.
TEST_P(Protocol, LeavesARefusedBackendItsHostBuffersUntilItCloses) {
  {
    Backend refused(local());
    refused.take_host_buffer();
    EXPECT_TRUE(failed_with(refused.ask({Verb::kRun, kTrayCount, 0}), "tray number"));
    EXPECT_TRUE(refused.is_dropped());
    EXPECT_EQ(scan(heap_, plan_).rows, rows_);
    EXPECT_EQ(taken_host_buffers(), 1);
    refused.take_host_buffer();
  }
  EXPECT_TRUE(eventually([&] { return board().connections == 1 && taken_host_buffers() == 0; }));
}

TEST_P(Protocol, ReloadsAProgramWithItsLateValuesSet) {
  const auto below_bound = [&](Word bound) {
    Plan plan(heap_);
    plan.filter(plan.load(0), Op::less, bound);
    plan.emit({});
    return plan;
  };
  backend().begin(heap_, below_bound(kFirstLateValue));
  backend().chunks(Route::kDirect, 3, 4);
  below_bound(2).write_to(backend().control());
  backend().require({Verb::kReload, 0, 0});
  backend().chunks(Route::kDirect, 0, 3);
  EXPECT_EQ(backend().outcome.handed_back.size(), 900 - heap_.rows_before(3));
  EXPECT_EQ(backend().outcome.sources, (Numbers{0, 1}));
}

// Padding and void rows lie in a buffer that the engine uses for everybody.
TEST_P(Protocol, DeliversNoByteOfAnotherBackendsRows) {
  const std::string marker(8, '\xA5');
  const Heap secret({kText, kInt8}, Rows(2000, {std::string(64, marker[0]), marker}));
  const Heap own({kText, kInt8}, rows_of(2000, [](Word i) { return Row{"x", i % 2 == 0 ? kUnfit : 1}; }));
  for (int round = 0; round < 8; ++round) {
    Backend(local()).scan(secret, select(secret, {1, 1, 1, 0}));
    reconnect();
    scan(own, select(own, {1, 0}));
    const std::string_view delivered(reinterpret_cast<const char*>(backend().tray().rows), kResultBytes);
    ASSERT_EQ(delivered.substr(0, 1 << 16).find(marker.substr(4)), std::string_view::npos);
    ASSERT_EQ(delivered.substr(kResultBytes - (1 << 16)).find(marker.substr(4)), std::string_view::npos);
  }
}

}  // namespace
}  // namespace millrace::test
