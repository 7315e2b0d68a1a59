#include "fixtures.h"

#include <map>
#include <thread>

namespace millrace::test {
namespace {

// Starts an engine at its first use, and stops them all while the CUDA runtime is still alive.
class Engines : public testing::Environment {
 public:
  struct Entry {
    std::unique_ptr<LocalEngine> engine;
    std::string obstacle;
  };

  const Entry& get(Setting setting) {
    Entry& entry = entries_[{setting.device, setting.block_size}];
    try {
      if (!entry.engine && entry.obstacle.empty()) {
        entry.engine = std::make_unique<LocalEngine>(setting.device, setting.block_size);
      }
    } catch (const std::runtime_error& error) {
      if (setting.device == DeviceKind::kCpu) throw;
      entry.obstacle = error.what();
    }
    return entry;
  }

  void TearDown() override { entries_.clear(); }

 private:
  std::map<std::pair<DeviceKind, uint32_t>, Entry> entries_;
};

auto* const engines = static_cast<Engines*>(testing::AddGlobalTestEnvironment(new Engines));

std::vector<Setting> on_each_device(const std::vector<Route>& routes, const std::vector<uint32_t>& block_sizes) {
  std::vector<Setting> settings;
  for (const DeviceKind device : {DeviceKind::kCpu, DeviceKind::kCuda}) {
    for (const Route route : routes) {
      for (const uint32_t block_size : block_sizes) settings.push_back({device, route, block_size});
    }
  }
  return settings;
}

}  // namespace

std::vector<Setting> each_device() { return on_each_device({Route::kDirect}, {kBlockSize}); }
std::vector<Setting> each_route() { return on_each_device({Route::kMixed, Route::kCached}, {kBlockSize}); }
std::vector<Setting> each_block_size() { return on_each_device({Route::kMixed, Route::kCached}, {1024, 32'768}); }

std::string name_of(const testing::TestParamInfo<Setting>& info) {
  const auto [device, route, block_size] = info.param;
  std::string name = kDeviceNames[static_cast<int>(device)];
  if (route != Route::kDirect) name += route == Route::kCached ? "_cached" : "_pages";
  return block_size == kBlockSize ? name : name + "_" + std::to_string(block_size);
}

void EngineTest::SetUp() {
  const Engines::Entry& entry = engines->get(GetParam());
  if (!entry.engine) GTEST_SKIP() << entry.obstacle;
  local_ = entry.engine.get();
  reconnect();
}

void EngineTest::TearDown() {
  if (local_ == nullptr) return;
  reconnect();
  for (const CachedColumnInfo& info : cached_columns()) evict(info.table);
  backend_.reset();
  EXPECT_TRUE(eventually([&] { return board().connections == 0; }));
  EXPECT_TRUE(eventually([&] { return board().job_memory_used == 0; }));
  EXPECT_TRUE(eventually([&] { return board().cache_used == 0; }));
}

Row EngineTest::column(const Heap& heap, const Plan& plan) {
  const Outcome outcome = scan(heap, plan);
  Row values(heap.rows_before(heap.blocks()), kUnfit);
  EXPECT_EQ(outcome.rows.size() + outcome.handed_back.size(), values.size());
  for (size_t i = 0; i < outcome.rows.size(); ++i) values.at(outcome.sources[i]) = outcome.rows[i][0];
  return values;
}

std::vector<CachedColumnInfo> EngineTest::cached_columns() {
  const auto* first = reinterpret_cast<const CachedColumnInfo*>(backend().control().data);
  return {first, first + backend().require({Verb::kListCache, 0, 0})};
}

void EngineTest::evict(TableId table) {
  backend().control().scan.table = table;
  backend().require({Verb::kEvict, 0, 0});
}

std::string EngineTest::any_text(const std::vector<std::string>& characters, size_t longest) {
  std::string text;
  for (Word left = below(longest + 1); left > 0; --left) text += characters[below(characters.size())];
  return text;
}

Row OperatorTest::apply(Op op, int immediate, const Rows& operands, const Row& table) {
  const std::span shapes = signature_of(op).operands;
  const auto layout = [](Shape shape) {
    return shape == Shape::kBytes ? kText : shape == Shape::kCell ? kInterval : kInt8;
  };
  const Heap heap({layout(shapes[0]), layout(shapes[1]), layout(shapes[2])}, operands);
  Plan plan(heap);
  std::vector<Term> terms;
  for (const Shape shape : shapes) {
    if (shape == Shape::kTable || shape == Shape::kTexts) {
      terms.push_back(plan.list(table, shape));
    } else if (shape != Shape::kNone) {
      const Form form = shape == Shape::kBytes ? Form::kPayload : shape == Shape::kCell ? Form::kCell : Form::kInteger;
      terms.push_back(plan.load(terms.size(), form));
    }
  }
  plan.emit({plan.apply(op, terms, immediate)});
  return column(heap, plan);
}

void OperatorTest::expect_answers(Op op, int immediate, const Rows& operands, const Oracle& oracle, const Row& table) {
  const Row answers = apply(op, immediate, operands, table);
  for (size_t i = 0; i < operands.size(); ++i) {
    ASSERT_EQ(answers[i], oracle(operands[i])) << "operator " << static_cast<int>(op) << " with immediate " << immediate
                                               << " on " << testing::PrintToString(operands[i]);
  }
}

void OperatorTest::expect_cases(Op op, int immediate, const Rows& cases, const Row& table) {
  Rows operands = cases;
  for (Row& row : operands) row.pop_back();
  size_t next = 0;
  expect_answers(
      op, immediate, operands, [&](const Row&) { return cases[next++].back(); }, table);
}

Rows singles(const Row& values) {
  return rows_of(std::ssize(values), [&](Word i) { return Row{values[i]}; });
}

Rows pairs(const Row& left, const Row& right) {
  const Word width = std::ssize(right);
  return rows_of(std::ssize(left) * width, [&](Word i) { return Row{left[i / width], right[i % width]}; });
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

testing::AssertionResult failed_with(const Reply& reply, std::string_view text) {
  const bool says_so = std::string_view(reply.text).find(text) != std::string_view::npos;
  return testing::AssertionResult(reply.status == Status::kFailed && says_so)
         << "the reply has status " << static_cast<int>(reply.status) << " and says \"" << reply.text << '"';
}

}  // namespace millrace::test
