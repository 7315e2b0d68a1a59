// Rows that are still to be computed: some sources, each with the steps that its program will take.
#pragma once

#include "extension/query/query.h"

namespace millrace::stages {

using query::Key;
using query::WholeQuery;

struct KeptColumn {
  int id;
  Repr repr;
};

struct KeptIndex {
  IndexRequest request;
  uint32_t number;
  double distinct;
};

// Rows in the engine.
struct Kept {
  uint32_t number;
  int stage;  // that made them, counted from 1
  double rows;
  Vec<KeptColumn> columns;
  Vec<KeptIndex*> indexes;
  bool is_shared;  // otherwise the stage that reads or joins them is their last
  bool is_dropped = false;

  // -1 if it has no such column.
  int find(int id) const {
    const KeptColumn* found = std::ranges::find(columns, id, &KeptColumn::id);
    return found == columns.end() ? -1 : static_cast<int>(found - columns.begin());
  }

  int find(const Var* column) const { return find(column->varattno); }
};

struct Step {
  enum class Kind : uint8_t {
    kFilter,
    kEqual,   // `value` and `other` are, in `order`
    kDefine,  // column `other` is `value` from here on
    kJoin,
    kReduce,  // a semi join that might as well be left out
  };

  Kind kind;
  Expr* value = nullptr;  // for a join, its residual qual, if any
  Expr* other = nullptr;
  Order order = Order::kWord;
  JoinKind join = JoinKind::kSemi;
  Kept* inner = nullptr;
  const KeptIndex* index = nullptr;
  List* keys = NIL;

  bool probes() const { return kind == Kind::kJoin || kind == Kind::kReduce; }
};

struct Leg {
  query::TableRel* table;  // one of these two is null
  Kept* kept;
  List* steps;
};

struct Stream {
  Vec<Leg> legs;
  double rows;
  int probes;  // of the leg with the most

  static Stream of(Leg leg, double rows) {
    Stream stream{{}, rows, 0};
    stream.legs.add(leg);
    return stream;
  }

  static Stream of(Kept* kept) { return of({nullptr, kept, NIL}, kept->rows); }

  void add(const Step& step) {
    Step* shared = make<Step>(step);
    for (Leg& leg : legs) leg.steps = lappend(leg.steps, shared);
    probes += step.probes();
  }
};

// What a stage does with its stream.
struct Outlet {
  struct Column {
    Var* column;
    Expr* value;
    bool is_wide;  // a numeric, whatever its scale, so that any other can be hashed with it
  };

  // The kept rows' columns. For groups, first the keys and then the aggregates.
  Vec<Column> columns;
  const query::GroupsRel* groups = nullptr;
  // Rows that at least so many others come before may be left out.
  std::optional<Key> top = {};
  uint32_t top_count = 0;

  // Of groups that are done in parts, only those whose keys hash to this one.
  uint32_t part = 0;
  uint32_t part_count = 1;

  // The column that has a value.
  Var* add(WholeQuery& query, Expr* value, bool is_wide = false);
  void add(const WholeQuery& query, const Bitmapset* ids);
  void want_first(const Key& key, uint64_t count);
};

}  // namespace millrace::stages
