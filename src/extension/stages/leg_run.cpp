#include "extension/stages/leg_run.h"

#include "extension/client/board.h"
#include "extension/executor/engine_scan.h"
#include "extension/executor/row_buffer.h"
#include "extension/executor/source_node.h"
#include "extension/pg/settings.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"
}

namespace millrace::stages {
namespace {

void put_program(Link& link, const LegProgram& leg) {
  link.control().program = *leg.program;
  std::ranges::copy(leg.constant_bytes, link.control().data);
}

void start_slice(Link& link, uint32_t tray, uint32_t first, uint32_t count) {
  ChunkRequest& request = link.mailbox().trays[tray].request;
  request.first = first;
  request.count = count;
  link.send({Verb::kRunRows, tray, 0});
}

Status await(Link& link, uint32_t tray) {
  for (link.poll();; link.poll()) {
    if (const std::optional<Status> status = link.take_answer(tray)) return *status;
    link.wait();
  }
}

Verdict judge_slice(Status status, const ChunkResult& result) {
  if (status == Status::kOverflow) return Verdict::kTooSlow;
  if (status != Status::kOk || result.drain) return result.drain ? Verdict::kTooLarge : verdict_of(status);
  if (result.marked == 0) return Verdict::kDone;
  return result.hurried || result.matches > board().match_budget ? Verdict::kTooSlow : Verdict::kPoisoned;
}

// The rows that a table's leg has handed back, on their way to the engine again.
class Resender {
 public:
  Resender(Link& link, const LegProgram& leg, TableRun table, Pacing pacing)
      : link_(link),
        leg_(leg),
        table_(table),
        pacing_(pacing),
        columns_(leg.program->columns, leg.program->column_count),
        buffer_(link) {
    leg_.program = make<Program>(*leg.program);
    for (uint16_t i = 0; i < columns_.size(); ++i) leg_.program->columns[i].attribute = i;
    describe_stage(*leg_.program);
  }

  // Allocates in the current memory context.
  Verdict add(TupleTableSlot* row) {
    const auto encode_and_add = [&] {
      Encoded values[kMaxColumns] = {};
      for (size_t i = 0; i < columns_.size(); ++i) values[i] = value_of(row, columns_[i]);
      return buffer_.add({values, std::max<size_t>(columns_.size(), 1)});
    };
    if (encode_and_add()) return Verdict::kDone;
    const Verdict verdict = flush();
    return verdict != Verdict::kDone || encode_and_add() ? verdict : Verdict::kTooLarge;
  }

  Verdict flush() {
    const Kept kept{table_.spare_number, 0, static_cast<double>(buffer_.take()), {}, {}, false};
    RowShape& shape = link_.control().leg.row = {std::max<uint32_t>(columns_.size(), 1), {Shape::kWord}};
    std::ranges::transform(columns_, shape.columns, [](const Column& column) { return shape_of(column.form); });
    const Verdict verdict =
        verdict_of(link_.call(Verb::kKeepRows, kept.number, static_cast<uint64_t>(kept.rows)).status);
    return verdict == Verdict::kDone ? run_kept(link_, leg_, kept, pacing_, table_.counters) : verdict;
  }

 private:
  static Encoded value_of(TupleTableSlot* row, const Column& column) {
    NullableDatum value{};
    value.value = slot_getattr(row, column.attribute + 1, &value.isnull);
    if (column.form == Form::kPresence) return {value.isnull ? kNull : 1};
    const FormData_pg_attribute* stored = TupleDescAttr(row->tts_tupleDescriptor, column.attribute);
    return encode(value, repr_of(stored->atttypid, stored->atttypmod));
  }

