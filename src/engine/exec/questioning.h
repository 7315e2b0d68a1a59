// One run's part in its program's questions: the answers that it goes by, and the keys that it finds to have none.
#pragma once

#include "engine/exec/answer_book.h"
#include "engine/runtime/mailbox_memory.h"
#include "engine/runtime/workers.h"

namespace millrace::engine {

class Questioning {
 public:
  // Completes `work`, which has its counters already.
  Questioning(Worker& worker, const Program& program, AnswerBook& book, kernels::Evaluation& work);

  // For when the run's counters are zeroed.
  void clear();
  // Sets ChunkResult::wanted. False if the mailbox has no room.
  bool deliver(const kernels::EvaluationCounters& counters, Tray& tray, TrayHolding& holding);

 private:
  Lane& lane_;
  kernels::GroupTableView wanted_{};
  std::vector<std::shared_ptr<const AnswerBook::Edition>> editions_;
};

}  // namespace millrace::engine
