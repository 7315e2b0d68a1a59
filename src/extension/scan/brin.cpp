#include "extension/scan/brin.h"

extern "C" {
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/tidbitmap.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/typcache.h"
}

namespace millrace {
namespace {

// Whether the type is ordered as its words are, and has this one.
bool is_value_of(Oid type, Word word) {
  if (type == INT2OID) return word == static_cast<int16>(word);
  if (type == INT4OID || type == DATEOID) return word == static_cast<int32>(word);
  return type == INT8OID || type == TIMEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

bool is_brin(Oid index) {
  HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(index));
  if (row == nullptr) return false;
  const Oid method = as<FormData_pg_class>(GETSTRUCT(row))->relam;
  ReleaseSysCache(row);
  return method == BRIN_AM_OID;
}

// As the planner decides it.
bool covers_every_row(Relation index) {
  return index->rd_index->indisvalid && RelationGetIndexPredicate(index) == NIL &&
         (!index->rd_index->indcheckxmin ||
          TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data), TransactionXmin));
}

Vec<ScanKeyData> keys_for(Relation index, std::span<const Bound> bounds) {
  // In the order of the comparisons in Op.
  constexpr int16 kStrategies[] = {BTEqualStrategyNumber,     InvalidStrategy,         BTLessStrategyNumber,
                                   BTLessEqualStrategyNumber, BTGreaterStrategyNumber, BTGreaterEqualStrategyNumber};
  Vec<ScanKeyData> keys;
  for (int16 i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); ++i) {
    for (const auto [attribute, type, comparison, value] : bounds) {
      if (index->rd_index->indkey.values[i] != attribute) continue;
      const Oid family = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
      const Oid test = get_opfamily_member(family, type, type, kStrategies[static_cast<int>(comparison)]);
      const int strategy = OidIsValid(test) ? get_op_opfamily_strategy(test, index->rd_opfamily[i]) : 0;
      if (strategy == 0) continue;
      ScanKeyEntryInitialize(keys.extend(1), 0, static_cast<AttrNumber>(i + 1), strategy, type, InvalidOid,
                             get_opcode(test), static_cast<Datum>(value));
    }
  }
  return keys;
}

}  // namespace

Vec<Bound> bounds_of(const Program& program) {
  Vec<Bound> bounds;
  const Column* loaded[kFirstConstant] = {};
  for (const Instruction& each : std::span(program.instructions, program.instruction_count)) {
    if (each.op == Op::load) {
      loaded[each.result] =
          static_cast<Reading>(each.immediate) == Reading::kValue ? &program.columns[each.index] : nullptr;
      continue;
    }
    if (each.op != Op::filter || each.operands[0] >= kFirstConstant) break;
    const Column* column = loaded[each.operands[0]];
    const Word value = program.constants[each.operands[1] - kFirstConstant];
    if (is_special(value)) break;
    if (column != nullptr && is_value_of(column->type, value))
      bounds.add(
          {static_cast<AttrNumber>(column->attribute + 1), column->type, static_cast<Op>(each.immediate), value});
  }
  return bounds;
}

WantedBlocks::WantedBlocks(Relation table, Snapshot snapshot, std::span<const Bound> bounds, BlockNumber block_count)
    : block_count_(block_count) {
  TIDBitmap* wanted = nullptr;
  const List* indexes = RelationGetIndexList(table);
  for (int i = 0; i < list_length(indexes); ++i) {
    if (!is_brin(list_nth_oid(indexes, i))) continue;
    Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);
    if (const Vec<ScanKeyData> keys = keys_for(index, bounds); !keys.empty() && covers_every_row(index)) {
      TIDBitmap* found = compat::scan_into_bitmap(index, snapshot, keys);
      if (wanted != nullptr) tbm_intersect(wanted, found);
      if (wanted != nullptr) tbm_free(found);
      if (wanted == nullptr) wanted = found;
    }
    index_close(index, NoLock);
  }
  if (wanted == nullptr) {
    runs_.add({0, block_count});
    return;
  }
  const auto add = [](BlockNumber block, void* context) {
    auto& self = *static_cast<WantedBlocks*>(context);
    if (block >= self.block_count_) return;
    if (self.runs_.empty() || self.runs_.last().end != block) self.runs_.add({block, block});
    ++self.runs_.last().end;
  };
  compat::each_block_of(wanted, add, this);
  tbm_free(wanted);
}

const BlockRun* WantedBlocks::run_from(BlockNumber block) const {
  return std::ranges::partition_point(runs_, [&](BlockRun run) { return run.end <= block; });
}

BlockNumber WantedBlocks::first_from(BlockNumber block) const {
  const BlockRun* run = run_from(block);
  return run == runs_.end() ? block_count_ : std::max(run->begin, block);
}

BlockNumber WantedBlocks::end_of_stretch(BlockNumber block) const {
  const BlockRun* run = run_from(block);
  return run == runs_.end() ? block_count_ : run->end;
}

}  // namespace millrace
