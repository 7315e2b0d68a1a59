#include "extension/planner/quals.h"

#include "extension/compiler/recipe.h"
#include "extension/planner/inquiry.h"

extern "C" {
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
}

namespace millrace {
namespace {

// After so many quals have found the program full, the rest are not tried.
constexpr int kMostMisfits = 8;

struct Choice {
  Vec<int> numbers;
  List* quals = NIL;
};

// The device runs its clauses first. That cannot raise an error, since a row handed back meets all clauses in their
// order. But a clause does not overtake one that is volatile, which would then be called less often; nor one of a lower
// security level unless it is leakproof; nor any if it has a late value, which a row might then reach in vain.
Choice try_in_turn(List* clauses, Vec<std::optional<Refusal>>& refusals) {
  Choice choice;
  QualTrial trial;
  std::optional<Index> overtaken;
  std::optional<Refusal> for_the_rest;
  for (int i = 0, misfits = 0; i < list_length(clauses); ++i) {
    RestrictInfo* clause = items<RestrictInfo>(clauses)[i];
    std::optional<Refusal> refusal = for_the_rest;
    if (!refusal && overtaken && !clause->leakproof && clause->security_level > *overtaken)
      refusal = {Refusal::kOvertaking};
    if (!refusal) refusal = trial.add(clause->clause, !overtaken);
    refusals.add(refusal);
    if (!refusal) {
      choice.numbers.add(i);
      choice.quals = lappend(choice.quals, clause->clause);
    } else if (!for_the_rest) {
      overtaken = std::min(overtaken.value_or(clause->security_level), clause->security_level);
      if (refusal->cause > Refusal::kOvertaking && ++misfits == kMostMisfits) for_the_rest = refusal;
      if (contain_volatile_functions(as_node(clause))) for_the_rest = {Refusal::kOvertaking};
    }
  }
  return choice;
}

}  // namespace

// By security level, but for cheap leakproof clauses, and then by cost.
List* quals_in_order(PlannerInfo* root, const RelOptInfo* rel) {
  struct Ranked {
    Index level;
    Cost cost;
    uint32_t number;
    RestrictInfo* clause;

    auto operator<=>(const Ranked&) const = default;
  };
  Vec<Ranked> ranked;
  for (RestrictInfo* clause : items<RestrictInfo>(rel->baserestrictinfo)) {
    if (clause->pseudoconstant) continue;
    QualCost cost;
    cost_qual_eval_node(&cost, as_node(clause), root);
    const bool is_harmless = clause->leakproof && cost.per_tuple < 10 * cpu_operator_cost;
    ranked.add({is_harmless ? 0 : clause->security_level, cost.per_tuple, ranked.size(), clause});
  }
  std::sort(ranked.begin(), ranked.end());
  List* ordered = NIL;
  for (const Ranked& each : ranked) ordered = lappend(ordered, each.clause);
  return ordered;
}

List* choose_device_quals(List* clauses, List* columns) {
  Vec<std::optional<Refusal>> refusals;
  refusals.extend(0);
  with_scratch_memory([&] {
    Choice choice = try_in_turn(clauses, refusals);
    // Leaving out the last of them changes nothing for the others.
    while (choice.quals != NIL) {
      const bool is_all = list_length(choice.quals) == list_length(clauses);
      const std::optional<Refusal> refusal =
          refusal_of({.relation = nullptr, .quals = choice.quals, .outputs = is_all ? NIL : columns});
      if (!refusal) break;
      const int kept =
          list_length(choice.quals) > kMostMisfits ? list_length(choice.quals) / 2 : list_length(choice.quals) - 1;
      for (int i = kept; i < list_length(choice.quals); ++i) refusals[choice.numbers[i]] = refusal;
      choice.quals = list_truncate(choice.quals, kept);
    }
    return true;
  });
  List* numbers = NIL;
  for (uint32_t i = 0; i < refusals.size(); ++i) {
    if (refusals[i]) {
      note_backend_qual(*refusals[i]);
    } else {
      numbers = lappend_int(numbers, static_cast<int>(i));
    }
  }
  return numbers;
}

}  // namespace millrace
