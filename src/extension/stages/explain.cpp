#include "extension/stages/explain.h"

#include "extension/query/expressions.h"
#include "extension/query/ranks.h"

extern "C" {
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
}

namespace millrace::stages {
namespace {

char* joined(const List* texts, const char* between) {
  StringInfoData all;
  initStringInfo(&all);
  for (const char* text : items<char>(texts)) appendStringInfo(&all, "%s%s", all.len > 0 ? between : "", text);
  return all.data;
}

class Printer {
 public:
  Printer(const Stages& stages, ExplainState* state) : stages_(stages), query_(stages.query()), state_(state) {}

  void stage(const StageNote& note) {
    constexpr const char* kKinds[] = {"Rows", "Groups", "Values", "Sort"};
    const bool has_windows = note.window != nullptr && !note.window->functions.empty();
    const char* kind = has_windows ? "Window" : kKinds[static_cast<int>(note.kind)];
    const bool is_timed = !stages_.is_dry() && state_->timing;
    const bool has_rows = !stages_.is_dry() || state_->costs;
    ExplainOpenGroup("Stage", nullptr, true, state_);
    if (state_->format == EXPLAIN_FORMAT_TEXT) {
      const char* figures = !has_rows
                                ? ""
                                : psprintf(" (%srows=%.0f%s)", stages_.is_dry() ? "" : "actual ", note.result->rows,
                                           is_timed ? psprintf(" time=%.3f", note.milliseconds) : "");
      ExplainPropertyText(psprintf("Stage %d", note.result->stage), psprintf("%s%s", kind, figures), state_);
      ++state_->indent;
    } else {
      ExplainPropertyInteger("Stage", nullptr, note.result->stage, state_);
      ExplainPropertyText("Kind", kind, state_);
      if (has_rows)
        ExplainPropertyFloat(stages_.is_dry() ? "Plan Rows" : "Actual Rows", nullptr, note.result->rows, 0, state_);
      if (is_timed) ExplainPropertyFloat("Actual Time", "ms", note.milliseconds, 3, state_);
    }
    if (note.attempts > 1) ExplainPropertyInteger("Attempts", nullptr, note.attempts, state_);
    ExplainOpenGroup("Legs", "Legs", false, state_);
    for (const Leg& each : note.stream.legs) leg(each);
    ExplainCloseGroup("Legs", "Legs", false, state_);
    outlet(note);
    if (state_->format == EXPLAIN_FORMAT_TEXT) --state_->indent;
    ExplainCloseGroup("Stage", nullptr, true, state_);
  }

 private:
  // Each expression gets a relation of its own columns, for PostgreSQL to take their names from.
  char* text_of(const void* expression) const {
    List* names = NIL;
    Vec<AttrNumber> ids;
    Node* renumbered = query::rewrite(query::without_ranks(as_node(expression)), [&](Node* node) -> Var* {
      if (!IsA(node, Var)) return nullptr;
      auto* column = static_cast<Var*>(copyObjectImpl(node));
      const uint32_t position = ids.add_once(column->varattno);
      if (static_cast<int>(position) == list_length(names))
        names = lappend(names, makeString(pstrdup(query_.facts(column->varattno).name)));
      column->varattno = column->varattnosyn = static_cast<AttrNumber>(position + 1);
      return column;
    });
    RangeTblEntry* entry = makeNode(RangeTblEntry);
    entry->rtekind = RTE_VALUES;
    entry->eref = makeAlias("stage", names);
    PlannedStmt* statement = makeNode(PlannedStmt);
    statement->rtable = query::list_of({entry});
    return deparse_expression(
        renumbered, deparse_context_for_plan_tree(statement, query::list_of({entry->eref->aliasname})), false, false);
  }

