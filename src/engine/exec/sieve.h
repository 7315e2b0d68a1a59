// The engine's side of a sieve: see protocol/sieve.h. It goes through the groups a slice at a time, and between two
// calls holds no thread.
#pragma once

#include "engine/exec/chains.h"
#include "engine/exec/leaders.h"
#include "engine/program/device_program.h"
#include "engine/runtime/workers.h"

namespace millrace::engine {

class Sieve {
 public:
  // How many partial groups a sieve would get.
  static uint64_t count(Groups& groups, Lane& lane);

  // Null if the groups have not been held, or if there is no room. Throws BadRequest.
  static std::unique_ptr<Sieve> make(Groups& groups, const Control& control, Lane& lane, Budget& programs,
                                     Budget& budget);

  // Works for a few milliseconds. After kOk it is done. After kReachedLateValues it is of no more use.
  Status advance(Lane& lane);

  bool is_done() const { return sifted_ == total_; }
  uint64_t reached_late_values() const { return counters_.reached_late_values; }
  uint32_t dropped() const { return tally_.chains - tally_.kept_chains; }

  // Once it is done: as GroupTable::read, over the groups that it has kept. `out` has kControlBytes.
  uint32_t drain(Worker& worker, std::span<uint8_t> out);

 private:
  Sieve(Groups& groups, const Control& control, Lane& lane, Budget& programs);

  bool allocate(uint64_t limit, Lane& lane, Budget& budget);
  void link_slice(Lane& lane);
  void sift_slice(Lane& lane);

  const std::vector<std::shared_ptr<const GroupTable>> tables_;
  const SieveRequest request_;
  const DeviceProgram program_;
  std::optional<Leaders> leaders_;
  kernels::GroupSet groups_{};
  uint32_t total_ = 0;
  uint32_t slice_ = 0;

  Memory memory_;
  std::span<uint32_t> index_;
  std::vector<std::pair<Word*, Cell*>> columns_;
  kernels::CachedSpan span_{};
  kernels::CachedSpan* device_span_ = nullptr;
  uint64_t* buckets_ = nullptr;
  uint32_t* kept_ = nullptr;
  kernels::SieveTally* device_tally_ = nullptr;
  kernels::Evaluation work_{};
  kernels::EvaluationCounters counters_{};

  uint32_t linked_ = 0;
  uint32_t sifted_ = 0;
  kernels::SieveTally tally_{};
  uint32_t drained_ = 0;
};

}  // namespace millrace::engine
