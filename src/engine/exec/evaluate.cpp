#include "engine/exec/evaluate.h"

#include <cstring>

#include "engine/exec/questioning.h"
#include "engine/exec/screen_planner.h"
#include "kernels/merit.h"
#include "kernels/step_join.h"
#include "kernels/step_scalar.h"

namespace millrace::engine {
namespace {

constexpr size_t kSetWords = kMarkBits / 32;

bool is_outranked(const CacheEntry& entry, const Instruction& contend, uint64_t bound) {
  const auto loses = [&](Word value) { return kernels::merit_of(value, Order::kWord, contend.index) < bound; };
  return static_cast<Order>(contend.immediate) == Order::kWord && (!entry.has_null || loses(kNull)) &&
         (entry.minimum > entry.maximum || (loses(entry.minimum) && loses(entry.maximum)));
}

// Whether the filters and the contest with which the program starts reject every row of the range. They are believed
// only up to the first instruction that could hand a row back, since PostgreSQL might raise an error there.
bool can_skip(const DeviceProgram& program, const Range& range, uint64_t merit_bound) {
  const CacheEntry* loaded[kFirstConstant] = {};
  for (const Instruction& instruction : std::span(program.host().instructions, program.host().instruction_count)) {
    if (instruction.op == Op::load) {
      const CacheEntry* entry = range.entries[instruction.index].get();
      const bool is_known = !entry->has_unfit && static_cast<Reading>(instruction.immediate) == Reading::kValue;
      loaded[instruction.result] = is_known ? entry : nullptr;
      continue;
    }
    const CacheEntry* entry = instruction.operands[0] < kFirstConstant ? loaded[instruction.operands[0]] : nullptr;
    if (instruction.op == Op::contend) return entry != nullptr && is_outranked(*entry, instruction, merit_bound);
    if (instruction.op != Op::filter || entry == nullptr) return false;
    const Word bound = program.constant(instruction.operands[1]);
    if (is_poison(bound)) return false;
    const kernels::WordInterval wanted = kernels::interval_where(static_cast<Op>(instruction.immediate), bound);
    const auto start = static_cast<Word>(wanted.first);
    const bool overlaps = wanted.has(entry->minimum) || (entry->minimum <= start && start <= entry->maximum);
    if (bound == kNull || wanted.empty || entry->minimum > entry->maximum || !overlaps) return true;
  }
  return false;
}

// Whether a row can find a table of groups full.
bool may_defer(const Program& program) {
  const GroupShape& shape = program.group;
  return program.sink == Sink::kGroups &&
         (shape.key_count > 0 ||
          std::ranges::any_of(std::span(shape.accumulators, shape.accumulator_count), &Accumulator::keeps_bytes));
}

bool makes_strings(const Program& program) {
  return std::ranges::any_of(std::span(program.instructions, program.instruction_count), writes_to_arena,
                             &Instruction::op);
}

bool may_decompress(const Program& program) {
  return std::ranges::any_of(std::span(program.instructions, program.instruction_count), [&](Instruction each) {
    return each.op == Op::load && static_cast<Reading>(each.immediate) == Reading::kValue &&
           program.columns[each.index].form == Form::kPayload;
  });
}

class ChunkRun {
 public:
  ChunkRun(Worker& worker, const DeviceProgram& program, const ChunkInput& input, const ChunkSink& sink)
      : worker_(worker),
        lane_(*worker.lane),
        program_(program),
        input_(input),
        sink_(sink),
        result_(sink.tray.result),
        set_bytes_(size_t{input.count} * positions_per_block(input.block_size) / 8) {}

  Status run() {
    if (!sink_.holding.hold_marks(set_bytes_)) return Status::kRefused;
    describe_work();
    const Status status = run_to_sink();
    if (status != Status::kOk || !questioning_) return status;
    return questioning_->deliver(counters_, sink_.tray, sink_.holding) ? status : Status::kRefused;
  }

 private:
  Status run_to_sink() {
    if (input_.wants_trial && reaches_late_values()) return Status::kReachedLateValues;
    if (program_.host().sink == Sink::kGroups) return accumulate();
    work_.output_size = sink_.kept != nullptr
                            ? std::clamp<int64_t>(sink_.kept->room() / 8 * 8, kResultBytes, worker_.output_bytes)
                            : kResultBytes;
    work_.output = worker_.output.at_least(work_.output_size);
    work_.omits_positions = sink_.kept != nullptr;
    if (sink_.leaders != nullptr) return deliver_leaders();
    launch();
    return deliver();
  }

  size_t row_bytes() const { return (program_.host().output.count + 1) * sizeof(Word); }

  uint64_t rows_at_most() const { return result_.scanned + input_.page_rows; }
  size_t output_bytes() const { return counters_.rows * row_bytes() + counters_.bytes; }

