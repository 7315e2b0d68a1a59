// A checked program, in host memory for the engine and in device memory for the kernels.
#pragma once

#include <vector>

#include "engine/runtime/memory.h"
#include "kernels/tuple.h"

namespace millrace::engine {

class DeviceProgram {
 public:
  // Throws BadRequest, or std::bad_alloc if the device is full.
  DeviceProgram(const Program& program, std::span<const uint8_t> data, std::span<const JoinTableShape> joins,
                Lane& lane, Budget& budget);

  const Program& host() const { return program_; }
  const kernels::LoadedProgram* on_device() const { return reinterpret_cast<kernels::LoadedProgram*>(memory_.get()); }
  Word constant(Operand operand) const { return program_.constants[operand - kFirstConstant]; }
  // A constant's value as bytes, to be compared with another program's.
  std::string constant_image(Operand operand) const;
  // Each of its steps as bytes; none if it has no path.
  std::vector<std::string> path_of(const Column& column) const;

 private:
  Program program_;
  std::vector<uint8_t> bytes_;
  Memory memory_;
};

}  // namespace millrace::engine
