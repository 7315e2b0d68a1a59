// The questions of one execution of a whole query: expressions that the device lacks, and that PostgreSQL evaluates
// once for each distinct input that a row reaches.
#pragma once

#include "extension/compiler/values.h"

namespace millrace {

// A node of an expression, apart from those of its operands that depend on the row.
struct Formula {
  Expr* expression;  // in which OUTER_VAR N stands for input N
  List* inputs;
};

// Nothing if it is volatile, or is no function of a few values.
std::optional<Formula> formula_for(Expr* node);

class Questions {
 public:
  struct Entry {
    Expr* formula;
    Vec<Repr> keys;
    Repr answer;
  };

  Questions() : memory_(CurrentMemoryContext) {}

  // Nothing if there are too many.
  std::optional<uint16_t> number_of(Expr* formula, const Vec<Repr>& keys, Repr answer);
  const Entry& operator[](uint32_t number) const { return entries_[number]; }

 private:
  MemoryContext memory_;
  Vec<Entry> entries_;
};

}  // namespace millrace
