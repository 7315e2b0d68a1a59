// The stages of one execution of a whole query, one after another. Without a link it is a *dry run*, for the planner
// and for EXPLAIN: programs are compiled, and estimates stand for what they would give.
#pragma once

#include "extension/stages/leg_run.h"

namespace millrace::stages {

struct StageNote {
  enum class Kind : uint8_t { kRows, kGroups, kValues, kArrangement };

  Kind kind;
  Stream stream;
  Outlet outlet;
  const query::WindowRel* window;
  const Kept* result;
  double milliseconds;
  int attempts;
};

// After a failure nothing more is done, and each function gives rows that have no columns.
class Stages {
 public:
  Stages(WholeQuery& query, Link* link, Snapshot snapshot)
      : query_(query), link_(link), snapshot_(snapshot), memory_(CurrentMemoryContext), asker_(link, counters_) {}

  WholeQuery& query() const { return query_; }
  bool is_dry() const { return link_ == nullptr; }
  bool has_failed() const { return verdict_ != Verdict::kDone || query_.hindrance; }
  Verdict verdict() const { return verdict_; }
  void fail(Verdict verdict) { verdict_ = std::max(verdict_, verdict); }
  std::span<const StageNote> notes() const { return notes_; }
  // Of a dry run: what PostgreSQL would spend on answers.
  Cost cost_of_answers() const { return cost_of_answers_; }
  Counters counters() const;

  Kept* keep(Stream stream, Outlet outlet);
  // As keep(), but groups that outgrow their memory are done a part at a time.
  Stream group(const Stream& stream, Outlet outlet);
  Kept* send(const query::ValuesRel& values);
  // `rows` has the columns of the keys and of the functions' arguments.
  Kept* arrange(Kept* rows, const query::WindowRel& window, const Outlet& columns);
  // `finds_rows` is as in IndexRequest.
  const KeptIndex* index(Kept& rows, const List* columns, std::span<const Order> orders, bool finds_rows);
  // Calls receive(values, is_null, context) with these columns of the rows [first, end). They last until it returns.
  using RowReceiver = void (*)(Datum* values, bool* is_null, void* context);
  void fetch(Kept* rows, const List* columns, std::pair<uint64_t, uint64_t> range, RowReceiver receive, void* context);

 private:
  static uint64_t stage_memory();

  struct Attempt {
    bool is_wide;
    uint32_t slice_rows;
    bool has_decimals = false;
    std::optional<SinkLayout> layout = {};
  };

  Kept* begin(StageNote::Kind kind, const Stream& stream, const Outlet& outlet);
  Kept* end(Kept* result);
  Kept* run(const Stream& stream, Outlet outlet);
  void drop_inputs(const Stream& stream);
  uint32_t take_number();
  Verdict attempt(const Stream& stream, const Outlet& outlet, Attempt& how, Kept& result);
  Verdict run_leg(const Stream& stream, const Leg& leg, const Outlet& outlet, Attempt& how);
  // `relations` are of one layout, and none for kept rows.
  Verdict run_program(const Stream& stream, const Leg& leg, std::span<const Relation> relations, const Outlet& outlet,
                      Attempt& how);
  void foresee_answers(const Stream& stream, const Leg& leg, const LegProgram& compiled);
  Verdict open_leg(const Leg& leg, const Program& program, bool continues, double groups);
  Verdict collect(const Outlet& outlet, const PartialGroups& groups, Kept& result);
  Verdict send_rows(Kept& result, const List* rows);
  void drop(Kept* rows);
  Counters* counters_for(std::span<const Relation> relations);

  WholeQuery& query_;
  Link* link_;
  Snapshot snapshot_;
  MemoryContext memory_;
  Verdict verdict_ = Verdict::kDone;
  uint32_t numbers_ = 1;  // 0 is for rows that are sent again
  Vec<StageNote> notes_;
  Vec<std::span<const Counters>> table_counters_;
  Counters counters_{};
  Asker asker_;
  Cost cost_of_answers_ = 0;
  std::chrono::steady_clock::time_point began_;
};

}  // namespace millrace::stages
