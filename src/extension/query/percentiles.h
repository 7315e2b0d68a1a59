// Rewrites percentiles: the sorted rows are numbered, and plain aggregates pick one or two of them.
#pragma once

#include "extension/query/algebra.h"

namespace millrace::query {

bool is_percentile(const Aggref* call);

class Percentiles {
 public:
  // `input` gains the columns that the picks read.
  Percentiles(WholeQuery& query, View& input, std::span<const Key> keys) : query_(query), input_(input), keys_(keys) {}

  // Constants, and at least one.
  List* fractions_of(Aggref* call) const;
  // An expression of plain aggregates for each of its fractions.
  List* add(Aggref* call);

 private:
  struct Numbering {
    Key order;
    Expr* number;
    Expr* count;
  };

  Numbering numbering_by(const Key& order);

  WholeQuery& query_;
  View& input_;
  std::span<const Key> keys_;
  Vec<Numbering> numberings_;
};

// The call's result, from those of its fractions.
Expr* assemble_percentiles(const Aggref* call, List* values);

}  // namespace millrace::query
