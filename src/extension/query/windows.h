// Rewrites window functions, and what else needs sorted rows, into window columns.
#pragma once

#include "extension/query/algebra.h"

namespace millrace::query {

class Windowing {
 public:
  Windowing(WholeQuery& query, View input, std::span<const Key> partition, std::span<const Key> order,
            std::span<const Key> peers);

  Var* add(WindowColumn how, Expr* argument = nullptr);
  // Its arguments are in terms of the input. `frame` is a set of FRAMEOPTION flags.
  Expr* add_function(WindowFunc* function, int frame);
  void want_only(uint64_t rows) { window_->wanted = window_->partition.empty() ? rows : 0; }
  // The input's outputs. Its order gains the rows' positions, which settle ties as the window has.
  View finish();

 private:
  Expr* add_aggregate(const Aggref* whole, WindowColumn::Edge edge);
  Expr* add_shifted(WindowFunc* function, int direction);

  WholeQuery& query_;
  View input_;
  WindowRel* window_;
  List* correlated_ = NIL;
};

// A view's order within its partitions.
Vec<Key> order_within(WholeQuery& query, const View& view, std::span<const Key> partition);

// Turns a view's cut into a condition.
View apply_cut(WholeQuery& query, View view);
// The first row of each run of equal keys.
View first_of_each(WholeQuery& query, View view, std::span<const Key> keys);

}  // namespace millrace::query