  Link& link_;
  LegProgram leg_;
  TableRun table_;
  Pacing pacing_;
  std::span<const Column> columns_;
  RowBuffer buffer_;
};

Verdict resend(Link& link, const LegProgram& leg, TableRun table, Pacing pacing, Leftovers& leftovers,
               uint64_t pieces) {
  EState* owner = CreateExecutorState();
  owner->es_snapshot = table.snapshot;
  HeapReader reader(table.relation, owner, table.counters);
  Resender resender(link, leg, table, pacing);
  MemoryContext row_memory = GetPerTupleMemoryContext(owner);
  Verdict verdict = Verdict::kDone;
  for (; pieces > 0 && verdict == Verdict::kDone; --pieces) {
    CHECK_FOR_INTERRUPTS();
    const auto [block, first_line, bits] = leftovers.take();
    for (uint64_t rest = bits; rest != 0 && verdict == Verdict::kDone; rest &= rest - 1) {
      if (TupleTableSlot* row = reader.fetch(block, first_line + std::countr_zero(rest)))
        verdict = within(row_memory, [&] { return resender.add(row); });
      MemoryContextReset(row_memory);
    }
  }
  reader.end();
  ExecResetTupleTable(owner->es_tupleTable, false);
  FreeExecutorState(owner);
  return verdict == Verdict::kDone ? resender.flush() : verdict;
}

// One backend reads them, where PostgreSQL's plan might have shared the whole table among several.
bool are_too_many(uint64_t handed_back, uint64_t scanned) {
  constexpr uint64_t kFewRows = 2000;
  constexpr uint64_t kShare = 16;
  return !settings::force && handed_back > kFewRows + scanned / kShare;
}

}  // namespace

Verdict verdict_of(Status status) {
  return status == Status::kOk            ? Verdict::kDone
         : status == Status::kRefused     ? Verdict::kBusy
         : status == Status::kUnfitResult ? Verdict::kPoisoned
                                          : Verdict::kTooLarge;
}

Verdict run_table(Link& link, const LegProgram& leg, TableRun table, Pacing pacing) {
  pgstat_count_heap_scan(table.relation);
  Claims claims{RelationGetNumberOfBlocks(table.relation), 0};
  if (claims.block_count == 0) return Verdict::kDone;
  put_program(link, leg);
  Router router(link,
                {.relation = table.relation,
                 .snapshot = table.snapshot,
                 .claims = &claims,
                 .counters = &table.counters,
                 .fill_blocks = affordable_fill(claims.block_count, table.width)},
                {}, false);
  router.pace().expect(0, pacing.matches / claims.block_count);
  Progress& progress = *make<Progress>(table.relation, claims.block_count, table.counters);
  table.counters.contests += leg.program->leader_count > 0;

  Leftovers leftovers;
  uint64_t pieces = 0;
  uint64_t scanned = 0;
  uint64_t handed_back = 0;
  Verdict verdict = Verdict::kDone;
  while (const std::optional<FinishedChunk> chunk = router.next()) {
    progress.update(claims.next);
    if (chunk->tray == nullptr || chunk->tray->result.drain || router.is_abandoned())
      verdict = std::max(verdict, Verdict::kTooLarge);
    // The chunks in flight must end before the stage can be tried again.
    if (verdict != Verdict::kDone) {
      claims.skip_the_rest();
      continue;
    }
    ChunkRows(*chunk, 0).each_word_of_marks([&](BlockNumber block, OffsetNumber line, uint64_t bits) {
      leftovers.add({block, line, bits});
      ++pieces;
    });
    if (are_too_many(handed_back += chunk->tray->result.marked, scanned += chunk->scanned))
      verdict = chunk->tray->result.hurried ? Verdict::kBusy : Verdict::kHandedBack;
  }
  progress.finish();
  if (verdict == Verdict::kDone && claims.any_left())
    verdict = router.is_abandoned() ? Verdict::kBusy : Verdict::kHandedBack;
  if (verdict == Verdict::kDone && pieces > 0) verdict = resend(link, leg, table, pacing, leftovers, pieces);
  leftovers.end();
  return verdict;
}

Verdict run_kept(Link& link, const LegProgram& leg, const Kept& kept, Pacing pacing, Counters& counters) {
  const auto rows = static_cast<uint32_t>(kept.rows);
  if (rows == 0) return Verdict::kDone;
  put_program(link, leg);
  Verdict verdict = verdict_of(link.call(Verb::kBeginRows, 0, kept.number).status);
  counters.contests += leg.program->leader_count > 0;

  const double within_budget =
      kept.rows * static_cast<double>(board().match_budget) / std::max(4 * pacing.matches, 1.0);
  const auto slice = static_cast<uint32_t>(std::clamp<double>(within_budget, 1, pacing.slice_rows));
  const uint32_t window = board().window;
  for (uint32_t sent = 0, answered = 0, next = 0;; ++answered) {
    for (; verdict == Verdict::kDone && next < rows && sent < answered + window; next += slice)
      start_slice(link, sent++ % window, next, std::min(slice, rows - next));
    if (answered == sent) return verdict;
    const Status status = await(link, answered % window);
    const ChunkResult& result = link.mailbox().trays[answered % window].result;
    verdict = std::max(verdict, judge_slice(status, result));
    counters.kernel_ns += result.kernel_ns;
  }
}

Verdict fetch_rows(Link& link, const LegProgram& leg, const Kept& kept, std::pair<uint32_t, uint32_t> range,
                   Receiver receive, void* context) {
  auto [first, end] = range;
  if (first >= end) return Verdict::kDone;
  put_program(link, leg);
  if (const Status status = link.call(Verb::kBeginRows, 0, kept.number).status; status != Status::kOk)
    return verdict_of(status);

  // A slice that fits the processor's cache is the quickest to take apart.
  constexpr uint32_t kSliceWords = 1 << 17;
  const uint32_t row_words = leg.layout.columns.size() + 1;
  const Tray& tray = link.mailbox().trays[0];
  for (uint32_t slice = kSliceWords / row_words; first < end;) {
    const uint32_t count = std::min(slice, end - first);
    start_slice(link, 0, first, count);
    if (const Verdict verdict = judge_slice(await(link, 0), tray.result); verdict != Verdict::kDone) {
      if (count == 1 || verdict == Verdict::kPoisoned) return verdict;
      slice = std::max(count / 4, 1U);
      continue;
    }
    for (uint32_t i = 0; i < count; ++i) {
      CHECK_FOR_INTERRUPTS();
      receive(as<const Word>(tray.rows) + size_t{i} * row_words + 1, tray.rows, context);
    }
    first += count;
  }
  return Verdict::kDone;
}

}  // namespace millrace::stages
