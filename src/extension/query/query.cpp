#include "extension/query/query.h"

#include "extension/compiler/functions.h"
#include "extension/query/expressions.h"
#include "extension/query/ranks.h"

extern "C" {
#include "access/htup_details.h"
#include "catalog/pg_statistic.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
}

namespace millrace::query {
namespace {

bool add_columns(Node* node, void* context) {
  if (node == nullptr) return false;
  if (!IsA(node, Var)) return compat::walk(node, add_columns, context);
  auto*& columns = *static_cast<Bitmapset**>(context);
  columns = bms_add_member(columns, castNode(Var, node)->varattno);
  return false;
}

struct Statistics {
  double distinct;
  int width;
};

// Autovacuum analyzes partitions, but not the table that they are of.
Statistics statistics_of(const ColumnFacts& column) {
  const TableRel* table = column.table;
  if (table == nullptr) return {};
  HeapTuple row = SearchSysCache3(STATRELATTINH, ObjectIdGetDatum(table->oid), Int16GetDatum(column.attribute),
                                  BoolGetDatum(table->is_partitioned));
  if (const Oid typical = table->leaves.typical; row == nullptr && table->is_partitioned && OidIsValid(typical))
    row = SearchSysCache3(STATRELATTINH, ObjectIdGetDatum(typical), Int16GetDatum(get_attnum(typical, column.name)),
                          BoolGetDatum(false));
  if (row == nullptr) return {};
  const auto* stored = as<FormData_pg_statistic>(GETSTRUCT(row));
  const Statistics statistics{stored->stadistinct, stored->stawidth};
  ReleaseSysCache(row);
  return statistics;
}

class Needs {
 public:
  explicit Needs(WholeQuery& query) : query_(query) {}

  // Only shared rows are reached twice, and they are walked again only if more of them is needed.
  void add(Rel& rel, const Bitmapset* columns) {
    check_stack_depth();
    if (!bms_is_subset(columns, rel.columns))
      return query_.refuse("a subquery that depends on the outer row in this way");
    if (list_member_ptr(visited_, &rel) && bms_is_subset(columns, rel.needed)) return;
    visited_ = lappend(visited_, &rel);
    rel.needed = bms_add_members(rel.needed, columns);
    switch (rel.kind) {
      case Rel::Kind::kJoin: return below(rel_as<JoinRel>(rel));
      case Rel::Kind::kGroups: return below(rel_as<GroupsRel>(rel));
      case Rel::Kind::kUnion: return below(rel_as<UnionRel>(rel));
      case Rel::Kind::kReading:
        return add(*rel_as<ReadingRel>(rel).shared, read_by(rel, rel_as<ReadingRel>(rel).copies));
      case Rel::Kind::kWindow: return below(rel_as<WindowRel>(rel));
      default: return;
    }
  }

 private:
  template <class Type>
  Bitmapset* read_by(const Rel& rel, const Vec<Type>& definitions) const {
    Bitmapset* read = nullptr;
    for (const Definition& each : definitions) {
      if (bms_is_member(each.column->varattno, rel.needed)) read = bms_join(read, query_.columns_in(each.value));
    }
    return read;
  }

  Bitmapset* read_by(const Vec<Key>& keys) const {
    Bitmapset* read = nullptr;
    for (const Key& key : keys) read = bms_join(read, query_.columns_in(key.value));
    return read;
  }

  void below(const JoinRel& join) {
    Bitmapset* read = bms_add_members(query_.columns_in(join.conditions), join.needed);
    for (const Attachment& each : join.attachments) read = bms_join(read, query_.columns_in(each.conditions));
    Bitmapset* unfound = bms_difference(read, join.columns);
    for (Rel* input : join.inputs) add(*input, bms_intersect(read, input->columns));
    for (const Attachment& each : join.attachments) {
      add(*each.inner, bms_intersect(read, each.inner->columns));
      unfound = bms_del_members(unfound, each.inner->columns);
    }
    if (!bms_is_empty(unfound)) query_.refuse("a subquery that depends on the outer row in this way");
  }

  void below(const GroupsRel& groups) {
    add(*groups.input, bms_join(read_by(groups.keys), read_by(groups, groups.aggregates)));
  }

  void below(const UnionRel& all) {
    for (const UnionRel::Arm& arm : all.arms) {
      Bitmapset* read = nullptr;
      for (int i = 0; i < list_length(all.outputs); ++i) {
        if (bms_is_member(items<Var>(all.outputs)[i]->varattno, all.needed))
          read = bms_join(read, query_.columns_in(list_nth(arm.values, i)));
      }
      add(*arm.input, read);
    }
  }

  void below(const WindowRel& window) {
    Bitmapset* read = bms_join(bms_intersect(window.needed, window.input->columns), read_by(window, window.functions));
    for (const Vec<Key>* keys : {&window.order, &window.partition, &window.peers})
      read = bms_join(read, read_by(*keys));
    add(*window.input, read);
  }

