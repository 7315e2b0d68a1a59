#include "engine/program/device_program.h"

#include "engine/program/validate.h"

namespace millrace::engine {
namespace {

void find_shortcuts(kernels::LoadedProgram& program) {
  uint16_t previous = 0;
  std::vector<uint16_t> before_forks;  // most rows skip the loads in a fork, and go on from where it began
  for (const Instruction& instruction : std::span(program.instructions, program.instruction_count)) {
    if (instruction.op == Op::fork) before_forks.push_back(previous);
    if (instruction.op == Op::rejoin) {
      previous = before_forks.back();
      before_forks.pop_back();
    }
    if (instruction.op != Op::load) continue;
    const uint16_t attribute = program.columns[instruction.index].attribute;
    // A column's first load is the one that most rows reach.
    kernels::Shortcut& shortcut = program.shortcuts[instruction.index];
    if (shortcut.leg_count == 0) shortcut = kernels::find_shortcut(program.attributes, previous, attribute);
    previous = attribute;
  }
}

}  // namespace

DeviceProgram::DeviceProgram(const Program& program, std::span<const uint8_t> data,
                             std::span<const JoinTableShape> joins, Lane& lane, Budget& budget)
    : program_(program) {
  expect(program_.constant_bytes <= std::min<size_t>(kMaxConstantBytes, data.size()), "size of the constants");
  bytes_.assign(data.begin(), data.begin() + program_.constant_bytes);
  validate(program_, bytes_, joins);

  memory_ = budget.allocate(sizeof(kernels::LoadedProgram) + bytes_.size());
  if (!memory_) throw std::bad_alloc();
  uint8_t* device_bytes = memory_.get() + sizeof(kernels::LoadedProgram);
  kernels::LoadedProgram loaded{program_, {}};
  find_shortcuts(loaded);
  for (uint32_t i = 0; i < loaded.constant_count; ++i) {
    if (loaded.constant_shapes[i] != Shape::kWord)
      loaded.constants[i] = rebase(loaded.constants[i], nullptr, device_bytes);
  }
  lane.upload(memory_.get(), &loaded, sizeof loaded);
  if (!bytes_.empty()) lane.upload(device_bytes, bytes_.data(), bytes_.size());
  lane.finish();
}

std::string DeviceProgram::constant_image(Operand operand) const {
  const Word word = constant(operand);
  if (is_special(word) || program_.constant_shapes[operand - kFirstConstant] == Shape::kWord)
    return std::to_string(word);
  return "'" + std::string(reinterpret_cast<const char*>(bytes_.data()) + offset_of(word), size_of(word));
}

std::vector<std::string> DeviceProgram::path_of(const Column& column) const {
  std::vector<std::string> steps;
  if (column.path == 0) return steps;
  const auto* table = reinterpret_cast<const Word*>(bytes_.data() + offset_of(constant(column.path)));
  expect(table[0] > 0, "path");
  for (const Word text : std::span(table + 1, table[0])) {
    expect(!is_special(text) && size_of(text) >= sizeof(PathStep), "path");
    steps.emplace_back(reinterpret_cast<const char*>(table) + offset_of(text), size_of(text));
  }
  return steps;
}

}  // namespace millrace::engine
