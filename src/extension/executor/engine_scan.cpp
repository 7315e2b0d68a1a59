#include "extension/executor/engine_scan.h"

#include "extension/executor/filler.h"

namespace millrace {
namespace {

Link& with_program(Link& link, const Compiled& compiled) {
  Assert(!compiled.refusal);
  link.control().program = *compiled.program;
  std::ranges::copy(compiled.constant_bytes, link.control().data);
  return link;
}

}  // namespace

ChunkRows::ChunkRows(const FinishedChunk& chunk, uint32_t columns)
    : tray_(chunk.tray),
      first_(chunk.first),
      mark_words_(tray_->result.marked > 0 ? chunk.count * positions_per_block(BLCKSZ) / 64 : 0),
      mark_(find_mark(0)),
      row_words_(columns + 1),
      row_(as<const Word>(tray_->rows)),
      end_(row_ + size_t{tray_->result.rows} * row_words_) {}

uint32_t ChunkRows::find_mark(uint32_t from) const {
  for (uint32_t word = from / 64; word < mark_words_; ++word) {
    const uint64_t bits = tray_->marks[word] & (word == from / 64 ? ~uint64_t{0} << from % 64 : ~uint64_t{0});
    if (bits != 0) return word * 64 + std::countr_zero(bits);
  }
  return UINT32_MAX;
}

const Word* ChunkRows::next_row(uint32_t limit) {
  while (row_ < end_ && *row_ < limit) {
    const Word* row = std::exchange(row_, row_ + row_words_);
    if (mark_words_ == 0 || (tray_->marks[*row / 64] >> *row % 64 & 1) == 0) return row;
  }
  return nullptr;
}

EngineScan::EngineScan(Link& link, RoutedTable table, LateValues& late_values, const Recipe& recipe,
                       const Compiled& compiled, ScanRequest request)
    : link_(with_program(link, compiled)),
      table_(table),
      late_values_(late_values),
      recipe_(recipe),
      layout_(compiled.layout),
      computed_(attributes_to_expand(*compiled.program)),
      memory_(CurrentMemoryContext),
      router_(link, {&table, 1}, request, recipe.sink == Sink::kRows),
      progress_(table.relation, table.claims->block_count, *table.counters) {
  if (late_values.any_unset()) router_.pace().on_late_values_unset();
  table.counters->contests += compiled.program->leader_count > 0;
}

void EngineScan::avoid_handing_back(double bytes_per_block, double matches_per_block) {
  // No row may ever reach a late value, and a trial costs as much as a run.
  if (late_values_.any_unset()) router_.set_trials(kMaxLateValues);
  router_.pace().expect(bytes_per_block, matches_per_block);
}

// Chunks of the old program are still in flight, so the new one must put out the same.
bool EngineScan::reload() {
  return with_scratch_memory([&] {
    const Compiled compiled = compile(recipe_, late_values_);
    if (compiled.refusal || compiled.layout != layout_) return false;
    with_program(link_, compiled);
    return router_.reload();
  });
}

// Should the values not fit a program, the old one stays, and goes on handing back the rows that reach them.
void EngineScan::set_late_values() {
  if (!is_reloadable_ || !late_values_.fill(reached_)) return;
  is_reloadable_ = reload();
  if (!is_reloadable_) return router_.give_up_on_late_values();
  if (late_values_.any_unset()) return;
  router_.pace().on_late_values_set();
  router_.set_trials(0);
}

std::optional<FinishedChunk> EngineScan::next() {
  return within(memory_, [&] {
    std::optional<FinishedChunk> chunk;
    do {
      set_late_values();
      chunk = router_.next();
      reached_ = chunk && chunk->tray != nullptr ? chunk->tray->result.reached_late_values : 0;
    } while (chunk && chunk->comes_again);
    if (chunk && chunk->tray != nullptr && chunk->tray->result.expandable && !std::exchange(has_wished_, true))
      wish_for_expansion({&table_.relation, 1}, computed_);
    chunk ? progress_.update(table_.claims->next) : progress_.finish();
    return chunk;
  });
}

}  // namespace millrace
