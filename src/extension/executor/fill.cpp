#include "extension/executor/fill.h"

#include "extension/executor/engine_scan.h"
#include "extension/executor/row_buffer.h"
#include "extension/scan/heap_reader.h"

extern "C" {
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
}

namespace millrace {
namespace {

// It keeps no row: the cache fills from every column that a program has. Null if it does not fit a program.
const Program* send_program(Link& link, Relation relation, const Bitmapset* attributes, bool hands_back_unfit) {
  LateValues late_values(nullptr);
  Compiler compiler(late_values, relation);
  Builder& builder = compiler.builder();
  for (int number = -1; (number = bms_next_member(attributes, number)) >= 0;) {
    if (TupleDescAttr(RelationGetDescr(relation), number - 1)->attisdropped) continue;
    const Value value = compiler.column(static_cast<AttrNumber>(number), Use::kCompute);
    if (hands_back_unfit && value.repr.kind == Repr::kText)
      builder.filter(builder.apply(Op::greater_equal, kBoolean,
                                   {builder.apply(Op::is_null, kBoolean, {value}), builder.constant(0)}));
  }
  builder.filter(builder.constant(0));
  builder.start_row(Sink::kRows);
  auto* program = make<Program>();
  builder.finish(*program);
  describe_tuples(builder, RelationGetDescr(relation), *program);
  if (builder.refusal()) return nullptr;
  link.control().program = *program;
  std::ranges::copy(builder.constant_bytes(), link.control().data);
  return program;
}

// Reads the values that are out of line in the rows that a chunk has handed back, and sends them to the cache.
class Expander {
 public:
  Expander(Link& link, Relation relation, Counters& counters)
      : link_(link), owner_(CreateExecutorState()), reader_(relation, owner_, counters), buffer_(link) {
    owner_->es_snapshot = GetActiveSnapshot();
  }

  // False if the cache has no room.
  bool expand(const FinishedChunk& chunk, const Program& program) {
    for (uint32_t column = 0; column < program.column_count; ++column) {
      if (program.columns[column].form != Form::kPayload) continue;
      for (ChunkRows rows(chunk, 0); rows.mark() != UINT32_MAX; rows.skip_mark()) {
        if (!add(column, program.columns[column].attribute + 1, rows.block_at(rows.mark()),
                 ChunkRows::line_at(rows.mark())))
          return false;
      }
      if (const size_t count = buffer_.take(); (count > 0 && !send(column, count)) || !send(column, 0)) return false;
    }
    return true;
  }

  void end() {
    reader_.end();
    ExecResetTupleTable(owner_->es_tupleTable, false);
    FreeExecutorState(owner_);
  }

 private:
  bool send(uint32_t column, size_t count) { return link_.call(Verb::kMend, column, count).status == Status::kOk; }

  bool add(uint32_t column, int attribute, BlockNumber block, OffsetNumber line) {
    CHECK_FOR_INTERRUPTS();
    TupleTableSlot* row = reader_.fetch(block, line);
    NullableDatum stored{0, true};
    if (row != nullptr) stored.value = slot_getattr(row, attribute, &stored.isnull);
    if (stored.isnull || !VARATT_IS_EXTERNAL(DatumGetPointer(stored.value))) return true;
    ResetPerTupleExprContext(owner_);
    const Encoded words[] = {
        {block}, {line - 1}, within(GetPerTupleMemoryContext(owner_), [&] { return encode(stored, {Repr::kText}); })};
    return !words[2].bytes || buffer_.add(words) || (send(column, buffer_.take()) && buffer_.add(words));
  }

  Link& link_;
  EState* owner_;
  HeapReader reader_;
  RowBuffer buffer_;
};

}  // namespace

Filled fill_cache(Link& link, Relation relation, const FillOrder& order) {
  const bool expands = order.expands && OidIsValid(relation->rd_rel->reltoastrelid);
  const Program* program = send_program(link, relation, order.attributes, expands);
  if (program == nullptr) return {};
  ScanRequest request{};
  request.eager_fill = order.is_eager;
  request.modest_fill = !order.is_eager;
  const BlockNumber blocks = RelationGetNumberOfBlocks(relation);
  Claims claims{blocks, std::min(order.first, blocks)};
  Counters& counters = *make<Counters>();
  const RoutedTable table{relation, GetActiveSnapshot(), &claims, &counters};
  Router router(link, {&table, 1}, request, false);
  Progress& progress = *make<Progress>(relation, blocks, counters);
  Expander expander(link, relation, counters);

  Filled filled{};
  while (const std::optional<FinishedChunk> chunk = router.next()) {
    CHECK_FOR_INTERRUPTS();
    progress.update(claims.next);
    if (chunk->tray != nullptr && chunk->tray->result.expandable && !filled.lacks_room)
      filled.lacks_room = !expander.expand(*chunk, *program);
    if (!claims.any_left() || claims.next - order.first < order.count) continue;
    filled.next = claims.next;
    claims.skip_the_rest();
  }
  expander.end();
  progress.finish();
  if (!filled.next) filled.cached = count_cached(link, relation, order.attributes);
  return filled;
}

void renew_range(Link& link, Relation relation, const Bitmapset* attributes, BlockNumber first) {
  Claims claims{RelationGetNumberOfBlocks(relation), first};
  if (first >= claims.block_count || send_program(link, relation, attributes, false) == nullptr) return;
  ScanRequest request{};
  request.eager_fill = request.renews = true;
  Counters counters{};
  const RoutedTable table{relation, GetActiveSnapshot(), &claims, &counters};
  for (Router router(link, {&table, 1}, request, false); router.next();) CHECK_FOR_INTERRUPTS();
}

uint32_t count_cached(Link& link, Relation relation, const Bitmapset* attributes) {
  if (send_program(link, relation, attributes, false) == nullptr) return 0;
  ScanRequest request{};
  request.eager_fill = true;
  Claims claims{RelationGetNumberOfBlocks(relation), 0};
  Counters counters{};
  const RoutedTable table{relation, GetActiveSnapshot(), &claims, &counters};
  return Router(link, {&table, 1}, request, false).cached_blocks();
}

}  // namespace millrace
