#include "engine/exec/winnower.h"

#include <cstring>

#include "engine/device/cpu_rows.h"

namespace millrace::engine {
namespace {

// Up to the last that drops rows, before the first that has an effect or begins a loop. The rows that pass go through
// them twice, so once some rows have been dropped it takes only a few more, and none that is dear.
uint32_t count_leading_instructions(const Program& program, const kernels::JoinTableView* tables) {
  constexpr uint32_t kMostFurther = 32;
  uint32_t count = 0;
  for (uint32_t i = 0, end = program.instruction_count; i < end; ++i) {
    const auto [op, number] = std::pair(program.instructions[i].op, program.instructions[i].immediate);
    if (op == Op::emit || op == Op::aggregate || op > Op::rejoin) break;
    bool drops = op == Op::filter;
    bool is_dear = is_lengthy(op) || writes_to_arena(op);
    if (op == Op::probe || op == Op::match) {
      const Join& join = program.joins[number];
      if (kernels::loops(join, tables[number])) break;
      drops = kernels::needs_match(join) || (op == Op::match && join.kind == JoinKind::kAnti);
      is_dear = op == Op::probe && (!drops || tables[number].presence == nullptr);
    }
    if (is_dear && count > 0) break;
    if (drops && count == 0) end = std::min(end, i + 1 + kMostFurther);
    if (drops) count = i + 1;
  }
  return count;
}

}  // namespace

Winnower::Winnower(const DeviceProgram& program, Job* job, uint32_t block_size) {
  const Program& whole = program.host();
  for (uint32_t i = 0; i < whole.join_count; ++i) work_.joins[i] = job->view(i);
  const uint32_t count = count_leading_instructions(whole, work_.joins);
  if (count == 0 || whole.constant_count == kMaxConstants) return;

  // Its last instruction hands back every row that comes so far, and so marks it.
  program_ = std::make_unique<kernels::LoadedProgram>(*program.on_device());
  const auto unfit = static_cast<Operand>(kFirstConstant + whole.constant_count);
  program_->constants[program_->constant_count++] = kUnfit;
  program_->instructions[count] = {Op::filter, 0, static_cast<uint8_t>(Op::equal), 0, {unfit, unfit, unfit}, 0};
  program_->instruction_count = count + 1;
  work_.program = program_.get();
  work_.register_count = kernels::registers_for(whole, false, true);
  work_.block_size = block_size;
}

bool Winnower::is_worth_trying() { return program_ && (chunks_to_skip_ <= 0 || --chunks_to_skip_ <= 0); }

bool Winnower::winnow(Lane& lane, std::span<const kernels::PageRef> pages, uint32_t rows, Grain& grain) {
  constexpr uint32_t kRowsForEachKept = 6;
  constexpr int32_t kChunksAfterFailure = 16;
  if (pages.empty()) return true;
  const uint32_t positions = positions_per_block(work_.block_size);
  std::vector<uint32_t> marks((pages.back().block + 1) * positions / 32);
  kernels::EvaluationCounters counters{};
  kernels::Evaluation work = work_;
  work.pages = pages.data();
  work.page_count = pages.size();
  work.marks = marks.data();
  work.counters = &counters;
  work.arena = {nullptr, 0, &counters.arena_bytes};
  work.signal = lane.signal();
  lane.launch(work);
  lane.finish();
  const size_t first = grain.rows.size();
  const auto give_up = [&] {
    grain.rows.resize(first);
    chunks_to_skip_ = kChunksAfterFailure;
    return false;
  };
  // A run that has heard a signal may have left rows unmarked.
  if (counters.marked * kRowsForEachKept > rows || counters.lookout.heard != 0) return give_up();

  size_t bytes = 0;
  for (const kernels::PageRef& ref : pages) {
    const kernels::Page page{ref.data, work.block_size};
    each_set_bit(marks.data(), ref.block * positions, (ref.block + 1) * positions, [&](uint32_t position) {
      grain.rows.push_back({page.tuple(page.line(position % positions)), position});
      bytes += round_up(size_of(grain.rows.back().tuple), 8);
    });
  }
  if (bytes > pages.size() * work.block_size / 2) return give_up();
  uint8_t* to = grain.heaps.emplace_back(std::make_unique_for_overwrite<uint8_t[]>(bytes)).get();
  for (kernels::LooseRow& row : std::span(grain.rows).subspan(first)) {
    const Bytes tuple = bytes_of(row.tuple);
    row.tuple = bytes_word(std::memcpy(to, tuple.data, tuple.size), tuple.size);
    to += round_up(tuple.size, 8);
  }
  return true;
}

}  // namespace millrace::engine
