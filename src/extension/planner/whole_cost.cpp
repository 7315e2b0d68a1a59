#include "extension/planner/whole_cost.h"

#include "extension/client/board.h"
#include "extension/executor/filler.h"
#include "extension/journal/journal.h"
#include "extension/pg/settings.h"
#include "extension/planner/costs.h"
#include "extension/query/expressions.h"
#include "extension/scan/router.h"
#include "extension/stages/result.h"

extern "C" {
#include "access/table.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
}

namespace millrace {
namespace {

using stages::StageNote;
using stages::Step;

struct TableCost {
  Estimate now;
  Estimate cached;
};

Bitmapset* attributes_of(const query::WholeQuery& query, const query::TableRel& table, Relation leaf) {
  TupleDesc columns = RelationGetDescr(leaf);
  Bitmapset* attributes = nullptr;
  for (int id = -1; (id = bms_next_member(table.needed, id)) >= 0;) {
    const query::ColumnFacts& facts = query.facts(id);
    const bool is_in_place = facts.attribute <= columns->natts &&
                             strcmp(NameStr(TupleDescAttr(columns, facts.attribute - 1)->attname), facts.name) == 0;
    attributes =
        bms_add_member(attributes, is_in_place ? facts.attribute : get_attnum(RelationGetRelid(leaf), facts.name));
  }
  return attributes;
}

TableCost estimate_leaf(const query::WholeQuery& query, const query::TableRel& table, Oid leaf, List*& wishes) {
  constexpr uint32_t kMany = 16;
  Relation relation = table_open(leaf, NoLock);
  const Bitmapset* attributes = attributes_of(query, table, relation);
  const query::TableSize size = query::size_of(relation, table.leaves.oids.size() > kMany);
  RelOptInfo described{};
  RelOptInfo* rel = &described;
  rel->reloptkind = table.is_partitioned ? RELOPT_OTHER_MEMBER_REL : RELOPT_BASEREL;
  rel->reltablespace = relation->rd_rel->reltablespace;
  std::tie(rel->pages, rel->tuples, rel->allvisfrac) = std::tuple(size.pages, size.tuples, size.visible_share);
  const Whereabouts blocks = locate_blocks(rel, relation, attributes);
  const Estimate now = estimate_blocks(rel, blocks);
  TableCost cost{now, now};
  const double cacheable = journal::is_on() ? 1 : rel->allvisfrac;
  if (blocks.cached < cacheable && rel->pages > 0 && settings::use_cache && board().cache_limit > 0 &&
      ActiveSnapshotSet() && gate_obstacle(relation, GetActiveSnapshot()) == nullptr) {
    cost.cached = estimate_blocks(rel, {cacheable, blocks.buffered, 0, false});
    const Cost loss = std::max(now.total(0) - cost.cached.total(0), 0.0);
    Wish wish{leaf,
              compat::table_id(relation),
              static_cast<BlockNumber>(cacheable * rel->pages),
              loss / ((cacheable - blocks.cached) * rel->pages),
              now.total(0) + further_startup_cost(),
              false,
              {}};
    for (int number = -1; (number = bms_next_member(attributes, number)) >= 0;)
      wish.add(static_cast<AttrNumber>(number));
    wishes = lappend(wishes, pack(wish));
  }
  table_close(relation, NoLock);
  return cost;
}

Cost per_row(const void* expression) {
  QualCost cost{};
  cost_qual_eval_node(&cost, as_node(expression), nullptr);
  return cost.per_tuple;
}

// A function that is declared dear is one that the device only looks up.
Cost on_device(const void* expression) {
  int nodes = 0;
  query::each_node(expression, [&](Node*) { return ++nodes > 0; });
  return std::min(per_row(expression), 2 * nodes * cpu_operator_cost);
}

int width_of(const query::WholeQuery& query, const stages::Kept& rows) {
  int width = 0;
  for (const stages::KeptColumn& column : rows.columns) width += column.id > 0 ? query.width_of(column.id) : 0;
  return width;
}

// As PostgreSQL would count the work. Its rows are taken to thin out evenly from the source to the sink.
Cost work_of(const query::WholeQuery& query, const StageNote& note) {
  const double words =
      bytes_of_row(static_cast<int>(note.result->columns.size()), width_of(query, *note.result)) / sizeof(Word) - 1;
  if (note.kind == StageNote::Kind::kArrangement)
    return note.result->rows * cpu_operator_cost * (4 * std::log2(note.result->rows + 2) + 4 * words);
  Cost work = 0;
  for (const stages::Leg& leg : note.stream.legs) {
    double rows = leg.table != nullptr ? leg.table->tuples : leg.kept->rows;
    const double thinning = std::pow(note.stream.rows / note.stream.legs.size() / std::max(rows, 1.0),
                                     1.0 / std::max(list_length(leg.steps), 1));
    work += rows * cpu_operator_cost;
    for (const Step* step : items<Step>(leg.steps)) {
      work += rows * (on_device(step->value) + (step->probes() ? 2 * cpu_operator_cost : 0));
      rows *= thinning;
    }
  }
  for (const stages::Outlet::Column& column : note.outlet.columns)
    work += note.stream.rows * (cpu_operator_cost + on_device(column.value));
  return work + note.result->rows * (2 * cpu_tuple_cost + words * cpu_operator_cost);
}

}  // namespace

Cost least_whole_cost() { return 4 * startup_cost(); }

WholeCost whole_cost(query::WholeQuery& query) {
  stages::Stages dry(query, nullptr, nullptr);
  const stages::QueryResult result(dry);
  if (dry.has_failed()) query.refuse("branches whose values the device holds in different ways");
  if (query.hindrance) return {};

  constexpr Cost kPerPartition = 3;
  Estimate work{startup_cost() + dry.cost_of_answers()};
  TableCost tables{};
  List* wishes = NIL;
  for (const StageNote& note : dry.notes()) {
    work = work + estimate_device_work(work_of(query, note));
    for (const stages::Leg& leg : note.stream.legs) {
      work.startup += further_startup_cost();
      if (leg.table == nullptr) continue;
      for (const Oid leaf : leg.table->leaves.oids) {
        const TableCost table = estimate_leaf(query, *leg.table, leaf, wishes);
        tables = {tables.now + table.now, tables.cached + table.cached};
      }
      work.startup += kPerPartition * leg.table->leaves.oids.size();
    }
  }
  // The rows are stored on their way, and no other work goes on meanwhile.
  const double rows = result.shipped_rows();
  const int columns = result.shipped_columns();
  const Cost sorting = result.sorts() ? 2 * cpu_operator_cost * std::log2(rows + 2) : 0;
  const Cost delivery = estimate_transfer(rows, bytes_of_row(columns, result.shipped_width())).backend +
                        rows * (2 * cpu_tuple_cost + sorting + per_row(query.result.outputs));
  return {(work + tables.now).total(0) + delivery, (work + tables.cached).total(0) + delivery, wishes,
          dry.cost_of_answers() > 0};
}

}  // namespace millrace
