// A batch of rows under evaluation: its registers, and the ways in which a row leaves it unfinished.
//
// A device supplies `Rows`, the set of rows still alive, which is all that differs between devices:
//   kWidth                   how many rows a register has
//   each(f), each_in_turn(f) calls f(row); the second where f is too large to be worth repeating
//   assign(out, f)           out[row] = f(row), where f has no effects
//   keep(f), keep_in_turn(f) drops the rows for which f(row) is false
//   view()                   a cheap copy that has each() and each_in_turn()
//   push(), pop()            remembers the rows at a fork, and brings them back at its end
//   is_in_fork()             whether a push() awaits its pop()
//   Team                     the threads that share the rows, and go through the program in step
//   keep_together(f)         as keep_in_turn(), but all of the team call f(row, is_live) as often as any of it does
//   empty()                  whether none of the team has a row left
//   size(), save(level), restore(level), stripe(count)
//   own_steps()              their execute(batch, instruction) may do it, and says whether it did
#pragma once

#include "kernels/loaders.h"

namespace millrace::kernels {

// A register or a constant.
struct Input {
  const Word* words;
  uint32_t mask;

  MILLRACE_SHARED Word operator[](uint32_t row) const { return words[row & mask]; }
};

template <uint32_t kWidth>
MILLRACE_SHARED Input input_of(const Program& program, const Word* registers, Operand operand) {
  if (operand < kFirstConstant) return {registers + size_t{operand} * kWidth, ~0U};
  return {&program.constants[operand - kFirstConstant], 0};
}

MILLRACE_SHARED void add_position(uint32_t* set, uint32_t& count, uint32_t position) {
  atomic_or(set[position / 32], 1U << position % 32);
  atomic_add(count, 1U);
}

template <class Rows, class Loader>
struct Batch {
  using Team = Rows::Team;

  const Evaluation& work;
  const LoadedProgram& program;
  Word* registers;
  Loader loader;
  Rows& rows;
  bool rehearsing;

  MILLRACE_SHARED Word* out(uint32_t index) const { return registers + size_t{index} * Rows::kWidth; }
  MILLRACE_SHARED Cell* cells(uint32_t index) const {
    return reinterpret_cast<Cell*>(out(program.register_count + 2 * index));
  }
  MILLRACE_SHARED Word* failed_rehearsal() const { return out(program.register_count + 2 * program.cell_count); }

  MILLRACE_SHARED Input in(Operand operand) const { return input_of<Rows::kWidth>(program, registers, operand); }

  MILLRACE_SHARED Signal look() const { return Team::agree(work.counters->lookout.look(work.signal)); }

  // These two return false, for keep().
  MILLRACE_SHARED bool hand_back(uint32_t row, Word poison) const {
    if (poison >= kFirstLateValue)
      atomic_or(work.counters->reached_late_values, uint64_t{1} << (poison - kFirstLateValue) % 64);
    return leave(row, work.marks, work.counters->marked);
  }

  MILLRACE_SHARED bool defer(uint32_t row) const { return leave(row, work.deferred, work.counters->deferred); }

 private:
  MILLRACE_SHARED bool leave(uint32_t row, uint32_t* set, uint32_t& count) const {
    add_position(set, count, loader.position(row));
    if (rehearsing) failed_rehearsal()[row] = 1;
    return false;
  }
};

}  // namespace millrace::kernels
