#include "extension/compiler/builder.h"

namespace millrace {
namespace {

Op mirrored(Op comparison) {
  constexpr Op kMirrors[] = {Op::equal, Op::not_equal, Op::greater, Op::greater_equal, Op::less, Op::less_equal};
  return kMirrors[static_cast<int>(comparison)];
}

Form form_in_stage(Shape shape) {
  return shape == Shape::kWord ? Form::kInteger : shape == Shape::kCell ? Form::kCell : Form::kPayload;
}

bool is_constant(uint32_t id) { return id >= Value::kConstant; }

}  // namespace

Value Builder::add_constant(Constant constant, Repr repr) {
  if (constants_.size() >= kMaxConstants || !has_room_for(0)) refuse({Refusal::kConstants});
  if (refusal_) return {};
  return {Value::kConstant + constants_.add(constant), repr};
}

Value Builder::constant(Encoded value, Repr repr) {
  const Shape shape = value.bytes ? repr.shape() : Shape::kWord;
  for (uint32_t i = 0; i < constants_.size(); ++i) {
    const Word word = constants_[i].word;
    if (constants_[i].shape != shape) continue;
    if (value.bytes ? size_of(word) == value.bytes->size &&
                          std::memcmp(&bytes_[offset_of(word)], value.bytes->data, size_of(word)) == 0
                    : word == value.word) {
      return {Value::kConstant + i, repr};
    }
  }
  if (!value.bytes) return add_constant({value.word, shape}, repr);
  const Word word = offset_word(bytes_.size(), value.bytes->size);
  std::memcpy(bytes_.extend(round_up(value.bytes->size, 8)), value.bytes->data, value.bytes->size);
  return add_constant({word, shape}, repr);
}

Value Builder::table(Shape shape, std::span<const Word> words, std::span<const uint8_t> bytes) {
  const size_t size = sizeof(Word) + words.size_bytes() + round_up(bytes.size(), 8);
  for (uint32_t i = 0; bytes.empty() && i < constants_.size(); ++i) {
    const auto* other = constants_[i].shape == shape ? as<const Word>(&bytes_[offset_of(constants_[i].word)]) : nullptr;
    if (other != nullptr && shape == Shape::kTable && std::ranges::equal(std::span(other + 1, *other), words))
      return {Value::kConstant + i};
  }
  if (!has_room_for(size)) return {};
  const Word word = offset_word(bytes_.size(), sizeof(Word));
  auto* to = as<Word>(bytes_.extend(size));
  *to = static_cast<Word>(words.size());
  std::ranges::copy(bytes, as<uint8_t>(std::ranges::copy(words, to + 1).out));
  return add_constant({word, shape}, kBigint);
}

Value Builder::unfilled_table(Shape shape, size_t size) {
  if (!has_room_for(size + sizeof(Word))) return {};
  unfilled_bytes_ += size;
  const Word word = offset_word(bytes_.size(), sizeof(Word));
  bytes_.extend(sizeof(Word));
  return add_constant({word, shape}, kBigint);
}

std::optional<Word> Builder::word_of(Value value) const {
  if (!value.is_constant() || constants_[value.id - Value::kConstant].shape != Shape::kWord) return std::nullopt;
  return constants_[value.id - Value::kConstant].word;
}

std::optional<Bytes> Builder::bytes_of(Value value) const {
  if (!value.is_constant() || word_of(value)) return std::nullopt;
  const Word word = constants_[value.id - Value::kConstant].word;
  return Bytes{&bytes_[offset_of(word)], size_of(word)};
}

uint32_t Builder::use(Value value) {
  if (!value) refuse({Refusal::kExpression});
  return value.id;
}

uint32_t Builder::bucket_of(const Step& step) {
  uint32_t hash = static_cast<uint32_t>(step.op) << 16 | step.index;
  for (const uint32_t operand : step.operands) hash = (hash ^ operand) * 0x9E37'79B1;
  return hash / (UINT32_MAX / kBuckets + 1);
}

// A value that only an operator reads may be invalid without a refusal, since its caller may find another way.
Value Builder::add(Step step, Repr repr, bool reuse) {
  if (std::ranges::count(step.operands, Value::kInvalid) > 0) {
    if (!reuse) refuse({Refusal::kExpression});
    return {};
  }
  // Steps that nothing uses are dropped at the end, so there is room for more than a program has.
  if (steps_.size() >= 2 * kMaxInstructions) refuse({Refusal::kInstructions});
  if (refusal_) return {};
  uint16_t& last = last_alike_[bucket_of(step)];
  for (uint32_t other = reuse ? last : 0; other != 0; other = steps_[other - 1].next_alike) {
    if (!steps_[other - 1].is_lost && steps_[other - 1] == step) return {other - 1, repr};
  }
  const uint32_t id = steps_.add({step, reuse ? last : 0U, false});
  if (reuse) last = id + 1;
  return {id, repr};
}

void Builder::roll_back(Mark mark) {
  for (uint16_t& last : last_alike_) {
    while (last > mark.steps) last = steps_[last - 1].next_alike;
  }
  steps_.truncate(mark.steps);
  constants_.truncate(mark.constants);
  bytes_.truncate(mark.bytes);
  unfilled_bytes_ = mark.unfilled_bytes;
  columns_.truncate(mark.columns);
  forks_.truncate(0);
  outcomes_.truncate(0);
  refusal_.reset();
}

Value Builder::apply(Op op, Repr result, std::initializer_list<Value> operands, int immediate) {
  Step step{op, static_cast<uint8_t>(immediate), 0, {filler(), filler(), filler()}};
  std::ranges::transform(operands, step.operands.begin(), &Value::id);
  return add(step, result, true);
}

Value Builder::to_wide(Value value) {
  if (value.repr.kind != Repr::kDecimal) return value;
  const std::optional<Word> known = word_of(value);
  if (!known) return apply(Op::decimal_to_wide, kWide, {value}, value.repr.scale);
  if (is_special(*known)) return value.as(kWide);
  const Cell cell = cell_of({*known, value.repr.scale});
  return constant(Encoded{0, Bytes{as<const uint8_t>(&cell), sizeof cell}}, kWide);
}

Value Builder::load(Column column, Value missing, Repr repr) {
  if (!missing) return {};
  column.missing = kFirstConstant + (missing.id - Value::kConstant);
  const auto same = [&](const Column& other) {
    return other.attribute == column.attribute && other.form == column.form && other.type == column.type &&
           other.scale == column.scale;
  };
  auto index = static_cast<uint16_t>(std::ranges::find_if(columns_, same) - columns_.begin());
  if (index == columns_.size()) columns_.add(column);
  if (index == kMaxColumns) refuse({Refusal::kColumns});
  return add({Op::load, 0, index, {filler(), filler(), filler()}}, repr, true);
}

Value Builder::load_from_stage(uint16_t number, Repr repr) {
  return load({0, number, 0, form_in_stage(repr.shape()), 0}, constant(kNull), repr);
}

// The engine checks a column against an attribute that could have held it.
void describe_stage(Program& program) {
  std::ranges::fill(program.attributes, Attribute{sizeof(Word), sizeof(Word)});
  program.attribute_count = 0;
  for (Column& column : std::span(program.columns, program.column_count)) {
    column.form = form_in_stage(shape_of(column.form));
    if (column.form == Form::kPayload) program.attributes[column.attribute] = {-1, 1};
    if (column.form == Form::kCell) program.attributes[column.attribute].length = sizeof(Cell);
    program.attribute_count = std::max(program.attribute_count, column.attribute + 1U);
  }
}

// A comparison with a constant becomes the filter itself, which is also what lets the cache skip ranges.
void Builder::filter(Value condition) {
  Step step{Op::filter, static_cast<uint8_t>(Op::not_equal), 0, {condition.id, filler(), filler()}};
  if (condition && !condition.is_constant() && is_comparison(steps_[condition.id].op)) {
    const Step& test = steps_[condition.id];
    const auto [a, b, unused] = test.operands;
    if (is_constant(b)) {
      step = {Op::filter, static_cast<uint8_t>(test.op), 0, {a, b, unused}};
    } else if (is_constant(a) && !is_poison(constants_[a - Value::kConstant].word)) {
      step = {Op::filter, static_cast<uint8_t>(mirrored(test.op)), 0, {b, a, unused}};
    }
  }
  add(step, kBoolean, false);
}

void Builder::contend(Value key, Order order, int direction, uint32_t leader_count) {
  add({Op::contend, static_cast<uint8_t>(order), static_cast<uint16_t>(direction), {key.id, filler(), filler()}},
      kBoolean, false);
  leader_count_ = leader_count;
}

void Builder::fork() {
  if (forks_.size() == kMaxForkDepth) refuse({Refusal::kNesting});
  forks_.add({add({Op::fork, 0, 0, {filler(), filler(), filler()}}, kBigint, false).id, outcomes_.size()});
}

// Whether a decimal must be widened is known only at the fork's end. If not, that step is dropped as unused.
void Builder::add_outcome(Op op, Value condition, int truths, Value result) {
  const Value wide = result.is_constant() ? Value{} : to_wide(result);
  // An invalid value makes the fork's own invalid, so that the refusal can name the expression.
  const Value step =
      condition && result && forks_.last().step != Value::kInvalid
          ? add({op, static_cast<uint8_t>(truths), 0, {condition.id, result.id, forks_.last().step}}, kBigint, false)
          : Value{};
  outcomes_.add({step.id, result, wide});
}

void Builder::settle(Value condition, int truths, Value result) { add_outcome(Op::settle, condition, truths, result); }

// The display scale is part of a numeric, so only a literal NULL takes the others'.
Repr Builder::unify(std::span<Outcome> outcomes) {
  std::optional<Repr> common;
  for (const Outcome& each : outcomes) {
    if (each.value.is_literal && word_of(each.value) == kNull) continue;
    common = common && *common != each.value.repr && common->is_numeric() ? kWide : common.value_or(each.value.repr);
  }
  for (const Outcome& each : outcomes) {
    Step& step = steps_[each.step];
    if (common == kWide) step.operands[1] = use(each.value.is_constant() ? to_wide(each.value) : each.as_wide);
    if (step.op == Op::rejoin) step.operands[0] = step.operands[1];
  }
  return common.value_or(outcomes.back().value.repr);
}

Value Builder::rejoin(Value result) {
  add_outcome(Op::rejoin, result, 0, result);
  const Fork fork = forks_.last();
  forks_.remove_last();
  const std::span outcomes(outcomes_.begin() + fork.first_outcome, outcomes_.end());
  const bool is_valid = std::ranges::count(outcomes, Value::kInvalid, &Outcome::step) == 0;
  const Value joined = is_valid ? Value{fork.step, unify(outcomes)} : Value{};
  outcomes_.truncate(fork.first_outcome);
  if (fork.step != Value::kInvalid) {
    for (Placed& step : std::span(steps_).subspan(fork.step + 1)) step.is_lost = true;
  }
  return refusal_ ? Value{} : joined;
}

bool Builder::is_at_hand(Value value) const {
  if (value.is_constant()) return true;
  const bool is_before_match = std::ranges::any_of(std::span(joins_).first(matched_), [&](const PendingJoin& join) {
    return join.probe_step < value.id && value.id < join.match_step;
  });
  return !steps_[value.id].is_lost && !is_before_match;
}

void Builder::probe(JoinKind kind, std::span<const JoinKey> keys) {
  Assert(keys.size() <= kMaxJoinKeys);
  if (joins_.size() == kMaxJoins) refuse({Refusal::kJoins});
  PendingJoin pending{{kind, false, 0, 0, static_cast<uint8_t>(keys.size()), {}, {}}, {}, steps_.size(), 0};
  for (size_t i = 0; i < keys.size(); ++i) {
    pending.keys[i] = use(keys[i].value);
    pending.join.orders[i] = keys[i].order;
  }
  add({Op::probe, static_cast<uint8_t>(joins_.add(pending)), 0, {filler(), filler(), filler()}}, kBigint, false);
}

Value Builder::fetch(uint32_t join, uint32_t column, Repr repr) {
  if (column >= kMaxColumns) refuse({Refusal::kColumns});
  // A row leaves an anti join unmatched, whichever candidate it looked at last.
  if (join < matched_ && joins_[join].join.kind == JoinKind::kAnti) return constant(Encoded{kNull}, repr);
  return add({Op::fetch,
              static_cast<uint8_t>(join),
              static_cast<uint16_t>(column),
              {filler(), filler(), filler()},
              join < matched_},
             repr, true);
}

void Builder::match(std::optional<Value> residual) {
  joins_[matched_].join.has_residual = residual.has_value();
  joins_[matched_].match_step = steps_.size();
  add({Op::match,
       static_cast<uint8_t>(matched_++),
       0,
       {(residual ? *residual : constant(1)).id, filler(), filler()},
       false},
      kBigint, false);
}

void Builder::start_row(Sink sink) {
  sink_ = sink;
  row_ = add({Op::emit, 0, 0, {filler(), filler(), filler()}}, kBigint, false).id;
}

void Builder::store(Value value) {
  add({Op::store, 0, static_cast<uint16_t>(output_.add(value.repr.shape())), {value.id, row_, filler()}}, kBigint,
      false);
}

uint32_t Builder::group_by(uint32_t tag, Value key) {
  return group_keys_.add_once({tag, use(key), key.repr.shape(), {}});
}

uint32_t Builder::accumulate(uint32_t tag, Accumulate kind, Value argument, Order order) {
  const uint32_t index = accumulators_.add_once({tag, use(argument), Shape::kNone, {kind, order}});
  uint32_t word = 1;
  for (uint32_t i = 0; i < index; ++i) word += words_of(accumulators_[i].accumulator.kind);
  return word;
}

void Builder::aggregate() {
  sink_ = Sink::kGroups;
  add({Op::aggregate, 0, 0, {filler(), filler(), filler()}}, kBigint, false);
}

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
    if (!is_scalar(step.op)) free_operands();

    const bool writes_cell = is_scalar(step.op)
                                 ? signature_of(step.op).result == Shape::kCell
                                 : step.op == Op::load && builder_.columns_[step.index].form == Form::kWide;
    if (writes_cell) instruction.cell = program_.cell_count++;
    return instruction;
  }

  const Builder& builder_;
  Program& program_;
  uint32_t* last_use_;
  uint8_t* registers_;
  uint64_t busy_ = 0;
};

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
