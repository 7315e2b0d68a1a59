// The inner side of one of a pipeline's hash joins, and its way into the engine's join table.
#pragma once

#include "extension/client/link.h"
#include "extension/compiler/recipe.h"

namespace millrace {

struct InnerSide {
  HashJoinState* join;
  List* key_states;
  const InnerLayout* layout;  // of the execution that is under way

  const HashJoin* plan() const { return castNode(HashJoin, join->js.ps.plan); }
  PlanState* hash() const { return innerPlanState(join); }
  PlanState* rows() const { return outerPlanState(hash()); }
  List* keys() const { return castNode(Hash, hash()->plan)->hashkeys; }

  // Allocates in the current memory context.
  void begin(HashJoinState* state);
  JoinRecipe recipe(const Scope* scope) const;
  JoinTableShape shape() const;
  bool needs_match() const { return plan()->join.jointype == JOIN_INNER || plan()->join.jointype == JOIN_SEMI; }
  // Makes each of the rows of our own scan below the Hash node a row of the join table.
  void end_in_table(Recipe& scan) const;
  // Sets our own scan going, if there is one.
  void begin_build(uint64_t job, uint32_t number) const;
  void abandon_build() const;
  // Sends the rest of the table's rows. False if it outgrew its memory, or has a key that the device cannot hold.
  bool build(Link& link, uint32_t number, ExprContext* context) const;
};

}  // namespace millrace
