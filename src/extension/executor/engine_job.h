// One participant's part in a pipeline's job: it builds or shares the join tables, scans the sources in the engine, and
// gives the rows or the partial groups that come of them.
#pragma once

#include "extension/executor/engine_scan.h"
#include "extension/executor/fallback.h"
#include "extension/executor/pruning.h"

extern "C" {
#include "storage/condition_variable.h"
}

namespace millrace {

// The first participant opens the job and builds its join tables. The others wait for its word.
struct Meeting {
  static constexpr uint64_t kUndecided = 0;
  static constexpr uint64_t kNoJob = UINT64_MAX;

  std::atomic<bool> taken;
  std::atomic<uint64_t> job;
  std::atomic<bool> has_leftovers;  // some participant's fallback has rows to finish, or may come to have
  ConditionVariable decided;
};

class EngineJob {
 public:
  // It lives in the current memory context. What it does not finish stays with the sources, for the fallback.
  EngineJob(PlanState& node, const Fallback& fallback, std::span<Source* const> sources, bool may_stop);

  // `meeting` is null in a serial plan.
  void start(Meeting* meeting);
  // Sets the values of a slot. False once the engine has no more.
  bool next(TupleTableSlot* slot);
  // After the first group: whether the engine's groups are all that there are, each with its states together.
  bool has_whole_groups() const { return has_whole_groups_; }
  void end();

 private:
  enum class State : uint8_t {
    kScanning,
    kFlushing,  // groups that outgrew their table come out, and then the scan goes on
    kDraining,  // the last groups come out
    kEnded,
  };

  bool settle_layout();
  uint64_t open();
  bool build_join_tables(uint64_t job);
  bool join(Meeting* meeting);
  bool decode_next(TupleTableSlot* slot);
  State advance();
  void note_leftovers();
  bool has_work_left() const { return std::ranges::any_of(all_sources_, &Source::has_work_left); }
  Recipe recipe_for(const Source& source) const;
  State leave();
  bool sift_groups(const SieveRecipe& recipe);
  void begin_scan(Source& source);
  State next_chunk(Source& source);
  void end_scan();

  PlanState& node_;
  const Fallback& fallback_;
  std::span<Source* const> sources_;  // those that are still to be scanned
  const std::span<Source* const> all_sources_;
  bool may_stop_;
  MemoryContext memory_;
  MemoryContext source_memory_;
  LateValues late_values_;
  Layout layout_{};
  std::optional<TopRows> top_;
  std::optional<SieveRecipe> sieve_;
  Meeting* meeting_ = nullptr;

  State state_ = State::kEnded;
  Link* link_ = nullptr;
  EngineScan* scan_ = nullptr;
  ChunkRows rows_;
  std::span<const Word> groups_;
  double drained_ = 0;
  bool has_whole_groups_ = false;
};

}  // namespace millrace
