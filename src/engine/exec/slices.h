// A leg whose source is kept rows. The backend has it run a slice at a time, as it has a table run a chunk at a time.
#pragma once

#include "engine/exec/engine.h"
#include "engine/exec/leaders.h"

namespace millrace::engine {

class Slices {
 public:
  Slices(Engine& engine, const Control& control, std::shared_ptr<Job> job, std::shared_ptr<const KeptRows> rows,
         Lane& lane);

  // Rows for the backend come in the order of their sources.
  Status run(Worker& worker, Tray& tray, TrayHolding& holding);

 private:
  Engine& engine_;
  const std::shared_ptr<Job> job_;
  const std::shared_ptr<const KeptRows> rows_;
  const DeviceProgram program_;
  KeptRows* kept_ = nullptr;
  std::optional<Leaders> leaders_;
};

}  // namespace millrace::engine
