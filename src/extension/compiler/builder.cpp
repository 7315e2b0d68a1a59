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
  if (size > kMaxConstantBytes) return {};
  const uint32_t start = bytes_.size();
  auto* to = as<Word>(bytes_.extend(size));
  *to = static_cast<Word>(words.size());
  std::ranges::copy(bytes, as<uint8_t>(std::ranges::copy(words, to + 1).out));
  for (uint32_t i = 0; i < constants_.size(); ++i) {
    if (constants_[i].shape != shape || std::memcmp(&bytes_[offset_of(constants_[i].word)], to, size) != 0) continue;
    bytes_.truncate(start);
    return {Value::kConstant + i};
  }
  if (has_room_for(0)) return add_constant({offset_word(start, sizeof(Word)), shape}, kBigint);
  bytes_.truncate(start);
  return {};
}

Value Builder::texts(std::span<const Bytes> texts, bool ends_in_null) {
  Vec<Word> words;
  Vec<uint8_t> bytes;
  for (const Bytes text : texts) {
    words.add(offset_word((1 + texts.size() + ends_in_null) * sizeof(Word) + bytes.size(), text.size));
    std::memcpy(bytes.extend(text.size), text.data, text.size);
  }
  if (ends_in_null) words.add(kNull);
  return table(Shape::kTexts, words, bytes);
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
  return Bytes{static_cast<uint8_t*>(std::memcpy(palloc(size_of(word)), &bytes_[offset_of(word)], size_of(word))),
               size_of(word)};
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

Value Builder::load(Column column, Value missing, Repr repr, Reading reading) {
  if (!missing) return {};
  column.missing = kFirstConstant + (missing.id - Value::kConstant);
  const auto same = [&](const Column& other) {
    return other.attribute == column.attribute && other.form == column.form && other.type == column.type &&
           other.scale == column.scale && other.path == column.path;
  };
  auto index = static_cast<uint16_t>(std::ranges::find_if(columns_, same) - columns_.begin());
  if (index == columns_.size()) columns_.add(column);
  if (index == kMaxColumns) refuse({Refusal::kColumns});
  return add({Op::load, static_cast<uint8_t>(reading), index, {filler(), filler(), filler()}}, repr, true);
}

Value Builder::start_of(Value text, Word bytes) {
  if (!text || text.is_constant() || bytes <= 0 || bytes > kMaxBytes) return text;
  const Step& whole = steps_[text.id];
  Step step = whole;
  if (step.op != Op::load || static_cast<Reading>(step.immediate) != Reading::kValue ||
      columns_[step.index].form != Form::kPayload || columns_[step.index].path != 0)
    return text;
  step.operands[0] = constant(bytes).id;
  return add(step, text.repr, true);
}

Value Builder::follow_path(Value document, std::span<const Bytes> steps, bool is_null_if_absent) {
  const Step* source = document && !document.is_constant() ? &steps_[document.id] : nullptr;
  if (source != nullptr && source->op == Op::jsonb_found && is_null_if_absent && !is_constant(source->operands[0]))
    source = &steps_[source->operands[0]];
  if (source == nullptr || source->op != Op::load || columns_[source->index].type == InvalidOid)
    return apply(Op::jsonb_path, document.repr, {document, texts(steps)});

  Column column = columns_[source->index];
  Vec<Bytes> path;
  if (column.path != 0) {
    const auto* earlier = as<const Word>(&bytes_[offset_of(constants_[column.path - kFirstConstant].word)]);
    for (const Word text : std::span(earlier + 1, *earlier))
      path.add({as<const uint8_t>(earlier) + offset_of(text), size_of(text)});
  }
  for (const Bytes step : steps) path.add(step);
  const Value table = texts(path);
  if (!table) return {};
  column.path = kFirstConstant + (table.id - Value::kConstant);
  return load(column, {Value::kConstant + (column.missing - kFirstConstant)}, document.repr);
}

Value Builder::recall(uint16_t answers, std::span<const Value> keys, Value attempt) {
  Assert(keys.size() <= kMaxQuestionKeys);
  PendingQuestion question{answers, {static_cast<uint8_t>(keys.size()), {}, attempt.repr.shape()}, {}};
  for (size_t i = 0; i < keys.size(); ++i) {
    question.shape.keys[i] = keys[i].repr.shape();
    question.keys[i] = use(keys[i]);
  }
  const auto index = static_cast<uint16_t>(questions_.add_once(question));

  return add({Op::recall, 0, index, {attempt.id, filler(), filler()}}, attempt.repr, true);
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
    column.path = 0;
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

}  // namespace millrace
