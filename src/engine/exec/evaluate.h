// Runs a program over one chunk's pages and cached ranges, and delivers what comes out to the program's sink.
#pragma once

#include "engine/cache/cache_range.h"
#include "engine/exec/job.h"
#include "engine/exec/leaders.h"
#include "engine/program/device_program.h"
#include "engine/runtime/mailbox_memory.h"
#include "engine/runtime/workers.h"

namespace millrace::engine {

struct ChunkInput {
  uint32_t first;
  uint32_t count;
  uint32_t block_size;
  uint64_t match_budget;
  bool wants_trial;
  std::vector<kernels::PageRef> pages = {};
  uint64_t page_rows = 0;  // at most
  std::vector<Range> ranges = {};
  std::vector<uint32_t> shifts = {};  // in a bundle, for each range the blocks before its partition
  const BlockSet* cached = nullptr;   // the blocks to take from the ranges
  // In the place of blocks. Its sender gives up the whole stage if any of its rows is handed back for good.
  std::optional<KeptRows::Slice> slice = {};
  bool is_again = false;  // as in ChunkRequest
};

struct ChunkSink {
  Job* job;          // if the program has joins or groups
  KeptRows* kept;    // for Sink::kJoinTable and Sink::kKeptRows
  Leaders* leaders;  // if the program has a contest
  bool ordered;
  Tray& tray;
  TrayHolding& holding;
};

void clear_output(ChunkResult& result);

// For the times of a ChunkResult.
inline uint64_t nanoseconds_since(Clock::time_point start) {
  return std::chrono::nanoseconds(Clock::now() - start).count();
}

// Adds the cached rows to ChunkResult::scanned, and sets the fields that describe the output.
Status evaluate_chunk(Worker& worker, const DeviceProgram& program, const ChunkInput& input, const ChunkSink& sink);

}  // namespace millrace::engine
