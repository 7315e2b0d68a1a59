// Late values: the parts of a query that are the same for every row, but unknown when it is planned. Evaluating one
// early could raise an error that PostgreSQL never would, so it stays unset until a row is known to reach it.
#pragma once

#include "extension/pg/pool.h"

extern "C" {
#include "nodes/execnodes.h"
}

namespace millrace {

// Whether an expression can be a late value. If it reads the row, `path` gains the nodes on the way to where it does,
// the outermost last.
bool is_row_independent(Expr* expression, Vec<const Node*>* path = nullptr);

class LateValues {
 public:
  struct Entry {
    Expr* expression;
    std::optional<NullableDatum> value;
  };

  // Without a node, as in the planner, nothing is ever evaluated. Values live in the current memory context.
  explicit LateValues(PlanState* node) : node_(node), memory_(CurrentMemoryContext) {}

  // Nothing past kMaxLateValues.
  std::optional<uint32_t> find(Expr* expression);
  const Entry& operator[](uint32_t index) const { return entries_[index]; }
  uint64_t uses() const { return uses_; }  // the calls of find()
  uint32_t size() const { return entries_.size(); }
  void truncate(uint32_t size) { entries_.truncate(size); }
  bool any_unset() const;
  // Evaluates those in a bit mask, and says whether any was unset.
  bool fill(uint64_t reached);

 private:
  bool is_harmless(const Expr* expression) const;

  PlanState* node_;
  MemoryContext memory_;
  Vec<Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace millrace
