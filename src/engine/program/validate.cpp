#include "engine/program/validate.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

namespace millrace::engine {
namespace {

bool is_value(Shape shape) { return shape == Shape::kWord || shape == Shape::kBytes || shape == Shape::kCell; }

bool is_boolean(const bool& value) { return *reinterpret_cast<const uint8_t*>(&value) <= 1; }

// kAnything stands for a constant that is NULL or poison, which every operator takes.
bool serves_as(Shape shape, Shape wanted) {
  return shape == wanted || shape == Shape::kAnything || (wanted == Shape::kBytes && shape == Shape::kCell) ||
         (wanted == Shape::kAnything && is_value(shape));
}

bool suits(Form form, Attribute attribute) {
  const bool natural = attribute.alignment >= attribute.length;
  switch (form) {
    case Form::kInteger: return attribute.length > 0 && std::has_single_bit<uint16_t>(attribute.length) && natural;
    case Form::kFloat4: return attribute.length == 4 && natural;
    case Form::kCell: return attribute.length == sizeof(Cell) && attribute.alignment == 8;
    case Form::kDecimal:
    case Form::kWide:
    case Form::kPayload: return attribute.length == -1;
    default: return form == Form::kVerbatim;
  }
}

// Follows the shape of each register through the instructions.
class Checker {
 public:
  Checker(const Program& program, std::span<const JoinTableShape> joins) : program_(program), joins_(joins) {}

  void run() {
    for (uint32_t i = 0; i < program_.column_count; ++i) check(program_.columns[i]);
    for (; at_ < program_.instruction_count; ++at_) check(program_.instructions[at_]);
    expect(forks_.empty(), "unfinished fork");
    expect(probed_ == program_.join_count && matched_ == probed_, "unfinished join");
    expect(sunk_ && (program_.sink == Sink::kGroups || stored_ == program_.output.count), "unfinished sink");
  }

 private:
  struct Register {
    Shape shape = Shape::kNone;
    bool inherited = false;  // written before a probe
    bool frozen = false;     // a loop over duplicates, or the sink, relies on what it holds
  };

  struct Fork {
    uint8_t result;
    Shape shape = Shape::kAnything;
    uint64_t written = 0;  // registers that only some of its rows have
    std::optional<uint32_t> end = {};
  };

  Shape read(Operand operand, Shape wanted) {
    Shape shape = Shape::kNone;
    if (operand >= kFirstConstant) {
      const uint32_t index = operand - kFirstConstant;
      expect(index < program_.constant_count, "constant number");
      shape = is_special(program_.constants[index]) ? Shape::kAnything : program_.constant_shapes[index];
    } else {
      Register& source = registers_[operand];
      source.frozen |= source.inherited;
      shape = source.shape;
    }
    expect(shape != Shape::kNone && serves_as(shape, wanted), "operand shape");
    return shape;
  }

  // Shape::kNone is for the interpreter's own use.
  void write(uint32_t index, Shape shape) {
    expect(index < program_.register_count && !registers_[index].frozen, "result register");
    registers_[index] = {shape, false, shape == Shape::kNone};
    if (!forks_.empty()) forks_.back().written |= uint64_t{1} << index;
  }

  // The shape of a value that may be either.
  static Shape common_shape(Shape a, Shape b) {
    if (serves_as(b, a == Shape::kAnything ? Shape::kNone : a)) return a;
    expect(serves_as(a, b), "alternatives of different shapes");
    return b;
  }

  void check_fork(const Instruction& instruction) {
    if (instruction.op == Op::fork) {
      expect(forks_.size() < kMaxForkDepth, "depth of forks");
      write(instruction.result, Shape::kNone);
      return forks_.push_back({instruction.result});
    }
    expect(!forks_.empty() && instruction.operands[2] == forks_.back().result, "fork");
    Fork& fork = forks_.back();
    const bool settles = instruction.op == Op::settle;
    const uint32_t end = settles ? instruction.index : at_;
    expect(std::exchange(fork.end, end).value_or(end) == end, "end of a fork");
    if (settles) read(instruction.operands[0], Shape::kAnything);
    fork.shape = common_shape(fork.shape, read(instruction.operands[settles ? 1 : 0], Shape::kAnything));
    if (settles) return;
    for (uint64_t rest = fork.written; rest != 0; rest &= rest - 1) registers_[std::countr_zero(rest)] = {};
    registers_[fork.result] = {fork.shape};
    forks_.pop_back();
  }

