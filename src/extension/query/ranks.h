// Orders that only PostgreSQL knows. A value's *rank* is a bigint that compares as the value does, and the device asks
// for it like for any other answer.
#pragma once

#include "extension/pg/pool.h"

extern "C" {
#include "utils/sortsupport.h"
}

namespace millrace::query {

// PostgreSQL's executor can evaluate neither of these. `less` is an operator of a B-tree family.
Expr* rank_of(Expr* value, Oid less, Oid collation);
// Some value of that rank. The model is what rank_of() gave.
Expr* value_of_rank(Expr* rank, const Expr* model);

bool is_rank(const void* node);
bool is_value_of_rank(const void* node);
inline Expr* operand_of_rank(const void* either) { return items<Expr>(castConstNode(FuncExpr, either)->args)[0]; }
// As a user would write it.
Node* without_ranks(Node* tree);

// The values that have been ranked by one order. A rank never changes, so there are gaps between them.
class Ranking {
 public:
  // For either kind of node. Allocates in the current memory context, now and later.
  explicit Ranking(const Expr* node);

  bool serves(const Expr* node) const { return order_ == order_of(node); }
  // False if a gap has run out.
  bool add(std::span<const NullableDatum> values);
  // These two are for what has been added.
  Datum rank_of(Datum value);
  Datum value_of(Datum rank) const;

 private:
  struct Entry {
    Datum value;
    int64 rank;
  };

  // The type, the operator and the collation.
  static std::array<Oid, 3> order_of(const Expr* node);
  int compare(Datum a, Datum b) { return ApplySortComparator(a, false, b, false, &support_); }

  std::array<Oid, 3> order_;
  SortSupportData support_{};
  Vec<Entry> entries_;
};

}  // namespace millrace::query
