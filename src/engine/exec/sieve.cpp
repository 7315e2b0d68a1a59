#include "engine/exec/sieve.h"

#include <bit>

#include "engine/program/validate_stage.h"

namespace millrace::engine {
namespace {

constexpr std::chrono::milliseconds kTurn{5};

size_t mark_bytes(uint32_t rows) { return round_up(rows, 32) / 8; }

}  // namespace

uint64_t Sieve::count(Groups& groups, Lane& lane) {
  uint64_t total = 0;
  for (const auto& table : groups.held_tables()) total += table->used(groups.shape(), lane).groups;
  return total;
}

std::unique_ptr<Sieve> Sieve::make(Groups& groups, const Control& control, Lane& lane, Budget& programs,
                                   Budget& budget) {
  std::unique_ptr<Sieve> sieve(new Sieve(groups, control, lane, programs));
  return sieve->total_ > 0 && sieve->allocate(groups.limit(), lane, budget) ? std::move(sieve) : nullptr;
}

Sieve::Sieve(Groups& groups, const Control& control, Lane& lane, Budget& programs)
    : tables_(groups.held_tables()),
      request_(control.sieve),
      program_(control.program, control.data, {}, lane, programs) {
  validate(request_, program_.host(), groups.shape());
  if (program_.host().leader_count > 0) leaders_.emplace(program_.host().leader_count);
  total_ = describe_groups(tables_, groups.shape(), lane, groups_);
}

bool Sieve::allocate(uint64_t limit, Lane& lane, Budget& budget) {
  const Program& program = program_.host();
  const std::span values(request_.values, program.column_count);
  const uint32_t quick = budget.traits().kind == DeviceKind::kCuda ? 1 << 20 : 1 << 15;
  const uint64_t fitting = limit / 4 / (1 + values.size() * (sizeof(Word) + sizeof(Cell)));
  slice_ = std::clamp<uint64_t>(fitting, 1, std::min(quick, total_));
  const uint32_t links = needs_links(request_.equality, groups_.shape, tables_.size()) ? total_ : 0;
  linked_ = total_ - links;

  Layout layout;
  const auto tally = layout.add<kernels::SieveTally>(1);
  const auto index = layout.add<uint32_t>(links == 0 ? 0 : std::bit_ceil(links + links / 2 + 1));
  const auto next = layout.add<uint32_t>(links);
  const auto is_linked = layout.add<uint8_t>(links);
  const size_t zeroed = layout.size();
  const auto kept = layout.add<uint32_t>(total_);
  const auto counters = layout.add<kernels::EvaluationCounters>(1);
  const auto marks = layout.add<uint32_t>(mark_bytes(slice_) / sizeof(uint32_t));
  const auto span = layout.add<kernels::CachedSpan>(1);
  const auto views = layout.add<kernels::CachedColumn>(values.size());
  std::vector<std::pair<Layout::Part<Word>, Layout::Part<Cell>>> columns;
  for (const GroupValue& value : values) {
    const auto words = layout.add<Word>(slice_);
    columns.emplace_back(words, layout.add<Cell>(makes_cells(value) ? slice_ : 0));
  }
  const auto buckets = layout.add<uint64_t>(leaders_ ? leaders_->bucket_count() : 0);
  if (layout.size() > limit || !(memory_ = budget.allocate(layout.size()))) return false;

  uint8_t* base = memory_.get();
  if (links > 0) {
    index_ = {index.in(base), std::bit_ceil(links + links / 2 + 1)};
    groups_.links = next.in(base);
    groups_.is_linked = is_linked.in(base);
  }
  kept_ = kept.in(base);
  device_tally_ = tally.in(base);
  buckets_ = buckets.in(base);
  std::vector<kernels::CachedColumn> host_views;
  for (const auto& [words, cells] : columns) {
    columns_.emplace_back(words.in(base), cells.in(base));
    host_views.push_back(kernels::CachedColumn::of_words(words.in(base)));
  }
  span_.columns = views.in(base);
  work_.program = program_.on_device();
  work_.register_count = kernels::registers_for(program, false, false);
  work_.is_plain = kernels::is_plain(program);
  work_.spans = device_span_ = span.in(base);
  work_.span_count = 1;
  work_.marks = marks.in(base);
  work_.counters = counters.in(base);
  // A group whose test would make a string is kept for the backend to test.
  work_.arena = {nullptr, 0, &work_.counters->arena_bytes};
  lane.zero(base, zeroed);
  lane.upload(views.in(base), host_views.data(), host_views.size() * sizeof(kernels::CachedColumn));
  return true;
}

Status Sieve::advance(Lane& lane) {
  for (const Clock::time_point end = Clock::now() + kTurn; !is_done() && reached_late_values() == 0;) {
    if (Clock::now() > end) return Status::kSifting;
    linked_ < total_ ? link_slice(lane) : sift_slice(lane);
  }
  if (!is_done()) return Status::kReachedLateValues;
  lane.download(&tally_, device_tally_, sizeof tally_);
  lane.finish();
  return Status::kOk;
}

void Sieve::link_slice(Lane& lane) {
  const uint32_t count = std::min(slice_, total_ - linked_);
  lane.launch(kernels::LinkGroups{count, linked_, groups_, request_.equality, index_.data(),
                                  static_cast<uint32_t>(index_.size())});
  lane.finish();
  linked_ += count;
}

void Sieve::sift_slice(Lane& lane) {
  const uint32_t count = span_.end = std::min(slice_, total_ - sifted_);
  for (size_t i = 0; i < columns_.size(); ++i) {
    const auto [words, cells] = columns_[i];
    lane.launch(kernels::FinishGroups{count, sifted_, groups_, request_.values[i], words, cells,
                                      i == 0 ? device_tally_ : nullptr});
  }
  lane.upload(device_span_, &span_, sizeof span_);
  work_.span_rows = round_up(count, kernels::kSpanAlignment);
  work_.signal = lane.signal();

  const auto run = [&] {
    lane.zero(work_.counters, sizeof counters_);
    lane.zero(work_.marks, mark_bytes(count));
    lane.launch(work_);
    lane.download(&counters_, work_.counters, sizeof counters_);
    lane.finish();
    return counters_.contenders;
  };
  if (leaders_) {
    lane.zero(buckets_, leaders_->bucket_count() * sizeof(uint64_t));
    leaders_->admit(leaders_->run(lane, work_.contest, buckets_, run, [] {}));
  } else {
    run();
  }
  if (reached_late_values() != 0) return;
  const auto words = static_cast<uint32_t>(mark_bytes(count) / sizeof(uint32_t));
  if (counters_.marked > 0)
    lane.launch(kernels::KeepGroups{words, sifted_, groups_, work_.marks, kept_, device_tally_});
  sifted_ += count;
}

uint32_t Sieve::drain(Worker& worker, std::span<uint8_t> out) {
  Lane& lane = *worker.lane;
  const uint32_t row_words = groups_.shape.key_count + state_words(groups_.shape);
  const size_t row_bytes = row_words * sizeof(Word);
  uint8_t* packed = worker.output.at_least(out.size());
  auto* device_bytes = reinterpret_cast<uint64_t*>(worker.arguments.at_least(sizeof(uint64_t)));
  for (uint32_t count = std::min<size_t>(tally_.kept_parts - drained_, out.size() / row_bytes); count > 0;) {
    uint64_t bytes = 0;
    lane.zero(device_bytes, sizeof bytes);
    lane.launch(kernels::PackGroups{count, groups_, kept_ + drained_, row_words, packed,
                                    static_cast<uint32_t>(out.size()), device_bytes});
    lane.download(&bytes, device_bytes, sizeof bytes);
    lane.finish();
    if (const size_t size = count * row_bytes + bytes; size > out.size()) {
      if (count == 1) throw std::length_error("a partial group is too large to be sent");
      count = std::max<size_t>(count * out.size() / size * 7 / 8, 1);
      continue;
    }
    lane.download(out.data(), packed, count * row_bytes);
    if (bytes > 0) lane.download(out.last(bytes).data(), packed + out.size() - bytes, bytes);
    lane.finish();
    drained_ += count;
    return count;
  }
  return 0;
}

}  // namespace millrace::engine
