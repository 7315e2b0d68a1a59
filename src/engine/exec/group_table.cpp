#include "engine/exec/group_table.h"

#include <bit>
#include <cstring>

#include "kernels/group_state.h"

namespace millrace::engine {
namespace {

// On a GPU, enough stripes to spread the atomic adds over the L2 cache, interleaved so that a warp's coalesce. On
// the CPU, a stripe for each thread while they fit the processor's caches; past that threads rarely collide.
void lay_out_stripes(kernels::GroupTableView& view, uint32_t words, uint64_t limit, const DeviceTraits& device) {
  const uint64_t stripe_words = uint64_t{view.capacity} * words;
  if (device.kind == DeviceKind::kCuda) {
    view.stripes = std::bit_floor(std::clamp<uint64_t>(std::min<uint64_t>(limit / 16, 1 << 17) / stripe_words, 1, 128));
    view.stripe_stride = 1;
    view.word_stride = view.stripes;
    view.group_stride = words * view.stripes;
  } else {
    view.private_stripes = stripe_words * device.lanes <= std::min<uint64_t>(limit / 16, device.lanes << 21);
    view.stripes = view.private_stripes ? device.lanes : 1;
    view.stripe_stride = view.private_stripes ? round_up(stripe_words, 16) : 0;
    view.word_stride = 1;
    view.group_stride = words;
  }
}

size_t state_extent(const kernels::GroupTableView& view, uint32_t groups) {
  return size_t{groups} * view.group_stride +
         (view.private_stripes ? size_t{view.stripes - 1} * view.stripe_stride : 0);
}

}  // namespace

std::unique_ptr<GroupTable> GroupTable::make(const GroupShape& shape, uint64_t groups, uint64_t limit, Lane& lane,
                                             Budget& budget) {
  const uint32_t words = state_words(shape);
  const uint64_t byte_values =
      std::count_if(shape.keys, shape.keys + shape.key_count, [](Shape key) { return key != Shape::kWord; }) +
      std::count_if(shape.accumulators, shape.accumulators + shape.accumulator_count,
                    std::mem_fn(&Accumulator::keeps_bytes));
  const uint64_t arena_per_group = byte_values * 48;
  const uint64_t per_group = (shape.key_count + words) * sizeof(Word) + 4 * sizeof(uint32_t) + arena_per_group;
  groups = std::clamp<uint64_t>(std::min(groups, limit / per_group), 1, 1 << 28);

  auto table = std::make_unique<GroupTable>();
  kernels::GroupTableView& view = table->view_;
  view.capacity = shape.key_count == 0 ? 1 : groups;
  view.bucket_count = std::bit_ceil(view.capacity * 2);
  lay_out_stripes(view, words, limit, budget.traits());
  view.arena_size = byte_values == 0 ? 0 : groups * arena_per_group + std::min<uint64_t>(limit / 2, 1 << 18);

  Layout layout;
  const auto counters = layout.add<kernels::GroupCounters>(1);
  const auto buckets = layout.add<uint32_t>(view.bucket_count);
  const auto states = layout.add<Word>(state_extent(view, view.capacity));
  const auto keys = layout.add<Word>(size_t{view.capacity} * shape.key_count);
  const auto arena = layout.add<uint8_t>(view.arena_size);
  table->memory_ = budget.allocate(layout.size());
  uint8_t* base = table->memory_.get();
  if (base == nullptr) return nullptr;
  view.counters = counters.in(base);
  view.buckets = buckets.in(base);
  view.states = states.in(base);
  view.keys = keys.in(base);
  view.arena = arena.in(base);
  lane.zero(base, keys.offset);
  lane.finish();
  return table;
}

kernels::GroupCounters GroupTable::used(const GroupShape& shape, Lane& lane) const {
  kernels::GroupCounters counters{};
  lane.download(&counters, view_.counters, sizeof counters);
  lane.finish();
  return {shape.key_count == 0 ? 1 : std::min<uint64_t>(counters.groups, view_.capacity),
          std::min(counters.arena_bytes, view_.arena_size)};
}

void GroupTable::begin_reading(const GroupShape& shape, Lane& lane) {
  const kernels::GroupCounters counters = used(shape, lane);
  arena_.resize(counters.arena_bytes);
  if (!arena_.empty()) lane.download(arena_.data(), view_.arena, arena_.size());
  lane.finish();
  groups_ = counters.groups;
}

// A slice is small enough to stay in the processor's cache while it is folded.
void GroupTable::download_slice(const GroupShape& shape, Lane& lane) {
  constexpr size_t kSliceWords = 96 << 10;
  const size_t stretches = view_.private_stripes ? view_.stripes : 1;
  const size_t count =
      std::clamp<size_t>(kSliceWords / (shape.key_count + view_.group_stride * stretches), 1, *groups_ - next_);
  const size_t stretch = count * view_.group_stride;
  keys_.resize(count * shape.key_count);
  states_.resize(stretch * stretches);
  if (!keys_.empty())
    lane.download(keys_.data(), view_.keys + size_t{next_} * shape.key_count, keys_.size() * sizeof(Word));
  for (uint32_t i = 0; i < stretches; ++i)
    lane.download(&states_[i * stretch], view_.state(next_, i), stretch * sizeof(Word));
  lane.finish();
  slice_begin_ = next_;
  slice_end_ = next_ + count;
  slice_stripe_stride_ = view_.private_stripes ? stretch : view_.stripe_stride;
}

// Bytes in `out` address the host's copy of the arena.
void GroupTable::fold_stripes(const GroupShape& shape, uint32_t group, Word* out) const {
  const kernels::GroupState state{states_.data() + size_t{group - slice_begin_} * view_.group_stride,
                                  view_.stripes,
                                  view_.word_stride,
                                  slice_stripe_stride_,
                                  view_.arena,
                                  arena_.data()};
  out[0] = state.count(0);
  for (uint32_t i = 0, at = 1; i < shape.accumulator_count; at += words_of(shape.accumulators[i++].kind))
    state.fold(at, shape.accumulators[i], out + at);
}

uint32_t GroupTable::read(const GroupShape& shape, Lane& lane, std::span<uint8_t> out) {
  if (!groups_) begin_reading(shape, lane);
  std::vector<Word> row(shape.key_count + state_words(shape));
  std::vector<uint32_t> byte_columns;
  for (uint32_t i = 0; i < shape.key_count; ++i) {
    if (shape.keys[i] != Shape::kWord) byte_columns.push_back(i);
  }
  for (uint32_t i = 0, at = shape.key_count + 1; i < shape.accumulator_count;
       at += words_of(shape.accumulators[i++].kind)) {
    if (shape.accumulators[i].keeps_bytes()) byte_columns.push_back(at);
  }

  const size_t row_bytes = row.size() * sizeof(Word);
  uint32_t count = 0;
  for (size_t heap_start = out.size(); next_ < *groups_; ++next_) {
    if (next_ == slice_end_) download_slice(shape, lane);
    fold_stripes(shape, next_, &row[shape.key_count]);
    if (row[shape.key_count] == 0) continue;  // its rows were all handed back or deferred
    for (uint32_t i = 0; i < shape.key_count; ++i) {
      const Word key = keys_[size_t{next_ - slice_begin_} * shape.key_count + i];
      row[i] = shape.keys[i] == Shape::kWord ? key : rebase(key, view_.arena, arena_.data());
    }
    size_t bytes = 0;
    for (const uint32_t i : byte_columns) bytes += row[i] == kNull ? 0 : round_up(size_of(row[i]), 8);
    if ((count + 1) * row_bytes + bytes > heap_start) {
      if (count == 0) throw std::length_error("a partial group is too large to be sent");
      break;
    }
    for (const uint32_t i : byte_columns) {
      if (row[i] == kNull) continue;
      heap_start -= round_up(size_of(row[i]), 8);
      kernels::copy_bytes(out.data() + heap_start, bytes_of(row[i]));
      row[i] = offset_word(heap_start, size_of(row[i]));
    }
    std::memcpy(out.data() + count++ * row_bytes, row.data(), row_bytes);
  }
  return count;
}

}  // namespace millrace::engine
