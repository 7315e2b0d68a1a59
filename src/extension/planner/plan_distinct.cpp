// Paths in which the engine removes duplicates: for SELECT DISTINCT, and below aggregates to which they make no
// difference.

#include "extension/pg/settings.h"
#include "extension/planner/grouping.h"
#include "extension/planner/level.h"
#include "extension/planner/plan_steps.h"

extern "C" {
#include "catalog/pg_aggregate.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/prep.h"
#include "optimizer/tlist.h"
#include "parser/parse_oper.h"
#include "utils/selfuncs.h"
#include "utils/syscache.h"
}

namespace millrace {
namespace {

// One with a sort operator is a minimum or a maximum.
bool ignores_duplicates(const Aggref* call) {
  if (call->aggkind != AGGKIND_NORMAL) return false;
  if (call->aggdistinct != NIL) return true;
  HeapTuple row = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(call->aggfnoid));
  const bool is_extreme = OidIsValid(as<FormData_pg_aggregate>(GETSTRUCT(row))->aggsortop);
  ReleaseSysCache(row);
  return is_extreme && call->aggorder == NIL;
}

// The columns by which two rows may differ for the aggregates above.
class DistinctColumns {
 public:
  // It starts with what else a Finalize Aggregate would read: the keys, and columns that are the same in a group.
  DistinctColumns(PlannerInfo* root, const PathTarget* partial_target)
      : target(create_empty_pathtarget()), clauses(list_copy(compat::group_clauses(root))) {
    for (const TargetEntry* entry : items<TargetEntry>(root->processed_tlist))
      last_reference_ = std::max(last_reference_, entry->ressortgroupref);
    for (int i = 0; i < list_length(partial_target->exprs); ++i) {
      Expr* column = items<Expr>(partial_target->exprs)[i];
      if (!IsA(column, Aggref))
        add_column_to_pathtarget(target, column, get_pathtarget_sortgroupref(partial_target, i));
    }
  }

  // False if the arguments cannot be grouped by.
  bool add(const Aggref* call) {
    if (call->aggfilter == nullptr) {
      return std::ranges::all_of(items<TargetEntry>(call->args), [&](const TargetEntry* argument) {
        return add(as_node(argument->expr),
                   get_sortgroupref_clause_noerr(argument->ressortgroupref, call->aggdistinct)) != nullptr;
      });
    }
    // An argument is evaluated only where its filter holds, so that stays above. It may tell equal values apart.
    List* columns = pull_var_clause(as_node(lappend(list_copy(call->args), call->aggfilter)), PVC_INCLUDE_PLACEHOLDERS);
    return std::ranges::all_of(items<Node>(columns), [&](Node* column) {
      const SortGroupClause* clause = add(column, nullptr);
      return clause != nullptr && is_exact(column, clause);
    });
  }

  PathTarget* target;
  List* clauses;

 private:
  // `wanted` is the aggregate's own idea of equality, if it has one.
  const SortGroupClause* add(Node* column, const SortGroupClause* wanted) {
    SortGroupClause* clause = makeNode(SortGroupClause);
    get_sort_group_operators(exprType(column), false, false, false, &clause->sortop, &clause->eqop, nullptr,
                             &clause->hashable);
    if (!clause->hashable || (wanted != nullptr && wanted->eqop != clause->eqop)) return nullptr;
    for (int i = 0; i < list_length(target->exprs); ++i) {
      const SortGroupClause* known = get_sortgroupref_clause_noerr(get_pathtarget_sortgroupref(target, i), clauses);
      if (known != nullptr && equal(list_nth(target->exprs, i), column))
        return known->eqop == clause->eqop ? known : nullptr;
    }
    clause->tleSortGroupRef = ++last_reference_;
    add_column_to_pathtarget(target, as<Expr>(column), last_reference_);
    clauses = lappend(clauses, clause);
    return clause;
  }

  Index last_reference_ = 0;
};

// How many rows are left of the input's.
double estimate_distinct(PlannerInfo* root, const RelOptInfo* input, List* columns) {
  return estimate_num_groups(root, columns, input->rows, nullptr, nullptr);
}

}  // namespace