  void check(const Column& column) {
    expect(column.attribute < program_.attribute_count && suits(column.form, program_.attributes[column.attribute]),
           "column");
    expect(column.missing >= kFirstConstant, "missing value");
    expect(column.path == 0 || (column.path >= kFirstConstant && column.form == Form::kPayload &&
                                read(column.path, Shape::kTexts) == Shape::kTexts),
           "path");
    read(column.missing, shape_of(column.form));
    expect(is_special(program_.constants[column.missing - kFirstConstant]) ||
               program_.constant_shapes[column.missing - kFirstConstant] == shape_of(column.form),
           "missing value");
  }

  void check_scalar(const Instruction& instruction) {
    const Signature& signature = signature_of(instruction.op);
    Shape passed = Shape::kAnything;
    for (int i = 0; i < 3 && signature.operands[i] != Shape::kNone; ++i) {
      const Shape shape = read(instruction.operands[i], signature.operands[i]);
      if (signature.operands[i] == Shape::kAnything) passed = common_shape(passed, shape);
    }
    const bool takes_bits = (instruction.op >= Op::add && instruction.op <= Op::narrow) ||
                            instruction.op == Op::float_to_integer || instruction.op == Op::wide_to_integer ||
                            instruction.op == Op::text_to_integer;
    expect(!takes_bits || (instruction.immediate >= 1 && instruction.immediate <= 64), "integer width");
    expect(signature.result != Shape::kCell || instruction.cell < program_.cell_count, "cell number");
    write(instruction.result, signature.result == Shape::kAnything ? passed : signature.result);
  }

  void check_load(const Instruction& instruction) {
    expect(instruction.index < program_.column_count, "column number");
    const Column& column = program_.columns[instruction.index];
    const auto reading = static_cast<Reading>(instruction.immediate);
    expect(reading == Reading::kValue ||
               (column.path == 0 &&
                (reading == Reading::kPresence || (reading == Reading::kStored && column.form == Form::kPayload))),
           "reading");
    if (instruction.operands[0] >= kFirstConstant) read(instruction.operands[0], Shape::kWord);
    expect(column.form != Form::kWide || reading != Reading::kValue || instruction.cell < program_.cell_count,
           "cell number");
    write(instruction.result, reading == Reading::kPresence ? Shape::kWord : shape_of(column.form));
  }

  void check_recall(const Instruction& instruction) {
    expect(instruction.index < program_.question_count, "question number");
    const Question& question = program_.questions[instruction.index];
    read(instruction.operands[0], question.shape.answer);
    for (uint32_t i = 0; i < question.shape.key_count; ++i) {
      read(question.keys[i], question.shape.keys[i]);
      expect(question.keys[i] != instruction.result, "result register");
    }
    write(instruction.result, question.shape.answer);
  }

  void check_probe(uint32_t index) {
    expect(index == probed_++ && index == matched_ && index < program_.join_count, "join number");
    const Join& join = program_.joins[index];
    expect(join.kind <= JoinKind::kSingle && is_boolean(join.has_residual) && join.key_count == joins_[index].key_count,
           "join");
    write(join.candidate, Shape::kNone);
    write(join.progress, Shape::kNone);
    for (uint32_t i = 0; i < join.key_count; ++i) {
      expect(join.orders[i] == joins_[index].keys[i], "join key");
      read(join.keys[i], shape_of(join.orders[i]));
    }
    for (Register& each : registers_) each.inherited = true;
  }

