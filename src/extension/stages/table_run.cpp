// Runs a leg over a table or its partitions, and sends the rows that it hands back to the engine again.
#include "extension/executor/engine_scan.h"
#include "extension/executor/filler.h"
#include "extension/executor/row_buffer.h"
#include "extension/executor/source_node.h"
#include "extension/pg/settings.h"
#include "extension/stages/leg_run.h"
#include "protocol/stored_jsonb.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"
}

namespace millrace::stages {
namespace {

// As jsonb_path, on a document of any size.
Encoded along_path(Datum document, const Word* path) {
  const varlena* whole = PG_DETOAST_DATUM_PACKED(document);
  const Bytes payload{as<const uint8_t>(VARDATA_ANY(whole)), static_cast<uint32_t>(VARSIZE_ANY_EXHDR(whole))};
  const JsonValue found = follow_path(payload, path);
  const uint32_t size = JsonContainer::size_of_scalar(found);
  if (found.kind == JsonValue::kMalformed || size > kMaxBytes) return {kUnfit};
  if (!found.is_scalar()) return {0, found.kind == JsonValue::kAbsent ? Bytes{payload.data, 0} : found.bytes};
  auto* scalar = static_cast<uint8_t*>(palloc(size));
  JsonContainer::write_scalar(found, scalar);
  return {0, Bytes{scalar, size}};
}

// The rows that a table's leg has handed back, on their way to the engine again.
class Resender {
 public:
  Resender(Link& link, const LegProgram& leg, TableRun table, Pacing pacing, Asker& asker)
      : link_(link),
        original_(leg),
        leg_(leg),
        table_(table),
        pacing_(pacing),
        asker_(asker),
        columns_(leg.program->columns, leg.program->column_count),
        buffer_(link) {
    leg_.program = make<Program>(*leg.program);
    for (uint16_t i = 0; i < columns_.size(); ++i) leg_.program->columns[i].attribute = i;
    describe_stage(*leg_.program);
  }

  // Takes so many pieces, which are of that partition.
  Verdict add(uint32_t partition, Leftovers& leftovers, uint64_t pieces) {
    EState* owner = CreateExecutorState();
    owner->es_snapshot = table_.snapshot;
    HeapReader reader(table_.relations[partition], owner, table_.counters[partition]);
    MemoryContext row_memory = GetPerTupleMemoryContext(owner);
    Verdict verdict = Verdict::kDone;
    for (; pieces > 0 && verdict == Verdict::kDone; --pieces) {
      CHECK_FOR_INTERRUPTS();
      const auto [block, first_line, bits] = leftovers.take();
      for (uint64_t rest = bits; rest != 0 && verdict == Verdict::kDone; rest &= rest - 1) {
        if (TupleTableSlot* row = reader.fetch(block, first_line + std::countr_zero(rest)))
          verdict = within(row_memory, [&] { return add(row); });
        MemoryContextReset(row_memory);
      }
    }
    reader.end();
    ExecResetTupleTable(owner->es_tupleTable, false);
    FreeExecutorState(owner);
    return verdict;
  }

  Verdict flush() {
    const Kept kept{table_.spare_number, 0, static_cast<double>(buffer_.take()), {}, {}, false};
    RowShape& shape = link_.control().leg.row = {std::max<uint32_t>(columns_.size(), 1), {Shape::kWord}};
    std::ranges::transform(columns_, shape.columns, [](const Column& column) { return shape_of(column.form); });
    const Verdict verdict =
        verdict_of(link_.call(Verb::kKeepRows, kept.number, static_cast<uint64_t>(kept.rows)).status);
    return verdict == Verdict::kDone ? run_kept(link_, leg_, kept, pacing_, asker_, table_.counters[0]) : verdict;
  }

 private:
  // Allocates in the current memory context.
  Verdict add(TupleTableSlot* row) {
    Encoded values[kMaxColumns] = {};
    for (size_t i = 0; i < columns_.size(); ++i) values[i] = value_of(row, columns_[i]);
    const std::span words(values, std::max<size_t>(columns_.size(), 1));
    if (buffer_.add(words)) return Verdict::kDone;
    const Verdict verdict = flush();
    return verdict != Verdict::kDone || buffer_.add(words) ? verdict : Verdict::kTooLarge;
  }

  Encoded value_of(TupleTableSlot* row, const Column& column) const {
    NullableDatum value{};
    value.value = slot_getattr(row, column.attribute + 1, &value.isnull);
    if (column.path != 0 && !value.isnull) {
      const Word path = original_.program->constants[column.path - kFirstConstant];
      return along_path(value.value, as<const Word>(&original_.constant_bytes[offset_of(path)]));
    }
    const FormData_pg_attribute* stored = TupleDescAttr(row->tts_tupleDescriptor, column.attribute);
    return encode(value, repr_of(stored->atttypid, stored->atttypmod));
  }