  void describe_work() {
    const Program& program = program_.host();
    work_.program = program_.on_device();
    work_.block_size = input_.block_size;
    work_.signal = lane_.signal();
    work_.is_plain = kernels::is_plain(program);
    work_.contest.bound = sink_.leaders != nullptr ? sink_.leaders->bound() : 0;
    work_.match_budget = input_.match_budget;
    for (uint32_t i = 0; i < program.join_count; ++i) {
      work_.joins[i] = sink_.job->view(i);
      work_.rehearse |= work_.joins[i].duplicates != nullptr && passes_every_match(program.joins[i].kind);
    }
    // Rows that were put out before their source is handed back are void, and a slice's stage is given up. But a
    // row that is deferred, or waits for an answer or for room, runs again, so none of its matches may have been
    // counted.
    const bool may_run_again = may_defer(program) || program.question_count > 0 || makes_strings(program);
    work_.rehearse &= program.sink != Sink::kKeptRows && (!input_.slice || may_run_again);
    work_.register_count = kernels::registers_for(program, work_.rehearse, !input_.pages.empty());

    constexpr size_t kSetsBytes = 3 * kSetWords * sizeof(uint32_t);
    work_.marks = reinterpret_cast<uint32_t*>(worker_.marks.at_least(kSetsBytes));
    work_.deferred = work_.marks + kSetWords;
    if (!std::exchange(worker_.marks_are_clear, false)) lane_.zero(work_.marks, kSetsBytes);
    if (input_.is_again) {
      work_.only = work_.deferred + kSetWords;
      lane_.upload(work_.deferred + kSetWords, sink_.tray.marks, set_bytes_);
    }
    upload_sources();

    const bool wants_arena = makes_strings(program) || (!input_.pages.empty() && may_decompress(program));
    uint8_t* arena = wants_arena ? worker_.arena.try_at_least(worker_.arena_bytes) : nullptr;
    work_.arena = {arena, arena != nullptr ? worker_.arena_bytes : 0, &work_.counters->arena_bytes};
    if (program.question_count == 0) return;
    expect(sink_.job != nullptr, "questions without a stage");
    questioning_.emplace(worker_, program, sink_.job->answers(), work_);
  }

  void add_spans(const Range& range, uint32_t shift, const kernels::CachedColumn* columns,
                 const kernels::ScreenPlan* screen, std::vector<kernels::CachedSpan>& spans) {
    const RangeRows& rows = *range.rows;
    const auto first_block = static_cast<int32_t>(rows.first + shift - input_.first);
    const uint32_t end_block = std::min<uint32_t>(first_block + rows.count, input_.count);
    const Overlay* overlay = range.overlay.get();
    const bool skip = can_skip(program_, range, work_.contest.bound);
    input_.cached->each_run(std::max(first_block, 0), end_block, [&](uint32_t begin_block, uint32_t after_block) {
      const uint32_t begin = rows.first_rows[begin_block - first_block];
      const uint32_t end = rows.first_rows[after_block - first_block];
      const auto dead_before = [&](uint32_t row) { return std::ranges::lower_bound(overlay->dead, row); };
      result_.scanned += end - begin - (overlay != nullptr ? dead_before(end) - dead_before(begin) : 0);
      if (skip || begin == end) return;
      spans.push_back({columns, range.device_first_rows(), range.device_lines(), rows.count, first_block, begin, end,
                       work_.span_rows, overlay != nullptr ? overlay->device_dead : nullptr, screen});
      work_.span_rows += round_up(end - begin, kernels::kSpanAlignment);
    });
  }

  kernels::CachedSpan span_of_slice(kernels::CachedColumn* columns, const kernels::CachedColumn* on_device) {
    const auto [first, row_words, count] = *input_.slice;
    for (const Column& column : std::span(program_.host().columns, program_.host().column_count))
      *columns++ = kernels::CachedColumn::of_words(first + column.attribute, row_words);
    result_.scanned = count;
    work_.span_rows = round_up(count, kernels::kSpanAlignment);
    return {on_device, nullptr, nullptr, 0, 0, 0, count, 0};
  }

