#include "extension/planner/plain.h"

#include "extension/compiler/functions.h"
#include "extension/planner/level.h"
#include "extension/query/partitions.h"

extern "C" {
#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "rewrite/rewriteManip.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
}

namespace millrace {
namespace {

constexpr bool* kTurnedOff[] = {
    &enable_indexscan,       &enable_indexonlyscan, &enable_bitmapscan,         &enable_tidscan,
    &enable_mergejoin,       &enable_nestloop,      &enable_partitionwise_join, &enable_partitionwise_aggregate,
    &enable_incremental_sort};
constexpr bool* kTurnedOn[] = {&enable_hashjoin, &enable_hashagg, &enable_sort};

struct Study {
  Traits& traits;
  bool is_conditional;
};

bool study(Node* node, void* context) {
  if (node == nullptr) return false;
  Study below = *static_cast<Study*>(context);
  Traits& traits = below.traits;
  traits.shape = hash_combine64(traits.shape, shape_of_node(node));
  ++traits.nodes;
  if (IsA(node, OpExpr) || IsA(node, FuncExpr)) {
    ++traits.operators;
    traits.has_foreign_call |= find_function(IsA(node, OpExpr) ? castNode(OpExpr, node)->opfuncid
                                                               : castNode(FuncExpr, node)->funcid) == nullptr;
  }
  traits.has_foreign_call |= IsA(node, CoerceViaIO) || IsA(node, SubscriptingRef) || IsA(node, FieldSelect);
  if (IsA(node, RangeTblEntry)) {
    const auto* entry = castNode(RangeTblEntry, node);
    traits.shape = hash_combine64(traits.shape, entry->relid);
    traits.relations += entry->rtekind == RTE_RELATION;
    traits.has_partitions |= entry->rtekind == RTE_RELATION && entry->relkind == RELKIND_PARTITIONED_TABLE;
    traits.has_work |= entry->rtekind == RTE_VALUES || entry->rtekind == RTE_CTE;
    // Which rows make a stage fail would tell of those that are hidden.
    if (entry->securityQuals != NIL || entry->security_barrier)
      traits.obstacle = "row-level security, or a view with security_barrier";
    return false;
  }
  if (IsA(node, FuncExpr) && compat::shows_storage(castNode(FuncExpr, node)->funcid))
    traits.obstacle = "a function that tells how values are stored";
  traits.may_skip_subquery |= IsA(node, SubLink) && below.is_conditional;
  below.is_conditional |= IsA(node, CaseExpr) || is_orclause(node) ||
                          (IsA(node, CoalesceExpr) && !IsA(linitial(castNode(CoalesceExpr, node)->args), SubLink));
  if (!IsA(node, Query)) return compat::walk(node, study, &below);

  auto* query = castNode(Query, node);
  traits.sorts |= query->sortClause != NIL;
  traits.has_work |= traits.sorts || query->hasAggs || query->hasWindowFuncs || query->groupClause != NIL ||
                     query->distinctClause != NIL;
  if (query->rowMarks != NIL || query->hasModifyingCTE) traits.obstacle = "rows that it locks or changes";
  return compat::walk(query, study, &below);
}

}  // namespace

void add_traits(Traits& traits, Query* query) {
  Study top{traits, false};
  study(as_node(query), &top);
}

void hide_partitions(PlannerInfo* root, RelOptInfo* rel) {
  RangeTblEntry* entry = root->simple_rte_array[rel->relid];
  if (!entry->inh || entry->relkind != RELKIND_PARTITIONED_TABLE || entry->tablesample != nullptr) return;
  entry->inh = false;
  entry->relkind = RELKIND_RELATION;
  rel->indexlist = rel->statlist = NIL;
  rel->part_scheme = nullptr;
  rel->boundinfo = nullptr;
}

void size_partitions(PlannerInfo* root, RelOptInfo* rel, RangeTblEntry* entry) {
  const Oid table = entry->relid;
  if (entry->relkind != RELKIND_RELATION || get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE) return;
  if (!IS_DUMMY_REL(rel)) {
    List* quals = NIL;
    for (Node* qual : items<Node>(extract_actual_clauses(rel->baserestrictinfo, false))) {
      // A placeholder may read another relation, laterally.
      const auto is_own = [&](const Var* column) { return static_cast<Index>(column->varno) == rel->relid; };
      if (std::ranges::all_of(items<Var>(pull_var_clause(qual, PVC_RECURSE_PLACEHOLDERS)), is_own))
        quals = lappend(quals, copyObjectImpl(qual));
    }
    ChangeVarNodes(as_node(quals), static_cast<int>(rel->relid), 1, 0);
    query::Leaves leaves = query::leaves_of(table, quals, query::Pruning::kForGood);
    within(root->planner_cxt,
           [&] { std::ranges::copy(leaves.oids, statement.plain_traits->partitions.extend(leaves.oids.size())); });
    if (contain_mutable_functions(as_node(quals))) leaves = query::leaves_of(table, quals, query::Pruning::kEstimate);
    rel->pages = static_cast<BlockNumber>(std::min<double>(leaves.pages, MaxBlockNumber));
    rel->tuples = leaves.tuples;

    // The statistics of one partition say what share of the rows that pruning has left pass. PostgreSQL would
    // then check only that partition's grants before it shows them to a user's operator.
    const Oid user = OidIsValid(rel->userid) ? rel->userid : GetUserId();
    bool is_alike = OidIsValid(leaves.typical) && list_length(quals) == list_length(rel->baserestrictinfo) &&
                    pg_class_aclcheck(table, user, ACL_SELECT) == ACLCHECK_OK;
    for (const Var* column : items<Var>(pull_var_clause(as_node(quals), PVC_RECURSE_PLACEHOLDERS)))
      is_alike = is_alike && column->varattno > 0 &&
                 get_attnum(leaves.typical, get_attname(table, column->varattno, false)) == column->varattno;
    if (is_alike) entry->relid = leaves.typical;
    for (RestrictInfo* clause : items<RestrictInfo>(rel->baserestrictinfo)) clause->norm_selec = -1;
    rel->rows =
        clamp_row_est(rel->tuples * clauselist_selectivity(root, rel->baserestrictinfo, 0, JOIN_INNER, nullptr));
    entry->relid = table;
    rel->pathlist = rel->ppilist = NIL;
    add_path(rel, create_seqscan_path(root, rel, rel->lateral_relids, 0));
  }
  entry->inh = true;
  entry->relkind = RELKIND_PARTITIONED_TABLE;
}

void swap_plain_settings() {
  bool* other = statement.other_settings;
  for (bool* setting : kTurnedOff) std::swap(*setting, *other++);
  for (bool* setting : kTurnedOn) std::swap(*setting, *other++);
}

std::pair<PlannedStmt*, Traits> plan_plainly(Query* query, const PlannerCall& call) {
  static_assert(std::size(kTurnedOff) + std::size(kTurnedOn) == std::extent_v<decltype(Statement::other_settings)>);
  Traits traits;
  std::fill_n(statement.other_settings + std::size(kTurnedOff), std::size(kTurnedOn), true);
  statement.plain_traits = &traits;
  swap_plain_settings();
  PlannedStmt* volatile plan = nullptr;
  PG_TRY();
  { plan = call.planner(query, call.text, 0, call.parameters); }
  PG_FINALLY();
  {
    swap_plain_settings();
    statement.plain_traits = nullptr;
  }
  PG_END_TRY();
  return {plan, traits};
}

}  // namespace millrace
