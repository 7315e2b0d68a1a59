// Checks and decodes an arbitrary page. The page and each tuple get an allocation of their exact size, so that ASan
// sees a read one byte beside either.

#include "engine/program/device_program.h"
#include "inputs.h"

namespace millrace::test {
namespace {

std::vector<Form> forms_of(Attribute attribute) {
  if (attribute.length < 0) return {Form::kPayload, Form::kDecimal, Form::kWide, Form::kVerbatim};
  if (attribute.length == 4) return {Form::kInteger, Form::kFloat4};
  if (attribute.length <= attribute.alignment) return {Form::kInteger};
  return {attribute.alignment == 8 ? Form::kCell : Form::kVerbatim};
}

void decode(const kernels::LoadedProgram& program, Bytes stored) {
  const std::vector<uint8_t> copy(stored.data, stored.data + stored.size);
  const Word tuple = bytes_word(copy.data(), copy.size());
  static std::vector<uint8_t> room(kMaxBytes);
  kernels::Cursor cursor = 0;
  for (uint16_t attribute = 0; attribute < program.attribute_count; ++attribute) {
    for (const Form form : forms_of(program.attributes[attribute])) {
      const Column column{0, attribute, kFirstConstant, form, 2};
      kernels::Cursor start = 0;
      Cell cell{};

      const kernels::Shortcut next = kernels::find_shortcut(program.attributes, cursor >> 16, attribute);
      const Word found = kernels::locate(program, attribute, next, tuple, cursor);
      insist(found == kernels::locate(program, attribute, {}, tuple, start),
             "a value does not depend on the way to it");
      uint64_t used = 0;
      const Word value = kernels::value_of(program, column, found, &cell, {room.data(), room.size(), &used});
      if (is_special(value) || shape_of(form) == Shape::kWord || form == Form::kWide || used > 0) continue;
      insist(
          offset_of(value) >= offset_of(tuple) && offset_of(value) + size_of(value) <= offset_of(tuple) + copy.size(),
          "a value lies within its tuple");
    }
  }
}

void run(const PageInput& input) {
  static const std::unique_ptr<engine::Device> device = engine::make_cpu_device(1);
  static const std::unique_ptr<engine::Lane> lane = device->make_lane(0);
  std::atomic<uint64_t> used = 0;
  engine::Budget budget(*device, UINT32_MAX, used);

  Heap heap = input.heap();
  Plan plan(heap);
  plan.constant(kNull);
  plan.emit({});
  const engine::DeviceProgram program(plan.program(), {}, {}, *lane, budget);

  uint16_t verdict = 0;
  for (const bool checksums : {true, false}) {
    lane->launch(kernels::CheckPages{heap.page(0), 1, heap.block_size, 0, checksums, kernels::kAllVisible, &verdict});
  }
  // A page of the host route is decoded whatever the verdict would be.
  const kernels::Page page{heap.page(0), heap.block_size};
  uint32_t rows = 0;
  for (uint32_t line = 0; line < page.lines(); ++line) {
    if (!page.line(line).is_normal()) continue;
    const Word tuple = page.tuple(page.line(line));
    insist(tuple != kUnfit || verdict == kernels::kRejected, "an accepted page has no bad line pointer");
    if (tuple != kUnfit) decode(*program.on_device(), bytes_of(tuple));
    ++rows;
  }
  insist(verdict == rows || verdict == kernels::kRejected, "a verdict is the number of rows");
}

}  // namespace
}  // namespace millrace::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace millrace::test;
  run(*read_input<PageInput>(data, size));
  return 0;
}