  // Everything goes over in one copy, the zeroed counters and buckets too.
  void upload_sources() {
    const uint32_t column_count = program_.host().column_count;
    const size_t sources = input_.slice ? 1 : input_.ranges.size();
    size_t most_spans = sources;
    if (!input_.ranges.empty()) input_.cached->each_run(0, input_.count, [&](uint32_t, uint32_t) { ++most_spans; });
    ScreenPlanner planner(program_.host(), work_);
    std::vector<std::optional<uint32_t>> screens(input_.ranges.size());
    for (size_t i = 0; i < screens.size(); ++i) screens[i] = planner.plan_for(input_.ranges[i]);

    Layout layout;
    const auto counters = layout.add<kernels::EvaluationCounters>(1);
    const auto buckets = layout.add<uint64_t>(sink_.leaders != nullptr ? sink_.leaders->bucket_count() : 0);
    const auto pages = layout.add<kernels::PageRef>(input_.pages.size());
    const auto columns = layout.add<kernels::CachedColumn>(sources * column_count);
    const auto spans_part = layout.add<kernels::CachedSpan>(most_spans);
    const auto plans = layout.add<kernels::ScreenPlan>(planner.plans().size());
    uint8_t* device = worker_.arguments.at_least(layout.size());
    std::vector<uint8_t> host(layout.size());

    std::ranges::copy(input_.pages, pages.in(host.data()));
    std::ranges::copy(planner.plans(), plans.in(host.data()));
    std::vector<kernels::CachedSpan> spans;
    for (size_t i = 0, at = 0; i < input_.ranges.size(); ++i) {
      const std::optional<uint32_t> screen = screens[i];
      add_spans(input_.ranges[i], input_.shifts.empty() ? 0 : input_.shifts[i], columns.in(device) + at,
                screen ? plans.in(device) + *screen : nullptr, spans);
      work_.is_screened |= screen.has_value();
      for (const auto& entry : input_.ranges[i].entries) columns.in(host.data())[at++] = entry->view;
    }
    if (input_.slice) spans.push_back(span_of_slice(columns.in(host.data()), columns.in(device)));
    std::ranges::copy(spans, spans_part.in(host.data()));
    lane_.upload(device, host.data(), host.size());
    work_.counters = counters.in(device);
    buckets_ = buckets.in(device);
    work_.pages = pages.in(device);
    work_.page_count = input_.pages.size();
    work_.spans = spans_part.in(device);
    work_.span_count = spans.size();
  }

  void launch() { counters_ = lane_.evaluate_now(work_); }

  // Forgets a run that added to no group.
  void undo() {
    if (questioning_) questioning_->clear();
    lane_.zero(work_.counters, sizeof counters_);
    lane_.zero(work_.marks, set_bytes_);
  }

  bool reaches_late_values() {
    kernels::Evaluation trial = work_;
    trial.rehearse = trial.is_trial = true;
    trial.register_count = kernels::registers_for(program_.host(), true, !input_.pages.empty());
    lane_.launch(trial);
    lane_.download(&counters_, work_.counters, sizeof counters_);
    undo();
    lane_.finish();
    result_.reached_late_values = counters_.reached_late_values;
    worker_.marks_are_clear = counters_.reached_late_values != 0 && !input_.is_again;
    return counters_.reached_late_values != 0;
  }

  void collect_marks() {
    result_.matches = counters_.matches;
    result_.hurried = counters_.lookout.heard != 0;
    result_.marked = counters_.marked;
    result_.cramped = counters_.marked > 0 && work_.arena.size > 0 && counters_.arena_bytes > work_.arena.size;
    result_.expandable =
        counters_.marked > 0 && std::ranges::any_of(input_.ranges, [](const Range& range) {
          return std::ranges::any_of(range.entries, [](const auto& entry) { return entry->is_expandable; });
        });
    result_.reached_late_values = counters_.reached_late_values;
    if (counters_.marked > 0) {
      lane_.download(sink_.tray.marks, work_.marks, set_bytes_);
      lane_.zero(work_.marks, set_bytes_);
      lane_.finish();
    }
    worker_.marks_are_clear = !input_.is_again;
  }

  // Rows that find the table full run again against the next one, and are handed back if there is none.
  Status accumulate() {
    constexpr int kFruitlessTries = 4;
    Groups& groups = sink_.job->groups(program_.host().group);
    uint32_t* spare = work_.deferred + kSetWords;
    uint32_t waiting = UINT32_MAX;
    for (int tries = 0; waiting > 0 && tries < kFruitlessTries;) {
      const bool ran = groups.use(lane_, [&](const kernels::GroupTableView& table) {
        work_.groups = table;
        launch();
        // The groups that found no room are taken to have as many rows each as those that did.
        const uint64_t rows = std::max<uint64_t>(waiting != UINT32_MAX ? waiting : rows_at_most(), counters_.deferred);
        const uint64_t placed = std::max<uint64_t>(rows - counters_.deferred, table.capacity);
        return counters_.deferred == 0 ? 0 : std::max<uint64_t>(rows * table.capacity / placed, 1);
      });
      if (!ran) break;
      tries = counters_.deferred < waiting ? 0 : tries + 1;
      waiting = counters_.deferred;
      if (work_.only != nullptr) lane_.zero(spare, set_bytes_);
      if (waiting == 0) break;
      work_.only = work_.deferred;
      std::swap(work_.deferred, spare);
      lane_.zero(&work_.counters->deferred, sizeof counters_.deferred);
    }
    collect_marks();
    result_.drain = groups.needs_draining();
    if (waiting == UINT32_MAX) return Status::kRefused;
    if (waiting > 0) hand_back_deferred(spare, waiting);
    return Status::kOk;
  }