  void check_aggregate(const Instruction& instruction) {
    const GroupShape& shape = program_.group;
    expect(program_.sink == Sink::kGroups && !std::exchange(sunk_, true), "sink");
    expect(shape.key_count <= kMaxGroupKeys && shape.accumulator_count <= kMaxAccumulators, "group shape");
    write(instruction.result, Shape::kNone);
    for (uint32_t i = 0; i < shape.key_count; ++i) {
      expect(is_value(shape.keys[i]), "group key");
      read(program_.group_keys[i], shape.keys[i]);
    }
    for (uint32_t i = 0; i < shape.accumulator_count; ++i) {
      const Accumulator accumulator = shape.accumulators[i];
      expect(accumulator.kind <= Accumulate::kMaximum && accumulator.order <= Order::kInterval, "accumulator");
      read(program_.arguments[i],
           accumulator.kind == Accumulate::kNulls ? Shape::kAnything : shape_of(accumulator.order));
    }
  }

  void check(const Instruction& instruction) {
    for (const Operand operand : instruction.operands) {
      expect(operand < kFirstConstant ? operand < program_.register_count : operand < kFirstConstant + kMaxConstants,
             "operand");
    }
    expect(instruction.cell <= program_.cell_count && instruction.result < program_.register_count, "register number");
    if (is_scalar(instruction.op)) return check_scalar(instruction);
    if (instruction.op == Op::recall) return check_recall(instruction);
    if (instruction.op >= Op::fork && instruction.op <= Op::rejoin) return check_fork(instruction);
    const bool only_reads = instruction.op == Op::load || instruction.op == Op::fetch;
    expect(only_reads || forks_.empty(), "inside a fork");
    expect(only_reads || !sunk_ || instruction.op == Op::store, "after the sink");
    switch (instruction.op) {
      case Op::load: return check_load(instruction);
      case Op::filter:
        expect(is_comparison(static_cast<Op>(instruction.immediate)) && instruction.operands[1] >= kFirstConstant,
               "filter");
        // Only the match moves a row on to its next candidate.
        expect(matched_ == probed_, "filter inside a join");
        read(instruction.operands[0], Shape::kWord);
        read(instruction.operands[1], Shape::kWord);
        return;
      case Op::contend:
        expect(instruction.immediate <= static_cast<uint8_t>(Order::kInterval) && matched_ == probed_, "contest");
        read(instruction.operands[0], shape_of(static_cast<Order>(instruction.immediate)));
        return;
      case Op::probe: return check_probe(instruction.immediate);
      case Op::fetch:
        expect(instruction.immediate < probed_ && instruction.index < joins_[instruction.immediate].row.count, "fetch");
        return write(instruction.result, joins_[instruction.immediate].row.columns[instruction.index]);
      case Op::match:
        expect(instruction.immediate == matched_++ && matched_ == probed_, "match");
        read(instruction.operands[0], Shape::kWord);
        return;
      case Op::emit:
        expect(program_.sink != Sink::kGroups && matched_ == probed_, "sink");
        sunk_ = true;
        place_ = instruction.result;
        return write(place_, Shape::kNone);
      case Op::store:
        expect(sunk_ && program_.sink != Sink::kGroups && instruction.operands[1] == place_, "store");
        expect(instruction.index == stored_++ && instruction.index < program_.output.count, "output column");
        read(instruction.operands[0], program_.output.columns[instruction.index]);
        return;
      case Op::aggregate: return check_aggregate(instruction);
      default: expect(false, "opcode");
    }
  }

