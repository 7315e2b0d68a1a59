// Slots: the parts of a query that are the same for every row, but unknown when it is planned. Evaluating one early
// could raise an error that PostgreSQL never would, so it stays unset until a row is known to reach it.
#pragma once

#include "extension/pg/pool.h"

extern "C" {
#include "nodes/execnodes.h"
}

namespace millrace {

// Whether an expression can be a slot.
bool is_row_independent(Expr* expression);

class Slots {
 public:
  struct Slot {
    Expr* expression;
    std::optional<NullableDatum> value;
  };

  // Without a node, as in the planner, nothing is ever evaluated. Values live in the current memory context.
  explicit Slots(PlanState* node) : node_(node), memory_(CurrentMemoryContext) {}

  // Nothing past kMaxSlots.
  std::optional<uint32_t> find(Expr* expression);
  const Slot& operator[](uint32_t index) const { return slots_[index]; }
  bool any_unset() const;
  // Evaluates the slots in a bit mask, and says whether any was unset.
  bool fill(uint64_t reached);

 private:
  bool is_harmless(const Expr* expression) const;

  PlanState* node_;
  MemoryContext memory_;
  Vec<Slot> slots_;
};

}  // namespace millrace
