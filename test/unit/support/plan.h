// Writes programs by hand. Every result gets a register of its own.
#pragma once

#include <memory>

#include "support/heap.h"

namespace millrace::test {

// An operand, with the shape that it has.
struct Term {
  Operand operand = 0;
  Shape shape = Shape::kNone;
};

struct Aggregate {
  Accumulate kind;
  Term argument;
  Order order = Order::kWord;
};

class Plan {
 public:
  explicit Plan(const Heap& heap);
  // Over kept rows, whose columns are read with column().
  explicit Plan(const RowShape& rows);

  Term constant(const Value& value, Shape shape = Shape::kNone);
  // A kTable of Words, or a kTexts.
  Term list(const Row& elements, Shape shape = Shape::kTable);
  Term load(uint16_t attribute, Form form = Form::kInteger, uint8_t scale = 0, const Value& missing = kNull);
  Term glimpse(uint16_t attribute, Reading reading);
  // A jsonb attribute along a path of keys.
  Term load_path(uint16_t attribute, const std::vector<std::string>& keys);
  Term recall(uint16_t answers, const std::vector<Term>& keys, Shape answer);
  // An attribute in the form that a stage gives it.
  Term column(uint16_t attribute);
  Term apply(Op op, const std::vector<Term>& operands, uint8_t immediate = 64);
  void filter(Term value, Op comparison, Word bound);
  void contend(Term key, Order order, uint16_t direction, uint32_t leader_count);

  // A fork's value is known by its own term until rejoin() gives it a shape.
  Term fork();
  void settle(Term fork, Term condition, uint8_t truths, Term value);
  Term rejoin(Term fork, Term value);

  // These three are about the latest join.
  void probe(JoinKind kind, const JoinTableShape& table, const std::vector<Term>& keys);
  Term fetch(uint16_t column);
  void match(Term residual = {});

  void emit(const std::vector<Term>& columns, Sink sink = Sink::kRows);
  void aggregate(const std::vector<Term>& keys, const std::vector<Aggregate>& aggregates);

  Program& program() const { return *program_; }
  void write_to(Control& control) const;

  std::string bytes;

 private:
  Term add(Instruction instruction, Shape result);

  std::unique_ptr<Program> program_;
  RowShape inner_{};
};

// Emits those attributes, each in the form that suits its layout.
Plan select(const Heap& heap, const std::vector<uint16_t>& attributes);

// Emits every column of kept rows.
Plan select_all(const RowShape& rows);

// Of the rows or the partial groups that a program gives.
std::vector<Shape> result_shapes(const Program& program);

RowShape row_shape(const std::vector<Shape>& columns);
JoinTableShape join_shape(const std::vector<Order>& keys, const std::vector<Shape>& others = {});

}  // namespace millrace::test
