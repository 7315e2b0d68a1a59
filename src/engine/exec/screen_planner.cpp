#include "engine/exec/screen_planner.h"

#include <array>

#include "kernels/step_join.h"

namespace millrace::engine {
namespace {

using kernels::ScreenPlan;
using kernels::ScreenTest;
using Storage = ScreenPlanner::Storage;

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

Storage storage_of(const kernels::CachedColumn& column, uint32_t rows) {
  if (!column.is_all_fit) return Storage::kUnsound;
  if (column.is_packed()) return Storage::kPacked;
  return column.entries > 0 && column.entries * 4U <= rows ? Storage::kListed : Storage::kSound;
}

// A key whose bits outgrow the nearest cache is looked up last, when few rows are left.
std::pair<ScreenTest::Kind, bool> turn_of(const ScreenTest& test) {
  constexpr uint64_t kNearBits = 8 * (32 << 10);
  return {test.kind,
          test.kind == ScreenTest::Kind::kKey && static_cast<uint64_t>(test.greatest) - test.least >= kNearBits};
}

// Goes through a program for as long as no row can be handed back.
class Analysis {
 public:
  Analysis(const Program& program, const kernels::Evaluation& work, std::span<const Storage> columns)
      : program_(program), work_(work), columns_(columns) {}

  ScreenPlan run() {
    const uint32_t end = std::min(program_.instruction_count, ScreenPlan::kMostInstructions);
    uint32_t at = 0;
    while (at < end && plan_.count < ScreenPlan::kMostTests && study(at)) ++at;
    if (plan_.settled != 0) settle_unread(at);
    std::ranges::stable_sort(std::span(plan_.tests, plan_.count), {}, turn_of);
    return plan_;
  }

 private:
  // What is known of a register: it is a packed column, or depends on one listed column alone, or merely holds no
  // poison.
  struct Fact {
    Storage storage = Storage::kUnsound;
    uint16_t column = 0;
    uint64_t steps = 0;
  };

  static uint64_t bit(uint32_t at) { return uint64_t{1} << at; }
  bool is_settled(uint32_t at) const { return at < ScreenPlan::kMostInstructions && (plan_.settled & bit(at)) != 0; }

  Fact fact_of(Operand operand) const {
    if (operand < kFirstConstant) return facts_[operand];
    return {is_poison(program_.constants[operand - kFirstConstant]) ? Storage::kUnsound : Storage::kSound};
  }

  bool are_sound(std::span<const Operand> operands) const {
    return std::ranges::none_of(operands, [&](Operand each) { return fact_of(each).storage == Storage::kUnsound; });
  }

  // False if the instruction could hand a row back.
  bool study(uint32_t at) {
    const Instruction& instruction = program_.instructions[at];
    if (instruction.op <= Op::load || instruction.op == Op::fetch) {
      facts_[instruction.result] = derive(instruction, at);
      return true;
    }
    if (instruction.op == Op::filter) return add_filter(instruction, at);
    if (instruction.op == Op::probe) return add_key(instruction.immediate);
    return instruction.op == Op::match && are_sound({instruction.operands, 1});
  }

  Fact derive(const Instruction& instruction, uint32_t at) const {
    if (instruction.op == Op::fetch) return {};
    if (instruction.op == Op::load) {
      const Storage storage = columns_[instruction.index];
      if (static_cast<Reading>(instruction.immediate) != Reading::kValue) return {std::min(storage, Storage::kSound)};
      return {storage, instruction.index, bit(at)};
    }
    const std::span operands = scalar_operands(instruction);
    if (!are_sound(operands)) return {};
    const Fact unlisted{never_fails(instruction.op) ? Storage::kSound : Storage::kUnsound};
    std::optional<Fact> listed;
    for (const Operand operand : operands) {
      if (operand >= kFirstConstant) continue;
      const Fact fact = facts_[operand];
      if (fact.storage != Storage::kListed || (listed && listed->column != fact.column)) return unlisted;
      listed = {Storage::kListed, fact.column, fact.steps | bit(at) | (listed ? listed->steps : 0)};
    }
    if (listed && never_fails(instruction.op)) return *listed;
    // Only a test finds out whether a pattern fails, so its result must go straight to one.
    const Instruction* next = at + 1 < program_.instruction_count ? &instruction + 1 : nullptr;
    const bool is_tested = next != nullptr && next->op == Op::filter && next->operands[0] == instruction.result;
    const bool is_negated = next != nullptr && next->op == Op::logical_not && at + 2 < program_.instruction_count &&
                            next->operands[0] == instruction.result && next[1].op == Op::filter &&
                            next[1].operands[0] == next->result;
    return listed && instruction.op == Op::like && (is_tested || is_negated) ? *listed : unlisted;
  }

