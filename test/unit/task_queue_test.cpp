// How the threads are shared.

#include "engine/runtime/task_queue.h"

#include <gtest/gtest.h>

#include <map>

namespace millrace::test {
namespace {

using engine::Task;

// Every owner always has tasks waiting. Gives each owner's share of the threads' time.
std::vector<double> shares_of_time(const std::vector<std::pair<Task::Kind, int>>& kinds_and_lengths, size_t threads,
                                   uint32_t weight = 1) {
  constexpr int kEnd = 100'000;
  std::vector<double> shares(kinds_and_lengths.size());
  engine::TaskQueue queue(weight);
  for (size_t i = 0; i < shares.size(); ++i) {
    for (size_t n = 0; n < 4 * threads; ++n) queue.push({&shares[i], kinds_and_lengths[i].first, {}});
  }
  std::multimap<int, Task> running;
  for (int now = 0; now < kEnd;) {
    while (running.size() < threads) {
      const Task task = queue.pop();
      const size_t owner = static_cast<const double*>(task.owner) - shares.data();
      const int length = kinds_and_lengths[owner].second;
      shares[owner] += length / static_cast<double>(kEnd * threads);
      running.emplace(now + length, task);
    }
    const auto ended = running.extract(running.begin());
    now = ended.key();
    queue.finish(ended.mapped());
    queue.push(ended.mapped());
  }
  return shares;
}

TEST(TaskQueue, AStreamingScanKeepsHalfBesideAnyNumberOfOthers) {
  for (const size_t threads : {2, 4, 16}) {
    std::vector owners(8, std::pair(Task::Kind::kOther, 30));
    owners.emplace_back(Task::Kind::kRead, 7);
    const std::vector<double> shares = shares_of_time(owners, threads);
    EXPECT_NEAR(shares.back(), 0.5, 0.05);
    for (size_t i = 0; i < 8; ++i) EXPECT_NEAR(shares[i], 0.5 / 8, 0.02);
  }
}

TEST(TaskQueue, AWeightShiftsTheShares) {
  const std::vector<double> shares = shares_of_time({{Task::Kind::kOther, 30}, {Task::Kind::kRead, 7}}, 16, 7);
  EXPECT_NEAR(shares[0], 2.0 / 16, 0.03);
}

TEST(TaskQueue, LongTasksEarnNoMoreThreads) {
  const std::vector<double> shares = shares_of_time({{Task::Kind::kOther, 100}, {Task::Kind::kOther, 1}}, 8);
  EXPECT_NEAR(shares[0], shares[1], 0.05);
}

TEST(TaskQueue, OneThreadServesEveryoneInTurn) {
  for (const double share :
       shares_of_time({{Task::Kind::kOther, 1}, {Task::Kind::kOther, 1}, {Task::Kind::kRead, 1}}, 1))
    EXPECT_GT(share, 0.24);
}

TEST(TaskQueue, RunsThatFreeBuffersGoBeforeReads) {
  engine::TaskQueue queue;
  queue.push({&queue, Task::Kind::kRead, {}});
  queue.push({&queue, Task::Kind::kRunOverPages, {}});
  EXPECT_TRUE(queue.has_task_of_other_than(nullptr) && !queue.has_task_of_other_than(&queue));
  EXPECT_EQ(queue.pop().kind, Task::Kind::kRunOverPages);
  EXPECT_EQ(queue.pop().kind, Task::Kind::kRead);
  EXPECT_TRUE(queue.empty());
}

}  // namespace
}  // namespace millrace::test