  Link& link_;
  const LegProgram& original_;
  LegProgram leg_;
  TableRun table_;
  Pacing pacing_;
  Asker& asker_;
  std::span<const Column> columns_;
  RowBuffer buffer_;
};

// One backend reads them, where PostgreSQL's plan might have shared the whole table among several.
bool are_too_many(uint64_t handed_back, uint64_t scanned) {
  constexpr uint64_t kFewRows = 2000;
  constexpr uint64_t kShare = 16;
  return !settings::force && handed_back > kFewRows + scanned / kShare;
}

class TableScan {
 public:
  TableScan(Link& link, const LegProgram& leg, TableRun run) : link_(link), leg_(leg), run_(run) {
    for (uint32_t i = 0; i < run.relations.size(); ++i) {
      Relation relation = run.relations[i];
      pgstat_count_heap_scan(relation);
      const BlockNumber blocks = RelationGetNumberOfBlocks(relation);
      if (blocks == 0) continue;
      blocks_ += blocks;
      partitions_.add({i, 0});
      tables_.add({.relation = relation,
                   .snapshot = run.snapshot,
                   .claims = make<Claims>(blocks, 0),
                   .counters = &run.counters[i],
                   .fill_blocks = affordable_fill(blocks, run.width)});
    }
  }

  Verdict run(Pacing pacing, Asker& asker) {
    if (tables_.empty()) return Verdict::kDone;
    tables_[0].family_blocks = std::min<uint64_t>(blocks_, MaxBlockNumber);
    // Until the commonest values have their answers, most rows would run twice.
    tables_[0].may_stop = !leg_.asked.empty();
    tables_[0].counters->contests += leg_.program->leader_count > 0;
    put_program(link_, leg_);
    Router router(link_, tables_, {}, false);
    router.pace().expect(0, pacing.matches / static_cast<double>(blocks_));
    router.run_again_with(asker);
    asker.begin(*leg_.program, run_.rows, true);

    Verdict verdict = scan(router);
    if (asker.verdict() != Verdict::kDone) verdict = asker.verdict();
    wish_for_expansion(expandable_, attributes_to_expand(*leg_.program));
    if (verdict == Verdict::kDone && handed_back_ > 0) verdict = resend(pacing, asker);
    leftovers_.end();
    return verdict;
  }

 private:
  struct Partition {
    uint32_t number;  // in the run
    uint64_t pieces;  // of the leftovers
  };

  Verdict scan(Router& router) {
    Verdict verdict = Verdict::kDone;
    Progress* progress = make<Progress>(tables_[0].relation, tables_[0].claims->block_count, *tables_[0].counters);
    for (uint32_t shown = 0; const std::optional<FinishedChunk> chunk = router.next();) {
      const RoutedTable& table = tables_[chunk->partition];
      if (std::exchange(shown, chunk->partition) != chunk->partition) {
        progress->finish();
        progress = make<Progress>(table.relation, table.claims->block_count, *table.counters);
      }
      progress->update(table.claims->next);
      if (verdict != Verdict::kDone) continue;
      verdict = chunk->tray == nullptr || chunk->tray->result.drain || router.is_abandoned()
                    ? Verdict::kTooLarge
                    : take(*chunk, router.scanned());
      // The chunks in flight must end before the stage can be tried again.
      if (verdict != Verdict::kDone) std::ranges::for_each(tables_, &Claims::skip_the_rest, &RoutedTable::claims);
    }
    progress->finish();
    if (verdict != Verdict::kDone || std::ranges::none_of(tables_, &Claims::any_left, &RoutedTable::claims))
      return verdict;
    return router.is_abandoned() ? Verdict::kBusy : Verdict::kHandedBack;
  }

  Verdict take(const FinishedChunk& chunk, uint64_t scanned) {
    const ChunkResult& result = chunk.tray->result;
    ChunkRows(chunk, 0).each_word_of_marks([&](BlockNumber block, OffsetNumber line, uint64_t bits) {
      leftovers_.add({block, line, bits});
      ++partitions_[chunk.partition].pieces;
    });
    if (result.expandable) expandable_.add_once(tables_[chunk.partition].relation);
    if (!are_too_many(handed_back_ += result.marked, scanned)) return Verdict::kDone;
    return result.hurried ? Verdict::kBusy : Verdict::kHandedBack;
  }

  Verdict resend(Pacing pacing, Asker& asker) {
    Resender resender(link_, leg_, run_, pacing, asker);
    for (const auto [number, pieces] : partitions_) {
      if (const Verdict verdict = pieces > 0 ? resender.add(number, leftovers_, pieces) : Verdict::kDone;
          verdict != Verdict::kDone)
        return verdict;
    }
    return resender.flush();
  }

  Link& link_;
  const LegProgram& leg_;
  TableRun run_;
  uint64_t blocks_ = 0;
  Vec<RoutedTable> tables_;  // those that have any blocks
  Vec<Partition> partitions_;
  Vec<Relation> expandable_;
  Leftovers leftovers_;
  uint64_t handed_back_ = 0;
};

}  // namespace

Verdict run_table(Link& link, const LegProgram& leg, TableRun table, Pacing pacing, Asker& asker) {
  return TableScan(link, leg, table).run(pacing, asker);
}

}  // namespace millrace::stages
