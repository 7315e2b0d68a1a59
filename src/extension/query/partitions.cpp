#include "extension/query/partitions.h"

#include "extension/query/expressions.h"

extern "C" {
#include "access/table.h"
#include "access/tableam.h"
#include "access/xlog.h"
#include "catalog/catalog.h"
#include "catalog/partition.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "optimizer/plancat.h"
#include "partitioning/partdesc.h"
#include "partitioning/partprune.h"
#include "utils/date.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"
}

namespace millrace::query {
namespace {

// As much of a relation as PostgreSQL's pruning reads.
RelOptInfo* describe(Relation table, PartitionDesc partitions, List* quals) {
  PartitionKey key = RelationGetPartitionKey(table);
  auto* scheme = make<PartitionSchemeData>();
  scheme->strategy = static_cast<char>(key->strategy);
  scheme->partnatts = key->partnatts;
  scheme->partopfamily = key->partopfamily;
  scheme->partopcintype = key->partopcintype;
  scheme->partcollation = key->partcollation;
  scheme->parttyplen = key->parttyplen;
  scheme->parttypbyval = key->parttypbyval;
  scheme->partsupfunc = palloc_array(FmgrInfo, key->partnatts);

  RelOptInfo* rel = makeNode(RelOptInfo);
  rel->relid = 1;
  rel->part_scheme = scheme;
  rel->nparts = partitions->nparts;
  rel->boundinfo = partitions->boundinfo;
  rel->baserestrictinfo = quals;
  rel->partexprs = palloc_array(List*, key->partnatts);
  for (int i = 0, expressions = 0; i < key->partnatts; ++i) {
    fmgr_info_copy(&scheme->partsupfunc[i], &key->partsupfunc[i], CurrentMemoryContext);
    rel->partexprs[i] = list_of({key->partattrs[i] == 0 ? list_nth(key->partexprs, expressions++)
                                                        : makeVar(1, key->partattrs[i], key->parttypid[i],
                                                                  key->parttypmod[i], key->parttypcoll[i], 0)});
  }
  return rel;
}

// The planner's pruning ignores a comparison that depends on the time zone, so it gets one that this implies.
Expr* without_zone(OpExpr* test) {
  if (list_length(test->args) != 2) return nullptr;
  const bool is_mirrored = IsA(linitial(test->args), Const);
  Expr* column = items<Expr>(test->args)[is_mirrored ? 1 : 0];
  const auto* bound = items<const Const>(test->args)[is_mirrored ? 0 : 1];
  if (!IsA(bound, Const) || bound->constisnull) return nullptr;
  const Oid type = exprType(as_node(column));
  const Oid family = lookup_type_cache(TIMESTAMPOID, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
  int strategy = (type == TIMESTAMPTZOID) != (bound->consttype == TIMESTAMPTZOID)
                     ? get_op_opfamily_strategy(test->opno, family)
                     : 0;
  if (strategy == 0) return nullptr;
  if (is_mirrored) strategy = BTMaxStrategyNumber + 1 - strategy;

  constexpr int64 kFarDays = 1'000'000;
  const int64 days = bound->consttype == DATEOID ? DatumGetDateADT(bound->constvalue)
                                                 : DatumGetTimestamp(bound->constvalue) / USECS_PER_DAY;
  if (std::abs(days) > kFarDays) return nullptr;
  const auto compared = [&](int how, Oid with, Datum value) {
    return make_opclause(get_opfamily_member(family, type, with, static_cast<int16>(how)), BOOLOID, false, column,
                         &makeConst(with, -1, InvalidOid, sizeof(Timestamp), value, false, true)->xpr, InvalidOid,
                         InvalidOid);
  };
  if (type == TIMESTAMPTZOID) {
    const PGFunction convert = bound->consttype == DATEOID ? date_timestamptz : timestamp_timestamptz;
    return compared(strategy, TIMESTAMPTZOID, DirectFunctionCall1(convert, bound->constvalue));
  }
  // Local times run out of order where the offset changes, by a day at most.
  const Timestamp local = DatumGetTimestamp(DirectFunctionCall1(timestamptz_timestamp, bound->constvalue));
  Expr* above = compared(BTGreaterEqualStrategyNumber, TIMESTAMPOID, TimestampGetDatum(local - USECS_PER_DAY));
  Expr* below = compared(BTLessEqualStrategyNumber, TIMESTAMPOID, TimestampGetDatum(local + USECS_PER_DAY));
  return strategy == BTEqualStrategyNumber  ? make_andclause(list_of({above, below}))
         : strategy > BTEqualStrategyNumber ? above
                                            : below;
}

// Evaluates only what PostgreSQL does to estimate the qual, since anything else might raise an error.
Expr* with_estimated_bound(Expr* qual) {
  if (!IsA(qual, OpExpr) && !IsA(qual, ScalarArrayOpExpr)) return qual;
  auto* copy = static_cast<Expr*>(copyObjectImpl(qual));
  const auto [test, operands] =
      IsA(copy, OpExpr) ? std::pair(castNode(OpExpr, copy)->opno, castNode(OpExpr, copy)->args)
                        : std::pair(castNode(ScalarArrayOpExpr, copy)->opno, castNode(ScalarArrayOpExpr, copy)->args);
  if (!OidIsValid(get_oprrest(test)) || !contain_var_clause(as_node(operands))) return qual;
  PlannerInfo* root = makeNode(PlannerInfo);
  root->glob = makeNode(PlannerGlobal);
  root->parse = makeNode(Query);
  for (Node*& operand : std::span(as<Node*>(operands->elements), list_length(operands))) {
    if (!contain_var_clause(operand)) operand = estimate_expression_value(root, operand);
  }
  return copy;
}

// Only below AND and OR may a condition give way to one that it implies.
Expr* for_this_moment(Expr* qual, bool estimates) {
  check_stack_depth();
  if (estimates) qual = with_estimated_bound(qual);
  if (Expr* plain = IsA(qual, OpExpr) ? without_zone(castNode(OpExpr, qual)) : nullptr) return plain;
  if (!is_andclause(qual) && !is_orclause(qual)) return qual;
  List* parts = NIL;
  for (Expr* part : items<Expr>(castNode(BoolExpr, qual)->args))
    parts = lappend(parts, for_this_moment(part, estimates));
  return makeBoolExpr(castNode(BoolExpr, qual)->boolop, parts, -1);
}

class Search {
 public:
  Leaves leaves;

  void visit(Relation table, List* quals, bool is_one_of_many) {
    check_stack_depth();
    CHECK_FOR_INTERRUPTS();
    if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE) return add(table, is_one_of_many);
    if (directory_ == nullptr) directory_ = CreatePartitionDirectory(CurrentMemoryContext, true);
    PartitionDesc partitions = PartitionDirectoryLookup(directory_, table);
    const Bitmapset* left = prune_append_rel_partitions(describe(table, partitions, quals));
    constexpr int kMany = 16;
    is_one_of_many |= bms_num_members(left) > kMany;
    for (int i = -1; (i = bms_next_member(left, i)) >= 0;) {
      // It may have been detached and dropped meanwhile.
      Relation partition = try_table_open(partitions->oids[i], AccessShareLock);
      if (partition == nullptr) continue;
      visit(partition, partitions->is_leaf[i] ? NIL : map_partition_varattnos(quals, 1, partition, table),
            is_one_of_many);
      table_close(partition, NoLock);
    }
  }

  void end() {
    if (directory_ != nullptr) DestroyPartitionDirectory(directory_);
    // The one with the middle row.
    double before = 0;
    for (uint32_t i = 0; i < tuples_.size() && before <= leaves.tuples / 2; ++i) {
      leaves.typical = leaves.oids[i];
      before += tuples_[i];
    }
  }

 private:
  void add(Relation table, bool is_one_of_many) {
    const bool is_heap = table->rd_tableam == GetHeapamTableAmRoutine() && !IsCatalogRelation(table) &&
                         (RelationIsPermanent(table) || !RecoveryInProgress());
    const TableSize size = is_heap ? size_of(table, is_one_of_many) : TableSize{};
    leaves.oids.add(RelationGetRelid(table));
    leaves.pages += size.pages;
    leaves.tuples += size.tuples;
    tuples_.add(size.tuples);
    leaves.are_heaps &= is_heap;
  }

  PartitionDirectory directory_ = nullptr;
  Vec<double> tuples_;
};

}  // namespace

TableSize size_of(Relation table, bool is_one_of_many) {
  const FormData_pg_class& known = *table->rd_rel;
  if (is_one_of_many && known.relpages > 0 && known.reltuples > 0) {
    return {static_cast<BlockNumber>(known.relpages), known.reltuples,
            std::min(1.0, static_cast<double>(known.relallvisible) / known.relpages)};
  }
  TableSize size{};
  estimate_rel_size(table, nullptr, &size.pages, &size.tuples, &size.visible_share);
  return size;
}

Leaves leaves_of(Oid table, List* quals, Pruning pruning) {
  List* usable = NIL;
  for (Expr* qual : items<Expr>(quals))
    usable =
        lappend(usable, pruning == Pruning::kForGood ? qual : for_this_moment(qual, pruning == Pruning::kEstimate));

  Search search;
  Relation relation = table_open(table, AccessShareLock);
  search.visit(relation, usable, false);
  table_close(relation, NoLock);
  search.end();
  return search.leaves;
}

}  // namespace millrace::query