  void hand_back_deferred(uint32_t* set, uint32_t count) {
    worker_.marks_are_clear = false;
    std::vector<uint64_t> deferred(set_bytes_ / sizeof(uint64_t));
    lane_.download(deferred.data(), set, set_bytes_);
    lane_.finish();
    for (size_t i = 0; i < deferred.size(); ++i)
      sink_.tray.marks[i] = deferred[i] | (result_.marked > 0 ? sink_.tray.marks[i] : 0);
    result_.marked += count;
  }

  Status deliver_leaders() {
    const auto run = [&] {
      launch();
      return counters_.contenders;
    };
    Leaders::Merits merits = sink_.leaders->run(lane_, work_.contest, buckets_, run, [&] { undo(); });
    const Status status = deliver();
    if (status == Status::kOk) sink_.leaders->admit(std::move(merits));
    return status;
  }

  Status deliver() { return sink_.kept != nullptr ? keep_rows() : deliver_rows(); }

  Status deliver_rows() {
    collect_marks();
    if (output_bytes() > kResultBytes) return Status::kOverflow;
    if (!sink_.holding.hold_rows(counters_.rows * row_bytes(), counters_.bytes)) return Status::kRefused;
    uint8_t* to = sink_.tray.rows;
    const size_t heap_start = kResultBytes - counters_.bytes;
    if (counters_.rows > 0) lane_.download(to, work_.output, counters_.rows * row_bytes());
    if (counters_.bytes > 0) lane_.download(to + heap_start, work_.output + heap_start, counters_.bytes);
    if (counters_.rows > 0) lane_.finish();
    result_.bytes = output_bytes();
    result_.rows = counters_.rows;
    if (sink_.ordered) sort_rows(to);
    return Status::kOk;
  }

  void sort_rows(uint8_t* rows) {
    std::vector<uint64_t> order(counters_.rows);
    for (size_t i = 0; i < order.size(); ++i)
      order[i] = *reinterpret_cast<const uint64_t*>(rows + i * row_bytes()) << 32 | i;
    if (std::ranges::is_sorted(order)) return;
    std::ranges::sort(order);
    const std::vector<uint8_t> unsorted(rows, rows + order.size() * row_bytes());
    for (size_t i = 0; i < order.size(); ++i) {
      std::memcpy(rows + i * row_bytes(), &unsorted[static_cast<uint32_t>(order[i]) * row_bytes()], row_bytes());
    }
  }

  // These rows need not fit a tray, so a run that overflows is repeated with the room that it asked for.
  // So is one that hands rows back, which are then told from the others by their positions.
  Status keep_rows() {
    KeptRows& table = *sink_.kept;
    const Memory larger = output_bytes() > work_.output_size ? table.borrow(output_bytes()) : Memory();
    if (larger) {
      work_.output = larger.get();
      work_.output_size = output_bytes();
    }
    if (larger || (counters_.marked > 0 && counters_.rows > 0)) {
      work_.omits_positions = false;
      undo();
      launch();
    }
    Status status = output_bytes() > work_.output_size ? Status::kOverflow : Status::kOk;
    if (status == Status::kOk && counters_.rows > 0) {
      const size_t heap_start = work_.output_size - counters_.bytes;
      const KeptRows::DeviceRows rows{static_cast<uint32_t>(counters_.rows),
                                      reinterpret_cast<const Word*>(work_.output) + 1,
                                      program_.host().output.count + 1,
                                      counters_.marked > 0 ? work_.marks : nullptr,
                                      {work_.output + heap_start, counters_.bytes},
                                      heap_start};
      status = table.adopt(lane_, rows) ? Status::kOk : Status::kTooLarge;
      result_.fed = counters_.rows;
    }
    collect_marks();
    return status;
  }

  Worker& worker_;
  Lane& lane_;
  const DeviceProgram& program_;
  const ChunkInput& input_;
  const ChunkSink& sink_;
  ChunkResult& result_;
  const size_t set_bytes_;
  kernels::Evaluation work_{};
  kernels::EvaluationCounters counters_{};
  uint64_t* buckets_ = nullptr;
  std::optional<Questioning> questioning_;
};

}  // namespace

void clear_output(ChunkResult& result) {
  result.drain = result.cramped = result.expandable = false;
  result.rows = result.fed = result.bytes = result.marked = result.wanted = result.unlisted = 0;
  result.scanned = 0;
}

Status evaluate_chunk(Worker& worker, const DeviceProgram& program, const ChunkInput& input, const ChunkSink& sink) {
  return ChunkRun(worker, program, input, sink).run();
}

}  // namespace millrace::engine
