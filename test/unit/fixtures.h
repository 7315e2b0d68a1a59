// The fixtures that run a test on each device, and by each route.
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <random>
#include <set>

#include "support/backend.h"

namespace millrace::test {

struct Setting {
  DeviceKind device;
  Route route = Route::kDirect;
  uint32_t block_size = kBlockSize;
};

std::vector<Setting> each_device();
std::vector<Setting> each_route();
std::vector<Setting> each_block_size();
std::string name_of(const testing::TestParamInfo<Setting>& info);

#define MILLRACE_SUITE(Name, Fixture, settings) \
  using Name = Fixture;                         \
  INSTANTIATE_TEST_SUITE_P(, Name, testing::ValuesIn(settings), name_of)

// Tests share their engine, as backends do. Each must give back all the memory that it made the engine take.
class EngineTest : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override;
  void TearDown() override;

  const LocalEngine& local() const { return *local_; }
  const Board& board() const { return local_->board(); }
  Backend& backend() { return *backend_; }
  void reconnect() { backend_ = std::make_unique<Backend>(*local_); }

  Outcome scan(const Heap& heap, const Plan& plan) { return backend_->scan(heap, plan, GetParam().route); }
  // The one column of a plan that emits each row, with kUnfit for a row that is handed back.
  Row column(const Heap& heap, const Plan& plan);
  std::vector<CachedColumnInfo> cached_columns();
  void evict(TableId table);

  // Seeded by --gtest_random_seed, and otherwise always alike.
  Word between(Word least, Word greatest) { return std::uniform_int_distribution<Word>(least, greatest)(random_); }
  Word below(size_t end) { return between(0, static_cast<Word>(end) - 1); }
  // As likely to have few bits as many.
  Word any_word() { return between(INT64_MIN, INT64_MAX) >> below(64); }
  std::string any_text(const std::vector<std::string>& characters, size_t longest);

 private:
  const LocalEngine* local_ = nullptr;
  std::unique_ptr<Backend> backend_;
  std::mt19937_64 random_{static_cast<uint64_t>(GTEST_FLAG_GET(random_seed))};
};

// Runs operators in the device's interpreter, over a table of their operands.
class OperatorTest : public EngineTest {
 protected:
  using Oracle = std::function<Value(const Row&)>;

  // `table` is the operand that only a constant can be.
  Row apply(Op op, int immediate, const Rows& operands, const Row& table = {});
  void expect_answers(Op op, int immediate, const Rows& operands, const Oracle& oracle, const Row& table = {});
  // Each row ends in its answer.
  void expect_cases(Op op, int immediate, const Rows& cases, const Row& table = {});
};

Rows singles(const Row& values);
Rows pairs(const Row& left, const Row& right);

// Waits for what the engine does in its own time.
bool eventually(const std::function<bool()>& condition);
testing::AssertionResult failed_with(const Reply& reply, std::string_view text);

}  // namespace millrace::test
