// How the stages run one leg: a program for each layout of tuples that its tables have.
#include "extension/client/board.h"
#include "extension/query/expressions.h"
#include "extension/stages/stages.h"

extern "C" {
#include "access/htup_details.h"
#include "access/table.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/rel.h"
}

namespace millrace::stages {
namespace {

bool gives_nothing(const Leg& leg) {
  return std::ranges::any_of(items<Step>(leg.steps), [](const Step* step) {
    return step->probes() && step->inner->rows == 0 &&
           (step->join == JoinKind::kInner || step->join == JoinKind::kSemi);
  });
}

int width_of(const WholeQuery& query, const query::TableRel& table) {
  int width = 0;
  for (int id = -1; (id = bms_next_member(table.needed, id)) >= 0;) width += query.width_of(id);
  return width;
}

// A partition that was attached may have its columns in another order, and one that is older may lack some.
bool have_same_layout(Relation first, Relation second) {
  TupleDesc a = RelationGetDescr(first);
  TupleDesc b = RelationGetDescr(second);
  if (a->natts != b->natts) return false;
  for (int i = 0; i < a->natts; ++i) {
    const FormData_pg_attribute& x = *TupleDescAttr(a, i);
    const FormData_pg_attribute& y = *TupleDescAttr(b, i);
    if (x.attlen != y.attlen || x.attalign != y.attalign || x.atthasmissing != y.atthasmissing ||
        strcmp(NameStr(x.attname), NameStr(y.attname)) != 0)
      return false;
    if (!x.atthasmissing) continue;
    NullableDatum u{};
    NullableDatum v{};
    u.value = getmissingattr(a, i + 1, &u.isnull);
    v.value = getmissingattr(b, i + 1, &v.isnull);
    if (u.isnull != v.isnull || (!u.isnull && !datumIsEqual(u.value, v.value, x.attbyval, x.attlen))) return false;
  }
  return true;
}

bool reads_scalars(const WholeQuery& query, const query::TableRel& table) {
  bool found = false;
  query::each_node(table.restrictions, [&](Node* node) {
    found |= IsA(node, Var) && query.find_scalar(castNode(Var, node)->varattno) != nullptr;
    return true;
  });
  return found;
}

}  // namespace

Verdict Stages::run_leg(const Stream& stream, const Leg& leg, const Outlet& outlet, Attempt& how) {
  if (leg.table == nullptr) return run_program(stream, leg, {}, outlet, how);
  const bool is_pruned_again = !is_dry() && reads_scalars(query_, *leg.table);
  const query::Leaves leaves = is_pruned_again ? query_.find_leaves(*leg.table, true) : leg.table->leaves;
  if (!leaves.are_heaps) return Verdict::kPoisoned;
  Vec<Relation> relations;
  for (const Oid oid : is_dry() ? std::span<const Oid>() : leaves.oids) {
    // One that has been attached since the execution began is not for it.
    if (!is_pruned_again || std::ranges::count(leg.table->leaves.oids, oid) > 0)
      relations.add(table_open(oid, AccessShareLock));
  }
  // The program still gives the stage its layout.
  if (relations.empty()) relations.add(table_open(leg.table->oid, AccessShareLock));

  Verdict verdict = Verdict::kDone;
  for (std::span rest(relations); !rest.empty() && verdict == Verdict::kDone;) {
    size_t count = 1;
    for (size_t i = 1; i < rest.size() && count < kMaxPartitions; ++i) {
      if (have_same_layout(rest[0], rest[i])) std::swap(rest[count++], rest[i]);
    }
    verdict = with_scratch_memory([&] { return run_program(stream, leg, rest.first(count), outlet, how); });
    rest = rest.subspan(count);
  }
  for (Relation relation : relations) table_close(relation, NoLock);
  return verdict;
}

Verdict Stages::run_program(const Stream& stream, const Leg& leg, std::span<const Relation> relations,
                            const Outlet& outlet, Attempt& how) {
  const bool is_first = !how.layout;
  // The first leg's layout outlives it.
  const LegProgram compiled = within(is_first ? memory_ : CurrentMemoryContext, [&] {
    return compile_leg(
        query_, leg, outlet,
        {relations.empty() ? nullptr : relations[0], outlet.groups != nullptr ? Sink::kGroups : Sink::kKeptRows,
         how.is_wide, is_dry(), &asker_.questions()});
  });
  if (compiled.refusal) query_.refuse(*compiled.refusal);
  if (is_first) how.layout = compiled.layout;
  how.has_decimals |= compiled.has_decimals;
  if (compiled.refusal || compiled.layout != how.layout) return Verdict::kPoisoned;
  if (is_dry()) {
    foresee_answers(stream, leg, compiled);
    return Verdict::kDone;
  }

  const double groups = outlet.groups != nullptr ? std::min(outlet.groups->rows, stream.rows) / outlet.part_count : 0;
  const Verdict verdict = open_leg(leg, *compiled.program, !is_first, groups);
  if (verdict != Verdict::kDone || gives_nothing(leg)) return verdict;
  const Pacing pacing{how.slice_rows, stream.probes > 0 ? stream.rows / stream.legs.size() : 0};
  if (leg.table == nullptr) return run_kept(*link_, compiled, *leg.kept, pacing, asker_, counters_);
  if (relations[0]->rd_rel->relkind == RELKIND_PARTITIONED_TABLE) return Verdict::kDone;
  return run_table(*link_, compiled,
                   {relations, counters_for(relations), snapshot_, 0, width_of(query_, *leg.table), leg.table->tuples},
                   pacing, asker_);
}

// Rows are taken to thin out evenly from the source to the sink, and what has no statistics to have few values.
void Stages::foresee_answers(const Stream& stream, const Leg& leg, const LegProgram& compiled) {
  constexpr double kUnknownDomain = 200;
  constexpr double kTuplesPerAnswer = 20;
  const double source = std::max(leg.table != nullptr ? leg.table->tuples : leg.kept->rows, 1.0);
  const double thinning =
      std::pow(stream.rows / stream.legs.size() / source, 1.0 / std::max(list_length(leg.steps), 1));
  for (const auto& [formula, steps_before] : compiled.asked) {
    double values = 0;
    for (const Expr* input : items<Expr>(formula.inputs)) values = std::max(values, query_.domain_of(input));
    values = std::min(values > 0 ? values : kUnknownDomain, source * std::pow(thinning, steps_before));
    if (values > most_answers(source, leg.table != nullptr)) {
      if (query::is_rank(formula.expression) || query::is_value_of_rank(formula.expression))
        query_.refuse("an order that the device lacks, such as a collation's, over too many distinct values");
      query_.refuse({Refusal::kAnswers, formula.expression});
    }
    QualCost cost{};
    cost_qual_eval_node(&cost, as_node(formula.expression), nullptr);
    cost_of_answers_ += std::max(values, 1.0) * (cost.per_tuple + kTuplesPerAnswer * cpu_tuple_cost);
  }
}

Verdict Stages::open_leg(const Leg& leg, const Program& program, bool continues, double groups) {
  LegRequest& request =
      link_->control().leg = {stage_memory(), static_cast<uint64_t>(std::min(groups, 1e12)), continues, 0, {}, {}};
  if (program.sink == Sink::kKeptRows) request.row = program.output;
  for (const Step* step : items<Step>(leg.steps)) {
    if (step->probes()) request.indexes[request.join_count++] = step->index->number;
  }
  ++counters_.device_scans[static_cast<int>(board().device)];
  return verdict_of(link_->call(Verb::kOpenLeg).status);
}

}  // namespace millrace::stages
