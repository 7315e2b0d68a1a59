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
    for (uint32_t i = 0; i < groups.count; ++i)
      counted |= Warp::from(i, number) != kernels::kNoGroup ? groups.rows_of(i).live : 0;
    add(batch, groups, number);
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

  // Gives each thread that has a group the sum of its rows' terms.
  template <class Term>
  static __device__ __forceinline__ auto sum_by_group(Groups groups, GpuRowsView rows, Term term) {
    using Number = decltype(term(0));
    Number terms[GpuRowsView::kPerThread];
#pragma unroll
    for (uint32_t k = 0; k < GpuRowsView::kPerThread; ++k)
      terms[k] = rows.live >> k & 1 ? term(GpuRowsView::row(k)) : 0;
    Number own = 0;
#pragma unroll 2
    for (uint32_t i = 0; i < groups.count; ++i) {
      Number sum = 0;
#pragma unroll
      for (uint32_t k = 0; k < GpuRowsView::kPerThread; ++k) sum += groups.rows_of(i).live >> k & 1 ? terms[k] : 0;
      if constexpr (std::is_same_v<Number, double>) {
        sum = Warp::reduce(sum);
      } else {
        sum = Warp::sum(sum);
      }
      if (Warp::lane() == i) own = sum;
    }
    return own;
  }

  // `group` is the table's number for the one that this thread has.
  template <class Batch>
  static __device__ __forceinline__ void add(const Batch& batch, Groups groups, uint32_t group) {
    const GroupShape& shape = batch.program.group;
    const kernels::GroupTableView& table = batch.work.groups;
    const GpuRowsView rows = batch.rows.view();
    const bool has_group = Warp::lane() < groups.count && group != kernels::kNoGroup;
    Word* words = table.state(has_group ? group : 0, (blockIdx.x * blockDim.y + threadIdx.y) & (table.stripes - 1));
    const int count = sum_by_group(groups, rows, [](uint32_t) { return 1; });
    if (has_group) table.add_to(*words, count);
    words += table.word_stride;

    for (uint32_t i = 0; i < shape.accumulator_count; ++i) {
      const Accumulate kind = shape.accumulators[i].kind;
      const kernels::Input values = batch.in(batch.program.arguments[i]);
      const GpuRowsView given = rows.where([&](uint32_t row) { return values[row] != kNull; });
      if (kind == Accumulate::kSum) {
        const Word sum = sum_by_group(groups, given, [&](uint32_t row) { return values[row]; });
        if (has_group) table.add_exactly(words, sum);
      } else if (kind == Accumulate::kFloatSum) {
        const double sum = sum_by_group(groups, given, [&](uint32_t row) { return float_of(values[row]); });
        if (has_group) table.add_float(*words, sum);
      } else if (Warp::any(given.live != rows.live)) {
        const int nulls = sum_by_group(groups, {rows.live & ~given.live}, [](uint32_t) { return 1; });
        if (has_group) table.add_to(*words, nulls);
      }
      words += size_t{words_of(kind)} * table.word_stride;
    }
  }
};

}  // namespace millrace::engine