  char* step_text(const Step& step) const {
    if (step.kind == Step::Kind::kFilter) return psprintf("filter %s", text_of(step.value));
    if (step.kind == Step::Kind::kEqual) return psprintf("filter (%s = %s)", text_of(step.value), text_of(step.other));
    constexpr const char* kJoins[] = {"join", "left join", "semi join", "anti join", "mark join", "single join"};
    List* keys = NIL;
    for (const Expr* key : items<Expr>(step.keys)) {
      const int inner = step.inner->columns[step.index->request.columns[list_length(keys)]].id;
      keys = lappend(keys, IsA(key, Const)
                               ? text_of(key)
                               : psprintf("(%s = %s)", text_of(key), quote_identifier(query_.facts(inner).name)));
    }
    if (step.value != nullptr) keys = lappend(keys, text_of(step.value));
    return psprintf("%s stage %d on %s",
                    step.kind == Step::Kind::kReduce ? "reduce by" : kJoins[static_cast<int>(step.join)],
                    step.inner->stage, joined(keys, " AND "));
  }

  void leg(const Leg& leg) {
    ExplainOpenGroup("Leg", nullptr, true, state_);
    const char* name = leg.table != nullptr ? get_rel_name(leg.table->oid) : nullptr;
    const char* source = name == nullptr ? psprintf("stage %d", leg.kept->stage)
                         : strcmp(name, leg.table->alias) == 0
                             ? quote_identifier(name)
                             : psprintf("%s %s", quote_identifier(name), quote_identifier(leg.table->alias));
    ExplainPropertyText("Source", source, state_);
    if (leg.table != nullptr && leg.table->is_partitioned)
      ExplainPropertyUInteger(state_->format == EXPLAIN_FORMAT_TEXT ? "  Partitions" : "Partitions", nullptr,
                              leg.table->leaves.oids.size(), state_);
    List* steps = NIL;
    for (const Step* step : items<Step>(leg.steps)) {
      if (step->kind != Step::Kind::kDefine) steps = lappend(steps, step_text(*step));
    }
    if (state_->format != EXPLAIN_FORMAT_TEXT) {
      ExplainPropertyList("Steps", steps, state_);
    } else {
      for (const char* step : items<char>(steps)) ExplainPropertyText("  Then", step, state_);
    }
    ExplainCloseGroup("Leg", nullptr, true, state_);
  }

  void keys(const char* label, std::span<const Key> keys) {
    List* texts = NIL;
    for (const Key& key : keys) {
      const bool descends = (key.direction & kDescending) != 0;
      const char* nulls = descends == ((key.direction & kNullsFirst) != 0) ? ""
                          : descends                                       ? " NULLS LAST"
                                                                           : " NULLS FIRST";
      if (key.order) texts = lappend(texts, psprintf("%s%s%s", text_of(key.value), descends ? " DESC" : "", nulls));
    }
    if (texts != NIL) ExplainPropertyList(label, texts, state_);
  }

  void outlet(const StageNote& note) {
    if (note.outlet.groups != nullptr) keys("Group Key", note.outlet.groups->keys);
    if (note.outlet.part_count > 1)
      ExplainPropertyText("Part", psprintf("%u of %u", note.outlet.part + 1, note.outlet.part_count), state_);
    if (note.outlet.top) keys("Top Key", {&*note.outlet.top, 1});
    if (note.window != nullptr) {
      keys("Partition Key", note.window->partition);
      keys("Sort Key", std::span(note.window->order).subspan(note.window->partition.size()));
    }
    List* outputs = NIL;
    for (const Outlet::Column& each : note.outlet.columns)
      outputs = lappend(outputs, state_->verbose ? text_of(each.value) : nullptr);
    if (state_->verbose && outputs != NIL) ExplainPropertyList("Output", outputs, state_);
  }

  const Stages& stages_;
  const WholeQuery& query_;
  ExplainState* state_;
};

}  // namespace

void explain_stages(const Stages& stages, ExplainState* state) {
  Printer printer(stages, state);
  ExplainOpenGroup("Stages", "Stages", false, state);
  for (const StageNote& note : stages.notes()) printer.stage(note);
  ExplainCloseGroup("Stages", "Stages", false, state);
}

}  // namespace millrace::stages
