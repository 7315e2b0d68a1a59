// Turns relations into streams, and runs on the way whatever stages they need first.
#pragma once

#include "extension/stages/stages.h"

namespace millrace::stages {

// Only rows whose `key` is among the values of a kept column can affect the result.
struct Reducer {
  Expr* key;
  Order order;
  Kept* rows;
  Var* column;
  double share;  // of the rows that it lets through
};

class Opener {
 public:
  explicit Opener(Stages& stages) : stages_(stages), query_(stages.query()) {}

  Stages& stages() const { return stages_; }
  // The stream has the relation's needed columns.
  Stream open(query::Rel& rel, std::span<const Reducer> reducers = {});
  // Nothing unless it would drop many rows. `domain` is how many values the key has, or 0.
  std::optional<Reducer> reducer(Expr* key, Order order, Kept* rows, Var* column, double domain);
  void reduce(Stream& stream, std::span<const Reducer> reducers);
  void find_scalars();

 private:
  struct Computed {
    const query::Rel* rel;
    Kept* rows;
  };

  Stream open_groups(const query::GroupsRel& groups, std::span<const Reducer> reducers);
  Stream open_union(const query::UnionRel& all, std::span<const Reducer> reducers);
  Stream open_reading(const query::ReadingRel& reading);
  Stream open_window(const query::WindowRel& window, std::span<const Reducer> reducers);

  Stages& stages_;
  WholeQuery& query_;
  Vec<Computed> shared_;
};

// A program's probes are limited, and its registers run out sooner.
inline constexpr int kMostProbes = 6;

Stream open_join(Opener& opener, query::JoinRel& join, std::span<const Reducer> reducers);

}  // namespace millrace::stages
