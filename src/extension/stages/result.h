// The end of a whole query. Its last rows come to the backend, all of them before the first goes on, and PostgreSQL's
// own code does what the engine has not: a sort by any collation, the LIMIT, and the select list.
#pragma once

#include "extension/stages/stages.h"

extern "C" {
#include "utils/sortsupport.h"
#include "utils/tuplesort.h"
#include "utils/tuplestore.h"
}

namespace millrace::stages {

class QueryResult {
 public:
  // Runs every stage. Allocates in the current memory context.
  explicit QueryResult(Stages& stages);

  // What the backend gets, and whether it sorts that.
  double shipped_rows() const { return shipped_rows_; }
  int shipped_columns() const { return list_length(columns_); }
  int shipped_width() const;
  bool sorts() const { return sorts_; }
  // It sorts far more rows than were expected, where PostgreSQL's plan may have workers.
  bool is_swamped() const { return is_swamped_; }

  // Makes ready for next(), unless the stages have failed.
  void fetch(ExprContext* context, TupleTableSlot* slot);
  // Null after the last row.
  TupleTableSlot* next();
  void end();

 private:
  bool is_worth_ranking(const Expr* value, double rows) const;
  void run_stages();
  Expr* for_backend(Expr* value) const;
  void begin_sort();
  void receive(Datum* values, bool* is_null);
  bool next_row();
  bool ties_with_last();

  Stages& stages_;
  WholeQuery& query_;
  const query::View& view_;
  List* outputs_ = NIL;  // these two are the view's, as the backend can evaluate them
  List* sort_values_ = NIL;
  List* columns_ = NIL;
  Kept* rows_ = nullptr;
  double shipped_rows_ = 0;
  bool sorts_ = false;
  bool is_swamped_ = false;
  uint64_t to_skip_;
  uint64_t to_give_;

  ExprContext* context_ = nullptr;
  TupleTableSlot* shipped_ = nullptr;
  ProjectionInfo* with_keys_ = nullptr;  // the shipped columns, and then the sort's keys
  Tuplesortstate* sort_ = nullptr;
  Tuplestorestate* store_ = nullptr;
  TupleTableSlot* stored_ = nullptr;
  TupleTableSlot* last_ = nullptr;  // for WITH TIES
  Vec<SortSupportData> ties_;
  ProjectionInfo* projection_ = nullptr;
};

}  // namespace millrace::stages
