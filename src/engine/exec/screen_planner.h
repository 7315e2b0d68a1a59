// Finds the tests that a screen can make for one run of a program, given how each range stores its columns.
#pragma once

#include <optional>
#include <vector>

#include "engine/cache/cache_range.h"
#include "kernels/screen_plan.h"

namespace millrace::engine {

class ScreenPlanner {
 public:
  // What a plan depends on, of a column.
  enum class Storage : uint8_t { kUnsound, kSound, kPacked, kListed };

  // Both must outlast it.
  ScreenPlanner(const Program& program, const kernels::Evaluation& work) : program_(program), work_(work) {}

  // The number of the range's plan, unless it would have no test. Neighbours mostly share one.
  std::optional<uint32_t> plan_for(const Range& range);
  const std::vector<kernels::ScreenPlan>& plans() const { return plans_; }

 private:
  const Program& program_;
  const kernels::Evaluation& work_;
  std::vector<Storage> columns_;  // of the last plan
  std::vector<kernels::ScreenPlan> plans_;
};

}  // namespace millrace::engine
