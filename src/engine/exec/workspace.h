// The kept rows and the indexes of one whole query, and the sink of its current stage. A request is copied before it is
// checked, since the backend could change it. Any of these may throw BadRequest.
#pragma once

#include <map>

#include "engine/exec/chains.h"
#include "engine/exec/job.h"

namespace millrace::engine {

class Workspace {
 public:
  struct Outcome {
    Status status;
    uint64_t count = 0;
  };

  explicit Workspace(Budget& budget) : budget_(budget), answers_(std::make_shared<AnswerBook>(budget)) {}

  std::shared_ptr<Job> open_leg(LegRequest request);
  // `collect` is null for a stage that keeps rows. After Status::kUnfitResult it may be tried again.
  Outcome end_stage(uint32_t number, const CollectRequest* collect, Lane& lane);
  Outcome keep(uint32_t number, RowShape shape, uint64_t count, std::span<const uint8_t> buffer, Worker& worker);
  Outcome index(uint32_t number, IndexRequest request, Lane& lane);
  Outcome arrange(uint32_t number, ArrangeRequest request, Lane& lane);
  AnswerBook& answers() { return *answers_; }
  void drop(uint32_t number);
  std::shared_ptr<const KeptRows> rows(uint64_t number) const;

 private:
  Outcome add(uint32_t number, const Made& made);

  Budget& budget_;
  const std::shared_ptr<AnswerBook> answers_;
  std::shared_ptr<Gathering> gathering_;
  std::map<uint64_t, std::shared_ptr<const KeptRows>> rows_;
  std::map<uint32_t, std::shared_ptr<const JoinIndex>> indexes_;
};

}  // namespace millrace::engine
