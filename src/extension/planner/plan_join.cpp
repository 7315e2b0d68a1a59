// Paths for a hash join whose outer side is a candidate.

#include "extension/client/board.h"
#include "extension/compiler/functions.h"
#include "extension/pg/settings.h"
#include "extension/planner/level.h"
#include "extension/planner/plan_steps.h"
#include "extension/planner/prune.h"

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

// Adds a clause to the keys of the join table, if it can be one.
bool add_key(const JoinSides& join, RestrictInfo* clause, JoinRecipe& recipe) {
  if (!clause->can_join || !OidIsValid(clause->hashjoinoperator) ||
      list_length(recipe.outer_keys) == static_cast<int>(kMaxJoinKeys))
    return false;
  const OpExpr* test = castNode(OpExpr, clause->clause);
  const auto splits = [&](Relids outer, Relids inner) {
    return bms_is_subset(outer, join.outer->relids) && bms_is_subset(inner, join.inner->relids);
  };
  const bool outer_is_left = splits(clause->left_relids, clause->right_relids);
  if (!outer_is_left && !splits(clause->right_relids, clause->left_relids)) return false;
  const std::optional<Comparison> equality = comparison_of(get_opcode(test->opno), test->inputcollid);
  if (!equality || equality->op != Op::equal || contain_subplans(as_node(test))) return false;
  recipe.outer_keys = lappend(recipe.outer_keys, list_nth(test->args, outer_is_left ? 0 : 1));
  recipe.inner_keys = lappend(recipe.inner_keys, list_nth(test->args, outer_is_left ? 1 : 0));
  recipe.operators = lappend_oid(recipe.operators, test->opno);
  recipe.collations = lappend_oid(recipe.collations, test->inputcollid);
  return true;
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
                                 [](RestrictInfo* each) { return is_steady(as_node(each->clause)); });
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
                             [](PlaceHolderInfo* each) { return is_steady(as_node(each->ph_var)); });
}

const InnerFacts& inner_facts(const JoinSides& join) {
  std::optional<InnerFacts>& known = facts_of(join.inner).inner;
  if (known) return *known;
  const bool repeatable = is_repeatable(join.root, join.inner);
  known = {repeatable, likely_cost(join.root, join.inner->cheapest_total_path),
           repeatable ? feed_of(join.root, join.inner) : nullptr};
  return *known;
}

struct Inner {
  Path* path;
  Cost building;  // of a join table from it
};

Inner choose_inner(const JoinSides& join, bool partial) {
  const auto [repeatable, cheapest, feed] = inner_facts(join);
  if (partial && !repeatable) return {};
  Path* path = partial ? get_cheapest_parallel_safe_total_inner(join.inner->pathlist) : join.inner->cheapest_total_path;
  if (path == nullptr || path->param_info != nullptr) return {};
  const Cost indexing = path->rows * cpu_operator_cost * 2 + further_startup_cost();
  const Cost running = path == join.inner->cheapest_total_path ? cheapest : path->total_cost;
  const Cost sending = running + estimate_transfer(path->rows, bytes_of_row(path->pathtarget)).backend;
  if (feed != nullptr && (feed->parallel_safe || !partial) && feed->total_cost < sending)
    return {feed, feed->total_cost + indexing};
  return {path, sending + indexing};
}

// One join, as the device would do it.
struct JoinStep {
  JoinRecipe recipe;
  List* key_clauses;
};

std::optional<JoinStep> step_for(const JoinSides& join) {
  const std::optional<JoinKind> kind = join_kind_of(join.type);
  const std::span clauses = items<RestrictInfo>(join.extra->restrictlist);
  if (!kind || !bms_is_empty(join.rel->lateral_relids) || std::ranges::any_of(clauses, &RestrictInfo::pseudoconstant)) {
    note_obstacle({"it is a full or lateral join, has a condition that reads no column, or preserves a side that is "
                   "not in the engine",
                   "Write it as an inner join, a left join from the large table, EXISTS or NOT EXISTS."},
                  Note::kWrongKind);
    return std::nullopt;
  }
  JoinStep step{};
  step.recipe.kind = *kind;
  for (RestrictInfo* clause : clauses) {
    if (IS_OUTER_JOIN(join.type) && RINFO_IS_PUSHED_DOWN(clause, join.rel->relids)) {
      step.recipe.filters = lappend(step.recipe.filters, clause->clause);
    } else if (add_key(join, clause, step.recipe)) {
      step.key_clauses = lappend(step.key_clauses, clause);
    } else {
      step.recipe.residual = lappend(step.recipe.residual, clause->clause);
    }
  }
  if (step.key_clauses != NIL) return step;
  note_obstacle({"it has no equality between its sides that the device can hash",
                 "Join on an equality that millrace_functions() lists, under a deterministic collation."},
                Note::kNoKey);
  return std::nullopt;
}

bool fits_memory(const Path* inner, int keys) {
  constexpr int kIndexBytes = 20;
  const double bytes =
      inner->rows * (inner->pathtarget->width + 8.0 * (keys + list_length(inner->pathtarget->exprs)) + kIndexBytes);
  const uint64_t own_limit = uint64_t{1024} * settings::work_mem;
  if (settings::force || bytes <= static_cast<double>(std::min(own_limit, board().job_memory_limit))) return true;
  if (inquiry == nullptr) return false;
  const char* limit = board().job_memory_limit < own_limit ? "millrace.max_query_memory" : "millrace.work_mem";
  note_obstacle(within(inquiry->memory,
                       [&] {
                         return Obstacle{
                             psprintf("its inner side is expected to outgrow %s", limit),
                             psprintf("Raise %s, or select fewer rows or columns of the inner side.", limit)};
                       }),
                Note::kTooLarge);
  return false;
}

