// The end of a builder's work: its steps become instructions, and its values registers.
#include "extension/compiler/builder.h"

namespace millrace {

// Calls visit(step) for each step whose result this one reads.
template <class Visit>
void Builder::each_operand(uint32_t step, Visit visit) const {
  const auto offer = [&](uint32_t id) {
    if (!is_constant(id)) visit(id);
  };
  const Step& reader = steps_[step];
  std::ranges::for_each(reader.operands, offer);
  if (reader.op == Op::probe) {
    const PendingJoin& join = joins_[reader.immediate];
    std::for_each_n(join.keys.begin(), join.join.key_count, offer);
  } else if (reader.op == Op::recall) {
    const PendingQuestion& question = questions_[reader.index];
    std::for_each_n(question.keys.begin(), question.shape.key_count, offer);
  } else if (reader.op == Op::aggregate) {
    for (const Gathered& key : group_keys_) offer(key.value);
    for (const Gathered& accumulator : accumulators_) offer(accumulator.value);
  }
}

// Gives each step that is needed a register, from its result until its last reader.
class Builder::Allocation {
 public:
  Allocation(const Builder& builder, Program& program) : builder_(builder), program_(program) {
    const uint32_t count = builder.steps_.size();
    last_use_ = static_cast<uint32_t*>(palloc0(count * sizeof(uint32_t)));
    registers_ = static_cast<uint8_t*>(palloc0(count));
    for (uint32_t step = count; step-- > 0;) {
      const Op op = builder.steps_[step].op;
      if (op == Op::probe || op == Op::emit || op == Op::aggregate) last_use_[step] = count;
      if (!is_needed(step)) continue;
      builder.each_operand(step, [&](uint32_t source) {
        // What a loop over duplicates reads from before its probe must survive every turn.
        const bool crosses = std::ranges::any_of(builder.joins_, [&](const PendingJoin& join) {
          return source < join.probe_step && join.probe_step < step;
        });
        last_use_[source] = std::max(last_use_[source], crosses ? count : step);
      });
    }
  }

  std::optional<Refusal::Cause> run() {
    for (uint32_t step = 0; step < builder_.steps_.size(); ++step) {
      if (!is_needed(step)) continue;
      if (program_.instruction_count == kMaxInstructions) return Refusal::kInstructions;
      if (program_.question_count == kMaxQuestions && builder_.steps_[step].op == Op::recall)
        return Refusal::kQuestions;
      program_.instructions[program_.instruction_count++] = lower(step);
      if (program_.register_count + 2 * program_.cell_count > kMaxRegisters) return Refusal::kRegisters;
    }
    aim_at_rejoins();
    return std::nullopt;
  }

  Operand operand(uint32_t id) const {
    return is_constant(id) ? kFirstConstant + (id - Value::kConstant) : registers_[id];
  }

 private:
  bool is_needed(uint32_t step) const {
    const Op op = builder_.steps_[step].op;
    if (op == Op::settle || op == Op::rejoin) return last_use_[builder_.steps_[step].operands[2]] > 0;
    return last_use_[step] > 0 || op == Op::filter || op == Op::contend || op == Op::match || op == Op::store;
  }

  void aim_at_rejoins() {
    uint16_t ends[kMaxForkDepth] = {};
    for (uint32_t at = program_.instruction_count, depth = 0; at-- > 0;) {
      Instruction& instruction = program_.instructions[at];
      if (instruction.op == Op::rejoin) ends[depth++] = at;
      if (instruction.op == Op::settle) instruction.index = ends[depth - 1];
      if (instruction.op == Op::fork) --depth;
    }
  }

  uint8_t take_register() {
    const auto index = static_cast<uint32_t>(std::countr_one(busy_));
    busy_ |= uint64_t{1} << index;
    program_.register_count = std::max(program_.register_count, index + 1);
    return index;
  }

