#include "engine/device_program.h"

#include "engine/validate.h"

namespace millrace::engine {
namespace {

// A stretch is a run of fixed-length attributes none of which needs more alignment than the first, so that the
// padding inside it is the same in every tuple.
void find_strides(kernels::LoadedProgram& program) {
  for (uint32_t first = 0, end = 0; first < program.attribute_count; first = std::max(end, first + 1)) {
    uint32_t size = 0;
    for (end = first; end < program.attribute_count && size < 16'384; ++end) {
      const Attribute attribute = program.attributes[end];
      if (attribute.length < 0 || attribute.alignment > program.attributes[first].alignment) break;
      size = round_up(size, attribute.alignment);
      program.strides[end].bytes = size;
      size += attribute.length;
    }
    for (uint32_t i = first; i < end; ++i) {
      program.strides[i] = {static_cast<uint16_t>(end - i), static_cast<uint16_t>(size - program.strides[i].bytes)};
    }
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
  find_strides(loaded);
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

}  // namespace millrace::engine
