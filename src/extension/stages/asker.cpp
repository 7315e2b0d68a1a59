#include "extension/stages/asker.h"

#include "extension/executor/row_buffer.h"
#include "extension/pg/attempt.h"
#include "extension/pg/settings.h"
#include "extension/query/expressions.h"

extern "C" {
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
}

namespace millrace::stages {
namespace {

// A set of Bytes.
HTAB* make_set(MemoryContext memory) {
  HASHCTL shape{};
  shape.keysize = shape.entrysize = sizeof(Bytes);
  shape.hash = [](const void* key, Size) {
    return hash_bytes(static_cast<const Bytes*>(key)->data, static_cast<int>(static_cast<const Bytes*>(key)->size));
  };
  shape.match = [](const void* first, const void* second, Size) {
    const auto& [a, b] = std::pair(*static_cast<const Bytes*>(first), *static_cast<const Bytes*>(second));
    return a.size != b.size ? 1 : std::memcmp(a.data, b.data, a.size);
  };
  shape.hcxt = memory;
  return hash_create("pg_millrace asked", 256, &shape, HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
}

Bytes copy_of(Bytes bytes, MemoryContext memory) {
  return {static_cast<uint8_t*>(std::memcpy(MemoryContextAlloc(memory, bytes.size), bytes.data, bytes.size)),
          bytes.size};
}

NullableDatum decoded(const Encoded& value, Repr repr) {
  return value.bytes ? decode(offset_word(0, value.bytes->size), repr, value.bytes->data)
                     : decode(value.word, repr, nullptr);
}

}  // namespace

double most_answers(double rows, bool is_table) {
  constexpr double kFewValues = 2000;
  constexpr double kShare = 16;
  return settings::force || !is_table ? kMaxAnswers : std::min<double>(kMaxAnswers, kFewValues + rows / kShare);
}

void Asker::begin(const Program& program, double rows, bool is_table) {
  program_ = &program;
  source_rows_ = rows;
  answers_left_ = most_answers(rows, is_table) * (settings::force ? kMaxQuestions : 1);
  verdict_ = Verdict::kDone;
}

// Among N rows of D equally likely values, about N * N / 2D repeat an earlier one, as long as most do not.
bool Asker::looks_too_varied(const ChunkResult& result) const {
  constexpr double kFairSample = 1000;
  const double rows = static_cast<double>(result.marked) - result.unlisted;
  if (rows < kFairSample || result.wanted < rows / 2) return false;
  const double by_repeats = rows * rows / (2 * std::max(rows - result.wanted, 1.0));
  const double by_rows =
      result.marked * source_rows_ / static_cast<double>(std::max<uint64_t>(result.scanned, result.marked));
  return program_->question_count == 1 && std::min(by_repeats, by_rows) > 4 * answers_left_;
}

bool Asker::answer(const Tray& tray) {
  if (looks_too_varied(tray.result)) verdict_ = Verdict::kTooVaried;
  for (uint32_t i = 0; i < program_->question_count && verdict_ == Verdict::kDone; ++i) {
    verdict_ = with_scratch_memory([&] {
      const Question& question = program_->questions[i];
      const Vec<Keys> rows = take_new(tray, i);
      if (rows.empty()) return Verdict::kDone;
      HTAB* asked = progress_of(question.answers).asked;
      // The engine and the backend each keep a copy.
      if ((answers_left_ -= rows.size()) < 0 || hash_get_num_entries(asked) > kMaxAnswers ||
          MemoryContextMemAllocated(memory_, false) > size_t{1024} * settings::work_mem + (16 << 20))
        return Verdict::kTooVaried;
      counters_.asked_values += rows.size();
      // A row may have got here that would not in PostgreSQL's plan, so it is for that plan to raise any error.
      if (IsInParallelMode()) return Verdict::kBusy;
      if (!unless_it_fails([&] { return evaluate(question.answers, rows); })) return Verdict::kRaised;
      return send(question, rows);
    });
  }
  return verdict_ == Verdict::kDone;
}

Asker::Progress& Asker::progress_of(uint32_t number) {
  if (number >= progress_.size()) within(memory_, [&] { progress_.extend(number + 1 - progress_.size()); });
  if (progress_[number].asked == nullptr) progress_[number].asked = make_set(memory_);
  return progress_[number];
}

// Chunks that ran at once want many of the same.
Vec<Asker::Keys> Asker::take_new(const Tray& tray, uint32_t question) {
  const QuestionShape& shape = program_->questions[question].shape;
  HTAB* asked = progress_of(program_->questions[question].answers).asked;
  Vec<Keys> rows;
  Vec<uint8_t> image;
  image.extend(0);
  for (const Word *row = as<const Word>(tray.rows), *end = row + size_t{tray.result.wanted} * kWantedWords; row < end;
       row += kWantedWords) {
    if (row[0] != question) continue;
    Keys keys{};
    image.truncate(0);
    for (uint32_t i = 0; i < shape.key_count; ++i) {
      Word word = row[place_of_key(shape, i)];
      keys[i] = {word};
      if (shape.keys[i] != Shape::kWord && word != kNull) {
        keys[i].bytes = {tray.rows + offset_of(word), size_of(word)};
        std::memcpy(image.extend(size_of(word)), keys[i].bytes->data, size_of(word));
        word = size_of(word);
      }
      std::memcpy(image.extend(sizeof word), &word, sizeof word);
    }
    const Bytes key{image.begin(), image.size()};
    bool is_known = false;
    auto* entry = static_cast<Bytes*>(hash_search(asked, &key, HASH_ENTER, &is_known));
    if (is_known) continue;
    *entry = copy_of(key, memory_);
    rows.add(keys);
  }
  return rows;
}

void Asker::prepare(uint32_t number) {
  Progress& progress = progress_[number];
  Expr* formula = questions_[number].formula;
  TupleDesc keys = CreateTemplateTupleDesc(static_cast<int>(questions_[number].keys.size()));
  query::each_node(formula, [&](Node* node) {
    if (IsA(node, Var))
      TupleDescInitEntry(keys, castNode(Var, node)->varattno, nullptr, exprType(node), exprTypmod(node), 0);
    return true;
  });
  progress.keys = MakeSingleTupleTableSlot(keys, &TTSOpsVirtual);
  if (query::is_rank(formula) || query::is_value_of_rank(formula)) {
    query::Ranking* const* known =
        std::ranges::find_if(rankings_, [&](const query::Ranking* each) { return each->serves(formula); });
    progress.ranking = known != rankings_.end() ? *known : make<query::Ranking>(formula);
    rankings_.add_once(progress.ranking);
    formula = query::operand_of_rank(formula);
  }
  progress.evaluator = ExecInitExpr(formula, nullptr);
}

bool Asker::evaluate(uint32_t number, std::span<Keys> rows) {
  const Questions::Entry& question = questions_[number];
  const Progress& progress = progress_[number];
  if (progress.evaluator == nullptr) within(memory_, [&] { prepare(number); });
  int16 length = 0;
  bool by_value = false;
  get_typlenbyval(exprType(as_node(progress.evaluator->expr)), &length, &by_value);

  // The evaluator keeps things in the memory that this is made in, as a long IN list does its hash table.
  ExprContext* context = within(memory_, [] { return CreateStandaloneExprContext(); });
  MemoryContext memory = CurrentMemoryContext;
  Vec<NullableDatum> ranked;
  for (Keys& row : rows) {
    CHECK_FOR_INTERRUPTS();
    ResetExprContext(context);
    MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
    ExecClearTuple(progress.keys);
    for (uint32_t i = 0; i < question.keys.size(); ++i) {
      const NullableDatum key = decoded(row[i], question.keys[i]);
      progress.keys->tts_values[i] = key.value;
      progress.keys->tts_isnull[i] = key.isnull;
    }
    context->ecxt_outertuple = ExecStoreVirtualTuple(progress.keys);
    NullableDatum result{};
    result.value = ExecEvalExpr(progress.evaluator, context, &result.isnull);
    if (query::is_value_of_rank(question.formula) && !result.isnull)
      result.value = progress.ranking->value_of(result.value);
    Encoded& answer = row[question.keys.size()];
    if (!query::is_rank(question.formula)) answer = encode(result, question.answer);
    MemoryContextSwitchTo(memory);
    if (answer.bytes) answer.bytes = copy_of(*answer.bytes, memory);
    if (query::is_rank(question.formula))
      ranked.add({result.isnull ? 0 : datumCopy(result.value, by_value, length), result.isnull});
  }
  FreeExprContext(context, true);

  if (!ranked.empty() && !progress.ranking->add(ranked)) return false;
  for (uint32_t i = 0; i < ranked.size(); ++i)
    rows[i][question.keys.size()] = {ranked[i].isnull ? kNull
                                                      : DatumGetInt64(progress.ranking->rank_of(ranked[i].value))};
  return true;
}

Verdict Asker::send(const Question& question, std::span<const Keys> rows) {
  RowBuffer buffer(*link_);
  const auto flush = [&] { return verdict_of(link_->call(Verb::kAnswer, question.answers, buffer.take()).status); };
  for (const Keys& row : rows) {
    const std::span words(row.data(), question.shape.key_count + 1);
    if (buffer.add(words)) continue;
    if (const Verdict verdict = flush(); verdict != Verdict::kDone) return verdict;
    buffer.add(words);
  }
  return flush();
}

}  // namespace millrace::stages