  Instruction lower(uint32_t number) {
    const Step& step = builder_.steps_[number];
    Instruction instruction{step.op, 0, step.immediate, 0, {}, step.index};
    std::ranges::transform(step.operands, instruction.operands, [&](uint32_t id) { return operand(id); });
    const auto free_operands = [&] {
      builder_.each_operand(number, [&](uint32_t source) {
        if (last_use_[source] == number) busy_ &= ~(uint64_t{1} << registers_[source]);
      });
    };
    // An operator reads a row's operands before it writes that row's result, so they may share a register.
    if (is_scalar(step.op)) free_operands();
    if (last_use_[number] > 0) instruction.result = registers_[number] = take_register();
    if (step.op == Op::probe) {
      const PendingJoin& pending = builder_.joins_[step.immediate];
      Join& join = program_.joins[step.immediate] = pending.join;
      join.candidate = instruction.result;
      join.progress = take_register();
      for (uint32_t i = 0; i < join.key_count; ++i) join.keys[i] = operand(pending.keys[i]);
    }
    if (step.op == Op::recall) {
      const PendingQuestion& pending = builder_.questions_[step.index];
      instruction.index = program_.question_count++;
      Question& question = program_.questions[instruction.index] = {pending.answers, pending.shape, {}};
      for (uint32_t i = 0; i < question.shape.key_count; ++i) question.keys[i] = operand(pending.keys[i]);
    }
    if (!is_scalar(step.op)) free_operands();

    const bool writes_cell = is_scalar(step.op)
                                 ? signature_of(step.op).result == Shape::kCell
                                 : step.op == Op::load && static_cast<Reading>(step.immediate) == Reading::kValue &&
                                       builder_.columns_[step.index].form == Form::kWide;
    if (writes_cell) instruction.cell = program_.cell_count++;
    return instruction;
  }

  const Builder& builder_;
  Program& program_;
  uint32_t* last_use_;
  uint8_t* registers_;
  uint64_t busy_ = 0;
};

// The cache fills from every column of a program, and should not from one that was only the start of a path.
void Builder::drop_unread_documents(Program& program) const {
  const std::span instructions(program.instructions, program.instruction_count);
  for (uint32_t index = program.column_count; index-- > 0;) {
    const auto leads_into_it = [&](const Column& other) {
      return other.path != 0 && other.attribute == columns_[index].attribute;
    };
    const auto reads_it = [&](const Instruction& each) { return each.op == Op::load && each.index == index; };
    if (std::ranges::none_of(columns_, leads_into_it) || std::ranges::any_of(instructions, reads_it)) continue;
    std::shift_left(program.columns + index, program.columns + program.column_count--, 1);
    for (Instruction& each : instructions) each.index -= each.op == Op::load && each.index > index;
  }
}

void Builder::finish(Program& program) {
  if (output_.size() > kMaxColumns) refuse({Refusal::kColumns});
  if (group_keys_.size() > kMaxGroupKeys) refuse({Refusal::kGroupKeys});
  if (accumulators_.size() > kMaxAccumulators) refuse({Refusal::kAccumulators});
  if (refusal_) return;
  Assert(forks_.empty());
  Allocation allocation(*this, program);
  if (const std::optional<Refusal::Cause> limit = allocation.run()) return refuse({*limit});
  program.sink = sink_;
  program.leader_count = leader_count_;
  program.join_count = joins_.size();
  program.constant_bytes = bytes_.size();
  for (const Constant& constant : constants_) {
    program.constant_shapes[program.constant_count] = constant.shape;
    program.constants[program.constant_count++] = constant.word;
  }
  for (const Column& column : columns_) program.columns[program.column_count++] = column;
  drop_unread_documents(program);
  for (const Shape shape : output_) program.output.columns[program.output.count++] = shape;
  for (const Gathered& key : group_keys_) {
    program.group.keys[program.group.key_count] = key.shape;
    program.group_keys[program.group.key_count++] = allocation.operand(key.value);
  }
  for (const Gathered& each : accumulators_) {
    program.group.accumulators[program.group.accumulator_count] = each.accumulator;
    program.arguments[program.group.accumulator_count++] = allocation.operand(each.value);
  }
}

}  // namespace millrace
