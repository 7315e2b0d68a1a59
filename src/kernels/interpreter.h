// Runs a program over one batch of rows, an instruction at a time.
#pragma once

#include "kernels/step_contend.h"
#include "kernels/step_fork.h"
#include "kernels/step_join.h"
#include "kernels/step_recall.h"
#include "kernels/step_scalar.h"
#include "kernels/step_sink.h"

namespace millrace::kernels {

// Levels 0 to kMaxJoins - 1 of Rows::save belong to the joins.
inline constexpr uint32_t kRehearsalLevel = kMaxJoins;
inline constexpr uint32_t kSaveLevels = kMaxJoins + 1;

inline constexpr uint32_t kLongProgram = 96;
inline constexpr uint32_t kTurnsPerLook = 64;

// True if the instruction opened a loop over duplicates.
template <bool kPlain, class Batch>
MILLRACE_SHARED bool execute(const Batch& batch, Instruction instruction) {
  const Operand* operands = instruction.operands;
  if (!kPlain && instruction.op >= Op::fork) {
    if (instruction.op == Op::fork) batch.rows.push();
    if (instruction.op == Op::settle) settle(batch, instruction);
    if (instruction.op == Op::rejoin) rejoin(batch, instruction);
    if (instruction.op == Op::contend) contend(batch, instruction);
    if (instruction.op == Op::recall) recall(batch, instruction);
    return false;
  }
  switch (instruction.op) {
    case Op::load:
      batch.loader.load(batch.work, batch.rows, instruction, batch.out(instruction.result),
                        batch.cells(instruction.cell));
      break;
    case Op::filter: filter(batch, instruction); break;
    case Op::probe:
      probe(batch, instruction.immediate);
      return loops(batch.program.joins[instruction.immediate], batch.work.joins[instruction.immediate]);
    case Op::fetch: fetch(batch, instruction); break;
    case Op::match: match(batch, instruction); break;
    case Op::emit: emit(batch, instruction); break;
    case Op::store: store(batch, instruction); break;
    case Op::aggregate: aggregate(batch, instruction); break;
    default:
      compute(batch.rows.view(), instruction.op, instruction.immediate, batch.in(operands[0]), batch.in(operands[1]),
              batch.in(operands[2]), batch.out(instruction.result), batch.cells(instruction.cell), &batch.work.arena);
  }
  return false;
}

// Others wait for a run's lane, so the time that it spends on duplicates has a bound.
class MatchMeter {
 public:
  // Counts a turn of a loop, and says whether the run has had enough.
  MILLRACE_SHARED bool is_spent_after(const Evaluation& work, uint32_t rows) {
    constexpr uint32_t kTurnsPerReport = 16;
    constexpr uint32_t kMostTurns = 1 << 14;
    unreported_ += rows;
    if (is_spent_ || ++turns_ % kTurnsPerReport != 0) return is_spent_;
    const uint64_t matches = turns_ == kMostTurns ? work.match_budget + 1 : unreported_;
    unreported_ = 0;
    return is_spent_ = atomic_add(work.counters->matches, matches) + matches > work.match_budget;
  }

 private:
  uint32_t turns_ = 0;
  uint32_t unreported_ = 0;
  bool is_spent_ = false;
};

// One pass of a batch through its program, with a *turn* for each candidate of a loop over duplicates.
template <bool kPlain, class Batch>
class Pass {
 public:
  // Nothing of a row has been put out while it has matches left, except in the pass that follows a rehearsal.
  MILLRACE_SHARED Pass(const Batch& batch, uint16_t* loop_starts)
      : batch_(batch), may_give_up_(batch.rehearsing || !batch.work.rehearse), loop_starts_(loop_starts) {}

  MILLRACE_SHARED void run() {
    while (take_turn() && find_next_turn()) {
    }
  }

