// A job: what the participants in one execution of a join or aggregate node share.
#pragma once

#include <deque>

#include "engine/exec/groups.h"
#include "engine/exec/join_table.h"
#include "engine/program/validate.h"

namespace millrace::engine {

class Job {
 public:
  Job(const JobRequest& request, Budget& budget) : request_(request), budget_(budget) {
    validate(request_);
    join_allowance_ = static_cast<int64_t>(request_.memory);
    for (const JoinTableShape& shape : join_shapes()) joins_.emplace_back(shape, budget, join_allowance_);
  }

  std::span<const JoinTableShape> join_shapes() const { return {request_.joins, request_.join_count}; }

  JoinTable& join(uint32_t index) {
    expect(index < joins_.size(), "join number");
    return joins_[index];
  }

  // The first program to ask decides the shape.
  Groups& groups(const GroupShape& shape) {
    const std::lock_guard lock(mutex_);
    if (!groups_) groups_.emplace(shape, request_, budget_);
    expect(groups_->shape() == shape, "groups of another shape");
    return *groups_;
  }

  Groups* groups_if_any() {
    const std::lock_guard lock(mutex_);
    return groups_ ? &*groups_ : nullptr;
  }

  // False once the last participant has left.
  bool attach() {
    const std::lock_guard lock(mutex_);
    return participants_ > 0 && ++participants_ > 0;
  }

  // True for the last participant, to whom all groups are then open for draining.
  bool leave() {
    const std::lock_guard lock(mutex_);
    if (--participants_ > 0) return false;
    if (groups_) groups_->retire_current();
    return true;
  }

 private:
  const JobRequest request_;
  Budget& budget_;
  std::atomic<int64_t> join_allowance_;
  std::deque<JoinTable> joins_;

  std::mutex mutex_;
  std::optional<Groups> groups_;
  uint32_t participants_ = 1;
};

}  // namespace millrace::engine
