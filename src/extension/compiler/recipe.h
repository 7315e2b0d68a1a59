// The one way to a program. The planner compiles a recipe to learn what the device can do, and the executor compiles
// the same from the finished plan, so that a program and the fallback that stands in for it share their expressions.
#pragma once

#include "extension/compiler/aggregates.h"

namespace millrace {

struct JoinRecipe {
  JoinKind kind;
  List* outer_keys;
  List* inner_keys;
  List* operators;  // these two are lists of OIDs, one for each key
  List* collations;
  List* residual;
  List* filters;  // for the joined rows
  const Scope* scope;
};

struct Recipe {
  Relation relation;  // null in the planner
  List* quals = NIL;
  const Scope* table_scope = nullptr;
  std::span<const JoinRecipe> joins = {};  // from the bottom up

  Sink sink = Sink::kRows;
  List* outputs = NIL;  // for Sink::kGroups, Aggrefs and keys
  const Scope* output_scope = nullptr;
  Use use = Use::kPassOn;
  const InnerLayout* table = nullptr;  // for Sink::kJoinTable, what the outputs must become

  std::optional<TopRows> top = {};  // for Sink::kRows; left out of a program that it does not fit
};

// How to read what a program puts out, and how to write what it joins against.
struct Layout {
  Vec<Repr> columns;
  PartialGroups groups;
  uint32_t group_words;
  Vec<InnerLayout> joins;

  bool operator==(const Layout&) const = default;
};

struct Compiled {
  std::optional<Refusal> refusal;  // if it is set, nothing else is
  const Program* program;
  std::span<const uint8_t> constant_bytes;
  Layout layout;
};

// The result is in the current memory context. The only other effect is that `late_values` gains the program's, and a
// refusal has none.
Compiled compile(const Recipe& recipe, LateValues& late_values);
// For a recipe without a relation. It keeps no memory.
std::optional<Refusal> refusal_of(const Recipe& recipe);

// For the planner, in which every Var is a column.
bool compiles(const TopRows& top);

// Takes a scan's quals one after another, in time that is linear in their size. It knows nothing of registers, or of
// what the outputs need, so those that it takes must still be compiled together.
class QualTrial {
 public:
  // A qual that is refused is left out, as is one with a late value unless that is allowed.
  std::optional<Refusal> add(Expr* qual, bool may_have_late_values);

 private:
  LateValues late_values_{nullptr};
  Compiler compiler_{late_values_, nullptr};
};

void describe_tuples(Builder& builder, TupleDesc description, Program& program);

std::optional<JoinKind> join_kind_of(JoinType type);

}  // namespace millrace
