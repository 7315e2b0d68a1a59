#include "support/plan.h"

#include <algorithm>

namespace millrace::test {

Plan::Plan(const Heap& heap) : program_(std::make_unique<Program>()) {
  program_->attribute_count = heap.attributes.size();
  std::ranges::copy(heap.attributes, program_->attributes);
}

Plan::Plan(const RowShape& rows) : program_(std::make_unique<Program>()) {
  program_->attribute_count = rows.count;
  std::transform(rows.columns, rows.columns + rows.count, program_->attributes, [](Shape shape) {
    return shape == Shape::kBytes ? kText : shape == Shape::kCell ? kInterval : kInt8;
  });
}

Term Plan::constant(const Value& value, Shape shape) {
  const bool is_word = value.kind == Value::Kind::kWord;
  if (shape == Shape::kNone) shape = is_word ? Shape::kWord : Shape::kBytes;
  const uint32_t index = program_->constant_count++;
  program_->constants[index] = is_word ? value.word : offset_word(bytes.size(), value.bytes.size());
  program_->constant_shapes[index] = shape;
  bytes += value.bytes;
  bytes.resize(round_up(bytes.size(), 8));
  return {static_cast<Operand>(kFirstConstant + index), shape};
}

Term Plan::list(const Row& elements, Shape shape) {
  const Term table = constant(image_of<Word>(std::ssize(elements)), shape);
  std::string texts;
  for (const Value& element : elements) {
    const size_t offset = (elements.size() + 1) * sizeof(Word) + texts.size();
    bytes += image_of(element.kind == Value::Kind::kWord ? element.word : offset_word(offset, element.bytes.size()));
    texts += element.bytes;
  }
  bytes += texts;
  bytes.resize(round_up(bytes.size(), 8));
  return table;
}

Term Plan::add(Instruction instruction, Shape result) {
  if (result != Shape::kNone) instruction.result = program_->register_count++;
  if (result == Shape::kCell) instruction.cell = program_->cell_count++;
  program_->instructions[program_->instruction_count++] = instruction;
  return {instruction.result, result};
}

Term Plan::load(uint16_t attribute, Form form, uint8_t scale, const Value& missing) {
  const auto index = static_cast<uint16_t>(program_->column_count++);
  program_->columns[index] = {0, attribute, constant(missing, shape_of(form)).operand, form, scale};
  return add({Op::load, 0, 0, 0, {}, index}, shape_of(form));
}

Term Plan::glimpse(uint16_t attribute, Reading reading) {
  const Term value = column(attribute);
  program_->instructions[program_->instruction_count - 1].immediate = static_cast<uint8_t>(reading);
  return {value.operand, reading == Reading::kPresence ? Shape::kWord : value.shape};
}

Term Plan::load_path(uint16_t attribute, const std::vector<std::string>& keys) {
  Row steps;
  for (const std::string& key : keys) steps.emplace_back(image_of(PathStep{PathStep::kObjects, 0}) + key);
  const Term value = column(attribute);
  program_->columns[program_->column_count - 1].path = list(steps, Shape::kTexts).operand;
  return value;
}

Term Plan::recall(uint16_t answers, const std::vector<Term>& keys, Shape answer) {
  const auto index = static_cast<uint16_t>(program_->question_count++);
  Question& question = program_->questions[index] = {answers, {static_cast<uint8_t>(keys.size()), {}, answer}, {}};
  std::ranges::transform(keys, question.keys, &Term::operand);
  std::ranges::transform(keys, question.shape.keys, &Term::shape);
  return add({Op::recall, 0, 0, 0, {constant(kUnfit).operand}, index}, answer);
}

Term Plan::column(uint16_t attribute) {
  const int length = program_->attributes[attribute].length;
  return load(attribute, length < 0 ? Form::kPayload : length <= 8 ? Form::kInteger : Form::kCell);
}

Term Plan::apply(Op op, const std::vector<Term>& operands, uint8_t immediate) {
  Instruction instruction{op, 0, immediate, 0, {}, 0};
  std::ranges::transform(operands, instruction.operands, &Term::operand);
  const Shape result = signature_of(op).result;
  return add(instruction, result == Shape::kAnything ? operands.back().shape : result);
}

void Plan::filter(Term value, Op comparison, Word bound) {
  add({Op::filter, 0, static_cast<uint8_t>(comparison), 0, {value.operand, constant(bound).operand}, 0}, Shape::kNone);
}

void Plan::contend(Term key, Order order, uint16_t direction, uint32_t leader_count) {
  add({Op::contend, 0, static_cast<uint8_t>(order), 0, {key.operand}, direction}, Shape::kNone);
  program_->leader_count = leader_count;
}

Term Plan::fork() { return add({Op::fork, 0, 0, 0, {}, 0}, Shape::kWord); }

void Plan::settle(Term fork, Term condition, uint8_t truths, Term value) {
  add({Op::settle, 0, truths, 0, {condition.operand, value.operand, fork.operand}, 0}, Shape::kNone);
}

Term Plan::rejoin(Term fork, Term value) {
  for (Instruction& each : std::span(program_->instructions, program_->instruction_count)) {
    if (each.op == Op::settle && each.operands[2] == fork.operand) each.index = program_->instruction_count;
  }
  add({Op::rejoin, 0, 0, 0, {value.operand, 0, fork.operand}, 0}, Shape::kNone);
  return {fork.operand, value.shape};
}

void Plan::probe(JoinKind kind, const JoinTableShape& table, const std::vector<Term>& keys) {
  const auto index = static_cast<uint8_t>(program_->join_count++);
  Join& join = program_->joins[index];
  join.kind = kind;
  join.candidate = add({Op::probe, 0, index, 0, {}, 0}, Shape::kWord).operand;
  join.progress = program_->register_count++;
  join.key_count = keys.size();
  std::ranges::copy(table.keys, join.orders);
  std::ranges::transform(keys, join.keys, &Term::operand);
  inner_ = table.row;
}

Term Plan::fetch(uint16_t column) {
  return add({Op::fetch, 0, static_cast<uint8_t>(program_->join_count - 1), 0, {}, column}, inner_.columns[column]);
}

void Plan::match(Term residual) {
  const auto index = static_cast<uint8_t>(program_->join_count - 1);
  program_->joins[index].has_residual = residual.shape != Shape::kNone;
  if (residual.shape == Shape::kNone) residual = constant(1);
  add({Op::match, 0, index, 0, {residual.operand}, 0}, Shape::kNone);
}

void Plan::emit(const std::vector<Term>& columns, Sink sink) {
  program_->sink = sink;
  const Term place = add({Op::emit, 0, 0, 0, {}, 0}, Shape::kWord);
  for (const Term column : columns) {
    const auto index = static_cast<uint16_t>(program_->output.count++);
    program_->output.columns[index] = column.shape;
    add({Op::store, 0, 0, 0, {column.operand, place.operand}, index}, Shape::kNone);
  }
}

void Plan::aggregate(const std::vector<Term>& keys, const std::vector<Aggregate>& aggregates) {
  GroupShape& group = program_->group;
  program_->sink = Sink::kGroups;
  for (const Term key : keys) {
    program_->group_keys[group.key_count] = key.operand;
    group.keys[group.key_count++] = key.shape;
  }
  for (const Aggregate& each : aggregates) {
    program_->arguments[group.accumulator_count] = each.argument.operand;
    group.accumulators[group.accumulator_count++] = {each.kind, each.order};
  }
  add({Op::aggregate, 0, 0, 0, {}, 0}, Shape::kWord);
}

void Plan::write_to(Control& control) const {
  control.program = *program_;
  control.program.constant_bytes = bytes.size();
  std::ranges::copy(bytes, control.data);
}

Plan select(const Heap& heap, const std::vector<uint16_t>& attributes) {
  Plan plan(heap);
  std::vector<Term> columns;
  for (const uint16_t attribute : attributes) {
    const int length = heap.attributes[attribute].length;
    columns.push_back(plan.load(attribute, length < 0    ? Form::kPayload
                                           : length <= 8 ? Form::kInteger
                                                         : Form::kVerbatim));
  }
  plan.emit(columns);
  return plan;
}

Plan select_all(const RowShape& rows) {
  Plan plan(rows);
  std::vector<Term> columns(rows.count);
  for (size_t i = 0; i < columns.size(); ++i) columns[i] = plan.column(i);
  plan.emit(columns);
  return plan;
}

std::vector<Shape> result_shapes(const Program& program) {
  if (program.sink != Sink::kGroups) return {program.output.columns, program.output.columns + program.output.count};
  const GroupShape& group = program.group;
  std::vector<Shape> shapes(group.keys, group.keys + group.key_count);
  shapes.push_back(Shape::kWord);
  for (const Accumulator each : std::span(group.accumulators, group.accumulator_count)) {
    const bool is_extreme = each.kind == Accumulate::kMinimum || each.kind == Accumulate::kMaximum;
    shapes.insert(shapes.end(), words_of(each.kind), is_extreme ? shape_of(each.order) : Shape::kWord);
  }
  return shapes;
}

RowShape row_shape(const std::vector<Shape>& columns) {
  RowShape shape{static_cast<uint32_t>(columns.size()), {}};
  std::ranges::copy(columns, shape.columns);
  return shape;
}

JoinTableShape join_shape(const std::vector<Order>& keys, const std::vector<Shape>& others) {
  JoinTableShape shape{};
  for (const Order key : keys) {
    shape.keys[shape.key_count++] = key;
    shape.row.columns[shape.row.count++] = shape_of(key);
  }
  for (const Shape other : others) shape.row.columns[shape.row.count++] = other;
  return shape;
}

}  // namespace millrace::test