// Only the new join is compiled here, and nothing if it has only columns for keys. PostgreSQL tries very many.
std::optional<Refusal> refusal_of_step(const Candidate& outer, const JoinRecipe& join) {
  if (outer.joins.size() == kMaxJoins) return Refusal{Refusal::kJoins};
  const auto is_column = [](const Expr* key) { return IsA(key, Var) && castConstNode(Var, key)->varattno > 0; };
  if (join.residual == NIL && join.filters == NIL && std::ranges::all_of(items<Expr>(join.outer_keys), is_column))
    return std::nullopt;
  return refusal_of({.relation = nullptr, .joins = {&join, 1}});
}

// True if `best` has changed. PostgreSQL tries very many joins, so the cheap checks come first.
bool improve(const JoinSides& join, const Candidate& outer, Candidate& best) {
  if (outer.fallback == nullptr) return false;
  auto [inner, building] = choose_inner(join, outer.fallback->parallel_workers > 0);
  if (inner == nullptr) return false;
  const Cost to_beat = best.fallback != nullptr ? best.estimate.total(0) / 1.01 : HUGE_VAL;
  Estimate estimate =
      outer.estimate + Estimate{building} + estimate_device_work((join.outer->rows + join.rel->rows) * cpu_tuple_cost);
  if (estimate.total(0) >= to_beat) return false;
  QualCost quals;
  cost_qual_eval(&quals, join.extra->restrictlist, join.root);
  estimate = estimate + estimate_device_work(join.outer->rows * quals.per_tuple) + Estimate{quals.startup};
  if (estimate.total(0) >= to_beat) return false;

  const std::optional<JoinStep> possible = step_for(join);
  if (!possible || !fits_memory(inner, list_length(possible->key_clauses))) return false;
  const JoinStep& step = *possible;
  if (const std::optional<Refusal> refusal = refusal_of_step(outer, step.recipe)) {
    note_refusal(*refusal);
    return false;
  }

  Vec<JoinRecipe> joins;
  *std::ranges::copy(outer.joins, joins.extend(outer.joins.size() + 1)).out = step.recipe;
  if (!inner_facts(join).is_repeatable) inner = &create_material_path(join.inner, inner)->path;
  JoinCostWorkspace workspace;
  initial_cost_hashjoin(join.root, &workspace, join.type, step.key_clauses, outer.fallback, inner, join.extra, false);
  HashPath* fallback = create_hashjoin_path(join.root, join.rel, join.type, &workspace, join.extra, outer.fallback,
                                            inner, false, join.extra->restrictlist, nullptr, step.key_clauses);
  best = {&fallback->jpath.path, estimate, outer.quals, joins};
  return true;
}

// Below the topmost join, the planner stops offering paths once it has compiled enough for them.
bool compiles_whole(const JoinSides& join, RelFacts& facts) {
  if (facts.compiled_with != facts.serial.quals || settings::force) {
    if (!settings::force && !bms_is_subset(join.root->all_baserels, join.rel->relids)) {
      double& budget = level_of(join.root).compile_budget;
      if (budget <= 0) return false;
      constexpr double kForAnyProgram = 20;
      QualCost quals;
      cost_qual_eval(&quals, facts.serial.quals, join.root);
      budget -= kForAnyProgram + quals.per_tuple / std::max(cpu_operator_cost, 1e-9) * 4;
    }
    facts.compiled_with = facts.serial.quals;
    facts.refusal = refusal_of(facts.serial.recipe(Sink::kRows, join.rel->reltarget->exprs));
  }
  if (facts.refusal) note_refusal(*facts.refusal);
  return !facts.refusal;
}

}  // namespace

void add_join_paths(const JoinSides& join) {
  const RelFacts* from = find_candidates(join.outer);
  if (from == nullptr && find_candidates(join.rel) == nullptr) return;
  if (!enable_hashjoin && !settings::force)
    return note_obstacle({"enable_hashjoin is off", "Set enable_hashjoin to on."});
  RelFacts& facts = facts_of(join.rel);
  bool has_changed = false;
  if (from != nullptr) {
    has_changed = improve(join, from->serial, facts.serial);
    if (join.rel->consider_parallel) has_changed |= improve(join, from->partial, facts.partial);
  }
  if (facts.serial.fallback == nullptr) return;
  // Each call must meet the paths that PostgreSQL has just added.
  has_changed |= facts.rivals.update(join.root, join.rel);
  if (!has_changed && !settings::force) return;

  const double delivered = rows_under_limit(join.root, join.rel, join.root->total_table_pages).value_or(join.rel->rows);
  const Estimate rows = estimate_transfer(delivered, bytes_of_row(join.rel->reltarget));
  const Candidate& partial = facts.partial;
  const Cost partial_cost =
      partial.fallback == nullptr ? 0 : (partial.estimate + rows).total(partial.fallback->parallel_workers);
  if (!beats_rivals(join.rel, facts.rivals, (facts.serial.estimate + rows).total(0), partial_cost) ||
      !compiles_whole(join, facts))
    return;
  const auto path_for = [&](const Candidate& candidate) {
    return candidate.fallback == nullptr
               ? nullptr
               : make_pipeline_path(join.rel, candidate.fallback, join.rel->rows, candidate.estimate + rows);
  };
  offer_paths(join.root, join.rel, facts.rivals, path_for(facts.serial), path_for(partial));
}

}  // namespace millrace
