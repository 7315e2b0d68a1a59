#include "engine/exec/questioning.h"

namespace millrace::engine {
namespace {

constexpr uint32_t kMostWanted = 1 << 14;
constexpr uint32_t kWantedBytes = kResultBytes / 2;
static_assert(size_t{kMostWanted} * kWantedWords * sizeof(Word) + kWantedBytes <= kResultBytes);

}  // namespace

Questioning::Questioning(Worker& worker, const Program& program, AnswerBook& book, kernels::Evaluation& work)
    : lane_(*worker.lane) {
  std::vector<kernels::AnswersView> views;
  for (const Question& question : std::span(program.questions, program.question_count))
    views.push_back(editions_.emplace_back(book.latest(question))->view);

  Layout layout;
  const auto answers = layout.add<kernels::AnswersView>(kMaxQuestions);
  const auto buckets = layout.add<uint32_t>(size_t{2} * kMostWanted);
  const auto keys = layout.add<Word>(size_t{kMostWanted} * kWantedWords);
  const auto heap = layout.add<uint8_t>(kWantedBytes);
  uint8_t* base = worker.wanted.at_least(layout.size());
  wanted_.counters = &work.counters->wanted;
  wanted_.buckets = buckets.in(base);
  wanted_.bucket_count = 2 * kMostWanted;
  wanted_.capacity = kMostWanted;
  wanted_.keys = keys.in(base);
  wanted_.arena = heap.in(base);
  wanted_.arena_size = kWantedBytes;
  work.wanted = wanted_;
  work.answers = answers.in(base);
  lane_.upload(answers.in(base), views.data(), std::span(views).size_bytes());
  clear();
}

void Questioning::clear() { lane_.zero(wanted_.buckets, wanted_.bucket_count * sizeof(uint32_t)); }

bool Questioning::deliver(const kernels::EvaluationCounters& counters, Tray& tray, TrayHolding& holding) {
  const size_t count = std::min<uint64_t>(counters.wanted.groups, kMostWanted);
  const size_t bytes = std::min<uint64_t>(counters.wanted.arena_bytes, kWantedBytes);
  if (count == 0) return true;
  if (!holding.hold_rows(count * kWantedWords * sizeof(Word), bytes)) return false;

  std::vector<Word> keys(count * kWantedWords);
  std::vector<uint8_t> heap(bytes);
  lane_.download(keys.data(), wanted_.keys, std::span(keys).size_bytes());
  if (bytes > 0) lane_.download(heap.data(), wanted_.arena, bytes);
  lane_.finish();

  // Only the keys are copied, since what lies between them may be another query's.
  auto* to = reinterpret_cast<Word*>(tray.rows);
  size_t heap_start = kResultBytes;
  for (std::span rest(keys); !rest.empty(); rest = rest.subspan(kWantedWords)) {
    if (rest[0] == kUnfit) continue;
    for (Word& key : rest.subspan(1 + kMaxQuestionKeys, kMaxQuestionKeys)) {
      if (key == kNull) continue;
      heap_start -= round_up(size_of(key), 8);
      kernels::copy_bytes(tray.rows + heap_start, bytes_of(rebase(key, wanted_.arena, heap.data())));
      key = offset_word(heap_start, size_of(key));
    }
    to = std::copy_n(rest.begin(), kWantedWords, to);
    ++tray.result.wanted;
  }
  tray.result.unlisted = counters.unlisted;
  return true;
}

}  // namespace millrace::engine
