#include "engine/exec/slices.h"

#include "engine/exec/evaluate.h"
#include "engine/program/validate_stage.h"

namespace millrace::engine {

Slices::Slices(Engine& engine, const Control& control, std::shared_ptr<Job> job, std::shared_ptr<const KeptRows> rows,
               Lane& lane)
    : engine_(engine),
      job_(std::move(job)),
      rows_(std::move(rows)),
      program_(control.program, control.data, job_->join_shapes(), lane, engine.fixed_memory) {
  const Program& program = program_.host();
  validate_source(program, rows_->shape());
  expect(program.sink != Sink::kJoinTable, "sink");
  if (program.sink == Sink::kKeptRows) kept_ = &job_->sink_rows(program.output);
  if (program.leader_count > 0) leaders_.emplace(program.leader_count);
}

Status Slices::run(Worker& worker, Tray& tray, TrayHolding& holding) {
  const uint32_t first = std::atomic_ref(tray.request.first).load(std::memory_order_relaxed);
  const uint32_t count = std::atomic_ref(tray.request.count).load(std::memory_order_relaxed);
  const KeptRows::Slice all = rows_->all();
  expect(count > 0 && count <= kMaxSliceRows && uint64_t{first} + count <= all.count, "slice");

  const Clock::time_point start = Clock::now();
  ChunkResult& result = tray.result;
  clear_output(result);
  const uint32_t positions = positions_per_block(engine_.block_size);
  ChunkInput input{0, round_up(count, positions) / positions, engine_.block_size, engine_.device->traits().match_budget,
                   false};
  input.slice = {all.first + size_t{first} * all.row_words, all.row_words, count};
  input.is_again = *reinterpret_cast<const uint8_t*>(&tray.request.is_again) != 0;
  const Status status =
      evaluate_chunk(worker, program_, input,
                     {job_.get(), kept_, leaders_ && !input.is_again ? &*leaders_ : nullptr, true, tray, holding});
  result.kernel_ns = nanoseconds_since(start);
  return status;
}

}  // namespace millrace::engine
