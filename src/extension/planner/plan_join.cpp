// Paths for a hash join whose outer side is a candidate.

#include "extension/client/board.h"
#include "extension/compiler/functions.h"
#include "extension/executor/inner_side.h"
#include "extension/pg/settings.h"
#include "extension/planner/planner.h"

extern "C" {
#include "catalog/pg_class.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "utils/lsyscache.h"
}

namespace millrace {
namespace {

struct JoinSides {
  PlannerInfo* root;
  RelOptInfo* rel;
  RelOptInfo* outer;
  RelOptInfo* inner;
  JoinType type;
  JoinPathExtraData* extra;
};

// The clause's outer operand, if the clause can be a key of the join table.
Expr* outer_key_of(const JoinSides& join, RestrictInfo* clause) {
  if (!clause->can_join || !OidIsValid(clause->hashjoinoperator) || contain_subplans(as<Node>(clause->clause)))
    return nullptr;
  const auto* test = as<OpExpr>(clause->clause);
  const std::optional<Comparison> equality = comparison_of(get_opcode(test->opno), test->inputcollid);
  if (!equality || equality->op != Op::equal) return nullptr;
  const auto splits = [&](Relids outer, Relids inner) {
    return bms_is_subset(outer, join.outer->relids) && bms_is_subset(inner, join.inner->relids);
  };
  if (splits(clause->left_relids, clause->right_relids)) return items<Expr>(test->args)[0];
  return splits(clause->right_relids, clause->left_relids) ? items<Expr>(test->args)[1] : nullptr;
}

bool is_steady(Node* expressions) { return !contain_volatile_functions(expressions) && !contain_subplans(expressions); }

// Whether running the inner side again is sure to give the same rows: only scans, filters and joins of tables.
bool is_repeatable(PlannerInfo* root, const RelOptInfo* inner) {
  const auto is_table = [&](int index) {
    const RelOptInfo* rel = root->simple_rel_array[index];
    const RangeTblEntry* entry = root->simple_rte_array[index];
    if (rel == nullptr) return true;  // an outer join, or a pruned partition
    const auto steady = [](List* clauses) {
      return std::ranges::all_of(items<RestrictInfo>(clauses),
                                 [](RestrictInfo* each) { return is_steady(as<Node>(each->clause)); });
    };
    return entry->rtekind == RTE_RELATION && entry->relkind != RELKIND_FOREIGN_TABLE && entry->tablesample == nullptr &&
           steady(rel->baserestrictinfo) && steady(rel->joininfo);
  };
  for (int index = -1; (index = bms_next_member(inner->relids, index)) >= 0;) {
    if (!is_table(index)) return false;
  }
  return std::ranges::all_of(items<AppendRelInfo>(root->append_rel_list),
                             [&](const AppendRelInfo* link) {
                               const RelOptInfo* child = root->simple_rel_array[link->child_relid];
                               return child == nullptr || !bms_overlap(child->top_parent_relids, inner->relids) ||
                                      is_table(static_cast<int>(link->child_relid));
                             }) &&
         std::ranges::all_of(items<PlaceHolderInfo>(root->placeholder_list),
                             [](PlaceHolderInfo* each) { return is_steady(as<Node>(each->ph_var)); });
}

// The inner path, and what it costs to make a join table of it.
std::pair<Path*, Cost> choose_inner(const JoinSides& join, bool partial) {
  const bool repeatable = is_repeatable(join.root, join.inner);
  if (partial && !repeatable) return {};
  Path* path = partial ? get_cheapest_parallel_safe_total_inner(join.inner->pathlist) : join.inner->cheapest_total_path;
  if (path == nullptr || path->param_info != nullptr) return {};
  const Cost indexing = path->rows * cpu_operator_cost * 2;
  const Cost cost =
      path->total_cost + estimate_transfer(path->rows, list_length(path->pathtarget->exprs)).backend + indexing;
  const Candidates* own = find_candidates(join.inner);
  if (repeatable && own != nullptr && own->feed != nullptr && (own->feed->parallel_safe || !partial) &&
      own->feed->total_cost + indexing < cost) {
    return {own->feed, own->feed->total_cost + indexing};
  }
  return {repeatable ? path : &create_material_path(join.inner, path)->path, cost};
}

void improve(const JoinSides& join, const Candidate& outer, Candidate& best) {
  const std::optional<JoinKind> kind = join_kind_of(join.type);
  if (outer.fallback == nullptr || !kind) return;
  auto* planned = make<PlannedJoin>(PlannedJoin{outer.last_join, *kind, NIL, NIL, NIL});
  List* keys = NIL;
  for (RestrictInfo* clause : items<RestrictInfo>(join.extra->restrictlist)) {
    if (clause->pseudoconstant) return;
    if (IS_OUTER_JOIN(join.type) && RINFO_IS_PUSHED_DOWN(clause, join.rel->relids)) {
      planned->filters = lappend(planned->filters, clause->clause);
    } else if (Expr* key = list_length(keys) < static_cast<int>(kMaxJoinKeys) ? outer_key_of(join, clause) : nullptr) {
      keys = lappend(keys, clause);
      planned->outer_keys = lappend(planned->outer_keys, key);
    } else {
      planned->residual = lappend(planned->residual, clause->clause);
    }
  }
  if (keys == NIL) return;
  const auto [inner, building] = choose_inner(join, outer.fallback->parallel_workers > 0);
  if (inner == nullptr) return;
  const double bytes =
      inner->rows * (inner->pathtarget->width + 8 * (list_length(keys) + list_length(inner->pathtarget->exprs)) + 20);
  if (!settings::force && bytes > std::min<double>(1024.0 * settings::work_mem, board().job_memory_limit)) return;

  QualCost quals;
  cost_qual_eval(&quals, join.extra->restrictlist, join.root);
  const Estimate probing =
      estimate_device_work(join.outer->rows * (cpu_tuple_cost + quals.per_tuple) + join.rel->rows * cpu_tuple_cost);
  const Candidate joined{nullptr, outer.estimate + probing + Estimate{building + quals.startup}, outer.quals, planned};
  if ((best.fallback != nullptr && best.estimate.total(0) <= joined.estimate.total(0)) || !compiles(joined, NIL, false))
    return;

  JoinCostWorkspace workspace;
  initial_cost_hashjoin(join.root, &workspace, join.type, keys, outer.fallback, inner, join.extra, false);
  best = joined;
  best.fallback = &create_hashjoin_path(join.root, join.rel, join.type, &workspace, join.extra, outer.fallback, inner,
                                        false, join.extra->restrictlist, nullptr, keys)
                       ->jpath.path;
}

}  // namespace

void add_join_paths(PlannerInfo* root, RelOptInfo* rel, RelOptInfo* outer, RelOptInfo* inner, JoinType type,
                    JoinPathExtraData* extra) {
  const Candidates* from = find_candidates(outer);
  const Candidates* known = find_candidates(rel);
  if ((from == nullptr && known == nullptr) || !bms_is_empty(rel->lateral_relids) ||
      (!enable_hashjoin && !settings::force))
    return;
  Candidates& best = candidates_for(rel);
  const Candidates before = best;
  if (from != nullptr) {
    improve({root, rel, outer, inner, type, extra}, from->serial, best.serial);
    if (rel->consider_parallel) improve({root, rel, outer, inner, type, extra}, from->partial, best.partial);
  }
  // Under millrace.force, each call must displace the paths that PostgreSQL has just added.
  const bool unchanged =
      before.serial.fallback == best.serial.fallback && before.partial.fallback == best.partial.fallback;
  if (best.serial.fallback == nullptr || (unchanged && !settings::force) ||
      !compiles(best.serial, rel->reltarget->exprs, false))
    return;
  const auto path_for = [&](const Candidate& candidate) {
    const Estimate rows = estimate_transfer(rel->rows, list_length(rel->reltarget->exprs));
    return candidate.fallback == nullptr
               ? nullptr
               : make_pipeline_path(rel, candidate.fallback, rel->rows, candidate.estimate + rows);
  };
  offer_paths(rel, path_for(best.serial), path_for(best.partial));
}

}  // namespace millrace
