#include "engine/exec/workspace.h"

#include "engine/exec/arrange.h"
#include "engine/program/validate_stage.h"

namespace millrace::engine {

std::shared_ptr<Job> Workspace::open_leg(LegRequest request) {
  validate(request);
  if (request.continues == 0) {
    gathering_ = std::make_shared<Gathering>(JobRequest{request.memory, request.expected_groups, 1, 0, {}});
    gathering_->answers = answers_;
    if (request.row.count > 0)
      gathering_->rows =
          std::make_shared<KeptRows>(request.row, 0, budget_, std::make_shared<std::atomic<int64_t>>(request.memory));
  }
  expect(gathering_ != nullptr, "no stage");
  std::vector<std::shared_ptr<const JoinIndex>> probed;
  for (const uint32_t number : std::span(request.indexes, request.join_count)) {
    expect(indexes_.contains(number), "index number");
    probed.push_back(indexes_[number]);
  }
  return std::make_shared<Job>(gathering_, std::move(probed), budget_);
}

Workspace::Outcome Workspace::end_stage(uint32_t number, const CollectRequest* collect, Lane& lane) {
  // A run that could still add to the sink would hold it.
  expect(gathering_.use_count() == 1, "end of a stage");
  const std::shared_ptr<Gathering> gathering = std::move(gathering_);
  if (collect == nullptr) {
    expect(gathering->rows != nullptr, "stage without rows");
    return add(number, {gathering->rows->seal(lane) ? Status::kOk : Status::kTooLarge, gathering->rows});
  }
  const CollectRequest request = *collect;
  std::unique_lock lock(gathering->mutex);
  if (!gathering->groups) return {Status::kOk, 0};
  Groups& groups = *gathering->groups;
  lock.unlock();
  const Outcome outcome = add(number, collect_groups(groups, request, lane, budget_));
  if (outcome.status == Status::kUnfitResult) gathering_ = gathering;
  return outcome;
}

Workspace::Outcome Workspace::keep(uint32_t number, RowShape shape, uint64_t count, std::span<const uint8_t> buffer,
                                   Worker& worker) {
  validate(shape);
  expect(shape.count > 0, "row shape");
  // The buffer is their limit.
  const auto rows = std::make_shared<KeptRows>(shape, 0, budget_, std::make_shared<std::atomic<int64_t>>(INT64_MAX));
  return add(number,
             {rows->append(worker, count, buffer) && rows->seal(*worker.lane) ? Status::kOk : Status::kTooLarge, rows});
}

Workspace::Outcome Workspace::index(uint32_t number, IndexRequest request, Lane& lane) {
  expect(number < kMaxKept, "index number");
  const std::shared_ptr<const KeptRows> indexed = rows(request.rows);
  const JoinIndex::Wishes wishes{(1 << 18) + 4 * indexed->count(), true, 1 << 26};
  const std::shared_ptr<const JoinIndex> index = JoinIndex::make(indexed, request, wishes, lane, budget_);
  if (index == nullptr) return {Status::kTooLarge};
  indexes_[number] = index;
  return {Status::kOk, index->distinct_keys()};
}

Workspace::Outcome Workspace::arrange(uint32_t number, ArrangeRequest request, Lane& lane) {
  return add(number, arrange_rows(rows(request.rows), request, lane, budget_));
}

void Workspace::drop(uint32_t number) {
  const std::shared_ptr<const KeptRows> dropped = rows(number);
  std::erase_if(indexes_, [&](const auto& item) { return item.second->rows() == dropped.get(); });
  rows_.erase(number);
}

std::shared_ptr<const KeptRows> Workspace::rows(uint64_t number) const {
  const auto found = rows_.find(number);
  expect(found != rows_.end(), "number of kept rows");
  return found->second;
}

Workspace::Outcome Workspace::add(uint32_t number, const Made& made) {
  expect(number < kMaxKept, "number of kept rows");
  if (made.status != Status::kOk) return {made.status};
  if (rows_.contains(number)) drop(number);
  rows_[number] = made.rows;
  return {Status::kOk, made.rows->count()};
}

}  // namespace millrace::engine
