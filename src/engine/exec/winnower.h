// On the CPU device, *winnowing* runs the filters and probes with which a program starts over pages that have only just
// been read, while the core's cache still has them. The rows that may pass are copied out, and the pages are not kept.
// It has no other effect: the run evaluates those rows from the start, if their blocks are accepted.
#pragma once

#include "engine/exec/job.h"
#include "engine/program/device_program.h"

namespace millrace::engine {

// What is left of a chunk's first blocks.
struct Grain {
  uint32_t blocks = 0;
  std::vector<kernels::LooseRow> rows = {};  // their places are their positions
  std::vector<std::shared_ptr<uint8_t[]>> heaps = {};
};

class Winnower {
 public:
  // The join tables of `job` are sealed.
  Winnower(const DeviceProgram& program, Job* job, uint32_t block_size);

  // Asked once for each chunk.
  bool is_worth_trying();

  // `pages` have passed their check, are in order, and hold so many rows. False, with `grain` as it was, if too many of
  // those pass.
  bool winnow(Lane& lane, std::span<const kernels::PageRef> pages, uint32_t rows, Grain& grain);

 private:
  std::unique_ptr<kernels::LoadedProgram> program_;  // null if nothing can be dropped
  kernels::Evaluation work_{};
  std::atomic<int32_t> chunks_to_skip_ = 0;
};

}  // namespace millrace::engine
