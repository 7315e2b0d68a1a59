#include "engine/exec/answer_book.h"

#include <bit>

#include "engine/program/sent_rows.h"

namespace millrace::engine {

std::shared_ptr<const AnswerBook::Edition> AnswerBook::latest(const Question& question) {
  const std::lock_guard lock(mutex_);
  auto found = answers_.find(question.answers);
  if (found == answers_.end()) found = answers_.emplace(question.answers, Answers{question.shape}).first;
  expect(found->second.shape == question.shape, "question of another shape");
  return found->second.latest;
}

bool AnswerBook::add(uint32_t number, uint64_t count, std::span<const uint8_t> buffer, Lane& lane) {
  std::unique_lock lock(mutex_);
  expect(answers_.contains(number), "question number");
  Answers& answers = answers_.at(number);
  const auto edition = std::make_shared<Edition>(Edition{{}, {}, answers.latest->heaps});
  lock.unlock();

  const QuestionShape& shape = answers.shape;
  std::vector<Shape> shapes(shape.keys, shape.keys + shape.key_count);
  shapes.push_back(shape.answer);
  SentRows sent(shapes, count, buffer);
  const size_t total = answers.hashes.size() + count;
  expect(total <= kMaxAnswers, "number of answers");

  std::vector<uint32_t> buckets(std::bit_ceil(4 * total + 1));
  Layout layout;
  const auto buckets_part = layout.add<uint32_t>(buckets.size());
  const auto rows_part = layout.add<Word>(total * shapes.size());
  edition->table = budget_.allocate(layout.size());
  Memory heap = budget_.allocate(sent.heap_size());
  if (!edition->table || !heap) return false;

  for (std::span row = sent.words(); !row.empty(); row = row.subspan(shapes.size())) {
    expect(std::ranges::none_of(row.first(shape.key_count), is_poison), "key of an answer");
    answers.hashes.push_back(kernels::finish(kernels::hash_of_keys(shape, [&](uint32_t i) { return row[i]; })));
  }
  sent.move_to(heap.get(), lane);
  edition->heaps.emplace_back(std::move(heap));
  answers.rows.insert(answers.rows.end(), sent.words().begin(), sent.words().end());
  for (uint32_t i = 0; i < total; ++i) {
    uint32_t bucket = answers.hashes[i];
    while (buckets[bucket & (buckets.size() - 1)] != 0) ++bucket;
    buckets[bucket & (buckets.size() - 1)] = i + 1;
  }
  uint8_t* base = edition->table.get();
  edition->view = {buckets_part.in(base), static_cast<uint32_t>(buckets.size()), rows_part.in(base)};
  lane.upload(buckets_part.in(base), buckets.data(), std::span(buckets).size_bytes());
  lane.upload(rows_part.in(base), answers.rows.data(), std::span(answers.rows).size_bytes());
  lane.finish();

  lock.lock();
  answers.latest = edition;
  return true;
}

}  // namespace millrace::engine
