#include "extension/planner/inquiry.h"

#include "extension/client/board.h"
#include "extension/compiler/aggregates.h"
#include "extension/compiler/functions.h"
#include "extension/executor/inner_side.h"
#include "extension/pg/settings.h"

extern "C" {
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
}

namespace millrace {

Inquiry* inquiry = nullptr;

namespace {

// Notes outlive the genetic optimiser's short-lived memory.
template <class Change>
void amend(Change change) {
  if (inquiry != nullptr) within(inquiry->memory, [&] { change(*inquiry->notes.end()[-1]); });
}

void settle(Note& note, Note::Progress progress, Obstacle obstacle) {
  if (note.obstacle || note.progress == Note::kOffered) return;
  note.progress = progress;
  note.obstacle = obstacle;
}

bool is_hashable(const RestrictInfo* clause) {
  if (!clause->can_join || !OidIsValid(clause->hashjoinoperator)) return false;
  return comparison_of(get_opcode(clause->hashjoinoperator), as<OpExpr>(clause->clause)->inputcollid).has_value();
}

Expr* first_foreign_aggregate(const GroupPathExtraData* extra) {
  Node* expressions = as<Node>(lappend(list_copy(extra->targetList), extra->havingQual));
  const int flags = PVC_INCLUDE_AGGREGATES | PVC_RECURSE_WINDOWFUNCS | PVC_RECURSE_PLACEHOLDERS;
  for (Aggref* call : items<Aggref>(pull_var_clause(expressions, flags))) {
    if (IsA(call, Aggref) && (call->aggdistinct != NIL || call->aggorder != NIL ||
                              std::ranges::count(all_aggregates(), call->aggfnoid) == 0))
      return as<Expr>(call);
  }
  return nullptr;
}

}  // namespace

void open_note(Step step, PlannerInfo* root, const RelOptInfo* rel) {
  if (inquiry == nullptr) return;
  within(inquiry->memory, [&] {
    Note* note = make<Note>();
    note->step = step;
    note->root = root;
    note->alias = step == Step::kScan ? root->simple_rte_array[rel->relid]->eref : nullptr;
    const Bitmapset* members = rel->top_parent_relids != nullptr ? rel->top_parent_relids : rel->relids;
    for (int index = -1; (index = bms_next_member(members, index)) >= 0;) {
      const RangeTblEntry* entry = root->simple_rte_array[index];
      if (entry->rtekind == RTE_RELATION || entry->inh) note->tables = bms_add_member(note->tables, index);
    }
    inquiry->notes.add(note);
  });
}

void note_obstacle(Obstacle obstacle) {
  amend([&](Note& note) { settle(note, Note::kRefused, obstacle); });
}

void note_culprit(Expr* culprit) {
  amend([&](Note& note) { settle(note, Note::kRefused, describe_culprit(note.root, culprit)); });
}

void note_backend_qual(Expr* culprit) {
  amend([&](Note& note) {
    note.backend_quals.add(
        culprit != nullptr
            ? describe_culprit(note.root, culprit)
            : Obstacle{"a condition is volatile, too large, or has to wait for another that stays in the backend",
                       "Remove or rewrite the other conditions that stay in the backend, or shorten this one."});
  });
}

void note_costs(const RelOptInfo* rel, Cost serial, Cost partial) {
  amend([&](Note& note) {
    if (note.step == Step::kScan && note.obstacle) return;
    note.progress = Note::kOffered;
    note.obstacle.reset();
    note.serial_cost = serial;
    note.partial_cost = partial;
    for (const Path* path : items<Path>(rel->pathlist)) {
      if (path->param_info != nullptr || IsA(path, CustomPath)) continue;
      if (note.postgres_cost == 0 || path->total_cost < note.postgres_cost) note.postgres_cost = path->total_cost;
    }
  });
}

void conclude_join(const RelOptInfo* rel, JoinType type, const JoinPathExtraData* extra) {
  amend([&](Note& note) {
    const std::span clauses = items<RestrictInfo>(extra->restrictlist);
    if (!enable_hashjoin && !settings::force) {
      settle(note, Note::kRefused, {"enable_hashjoin is off", "Set enable_hashjoin to on."});
    } else if (!join_kind_of(type) || !bms_is_empty(rel->lateral_relids) ||
               std::ranges::any_of(clauses, &RestrictInfo::pseudoconstant)) {
      settle(note, Note::kWrongKind,
             {"it is a full or lateral join, has a condition that reads no column, or preserves a side that is not in "
              "the engine",
              "Write it as an inner join, a left join from the large table, EXISTS or NOT EXISTS."});
    } else if (std::ranges::none_of(clauses, is_hashable)) {
      settle(note, Note::kNoKey,
             {"it has no equality between its sides that the device can hash",
              "Join on an equality that millrace_functions() lists, under a deterministic collation."});
    } else {
      const char* limit = board().job_memory_limit < uint64_t{1024} * settings::work_mem ? "millrace.max_query_memory"
                                                                                         : "millrace.work_mem";
      settle(note, Note::kTooLarge,
             {psprintf("its inner side is expected to outgrow %s", limit),
              psprintf("Raise %s, or select fewer rows or columns of the inner side.", limit)});
    }
  });
}

void conclude_aggregate(const RelOptInfo* rel, const GroupPathExtraData* extra) {
  amend([&](Note& note) {
    const auto refuse = [&](Obstacle obstacle) { settle(note, Note::kRefused, obstacle); };
    if (Expr* call = first_foreign_aggregate(extra)) {
      refuse(describe_culprit(note.root, call));
    } else if (note.root->parse->groupingSets != NIL) {
      refuse({"it has grouping sets", "Aggregate by all of the keys in a subquery, and roll its result up."});
    } else if (note.root->parse->hasTargetSRFs) {
      refuse({"its select list returns sets", "Aggregate in a subquery."});
    } else if (IS_OTHER_REL(rel)) {
      settle(note, Note::kWrongKind,
             {"it is done partition by partition", "Set enable_partitionwise_aggregate to off."});
    } else if (!enable_hashagg) {
      refuse({"enable_hashagg is off", "Set enable_hashagg to on."});
    } else {
      refuse({"its keys cannot be hashed", "Group by columns of other types."});
    }
  });
}

}  // namespace millrace
