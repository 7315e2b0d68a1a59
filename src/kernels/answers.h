// What PostgreSQL has answered to a question so far, and the keys that a run wants it to be asked.
#pragma once

#include "kernels/group_table.h"
#include "protocol/stage.h"

namespace millrace::kernels {

// key(i) gives the ith word of a key, which may be NULL.
template <class Key>
MILLRACE_SHARED uint64_t hash_of_keys(const QuestionShape& shape, Key key) {
  uint64_t hash = 0;
  for (uint32_t i = 0; i < shape.key_count; ++i)
    hash = shape.keys[i] == Shape::kWord || key(i) == kNull ? mix(hash, key(i)) : mix_bytes(hash, bytes_of(key(i)));
  return hash;
}

// It does not change while any run has it.
struct AnswersView {
  const uint32_t* buckets;  // 0, or a row's number plus 1; at least half are empty
  uint32_t bucket_count;
  const Word* rows;  // the keys, and then the answer

  template <class Key>
  MILLRACE_SHARED Word find(const QuestionShape& shape, uint64_t hash, Key key) const {
    for (uint32_t bucket = finish(hash); bucket_count > 0; ++bucket) {
      const uint32_t found = buckets[bucket & (bucket_count - 1)];
      if (found == 0) break;
      const Word* row = rows + size_t{found - 1} * (shape.key_count + 1);
      uint32_t same = 0;
      while (same < shape.key_count && is_same(shape.keys[same], key(same), row[same])) ++same;
      if (same == shape.key_count) return row[same];
    }
    return kUnanswered;
  }
};

// The keys that found no answer, of all of a program's questions, are gathered as groups with no state.
struct WantedShape {
  static constexpr uint32_t key_count = kWantedWords;
  struct {
    MILLRACE_SHARED Shape operator[](uint32_t i) const { return i <= kMaxQuestionKeys ? Shape::kWord : Shape::kBytes; }
  } keys;
};

}  // namespace millrace::kernels
