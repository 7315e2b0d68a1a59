#include "extension/executor/fallback.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
}

namespace millrace {

// An aggregate clears a hash table for all the groups that it expects, which may take longer than the engine takes to
// find them. The table grows if it must, and the estimate is back in time to decide how to spill.
PlanState* start_in_reserve(Plan* plan, EState* estate, int flags) {
  struct Lowered {
    Agg* node;
    decltype(Agg::numGroups) groups;
  };
  constexpr decltype(Agg::numGroups) kFewGroups = 256;
  Vec<Lowered> lowered;
  for (List* rest = lappend(NIL, plan); rest != NIL;) {
    auto* next = static_cast<Plan*>(llast(rest));
    rest = list_delete_last(rest);
    if (next == nullptr) continue;
    if (Agg* node = IsA(next, Agg) ? castNode(Agg, next) : nullptr; node != nullptr && node->numGroups > kFewGroups)
      lowered.add({node, std::exchange(node->numGroups, kFewGroups)});
    if (IsA(next, SubqueryScan)) rest = lappend(rest, castNode(SubqueryScan, next)->subplan);
    if (IsA(next, Append)) rest = list_concat(rest, castNode(Append, next)->appendplans);
    rest = lappend(lappend(rest, outerPlan(next)), innerPlan(next));
  }
  PlanState* state = ExecInitNode(plan, estate, flags);
  for (const Lowered& each : lowered) each.node->numGroups = each.groups;
  return state;
}

Fallback::Fallback(PlanState* root) : root_(root), input_(root) {
  Vec<PlanState*> spine;
  for (PlanState* node = root; node != nullptr; node = outerPlanState(node)) {
    if (IsA(node, HashJoinState) || IsA(node, AggState)) input_ = outerPlanState(node);
  }
  for (PlanState* node = root; node != input_; node = outerPlanState(node)) spine.add(node);
  for (uint32_t i = spine.size(); i-- > 0;) {
    if (IsA(spine[i], HashJoinState)) joins_.extend(1)->begin(castNode(HashJoinState, spine[i]));
    if (IsA(spine[i], ResultState)) understood_ &= castNode(Result, spine[i]->plan)->resconstantqual == nullptr;
  }
  Vec<PlanState*> above;
  find_sources(root, above);
}

void Fallback::find_sources(PlanState* node, Vec<PlanState*>& above) {
  check_stack_depth();
  above.add(node);
  if (is_plan_of(node->plan, kSourcePlan)) {
    const Scope* scope = nullptr;
    for (uint32_t i = above.size(), join = 0; i-- > 0;) {
      scope = make<Scope>(Scope{above[i]->plan, scope, join});
      join += IsA(above[i], HashJoinState);
    }
    Source::of(node).top = scope;
    sources_.add(&Source::of(node));
  } else if (IsA(node, AppendState)) {
    for (PlanState* child : std::span(castNode(AppendState, node)->appendplans, castNode(AppendState, node)->as_nplans))
      find_sources(child, above);
  } else if (outerPlanState(node) != nullptr) {
    find_sources(outerPlanState(node), above);
  }
  above.remove_last();
}

Recipe Fallback::recipe_for(const Source& source) const {
  Vec<JoinRecipe> joins;
  joins.extend(joins_.size());
  const Scope* scope = source.top;
  for (; scope->below != nullptr; scope = scope->below) {
    if (IsA(scope->plan, HashJoin)) joins[scope->join] = joins_[scope->join].recipe(scope);
  }
  Assert(!source.leaf.has_backend_quals());
  return {.relation = source.leaf.relation(),
          .quals = source.leaf.device_quals,
          .table_scope = scope,
          .joins = joins,
          .sink = aggregates() ? Sink::kGroups : Sink::kRows,
          .outputs = expressions_of(root_->plan->targetlist),
          .output_scope = source.top};
}

Vec<Source*> Fallback::call_roll() const {
  Vec<Source*> present;
  present.extend(0);
  for (Source* source : sources_) source->roll = &present;
  within(root_->state->es_query_cxt, [&] { ExecProcNode(input_); });
  for (Source* source : sources_) source->roll = nullptr;
  return present;
}

void Fallback::rewind_inputs() const {
  ExecReScan(input_);
  for (const InnerSide& side : joins_) ExecReScan(side.rows());
}

// PostgreSQL puts a child's rescan off until it reads the child, but we read the inputs behind their parents' backs.
void Fallback::rescan(Bitmapset* changed) const {
  if (changed != nullptr) UpdateChangedParamSet(root_, changed);
  if (aggregates()) {
    // Unless told that its input has changed, a hash aggregate gives its last groups again. No parameter has this
    // number.
    PlanState* input = outerPlanState(root_);
    input->chgParam = bms_add_member(input->chgParam, list_length(root_->state->es_plannedstmt->paramExecTypes));
  }
  for (PlanState* node = root_; node != input_; node = outerPlanState(node)) ExecReScan(node);
  for (const InnerSide& side : joins_) ExecReScan(side.hash());
  rewind_inputs();
}

}  // namespace millrace
