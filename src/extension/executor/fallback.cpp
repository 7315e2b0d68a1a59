#include "extension/executor/fallback.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
}

namespace millrace {

Fallback::Fallback(PlanState* root) : root_(root), input_(root) {
  Vec<PlanState*> spine;
  for (PlanState* node = root; node != nullptr; node = outerPlanState(node)) {
    if (IsA(node, HashJoinState) || IsA(node, AggState)) input_ = outerPlanState(node);
  }
  for (PlanState* node = root; node != input_; node = outerPlanState(node)) spine.add(node);
  for (uint32_t i = spine.size(); i-- > 0;) {
    if (IsA(spine[i], HashJoinState)) understood_ &= joins_.extend(1)->begin(as<HashJoinState>(spine[i]));
    if (IsA(spine[i], ResultState)) understood_ &= as<Result>(spine[i]->plan)->resconstantqual == nullptr;
  }
  understood_ &= joins_.size() <= kMaxJoins;
  Vec<PlanState*> above;
  find_sources(root, above);
}

void Fallback::find_sources(PlanState* node, Vec<PlanState*>& above) {
  check_stack_depth();
  above.add(node);
  if (is_plan_of(node->plan, kSourcePlan)) {
    const Scope* scope = nullptr;
    for (uint32_t i = above.size(), join = 0; i-- > 0;) {
      const bool joins = IsA(above[i], HashJoinState);
      scope = make<Scope>(Scope{above[i]->plan, scope, join, joins ? &joins_[join].columns : nullptr});
      join += joins;
    }
    Source::of(node).top = scope;
    sources_.add(&Source::of(node));
  } else if (IsA(node, AppendState)) {
    for (PlanState* child : std::span(as<AppendState>(node)->appendplans, as<AppendState>(node)->as_nplans))
      find_sources(child, above);
  } else if (outerPlanState(node) != nullptr) {
    find_sources(outerPlanState(node), above);
  }
  above.remove_last();
}

void Fallback::compile(Compiler& compiler, const Source& source, PipelineOutput& output) const {
  Vec<const Scope*> scopes;
  for (const Scope* scope = source.top; scope != nullptr; scope = scope->below) scopes.add(scope);
  compiler.filter(source.leaf.plan()->qual, scopes[scopes.size() - 1]);
  for (uint32_t i = scopes.size(); i-- > 0;) {
    if (scopes[i]->inner != nullptr) joins_[scopes[i]->join].compile(compiler, scopes[i]);
  }
  Vec<Expr*> targets;
  for (TargetEntry* entry : items<TargetEntry>(root_->plan->targetlist)) targets.add(entry->expr);
  if (aggregates()) return output.groups.compile(compiler, targets, source.top);
  compiler.builder().start_row(Sink::kRows);
  for (Expr* target : targets) {
    const Value value = compiler.compile(target, source.top, Use::kPassOn);
    compiler.builder().store(value);
    output.columns.add(value.repr);
  }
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
