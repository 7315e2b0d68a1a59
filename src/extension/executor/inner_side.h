// The inner side of one of a pipeline's hash joins, and its way into the engine's join table.
#pragma once

#include "extension/client/link.h"
#include "extension/compiler/compiler.h"

namespace millrace {

struct InnerSide {
  HashJoinState* join;
  List* key_states;
  Order orders[kMaxJoinKeys];
  Repr key_reprs[kMaxJoinKeys];
  InnerColumns columns;

  const HashJoin* plan() const { return as<const HashJoin>(join->js.ps.plan); }
  PlanState* hash() const { return innerPlanState(join); }
  PlanState* rows() const { return outerPlanState(hash()); }

  // False if the device cannot do this join. Allocates in the current memory context.
  bool begin(HashJoinState* state);
  // The probe, the residual qual, and the quals after the join.
  void compile(Compiler& compiler, const Scope* scope);
  JoinTableShape shape() const;
  bool needs_match() const { return plan()->join.jointype == JOIN_INNER || plan()->join.jointype == JOIN_SEMI; }
  // Makes each of the rows of our own scan below the Hash node a row of the join table.
  void compile_feed(Compiler& compiler, const Scope* scan) const;
  // Gives the table's rows, or nothing if it outgrew its memory or has a key that the device cannot hold.
  std::optional<uint64_t> build(Link& link, uint64_t job, uint32_t number, ExprContext* context) const;
};

std::optional<JoinKind> join_kind_of(JoinType type);

}  // namespace millrace
