#include "engine/device/batch_sums.h"

#include "engine/device/simd.h"

namespace millrace::engine {

bool BatchSums::add(const Registers& batch, Instruction instruction) {
  constexpr uint32_t kLeastRows = 32;
  constexpr uint32_t kLongestRest = 64;
  const GroupShape& shape = batch.program.group;
  live_ = batch.rows.view();
  if (live_.count < kLeastRows || batch.rehearsing || batch.work.is_trial ||
      shape.accumulator_count > kMostAccumulators)
    return false;
  for (const Accumulator accumulator : std::span(shape.accumulators, shape.accumulator_count)) {
    if (accumulator.kind != Accumulate::kSum && accumulator.kind != Accumulate::kNulls) return false;
  }
  if (rest_ > 0) {
    --rest_;
    return false;
  }
  is_gathered_ = live_.count * 3 < live_[live_.count - 1];
  places_ = is_gathered_ ? CpuRowsView{nullptr, live_.count} : live_;
  extent_ = round_up(places_[places_.count - 1] + 1, simd::kStride);
  if (!number_groups(batch) || !sum_arguments(batch) || !find_states(batch, batch.out(instruction.result))) {
    rest_ = std::exchange(next_rest_, std::min(2 * next_rest_, kLongestRest));
    return false;
  }
  next_rest_ = 1;
  commit(batch);
  tally(Vectorised::kSums);
  return true;
}

const Word* BatchSums::by_place(const Registers& batch, Operand operand) {
  const kernels::Input words = batch.in(operand);
  if (words.mask != 0 && !is_gathered_) return words.words;
  for (uint32_t i = 0; i < live_.count; ++i) gathered_[places_[i]] = words[live_[i]];
  return gathered_;
}

bool BatchSums::sum(simd::Words words, Word* sums) const {
  constexpr uint32_t kFewGroups = 8;
  if (group_count_ <= kFewGroups) return simd::sum(words, groups_, extent_, {sums, group_count_});
  std::fill_n(sums, group_count_, 0);
  bool are_small = true;
  places_.each([&](uint32_t place) {
    const Word word = words.data[words.is_constant ? 0 : place];
    const bool is_small = kernels::within_bits(word, simd::kSummandBits) != kUnfit;
    are_small &= is_small;
    sums[groups_[place]] += is_small ? word : 0;
  });
  return are_small;
}

// Rows are of one group here if their keys are the same words. Equal strings at two addresses meet in the table.
bool BatchSums::number_groups(const Registers& batch) {
  const std::span keys(batch.program.group_keys, batch.program.group.key_count);
  std::fill_n(groups_, extent_, -1);
  if (keys.empty()) {
    places_.each([&](uint32_t place) { groups_[place] = 0; });
    group_count_ = 1;
    return true;
  }

  std::fill_n(hashes_, extent_, 0);
  for (const Operand key : keys) simd::stir(by_place(batch, key), extent_, hashes_);
  constexpr uint8_t kFree = 0xFF;
  uint8_t slots[1 << 8];
  Word group_hashes[kMostGroups];
  std::ranges::fill(slots, kFree);
  const CpuRowsView places = places_;
  const uint32_t most = std::min(kMostGroups, places.count / 4);
  uint32_t found = 0;
  for (uint32_t i = 0; i < places.count; ++i) {
    const uint32_t place = places[i];
    const Word hash = hashes_[place];
    auto slot = static_cast<uint8_t>(static_cast<uint64_t>(hash) >> 56);
    while (slots[slot] == kFree || group_hashes[slots[slot]] != hash) [[unlikely]] {
        if (slots[slot] != kFree) {
          ++slot;
          continue;
        }
        if (found == most) return false;
        group_hashes[found] = hash;
        leaders_[found] = live_[i];
        slots[slot] = found++;
      }
    groups_[place] = slots[slot];
  }
  group_count_ = found;

  return std::ranges::all_of(keys, [&](Operand key) {
    Word expected[kMostGroups];
    for (uint32_t group = 0; group < found; ++group) expected[group] = batch.in(key)[leaders_[group]];
    const Word* words = by_place(batch, key);
    Word differences = 0;
    places.each([&](uint32_t place) { differences |= words[place] ^ expected[groups_[place]]; });
    return differences == 0 &&
           std::ranges::none_of(std::span(expected, found), [](Word word) { return is_poison(word); });
  });
}

// It takes no argument that is NULL, so there are none to count.
bool BatchSums::sum_arguments(const Registers& batch) {
  const Program& program = batch.program;
  const Word one = 1;
  if (group_count_ == 1) {
    counts_[0] = live_.count;
  } else {
    sum({&one, true}, counts_);
  }
  for (uint32_t i = 0; i < program.group.accumulator_count; ++i) {
    const auto same =
        static_cast<uint32_t>(std::ranges::find(program.arguments, program.arguments[i]) - program.arguments);
    if (same < i) {
      std::copy_n(sums_[same], group_count_, sums_[i]);
    } else if (!sum({by_place(batch, program.arguments[i]), false}, sums_[i])) {
      return false;
    }
  }
  return true;
}

// A group that this adds before it gives up has a row, which the interpreter then counts.
bool BatchSums::find_states(const Registers& batch, Word* homes) {
  const Program& program = batch.program;
  const kernels::GroupTableView& table = batch.work.groups;
  const uint32_t stripe = batch.rows.stripe(table.stripes);
  states_[0] = table.state(0, stripe);
  if (program.group.key_count == 0) return true;

  batch.rows.among({leaders_, group_count_}, [&] { kernels::find_homes(batch, homes); });
  for (uint32_t group = 0; group < group_count_; ++group) {
    const uint32_t row = leaders_[group];
    const uint32_t number =
        table.find_or_add(program.group, homes[row], [&](uint32_t i) { return batch.in(program.group_keys[i])[row]; });
    if (number == kernels::kNoGroup) return false;
    states_[group] = table.state(number, stripe);
  }
  return true;
}

void BatchSums::commit(const Registers& batch) const {
  const GroupShape& shape = batch.program.group;
  const kernels::GroupTableView& table = batch.work.groups;
  for (uint32_t group = 0; group < group_count_; ++group) {
    Word* words = states_[group];
    table.add_to(*words, counts_[group]);
    words += table.word_stride;
    for (uint32_t i = 0; i < shape.accumulator_count; ++i) {
      if (shape.accumulators[i].kind == Accumulate::kSum) table.add_exactly(words, sums_[i][group]);
      words += size_t{words_of(shape.accumulators[i].kind)} * table.word_stride;
    }
  }
}

}  // namespace millrace::engine
