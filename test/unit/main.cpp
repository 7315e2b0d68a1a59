#include <gtest/gtest.h>

#include <set>

namespace {

// GoogleTest's own printer, but a reason for skipping appears once: without a GPU, half of the tests have the same.
class Printer : public testing::EmptyTestEventListener {
 public:
  explicit Printer(testing::TestEventListener* usual) : usual_(usual) {}

  void OnTestIterationStart(const testing::UnitTest& all, int turn) override {
    usual_->OnTestIterationStart(all, turn);
  }
  void OnTestIterationEnd(const testing::UnitTest& all, int turn) override { usual_->OnTestIterationEnd(all, turn); }
  void OnTestStart(const testing::TestInfo& test) override { usual_->OnTestStart(test); }
  void OnTestEnd(const testing::TestInfo& test) override { usual_->OnTestEnd(test); }

  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.skipped() || reasons_.insert(result.message()).second) usual_->OnTestPartResult(result);
  }

 private:
  std::unique_ptr<testing::TestEventListener> usual_;
  std::set<std::string> reasons_;
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  listeners.Append(new Printer(listeners.Release(listeners.default_result_printer())));
  return RUN_ALL_TESTS();
}