  bool add_filter(const Instruction& filter, uint32_t at) {
    if (!are_sound({filter.operands, 2})) return false;
    const Fact fact = fact_of(filter.operands[0]);
    const auto comparison = static_cast<Op>(filter.immediate);
    if (fact.storage == Storage::kListed) {
      plan_.tests[plan_.count++] = {
          ScreenTest::Kind::kEntries, static_cast<uint8_t>(at), fact.column, 0, 0, fact.steps};
    } else if (fact.storage == Storage::kPacked && comparison != Op::not_equal) {
      add_range(fact.column, comparison, program_.constants[filter.operands[1] - kFirstConstant]);
    } else {
      return true;
    }
    plan_.settled |= bit(at);
    return true;
  }

  // The ranges of one column are merged.
  void add_range(uint16_t column, Op comparison, Word bound) {
    const std::span tests(plan_.tests, plan_.count);
    ScreenTest* test = std::to_address(std::ranges::find_if(
        tests, [&](const ScreenTest& each) { return each.kind == ScreenTest::Kind::kRange && each.column == column; }));
    if (test == plan_.tests + plan_.count)
      plan_.tests[plan_.count++] = {ScreenTest::Kind::kRange, 0, column, INT64_MIN, INT64_MAX, 0};
    const kernels::WordInterval wanted = kernels::interval_where(comparison, bound);
    const bool is_empty = bound == kNull || wanted.empty;
    test->least = std::max(test->least, is_empty ? INT64_MAX : static_cast<Word>(wanted.first));
    test->greatest =
        std::min(test->greatest, is_empty ? INT64_MIN : static_cast<Word>(wanted.first + wanted.last_distance));
  }

  bool add_key(uint8_t number) {
    const Join& join = program_.joins[number];
    if (!kernels::needs_match(join) || join.has_residual || !are_sound({join.keys, join.key_count})) return false;
    const Fact key = fact_of(join.keys[0]);
    const kernels::JoinTableView& table = work_.joins[number];
    if (key.storage == Storage::kPacked && table.presence != nullptr && table.presence_bits <= UINT32_MAX) {
      const auto greatest = static_cast<Word>(table.least_key + table.presence_bits - 1);
      plan_.tests[plan_.count++] = {ScreenTest::Kind::kKey, number, key.column, table.least_key, greatest, 0};
    }
    facts_[join.candidate] = facts_[join.progress] = {};
    return true;
  }

  // So is whatever only settled instructions read.
  void settle_unread(uint32_t end) {
    for (uint32_t at = end; at-- > 0;) {
      const Instruction& step = program_.instructions[at];
      if (step.op > Op::load) continue;
      bool is_read = false, is_replaced = false, has_forked = false;
      for (uint32_t later = at + 1; later < program_.instruction_count && !is_read && !is_replaced; ++later) {
        const Instruction& next = program_.instructions[later];
        has_forked |= next.op == Op::fork;
        is_read = !is_settled(later) && reads(program_, next, step.result);
        is_replaced = !has_forked && !is_settled(later) && (next.op <= Op::load || next.op == Op::fetch) &&
                      next.result == step.result;
      }
      if (!is_read) plan_.settled |= bit(at);
    }
  }

  const Program& program_;
  const kernels::Evaluation& work_;
  std::span<const Storage> columns_;
  std::array<Fact, kFirstConstant> facts_;
  ScreenPlan plan_{};
};

}  // namespace

std::optional<uint32_t> ScreenPlanner::plan_for(const Range& range) {
  bool is_new = plans_.empty();
  columns_.resize(range.entries.size());
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Storage storage = storage_of(range.entries[i]->view, range.rows->first_rows.back());
    is_new |= std::exchange(columns_[i], storage) != storage;
  }
  if (is_new) plans_.push_back(Analysis(program_, work_, columns_).run());
  return plans_.back().count > 0 ? std::optional<uint32_t>(plans_.size() - 1) : std::nullopt;
}

}  // namespace millrace::engine
