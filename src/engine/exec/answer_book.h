// What PostgreSQL has answered to the questions of one whole query. Any of these may throw BadRequest.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "engine/runtime/memory.h"

namespace millrace::engine {

class AnswerBook {
 public:
  // The answers to one question at one time. A run keeps it for as long as it lasts.
  struct Edition {
    kernels::AnswersView view{};
    Memory table;
    std::vector<std::shared_ptr<uint8_t>> heaps;
  };

  explicit AnswerBook(Budget& budget) : budget_(budget) {}

  // The first program to have a question decides its shape.
  std::shared_ptr<const Edition> latest(const Question& question);
  // As Verb::kAnswer, of which one runs at a time. False if there is no room.
  bool add(uint32_t number, uint64_t count, std::span<const uint8_t> buffer, Lane& lane);

 private:
  struct Answers {
    QuestionShape shape;
    std::shared_ptr<const Edition> latest = std::make_shared<Edition>();
    std::vector<Word> rows = {};
    std::vector<uint32_t> hashes = {};
  };

  Budget& budget_;
  std::mutex mutex_;
  std::map<uint32_t, Answers> answers_;
};

}  // namespace millrace::engine
