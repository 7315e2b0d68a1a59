// Runs a program over a table or over kept rows, in a leg that is open.
#pragma once

#include "extension/client/link.h"
#include "extension/stages/asker.h"
#include "extension/stages/leg_program.h"
#include "extension/stats/counters.h"

namespace millrace::stages {

struct Pacing {
  uint32_t slice_rows;
  double matches;  // that the whole leg is expected to go through
};

struct TableRun {
  std::span<const Relation> relations;  // of one layout
  Counters* counters;                   // for each
  Snapshot snapshot;
  uint32_t spare_number;  // for kept rows of its own
  int width;              // of the columns that it reads
  double rows;
};

void put_program(Link& link, const LegProgram& leg);

// Rows that are handed back are read by the backend, and sent again with the values that were out of line.
Verdict run_table(Link& link, const LegProgram& leg, TableRun table, Pacing pacing, Asker& asker);
Verdict run_kept(Link& link, const LegProgram& leg, const Kept& kept, Pacing pacing, Asker& asker, Counters& counters);

// Calls receive(row, base, context) for the rows [first, end) of a program's that gives one for each of its source.
using Receiver = void (*)(const Word* row, const uint8_t* base, void* context);
Verdict fetch_rows(Link& link, const LegProgram& leg, const Kept& kept, std::pair<uint32_t, uint32_t> range,
                   Receiver receive, void* context);

}  // namespace millrace::stages
