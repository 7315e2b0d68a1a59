// The inner side of a pipeline's join: rows that start with their keys, and once those are complete, their index.
#pragma once

#include <numeric>

#include "engine/exec/join_index.h"
#include "engine/program/validate.h"

namespace millrace::engine {

class JoinTable {
 public:
  // `allowance` is that of all the join tables of the job.
  JoinTable(const JoinTableShape& shape, Budget& budget, const KeptRows::Allowance& allowance)
      : budget_(budget),
        allowance_(allowance),
        rows_(std::make_shared<KeptRows>(shape.row, shape.key_count, budget, allowance)) {
    request_.key_count = shape.key_count;
    std::iota(std::begin(request_.columns), std::end(request_.columns), 0);
    std::ranges::copy(shape.keys, request_.orders);
  }

  KeptRows& rows() const { return *rows_; }

  // False if the table has outgrown its memory, or has a key that the device cannot hold.
  bool seal(Lane& lane) {
    if (!rows_->seal(lane)) return false;
    const auto spare = static_cast<uint64_t>(std::clamp<int64_t>(*allowance_ / 16, 0, 4 << 20));
    // Rows are screened by presence, which may take 32 bytes for each of the table's.
    const bool has_presence = request_.key_count == 1 && rows_->all().count <= spare / 8;
    index_ = JoinIndex::make(rows_, request_, {spare, has_presence, spare}, lane, budget_);
    return sealed_ = index_ != nullptr;
  }

  // Throws BadRequest before seal() has succeeded.
  const kernels::JoinTableView& view() const {
    expect(sealed_, "join table not sealed");
    return index_->view();
  }

 private:
  Budget& budget_;
  const KeptRows::Allowance allowance_;
  const std::shared_ptr<KeptRows> rows_;
  IndexRequest request_{0, 1, 0, {}, {}};
  std::shared_ptr<const JoinIndex> index_;
  std::atomic<bool> sealed_ = false;
};

}  // namespace millrace::engine