 private:
  // False if the run has been abandoned.
  MILLRACE_SHARED bool take_turn() {
    const LoadedProgram& program = batch_.program;
    while (next_ < program.instruction_count && (!batch_.rows.empty() || (!kPlain && batch_.rows.is_in_fork()))) {
      const Instruction instruction = program.instructions[next_++];
      if (const Signal signal =
              !kPlain && (!kLooksAreDear || is_lengthy(instruction.op)) ? batch_.look() : Signal::kNone;
          signal != Signal::kNone) [[unlikely]] {
        if (signal == Signal::kAbandon) return false;
        if (may_give_up_ && is_scalar(instruction.op)) {
          batch_.rows.assign(batch_.out(instruction.result), [](uint32_t) { return kUnfit; });
          continue;
        }
      }
      if (batch_.loader.is_settled(next_ - 1) || batch_.rows.own_steps().execute(batch_, instruction)) continue;
      if (execute<kPlain>(batch_, instruction)) {
        batch_.rows.save(depth_);
        loop_starts_[depth_++] = next_;
      } else if (!kPlain && instruction.op == Op::settle && batch_.rows.empty()) {
        next_ = instruction.index;
      }
    }
    return true;
  }

  MILLRACE_SHARED bool find_next_turn() {
    for (; depth_ > 0; --depth_) {
      const Signal signal = ++turns_ % kTurnsPerLook == 0 ? batch_.look() : Signal::kNone;
      if (signal == Signal::kAbandon) return false;
      next_ = loop_starts_[depth_ - 1];
      batch_.rows.restore(depth_ - 1);
      advance(batch_, batch_.program.instructions[next_ - 1].immediate);
      if (may_give_up_ && (meter_.is_spent_after(batch_.work, batch_.rows.size()) || signal == Signal::kHurry))
        batch_.rows.keep_in_turn([&](uint32_t row) { return batch_.hand_back(row, kUnfit); });
      if (batch_.rows.empty()) continue;
      batch_.rows.save(depth_ - 1);
      return true;
    }
    return false;
  }

  const Batch& batch_;
  const bool may_give_up_;
  uint32_t next_ = 0;
  uint32_t depth_ = 0;
  uint32_t turns_ = 0;
  MatchMeter meter_;
  uint16_t* loop_starts_;  // an array among the members would keep them all out of registers
};

// kPlain leaves out what a program needs only if Evaluation::is_plain is false.
template <bool kPlain = false, class Rows, class Loader>
MILLRACE_SHARED void evaluate(const Evaluation& work, Word* registers, Loader loader, Rows& rows) {
  if (work.only != nullptr) {
    rows.keep_in_turn([&](uint32_t row) {
      const uint32_t position = loader.position(row);
      // One of a row's matches may have been deferred, and another have handed it back.
      return ((work.only[position / 32] & ~load_relaxed(work.marks[position / 32])) >> position % 32 & 1) != 0;
    });
  }
  Batch<Rows, Loader> batch{work, *work.program, registers, loader, rows, work.rehearse};
  const bool looks = !kLooksAreDear || batch.program.instruction_count >= kLongProgram;
  if (const Signal signal = looks ? batch.look() : Signal::kNone; signal != Signal::kNone) [[unlikely]] {
    if (signal != Signal::kAbandon) rows.keep_in_turn([&](uint32_t row) { return batch.hand_back(row, kUnfit); });
    return;
  }
  if (work.rehearse) {
    rows.assign(batch.failed_rehearsal(), [](uint32_t) { return Word{0}; });
    rows.save(kRehearsalLevel);
  }
  for (;; batch.rehearsing = false) {
    uint16_t loop_starts[kMaxJoins];
    Pass<kPlain, Batch<Rows, Loader>>(batch, loop_starts).run();
    if (!batch.rehearsing || work.is_trial) return;
    // An abandoned pass may have ended inside a fork.
    if (Rows::Team::any(load_relaxed(work.counters->lookout.heard) == static_cast<uint32_t>(Signal::kAbandon))) return;
    rows.restore(kRehearsalLevel);
    rows.keep([&](uint32_t row) { return batch.failed_rehearsal()[row] == 0; });
  }
}

template <class Rows>
MILLRACE_SHARED HeapLoader heap_loader(const Evaluation& work, Word* registers) {
  Word* last_two = registers + size_t{work.register_count - 2} * Rows::kWidth;
  return {last_two, last_two + Rows::kWidth};
}

}  // namespace millrace::kernels