  const Program& program_;
  std::span<const JoinTableShape> joins_;
  Register registers_[kFirstConstant];
  std::vector<Fork> forks_;
  uint32_t at_ = 0;
  uint32_t probed_ = 0;
  uint32_t matched_ = 0;
  uint32_t stored_ = 0;
  uint32_t place_ = 0;
  bool sunk_ = false;
};

}  // namespace

void validate(const RowShape& row) {
  expect(row.count <= kMaxColumns && std::all_of(row.columns, row.columns + row.count, is_value), "row shape");
}

void validate(Word word, Shape shape, std::span<const uint8_t> bytes) {
  if (shape == Shape::kWord || is_special(word)) return;
  expect(offset_of(word) + size_of(word) <= bytes.size() && size_of(word) <= kMaxBytes, "offset of a value");
  if (shape == Shape::kBytes) return;
  expect(offset_of(word) % 8 == 0 && size_of(word) == (shape == Shape::kCell ? sizeof(Cell) : sizeof(Word)),
         "size of a value");
  bytes = bytes.subspan(offset_of(word));
  const auto* words = reinterpret_cast<const Word*>(bytes.data());
  if (shape == Shape::kCell) return;
  expect(shape == Shape::kTable || shape == Shape::kTexts, "shape of a value");
  expect(static_cast<uint64_t>(words[0]) < bytes.size() / sizeof(Word), "length of a table");
  for (Word i = 1; shape == Shape::kTexts && i <= words[0]; ++i) {
    expect(!is_special(words[i]) || (words[i] == kNull && i == words[0]), "element of a list");
    validate(words[i], Shape::kBytes, bytes);
  }
}

void validate(const JobRequest& job) {
  expect(job.join_count <= kMaxJoins && job.memory <= uint64_t{1} << 48, "job");
  for (const JoinTableShape& join : std::span(job.joins, job.join_count)) {
    validate(join.row);
    expect(join.key_count >= 1 && join.key_count <= std::min(kMaxJoinKeys, join.row.count), "number of join keys");
    for (uint32_t i = 0; i < join.key_count; ++i) {
      expect(join.keys[i] <= Order::kInterval && join.row.columns[i] == shape_of(join.keys[i]), "join key");
    }
  }
}

void validate(const ScanRequest& scan) {
  expect(scan.segment_blocks > 0 && scan.map_page_blocks > 0 && scan.partition_count <= kMaxPartitions, "geometry");
  expect(scan.transport <= TransportKind::kBuffered && std::memchr(scan.path, 0, sizeof scan.path) != nullptr, "scan");
  expect(is_boolean(scan.checksums) && is_boolean(scan.bypass_page_cache) && is_boolean(scan.use_cache) &&
             is_boolean(scan.eager_fill) && is_boolean(scan.modest_fill) && is_boolean(scan.renews) &&
             is_boolean(scan.ordered),
         "scan");
}

void validate(const Program& program, std::span<const uint8_t> bytes, std::span<const JoinTableShape> joins) {
  expect(program.sink <= Sink::kKeptRows && program.instruction_count <= kMaxInstructions &&
             program.register_count <= kMaxRegisters && program.cell_count <= kMaxRegisters &&
             program.register_count + 2 * program.cell_count <= kMaxRegisters &&
             program.constant_count <= kMaxConstants && program.attribute_count <= kMaxAttributes &&
             program.column_count <= kMaxColumns && program.join_count == joins.size(),
         "program size");
  expect(program.leader_count <= (program.sink == Sink::kRows || program.sink == Sink::kKeptRows ? kMaxLeaders : 0),
         "number of leaders");
  validate(program.output);
  expect(
      program.question_count <= (program.sink == Sink::kGroups || program.sink == Sink::kKeptRows ? kMaxQuestions : 0),
      "number of questions");
  for (const Question& question : std::span(program.questions, program.question_count)) {
    const QuestionShape& shape = question.shape;
    expect(question.answers < kMaxKept && shape.key_count <= kMaxQuestionKeys && is_value(shape.answer) &&
               std::all_of(shape.keys, shape.keys + shape.key_count, is_value),
           "question");
  }
  for (uint32_t i = 0; i < program.constant_count; ++i)
    validate(program.constants[i], program.constant_shapes[i], bytes);
  for (const Attribute attribute : std::span(program.attributes, program.attribute_count)) {
    expect((attribute.length > 0 || attribute.length == -1) && std::has_single_bit(attribute.alignment) &&
               attribute.alignment <= 8,
           "attribute");
  }
  Checker(program, joins).run();
}

}  // namespace millrace::engine
