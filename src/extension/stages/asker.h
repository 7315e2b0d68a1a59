// Answers the questions of one execution of a whole query, by PostgreSQL's own evaluation.
#pragma once

#include "extension/compiler/questions.h"
#include "extension/query/ranks.h"
#include "extension/scan/router.h"
#include "extension/stages/verdict.h"

namespace millrace::stages {

// How many values are worth asking about, for a source of so many rows. One backend answers, where PostgreSQL's plan
// might have shared the rows of a table among several.
double most_answers(double rows, bool is_table);

class Asker final : public Answerer {
 public:
  // Allocates in the current memory context, now and later.
  Asker(Link* link, Counters& counters) : link_(link), counters_(counters), memory_(CurrentMemoryContext) {}

  Questions& questions() { return questions_; }

  // The trays from now on are of this program.
  void begin(const Program& program, double rows, bool is_table);
  bool answer(const Tray& tray) override;
  // Why answer() was false, if it has been since begin().
  Verdict verdict() const { return verdict_; }

 private:
  struct Progress {
    HTAB* asked;
    ExprState* evaluator;
    TupleTableSlot* keys;
    query::Ranking* ranking;
  };

  using Keys = std::array<Encoded, kMaxQuestionKeys + 1>;  // and then the answer

  bool looks_too_varied(const ChunkResult& result) const;
  Progress& progress_of(uint32_t number);
  Vec<Keys> take_new(const Tray& tray, uint32_t question);
  void prepare(uint32_t number);
  bool evaluate(uint32_t number, std::span<Keys> rows);
  Verdict send(const Question& question, std::span<const Keys> rows);

  Link* link_;
  Counters& counters_;
  MemoryContext memory_;
  Questions questions_;
  Vec<Progress> progress_;
  Vec<query::Ranking*> rankings_;
  const Program* program_ = nullptr;
  double source_rows_ = 0;
  double answers_left_ = 0;
  Verdict verdict_ = Verdict::kDone;
};

}  // namespace millrace::stages
