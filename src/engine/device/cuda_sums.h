// Op::aggregate for counts and sums of the groups that have many of a batch's rows. The warp sums each of those by
// itself, and touches the table once for it.
#pragma once

#include "engine/device/cuda_rows.h"

namespace millrace::engine {

class WarpSums {
 public:
  // It drops the rows that it has counted, and leaves the rest to the interpreter.
  template <class Batch>
  static __device__ __forceinline__ bool execute(const Batch& batch, Instruction instruction) {
    if (instruction.op != Op::aggregate || batch.rehearsing || batch.work.is_trial) return false;
    const GpuRowsView live = batch.rows.view();
    const Groups groups = find_popular(batch, ordinary_rows(batch));
    if (groups.count == 0) return false;

    const uint32_t number = find_in_table(batch, groups);
    uint32_t counted = 0;
    for (uint32_t i = 0; i < groups.count; ++i) {
      const uint32_t group = Warp::from(i, number);
      if (group == kernels::kNoGroup) continue;
      add(batch, groups.rows_of(i), group);
      counted |= groups.rows_of(i).live;
    }
    batch.rows.reset({live.live & ~counted});
    return batch.rows.empty();
  }

 private:
  static constexpr uint32_t kMostGroups = 8;
  // A group's sums cost about what so many rows do in the interpreter.
  static constexpr uint32_t kLeastThreads = 8;
  // No such word is special, and the sum of a batch of them cannot overflow.
  static constexpr int kSummandBits = 54;

  struct Groups {
    uint32_t count;
    uint32_t members;  // this thread's rows in each
    uint32_t leader;   // a row of the group whose number is this thread's

    __device__ GpuRowsView rows_of(uint32_t i) const {
      return {members >> i * GpuRowsView::kPerThread & ((1U << GpuRowsView::kPerThread) - 1)};
    }
  };

  template <class Batch>
  static __device__ __forceinline__ GpuRowsView ordinary_rows(const Batch& batch) {
    const GroupShape& shape = batch.program.group;
    GpuRowsView rows = batch.rows.view();
    if (__popc(Warp::ballot(rows.live != 0)) < kLeastThreads) return {0};
    for (uint32_t i = 0; i < shape.accumulator_count; ++i) {
      const Accumulate kind = shape.accumulators[i].kind;
      if (kind > Accumulate::kFloatSum) return {0};
      const kernels::Input values = batch.in(batch.program.arguments[i]);
      rows = rows.where([&](uint32_t row) {
        const Word value = values[row];
        return kind == Accumulate::kSum ? kernels::within_bits(value, kSummandBits) != kUnfit || value == kNull
                                        : !is_poison(value);
      });
    }
    return rows;
  }

  // Rows are of one group here if their keys are the same words. Equal strings at two addresses meet in the table.
  template <class Batch>
  static __device__ __forceinline__ Groups find_popular(const Batch& batch, GpuRowsView rest) {
    Groups groups{};
    // A leader's keys are read by every thread.
    __syncwarp();
    for (uint32_t misses = 0, threads = 0;
         groups.count < kMostGroups && (threads = Warp::ballot(rest.live != 0)) != 0;) {
      const uint32_t leader = Warp::from(__ffs(static_cast<int>(threads)) - 1, rest.first_row());
      GpuRowsView alike = rest;
      bool has_poison = false;
      for (uint32_t i = 0; i < batch.program.group.key_count; ++i) {
        const kernels::Input keys = batch.in(batch.program.group_keys[i]);
        const Word key = keys[leader];
        has_poison |= is_poison(key);
        alike = alike.where([&](uint32_t row) { return keys[row] == key; });
      }
      rest.live &= ~alike.live;
      // Once one group is worth it, small ones save the interpreter a pass.
      const bool is_small = __popc(Warp::ballot(alike.live != 0)) < kLeastThreads;
      if (has_poison || (is_small && groups.count == 0)) {
        if (++misses == 2) break;
        continue;
      }
      if (Warp::lane() == groups.count) groups.leader = leader;
      groups.members |= alike.live << groups.count++ * GpuRowsView::kPerThread;
    }
    return groups;
  }

  template <class Batch>
  static __device__ __forceinline__ uint32_t find_in_table(const Batch& batch, Groups groups) {
    const GroupShape& shape = batch.program.group;
    if (shape.key_count == 0) return 0;
    const kernels::GroupTableView& table = batch.work.groups;
    const bool has_group = Warp::lane() < groups.count;
    const auto key = [&](uint32_t i) { return batch.in(batch.program.group_keys[i])[groups.leader]; };
    uint64_t hash = 0;
    for (uint32_t i = 0; has_group && i < shape.key_count; ++i)
      hash = kernels::mix(hash, shape.keys[i] == Shape::kWord ? key(i) : kernels::digest_of(key(i)));
    const uint32_t group = table.find_or_add<Warp>(shape, table.home_of(hash), key, has_group);
    __syncwarp();
    return group;
  }

  // A thread for each of the first accumulators makes its update, so that none waits for another's.
  template <class Batch>
  static __device__ __forceinline__ void add(const Batch& batch, GpuRowsView rows, uint32_t group) {
    const GroupShape& shape = batch.program.group;
    const kernels::GroupTableView& table = batch.work.groups;
    Word* words = table.state(group, (blockIdx.x * blockDim.y + threadIdx.y) & (table.stripes - 1));
    const int count = Warp::reduce(__popc(rows.live));
    if (Warp::lane() == 0) table.add_to(*words, count);
    words += table.word_stride;

    Word* target = nullptr;
    Word amount = 0;
    const auto flush = [&] {
      if (target != nullptr) table.add_exactly(cuda::std::exchange(target, nullptr), amount);
    };
    for (uint32_t i = 0; i < shape.accumulator_count; ++i) {
      const Accumulate kind = shape.accumulators[i].kind;
      const kernels::Input values = batch.in(batch.program.arguments[i]);
      if (kind == Accumulate::kNulls) {
        const int nulls = __popc(rows.where([&](uint32_t row) { return values[row] == kNull; }).live);
        if (nulls > 0) table.add_to(*words, nulls);
      } else if (kind == Accumulate::kSum) {
        Word sum = 0;
        rows.each([&](uint32_t row) { sum += values[row] == kNull ? 0 : values[row]; });
        sum = Warp::reduce(sum);
        if (Warp::lane() == i % Warp::kSize) {
          flush();
          target = words;
          amount = sum;
        }
      } else {
        double sum = 0;
        rows.each([&](uint32_t row) { sum += values[row] == kNull ? 0 : float_of(values[row]); });
        sum = Warp::reduce(sum);
        if (Warp::lane() == 0) table.add_float(*words, sum);
      }
      words += size_t{words_of(kind)} * table.word_stride;
    }
    flush();
  }
};

using GpuRows = GpuRowsWith<WarpSums>;

}  // namespace millrace::engine
