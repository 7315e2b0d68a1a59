#include "engine/device/screen.h"

#include <span>

namespace millrace::engine {
namespace {

using kernels::CachedColumn;

// A program is looked into this far.
constexpr uint32_t kMostInstructions = 64;

// The entry of every dictionary that a column without poison does not use.
constexpr uint32_t kUnfitEntry = 1;

// Given operands that are not poison, these give none.
bool never_fails(Op op) {
  return is_comparison(op) || op == Op::logical_not || op == Op::logical_and || op == Op::logical_or ||
         op == Op::is_null || op == Op::bytes_compare || op == Op::bytes_differ || op == Op::trim_padding ||
         op == Op::among_words || op == Op::among_texts;
}

std::span<const Operand> scalar_operands(const Instruction& instruction) {
  const Shape* shapes = signature_of(instruction.op).operands;
  return {instruction.operands, static_cast<size_t>(kernels::arity_of(shapes[1], shapes[2]))};
}

// It errs towards true.
bool reads(const Program& program, const Instruction& instruction, Operand operand) {
  const auto among = [&](std::span<const Operand> operands) { return std::ranges::count(operands, operand) > 0; };
  if (is_scalar(instruction.op)) return among(scalar_operands(instruction));
  switch (instruction.op) {
    case Op::load:
    case Op::fetch:
    case Op::emit:
    case Op::fork: return false;
    case Op::filter: return instruction.operands[0] == operand;
    case Op::probe: {
      const Join& join = program.joins[instruction.immediate];
      return among({join.keys, join.key_count});
    }
    case Op::aggregate:
      return among({program.group_keys, program.group.key_count}) ||
             among({program.arguments, program.group.accumulator_count});
    case Op::recall: return true;
    default: return among(instruction.operands);
  }
}

uint32_t code_at(const CachedColumn& column, size_t row) {
  const uint8_t* code = column.codes + row * column.width;
  return column.width == 1 ? *code : column.width == 2 ? read_as<uint16_t>(code) : read_as<uint32_t>(code);
}

}  // namespace

void Screen::prepare(const kernels::Evaluation& work, const kernels::CachedSpan& span) {
  const Program& program = *(program_ = work.program);
  span_ = &span;
  facts_ = {};
  entry_values_.clear();
  entry_bits_.clear();
  dense_.clear();
  keys_.clear();
  is_hopeless_ = are_keys_ranked_ = false;
  settled_.reset();

  const auto is_sound = [&](Operand operand) { return fact_of(operand).is_sound; };
  uint32_t at = 0;
  for (; at < std::min(program.instruction_count, kMostInstructions); ++at) {
    const Instruction& instruction = program.instructions[at];
    const auto comparison = static_cast<Op>(instruction.immediate);
    if (instruction.op <= Op::load || instruction.op == Op::fetch) {
      facts_[instruction.result] = derive(instruction);
    } else if (instruction.op == Op::filter) {
      if (!std::ranges::all_of(std::span(instruction.operands, 2), is_sound)) break;
      const Fact fact = fact_of(instruction.operands[0]);
      const Word bound = program.constants[instruction.operands[1] - kFirstConstant];
      if (fact.by_entry != nullptr) add_entry_filter(fact, comparison, bound);
      settled_[at] =
          fact.by_entry != nullptr || (fact.column != nullptr && add_filter(*fact.column, comparison, bound));
    } else if (instruction.op == Op::probe) {
      const Join& join = program.joins[instruction.immediate];
      if (!kernels::needs_match(join) || join.has_residual ||
          !std::ranges::all_of(std::span(join.keys, join.key_count), is_sound))
        break;
      if (const Fact key = fact_of(join.keys[0]); key.column != nullptr && key.by_entry == nullptr)
        add_key(*key.column, work.joins[instruction.immediate]);
      facts_[join.candidate] = facts_[join.progress] = {};
    } else if (instruction.op != Op::match || !is_sound(instruction.operands[0])) {
      break;
    }
  }
  if (settled_.any()) settle_unread(at);
}

Screen::Fact Screen::fact_of(Operand operand) const {
  return operand < kFirstConstant ? facts_[operand] : Fact{!is_poison(program_->constants[operand - kFirstConstant])};
}

Screen::Fact Screen::derive(const Instruction& instruction) {
  if (instruction.op == Op::fetch) return {};
  if (instruction.op == Op::load) {
    const CachedColumn& column = span_->columns[instruction.index];
    const bool is_value = static_cast<Reading>(instruction.immediate) == Reading::kValue;
    const bool is_worth_listing = column.entries > 0 && column.entries * 4U <= span_->end - span_->begin;
    if (!is_value || !column.is_all_fit || !(column.is_packed() || is_worth_listing)) return {column.is_all_fit};
    return {true, &column, column.dictionary};
  }

  const std::span operands = scalar_operands(instruction);
  const Fact unknown{never_fails(instruction.op) &&
                     std::ranges::all_of(operands, [&](Operand operand) { return fact_of(operand).is_sound; })};
  const CachedColumn* column = nullptr;
  const Word zero = 0;
  kernels::Input inputs[] = {{&zero, 0}, {&zero, 0}, {&zero, 0}};
  for (size_t i = 0; i < operands.size(); ++i) {
    const Fact fact = fact_of(operands[i]);
    if (operands[i] >= kFirstConstant) {
      inputs[i].words = &program_->constants[operands[i] - kFirstConstant];
    } else if (fact.by_entry != nullptr && (column == nullptr || column == fact.column)) {
      column = fact.column;
      inputs[i] = {fact.by_entry, ~0U};
    } else {
      return unknown;
    }
  }
  if (column == nullptr || !(never_fails(instruction.op) || instruction.op == Op::like)) return unknown;

  Word* values = entry_values_.emplace_back().data();
  kernels::compute(CpuRowsView{nullptr, column->entries}, instruction.op, instruction.immediate, inputs[0], inputs[1],
                   inputs[2], values, no_cells_, nullptr);
  values[kUnfitEntry] = kNull;
  if (std::any_of(values, values + column->entries, is_poison)) return {};
  return {true, column, values};
}

void Screen::add_entry_filter(const Fact& fact, Op comparison, Word bound) {
  const kernels::WordInterval wanted = kernels::interval_where(comparison, bound);
  is_hopeless_ |= bound == kNull || wanted.empty;
  uint32_t* bits = entry_bits_.emplace_back().data();
  for (uint32_t entry = 0; entry < fact.column->entries; ++entry) {
    if (!is_special(fact.by_entry[entry]) && wanted.has(fact.by_entry[entry])) bits[entry / 32] |= 1U << entry % 32;
  }
  dense_.push_back({fact.column, {0, fact.column->entries - 1U, bits}});
}

// Whether the filter has become a test.
bool Screen::add_filter(const CachedColumn& column, Op comparison, Word bound) {
  if (comparison == Op::not_equal) return false;
  const kernels::WordInterval wanted = kernels::interval_where(comparison, bound);
  const auto least = static_cast<Word>(wanted.first);
  is_hopeless_ |= bound == kNull || wanted.empty;
  add_test(dense_, column, least, Int128{least} + wanted.last_distance, nullptr);
  return true;
}

void Screen::add_key(const CachedColumn& column, const kernels::JoinTableView& table) {
  if (table.presence != nullptr && table.presence_bits <= UINT32_MAX)
    add_test(keys_, column, table.least_key, Int128{table.least_key} + table.presence_bits - 1, &table);
}

// The two highest codes are no values. Ranges of one column are merged.
void Screen::add_test(std::vector<Test>& tests, const CachedColumn& column, Int128 least, Int128 greatest,
                      const kernels::JoinTableView* table) {
  Int128 first = std::max<Int128>(least - column.base, 0);
  Int128 last = std::min(greatest - column.base, (Int128{1} << 8 * column.width) - 3);
  if (table == nullptr && !tests.empty() && tests.back().column == &column) {
    const simd::CodeSet earlier = tests.back().wanted;
    tests.pop_back();
    first = std::max<Int128>(first, earlier.first);
    last = std::min(last, Int128{earlier.first} + earlier.span);
  }
  is_hopeless_ |= first > last;
  if (is_hopeless_) return;
  simd::CodeSet wanted{static_cast<uint32_t>(first), static_cast<uint32_t>(last - first)};
  if (table != nullptr) {
    wanted.bits = table->presence;
    wanted.first_bit = static_cast<uint32_t>(column.base + first - least);
  }
  tests.push_back({&column, wanted});
}

// So is whatever only settled instructions read.
void Screen::settle_unread(uint32_t end) {
  const Program& program = *program_;
  for (uint32_t at = end; at-- > 0;) {
    const Instruction& step = program.instructions[at];
    if (step.op > Op::load) continue;
    bool is_read = false, is_replaced = false, has_forked = false;
    for (uint32_t later = at + 1; later < program.instruction_count && !is_read && !is_replaced; ++later) {
      const Instruction& next = program.instructions[later];
      has_forked |= next.op == Op::fork;
      is_read = !settled_[later] && reads(program, next, step.result);
      is_replaced = !has_forked && !settled_[later] && (next.op <= Op::load || next.op == Op::fetch) &&
                    next.result == step.result;
    }
    settled_[at] = !is_read;
  }
}

void Screen::mark(const Test& test, uint32_t first, uint32_t count) {
  const CachedColumn& column = *test.column;
  const uint32_t whole = count / simd::kStride * simd::kStride;
  simd::keep_codes({column.codes + size_t{first} * column.width, column.width}, test.wanted, whole, marks_);
  for (uint32_t row = whole; row < count; ++row) marks_[row] &= test.wanted.has(code_at(column, first + row)) ? ~0U : 0;
}

// By a sample. The join looks at each key again, so a test that passes most is not worth making. Gathering every row's
// bit is quicker than going through the rows that are left, until those are few.
void Screen::rank_keys(uint32_t first, uint32_t count) {
  constexpr uint32_t kSamples = 64;
  constexpr double kFew = 1.0 / 12;
  const uint32_t samples = std::min(count, kSamples);
  const auto share_of = [&](const Test& test) {
    uint32_t passed = 0;
    for (uint32_t i = 0; i < samples; ++i)
      passed += test.wanted.has(code_at(*test.column, first + i * count / samples));
    return static_cast<double>(passed) / samples;
  };
  are_keys_ranked_ = true;
  if (keys_.empty()) return;
  for (Test& test : keys_) test.share = share_of(test);
  std::erase_if(keys_, [](const Test& test) { return test.share > 0.75; });
  std::ranges::sort(keys_, {}, &Test::share);
  double left = 1;
  for (const Test& test : dense_) left *= share_of(test);
  for (; !keys_.empty() && left >= kFew; keys_.erase(keys_.begin())) {
    left *= keys_.front().share;
    dense_.push_back(keys_.front());
  }
}

void Screen::apply(uint32_t first, uint32_t count, CpuRows& rows) {
  rows.reset(is_hopeless_ ? 0 : count);
  if (is_hopeless_) return;
  if (!are_keys_ranked_) rank_keys(first, count);
  if (dense_.empty()) {
    if (span_->dead != nullptr) rows.drop(span_->dead, first);
    return;
  }

  tally(Vectorised::kScreen);
  std::fill(std::fill_n(marks_, count, ~0U), std::end(marks_), 0);
  if (span_->dead != nullptr)
    each_set_bit(span_->dead, first, first + count, [&](uint32_t row) { marks_[row - first] = 0; });
  for (const Test& test : dense_) mark(test, first, count);
  rows.relist([&](uint16_t* list) { return simd::list_marked(marks_, round_up(count, simd::kStride), list); });

  for (const Test& test : keys_) {
    const simd::CodeSet wanted = test.wanted;
    const auto keep = [&]<class Code>(const Code* codes) {
      rows.keep([&](uint32_t row) { return wanted.has(codes[first + row]); });
    };
    const uint8_t* codes = test.column->codes;
    if (test.column->width == 1) keep(codes);
    if (test.column->width == 2) keep(reinterpret_cast<const uint16_t*>(codes));
    if (test.column->width == 4) keep(reinterpret_cast<const uint32_t*>(codes));
  }
}

}  // namespace millrace::engine
