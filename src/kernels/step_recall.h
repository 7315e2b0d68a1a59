// The instruction that looks up what PostgreSQL has answered.
#pragma once

#include "kernels/batch.h"
#include "kernels/repeats.h"

namespace millrace::kernels {

// `keys` are those of the program's question `number`.
MILLRACE_SHARED_CALL Word answer_to(const Evaluation& work, uint32_t number, const Word* keys) {
  const QuestionShape& shape = work.program->questions[number].shape;
  const auto key = [&](uint32_t i) { return keys[i]; };
  const uint64_t hash = hash_of_keys(shape, key);
  const Word answer = work.answers[number].find(shape, hash, key);
  if (answer != kUnanswered) return answer;

  const uint32_t listed =
      work.wanted.find_or_add(WantedShape{}, work.wanted.home_of(hash), [&](uint32_t place) -> Word {
        if (place == 0) return number;
        const uint32_t i = (place - 1) % kMaxQuestionKeys;
        return i < shape.key_count && place_of_key(shape, i) == place ? keys[i] : kNull;
      });
  if (listed == kNoGroup) atomic_add(work.counters->unlisted, 1U);
  return kUnanswered;
}

template <class Batch>
MILLRACE_SHARED void recall(const Batch& batch, Instruction instruction) {
  const Question& question = batch.program.questions[instruction.index];
  const Input attempts = batch.in(instruction.operands[0]);
  Word* out = batch.out(instruction.result);
  Repeats repeats(question.shape.key_count == 1);
  batch.rows.each_in_turn([&](uint32_t row) {
    if ((out[row] = attempts[row]) != kUnfit) return;
    Word keys[kMaxQuestionKeys] = {};
    for (uint32_t i = 0; i < question.shape.key_count; ++i) {
      if (!is_poison(keys[i] = batch.in(question.keys[i])[row])) continue;
      out[row] = keys[i];
      return;
    }
    out[row] = repeats.find(keys[0], [&] { return answer_to(batch.work, instruction.index, keys); });
  });
}

}  // namespace millrace::kernels
