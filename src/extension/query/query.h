// A whole query as a tree of relations, with no join order. README.md has the invariants.
#pragma once

#include "extension/compiler/compiler.h"
#include "extension/query/partitions.h"
#include "protocol/stage.h"

namespace millrace::query {

struct Rel {
  enum class Kind : uint8_t { kTable, kValues, kJoin, kGroups, kUnion, kReading, kWindow };

  Kind kind;
  Bitmapset* columns;
  Bitmapset* needed;  // those of them that anything reads
  double rows;
  double bulk;  // the rows of its largest table that pass their own conditions
};

struct TableRel : Rel {
  static constexpr Kind kKind = Kind::kTable;
  Oid oid;
  const char* alias;
  double tuples;
  bool is_partitioned;
  List* restrictions;  // if so, its own conditions, which may read scalars
  Leaves leaves;       // itself, or the partitions that those leave
};

struct ValuesRel : Rel {
  static constexpr Kind kKind = Kind::kValues;
  List* outputs;
  List* lists;  // of constants, once late values are set
};

// A join that is not an inner one. Its outer side is the JoinRel that has it.
struct Attachment {
  JoinKind kind;
  Rel* inner;
  List* conditions;
  Var* present;  // true where there is a match, and otherwise NULL
};

struct JoinRel : Rel {
  static constexpr Kind kKind = Kind::kJoin;
  Vec<Rel*> inputs;
  Vec<Attachment> attachments;  // each may read the columns of those before it
  List* conditions;
};

struct Definition {
  Var* column;
  Expr* value;
};

struct Key {
  Expr* value;
  std::optional<Order> order;  // none for a column that a group takes from any of its rows
  uint8_t direction = 0;       // a set of Direction flags
};

struct GroupsRel : Rel {
  static constexpr Kind kKind = Kind::kGroups;
  Rel* input;
  Vec<Key> keys;
  List* key_columns;
  Vec<Definition> aggregates;  // counts, sums and extremes, without DISTINCT
  bool is_total;               // it has a row even for no input
};

struct UnionRel : Rel {
  static constexpr Kind kKind = Kind::kUnion;

  struct Arm {
    Rel* input;
    List* values;
  };

  List* outputs;
  Vec<Arm> arms;
};

// One of the readings of rows that are computed once.
struct ReadingRel : Rel {
  static constexpr Kind kKind = Kind::kReading;
  Rel* shared;
  Vec<Definition> copies;
};

// Its input's columns, and more.
struct WindowRel : Rel {
  static constexpr Kind kKind = Kind::kWindow;

  struct Function : Definition {
    WindowColumn how;
  };

  Rel* input;
  Vec<Key> order;
  Vec<Key> partition;
  Vec<Key> peers;
  Vec<Function> functions;
  uint64_t wanted;  // if not 0, only so many of the first rows and their peers matter
};

template <class Type>
Type* make_rel(double rows, double bulk) {
  Type* rel = make<Type>();
  static_cast<Rel&>(*rel) = {Type::kKind, nullptr, nullptr, std::max(rows, 1.0), bulk};
  return rel;
}

template <class Type>
Type& rel_as(Rel& rel) {
  Assert(rel.kind == Type::kKind);
  return static_cast<Type&>(rel);
}

struct SortBy {
  Expr* value;
  Oid sort_operator;
  Oid collation;
  bool nulls_first;
};

// Its value is a rank if the device does not have that order.
std::optional<Key> key_of(const SortBy& sort);

struct Cut {
  uint64_t offset;
  std::optional<uint64_t> count;
  List* ties;  // for WITH TIES, the SortBys by which rows are peers
};

// What a node of PostgreSQL's plan gives.
struct View {
  JoinRel* rel;
  List* outputs = NIL;
  List* order = NIL;  // of SortBys
  bool has_unknown_order = false;
  std::optional<Cut> cut = {};
};

// An InitPlan's one value, which is NULL if it gives no row.
struct Scalar : Definition {
  Rel* input;
  Const* result;
};

struct ColumnFacts {
  Var* column;
  const char* name;
  // Where its values come from, if from a table.
  const TableRel* table;
  AttrNumber attribute;
};

// Why the engine does not do the whole query.
struct Hindrance {
  const char* what;  // null if the compiler has refused
  Refusal refusal;
};

class WholeQuery {
 public:
  Var* add_column(Oid type, int32 typmod, Oid collation, const char* name);
  // One that will hold the values of an expression.
  Var* add_column(Expr* value, const char* name = nullptr);
  ColumnFacts& facts(int id) const { return columns_[id - 1]; }
  std::span<const ColumnFacts> all_columns() const { return columns_; }
  // The columns that a node reads. Scalars are no relation's, and do not count.
  Bitmapset* columns_in(const void* node) const;
  // How many distinct values it is known to have, or 0.
  double domain_of(const Expr* value) const;

  // The bytes of a column's average value.
  int width_of(int id) const;

  Var* add_scalar(Rel* input, Expr* value);
  Scalar* find_scalar(int id) const;
  // Each may read those before it.
  std::span<Scalar> scalars() const { return scalars_; }

  // The tables that hold a relation's rows. Scalars count once they have been found.
  Leaves find_leaves(const TableRel& table, bool has_scalars) const;

  // Whether it is a late value, which will be a constant when the query is converted again to be run.
  bool awaits(Expr* value) const { return is_forecast && !IsA(value, Const) && is_row_independent(value); }

  // The first stands.
  void refuse(const char* what) { hindrance = hindrance.value_or(Hindrance{what, {}}); }
  void refuse(Refusal refusal) { hindrance = hindrance.value_or(Hindrance{nullptr, refusal}); }

  View result{};
  std::optional<Hindrance> hindrance;
  bool is_forecast = false;
  bool has_late_values = false;
  bool may_end_early = false;  // in PostgreSQL, in a way that its costs do not show
  bool has_work = false;       // beyond scanning one table
  Vec<const TableRel*> tables;

 private:
  Vec<ColumnFacts> columns_;
  Vec<Scalar> scalars_;
  Bitmapset* scalar_columns_ = nullptr;
};

// Sets Rel::needed throughout, and refuses a query that is still correlated.
void find_needs(WholeQuery& query);

}  // namespace millrace::query
