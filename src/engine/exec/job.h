// A job: what the participants in one execution of a join or aggregate node share, or one leg of a stage.
#pragma once

#include <deque>

#include "engine/exec/answer_book.h"
#include "engine/exec/groups.h"
#include "engine/exec/join_table.h"
#include "engine/program/validate.h"

namespace millrace::engine {

// Where the programs of a job, or of all the legs of a stage, leave what does not go to a backend.
struct Gathering {
  JobRequest request;
  std::shared_ptr<KeptRows> rows = {};  // these two of a stage
  std::shared_ptr<AnswerBook> answers = {};
  std::mutex mutex = {};
  std::optional<Groups> groups = {};
};

class Job {
 public:
  Job(const JobRequest& request, Budget& budget) : budget_(budget), gathering_(new Gathering{request}) {
    const JobRequest& copy = gathering_->request;
    validate(copy);
    shapes_.assign(copy.joins, copy.joins + copy.join_count);
    const auto allowance = std::make_shared<std::atomic<int64_t>>(copy.memory);
    for (const JoinTableShape& shape : shapes_) joins_.emplace_back(shape, budget, allowance);
  }

  Job(std::shared_ptr<Gathering> gathering, std::vector<std::shared_ptr<const JoinIndex>> indexes, Budget& budget)
      : budget_(budget), gathering_(std::move(gathering)), indexes_(std::move(indexes)) {
    for (const auto& index : indexes_) shapes_.push_back(index->shape());
  }

  std::span<const JoinTableShape> join_shapes() const { return shapes_; }

  JoinTable& join(uint32_t index) {
    expect(index < joins_.size(), "join number");
    return joins_[index];
  }

  const kernels::JoinTableView& view(uint32_t index) {
    return index < indexes_.size() ? indexes_[index]->view() : join(index).view();
  }

  KeptRows& sink_rows(const RowShape& shape) const {
    expect(gathering_->rows != nullptr, "rows without a stage");
    gathering_->rows->expect_shape(shape);
    return *gathering_->rows;
  }

  AnswerBook& answers() const {
    expect(gathering_->answers != nullptr, "questions without a stage");
    return *gathering_->answers;
  }

  // The first program to ask decides the shape.
  Groups& groups(const GroupShape& shape) {
    const std::lock_guard lock(gathering_->mutex);
    std::optional<Groups>& groups = gathering_->groups;
    if (!groups) groups.emplace(shape, gathering_->request, budget_);
    expect(groups->shape() == shape, "groups of another shape");
    return *groups;
  }

  Groups* groups_if_any() {
    const std::lock_guard lock(gathering_->mutex);
    return gathering_->groups ? &*gathering_->groups : nullptr;
  }

  // False once the last participant has left.
  bool attach() {
    const std::lock_guard lock(gathering_->mutex);
    return participants_ > 0 && ++participants_ > 0;
  }

  // True for the last participant, to whom all groups are then open for draining.
  bool leave() {
    const std::lock_guard lock(gathering_->mutex);
    if (--participants_ > 0) return false;
    if (gathering_->groups) gathering_->groups->retire_current();
    return true;
  }

 private:
  Budget& budget_;
  const std::shared_ptr<Gathering> gathering_;
  std::vector<JoinTableShape> shapes_;
  // A job has one of these two.
  std::deque<JoinTable> joins_;
  std::vector<std::shared_ptr<const JoinIndex>> indexes_;
  uint32_t participants_ = 1;
};

}  // namespace millrace::engine
