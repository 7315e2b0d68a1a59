// One run of a program over some of a chunk's rows: what it reads, and where it writes.
#pragma once

#include "kernels/answers.h"
#include "kernels/cached_column.h"
#include "kernels/group_table.h"
#include "kernels/join_table.h"
#include "kernels/lookout.h"

namespace millrace::kernels {

struct ScreenPlan;

// Consecutive rows of one range of the cache, or of columns that an earlier stage has made.
struct CachedSpan {
  const CachedColumn* columns;  // in the program's order
  const uint32_t* first_rows;   // for each block of the range, and one more
  const uint16_t* lines;        // null for an earlier stage's rows, whose positions are their numbers
  uint32_t block_count;
  int32_t first_block;  // of the range, counted from the chunk's first
  uint32_t begin;
  uint32_t end;
  uint32_t rows_before;            // in earlier spans, each rounded up to kSpanAlignment
  const uint32_t* dead = nullptr;  // if not null, a bit for each row of the range that a patch has replaced
  const ScreenPlan* screen = nullptr;
};

inline constexpr uint32_t kSpanAlignment = 128;

struct EvaluationCounters {
  uint64_t rows;  // these two may pass the room for them
  uint64_t bytes;
  uint64_t reached_late_values;
  uint64_t matches;     // the duplicates that rows went through, roughly
  uint64_t contenders;  // the rows that reached Contest::bound
  uint64_t arena_bytes;
  GroupCounters wanted;
  uint32_t unlisted;  // keys without an answer that found no room among the wanted
  uint32_t marked;
  uint32_t deferred;
  Lookout lookout;
};

// What Op::contend works with.
struct Contest {
  uint64_t bound;  // rows of less merit are dropped
  uint64_t* best;  // if not null, buckets that start as zeroes, and get the greatest merit among their rows
  uint32_t bucket_bits;
  bool is_scouting;  // every row is dropped
};

struct Evaluation {
  const LoadedProgram* program;
  uint32_t register_count;  // with the cells and the loader's own: see registers_for
  uint32_t block_size;
  bool is_plain;  // it has no fork, no lengthy operator, no question and no contest

  const PageRef* pages;
  uint32_t page_count;
  const CachedSpan* spans;
  uint32_t span_count;
  uint32_t span_rows;  // counted as CachedSpan::rows_before is
  bool is_screened;    // some span has a screen

  JoinTableView joins[kMaxJoins];
  // A source row may have several matches, so a first pass finds out whether all of them can be finished.
  bool rehearse;
  // Only that first pass, and it leaves the groups alone.
  bool is_trial;
  // Past so many matches, rows that have further ones are handed back.
  uint64_t match_budget;

  Arena arena;
  const AnswersView* answers;  // for each question
  GroupTableView wanted;

  GroupTableView groups;
  Contest contest;
  uint8_t* output;
  uint32_t output_size;
  bool omits_positions;  // of the output rows, which take a search to find

  // Sets of positions.
  uint32_t* marks;       // handed back
  uint32_t* deferred;    // found no room among the groups
  const uint32_t* only;  // if not null, the rows to evaluate

  EvaluationCounters* counters;
  Signal* signal;
};

inline bool is_plain(const Program& program) {
  return std::none_of(program.instructions, program.instructions + program.instruction_count,
                      [](Instruction each) { return each.op >= Op::fork || is_lengthy(each.op); });
}

// After a program's registers and cells come one for the rehearsal's verdict and two for the heap loader.
inline uint32_t registers_for(const Program& program, bool rehearse, bool from_pages) {
  return program.register_count + 2 * program.cell_count + (rehearse ? 1 : 0) + (from_pages ? 2 : 0);
}

}  // namespace millrace::kernels