void add_distinct_paths(PlannerInfo* root, RelOptInfo* input, RelOptInfo* rel) {
  const RelFacts* candidates = find_candidates(input);
  List* clauses = compat::distinct_clauses(root);
  if (candidates == nullptr || clauses == NIL || root->parse->hasDistinctOn || root->parse->hasTargetSRFs) return;
  open_note(Step::kAggregate, root, input);
  if (!enable_hashagg && !settings::force) return note_obstacle({"enable_hashagg is off", "Set enable_hashagg to on."});
  if (!grouping_is_hashable(clauses))
    return note_obstacle({"its keys cannot be hashed", "Select columns of other types."});
  PathTarget* target = input->reltarget;
  if (const std::optional<Refusal> refusal = refusal_of(candidates->serial.recipe(Sink::kGroups, target->exprs)))
    return note_refusal(*refusal);
  const double groups = estimate_distinct(root, input, get_sortgrouplist_exprs(clauses, root->parse->targetList));
  Grouping grouping{root, input, rel, target, target, clauses, AGG_HASHED, groups};
  // The costs hold for as many groups as were expected.
  grouping.futile_groups = std::max(input->rows / 2, 4 * grouping.likely_groups());
  grouping.offer(*candidates,
                 [&](const Candidate& candidate) { return grouping.make_final_path(candidate, target, NIL); });
}

bool add_deduplicating_paths(PlannerInfo* root, RelOptInfo* input, RelOptInfo* rel, GroupPathExtraData* extra,
                             const PathTarget* partial_target) {
  List* keys = compat::group_clauses(root);
  if (!grouping_is_hashable(keys) || !grouping_is_sortable(keys) || (!enable_hashagg && !settings::force)) return false;
  DistinctColumns columns(root, partial_target);
  for (Node* each : items<Node>(partial_target->exprs)) {
    if (!IsA(each, Aggref)) continue;
    if (contain_volatile_functions(each) || contain_subplans(each) || !ignores_duplicates(castNode(Aggref, each)) ||
        !columns.add(castNode(Aggref, each)))
      return false;
  }
  if (columns.clauses == NIL) return false;
  PathTarget* target = set_pathtarget_cost_width(root, columns.target);
  const RelFacts* candidates = find_candidates(input);
  if (const std::optional<Refusal> refusal = refusal_of(candidates->serial.recipe(Sink::kGroups, target->exprs))) {
    note_refusal(*refusal);
    return true;
  }

  Grouping grouping{root,   input,           rel,        target,
                    target, columns.clauses, AGG_HASHED, estimate_distinct(root, input, target->exprs)};
  // PostgreSQL still sorts what is left, so only the rows that are removed can pay for this.
  grouping.futile_groups = input->rows / 2;
  for (Node* column : items<Node>(target->exprs)) {
    EstimationInfo basis{};
    const double values = estimate_num_groups(root, lappend(NIL, column), input->rows, nullptr, &basis);
    grouping.fewest_groups =
        std::max(grouping.fewest_groups, (basis.flags & SELFLAG_USED_DEFAULT) != 0 ? input->rows : values);
  }
  if (!settings::force && grouping.likely_groups() >= grouping.futile_groups) {
    note_obstacle({"few of its rows are expected to be duplicates", "If many are, run ANALYZE."});
    return true;
  }
  const double groups =
      keys == NIL ? 1 : estimate_distinct(root, input, get_sortgrouplist_exprs(keys, extra->targetList));
  AggClauseCosts costs{};
  get_agg_clause_costs(root, AGGSPLIT_SIMPLE, &costs);
  grouping.offer(*candidates, [&](Candidate candidate) {
    // PostgreSQL cannot do these aggregates in workers, and seldom has any for their input.
    candidate.estimate.wants_workers &= IsA(input->cheapest_total_path, GatherPath);
    Path* rows = grouping.make_partial_path(candidate);
    if (root->group_pathkeys != NIL) rows = &create_sort_path(root, rel, rows, root->group_pathkeys, -1)->path;
    return &create_agg_path(root, rel, rows, rel->reltarget, root->parse->groupClause != NIL ? AGG_SORTED : AGG_PLAIN,
                            AGGSPLIT_SIMPLE, keys, castNode(List, extra->havingQual), &costs, groups)
                ->path;
  });
  return true;
}

}  // namespace millrace