  WholeQuery& query_;
  List* visited_ = NIL;
};

}  // namespace

std::optional<Key> key_of(const SortBy& sort) {
  const int nulls = sort.nulls_first ? kNullsFirst : 0;
  if (const std::optional<Comparison> before = comparison_of(get_opcode(sort.sort_operator), sort.collation)) {
    if (before->op != Op::less && before->op != Op::greater) return std::nullopt;
    return Key{sort.value, before->order, static_cast<uint8_t>((before->op == Op::greater ? kDescending : 0) | nulls)};
  }
  bool descends = false;
  const Oid equality = get_equality_op_for_ordering_op(sort.sort_operator, &descends);
  const Oid less = descends ? get_commutator(sort.sort_operator) : sort.sort_operator;
  if (!OidIsValid(equality) || !OidIsValid(less)) return std::nullopt;
  return Key{rank_of(sort.value, less, sort.collation), Order::kWord,
             static_cast<uint8_t>((descends ? kDescending : 0) | nulls)};
}

Var* WholeQuery::add_column(Oid type, int32 typmod, Oid collation, const char* name) {
  constexpr uint32_t kMostColumns = 30'000;
  if (columns_.size() == kMostColumns) {
    refuse({Refusal::kColumns});
    columns_.remove_last();
  }
  Var* column = makeVar(1, static_cast<AttrNumber>(columns_.size() + 1), type, typmod, collation, 0);
  columns_.add({column, name, nullptr, 0});
  return column;
}

Var* WholeQuery::add_column(Expr* value, const char* name) {
  const Node* node = as_node(value);
  Var* column = add_column(exprType(node), exprTypmod(node), exprCollation(node), name != nullptr ? name : "expr");
  if (const Expr* bare = without_labels(value); IsA(bare, Var)) {
    columns_.last() = facts(castConstNode(Var, bare)->varattno);
    columns_.last().column = column;
  }
  return column;
}

Bitmapset* WholeQuery::columns_in(const void* node) const {
  Bitmapset* columns = nullptr;
  add_columns(as_node(node), static_cast<void*>(&columns));
  return bms_del_members(columns, scalar_columns_);
}

double WholeQuery::domain_of(const Expr* value) const {
  value = without_labels(is_rank(value) ? operand_of_rank(value) : const_cast<Expr*>(value));
  if (!IsA(value, Var)) return 0;
  const ColumnFacts& column = facts(castConstNode(Var, value)->varattno);
  const double distinct = statistics_of(column).distinct;
  return distinct < 0 ? -distinct * column.table->tuples : distinct;
}

int WholeQuery::width_of(int id) const {
  const int known = statistics_of(facts(id)).width;
  return known > 0 ? known : get_typavgwidth(facts(id).column->vartype, facts(id).column->vartypmod);
}

Leaves WholeQuery::find_leaves(const TableRel& table, bool has_scalars) const {
  List* quals = NIL;
  for (Expr* condition : items<Expr>(table.restrictions)) {
    bool is_known = true;
    Expr* own = rewrite(condition, [&](Node* node) -> void* {
      if (!IsA(node, Var)) return nullptr;
      const Var* column = castNode(Var, node);
      if (const Scalar* scalar = find_scalar(column->varattno);
          scalar != nullptr && has_scalars && scalar->result != nullptr)
        return scalar->result;
      is_known &= bms_is_member(column->varattno, table.columns);
      return makeVar(1, facts(column->varattno).attribute, column->vartype, column->vartypmod, column->varcollid, 0);
    });
    if (is_known) quals = lappend(quals, own);
  }
  return leaves_of(table.oid, quals, is_forecast ? Pruning::kEstimate : Pruning::kNow);
}

Var* WholeQuery::add_scalar(Rel* input, Expr* value) {
  Var* column = add_column(exprType(as_node(value)), exprTypmod(as_node(value)), exprCollation(as_node(value)),
                           psprintf("value_%u", scalars_.size() + 1));
  scalars_.add({{column, value}, input, nullptr});
  scalar_columns_ = bms_add_member(scalar_columns_, column->varattno);
  return column;
}

Scalar* WholeQuery::find_scalar(int id) const {
  if (!bms_is_member(id, scalar_columns_)) return nullptr;
  return std::ranges::find(scalars_, id, [](const Scalar& each) { return each.column->varattno; });
}

void find_needs(WholeQuery& query) {
  Needs needs(query);
  for (const Scalar& scalar : query.scalars()) needs.add(*scalar.input, query.columns_in(scalar.value));
  Bitmapset* read = query.columns_in(query.result.outputs);
  for (const SortBy* sort : items<SortBy>(query.result.order)) read = bms_join(read, query.columns_in(sort->value));
  for (const SortBy* sort : items<SortBy>(query.result.cut ? query.result.cut->ties : NIL))
    read = bms_join(read, query.columns_in(sort->value));
  needs.add(*query.result.rel, read);
}

}  // namespace millrace::query
