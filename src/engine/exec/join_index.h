// The way from a key to the sealed rows that have it.
#pragma once

#include "engine/exec/kept_rows.h"

namespace millrace::engine {

class JoinIndex {
 public:
  struct Wishes {
    uint64_t spare_buckets;  // that may stay empty, if keys can then index them directly
    bool has_presence;
    uint64_t spare_bits;  // that it may have, beyond some for each row
  };

  // Null if there is no room. Throws BadRequest.
  static std::shared_ptr<JoinIndex> make(std::shared_ptr<const KeptRows> rows, const IndexRequest& request,
                                         Wishes wishes, Lane& lane, Budget& budget);

  const JoinTableShape& shape() const { return shape_; }
  const kernels::JoinTableView& view() const { return view_; }
  const KeptRows* rows() const { return rows_.get(); }
  uint32_t distinct_keys() const { return view_.buckets != nullptr ? tally_.distinct : tally_.present; }

 private:
  bool choose_parts(const IndexRequest& request, Wishes wishes, Lane& lane, Budget& budget);
  bool build(Lane& lane, Budget& budget);

  std::shared_ptr<const KeptRows> rows_;
  JoinTableShape shape_{};
  kernels::JoinTableView view_{};
  kernels::KeyTally tally_{};
  Memory memory_;
};

}  // namespace millrace::engine
