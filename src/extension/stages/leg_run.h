// Runs a program over a table or over kept rows, in a leg that is open.
#pragma once

#include "extension/client/link.h"
#include "extension/stages/leg_program.h"
#include "extension/stats/counters.h"

namespace millrace::stages {

enum class Verdict : uint8_t {
  kDone,
  // After these two the stage may be tried again.
  kPoisoned,
  kTooSlow,     // for slices of that size
  kHandedBack,  // too many rows to be worth sending again
  kTooLarge,
  kBusy,  // the engine has no room now
};

struct Pacing {
  uint32_t slice_rows;
  double matches;  // that the whole leg is expected to go through
};

struct TableRun {
  Relation relation;
  Snapshot snapshot;
  Counters& counters;
  uint32_t spare_number;  // for kept rows of its own
  int width;              // of the columns that it reads
};

// Rows that are handed back are read by the backend, and sent again with their values decompressed.
Verdict run_table(Link& link, const LegProgram& leg, TableRun table, Pacing pacing);
Verdict run_kept(Link& link, const LegProgram& leg, const Kept& kept, Pacing pacing, Counters& counters);

// Calls receive(row, base, context) for the rows [first, end) of a program's that gives one for each of its source.
using Receiver = void (*)(const Word* row, const uint8_t* base, void* context);
Verdict fetch_rows(Link& link, const LegProgram& leg, const Kept& kept, std::pair<uint32_t, uint32_t> range,
                   Receiver receive, void* context);

Verdict verdict_of(Status status);

}  // namespace millrace::stages
