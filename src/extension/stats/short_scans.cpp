#include "extension/stats/short_scans.h"

extern "C" {
#include "access/xact.h"
}

namespace millrace {
namespace {

constexpr uint32_t kEvidence = 8;
constexpr uint32_t kPlansBetweenTries = 32;

struct Run {
  uint64_t kind;
  TimestampTz statement;
  uint32_t scans;
  uint32_t plans;
};

Run& run_of(uint64_t kind) {
  static Run runs[64];
  Run& run = runs[kind % std::size(runs)];
  const TimestampTz statement = GetCurrentStatementStartTimestamp();
  if (run.kind != kind || run.statement != statement) run = {kind, statement, 0, 0};
  return run;
}

}  // namespace

void note_scan(uint64_t kind, bool called_engine) {
  Run& run = run_of(kind);
  run.scans = called_engine ? 0 : run.scans + 1;
}

bool is_likely_short(uint64_t kind) {
  Run& run = run_of(kind);
  return run.scans >= kEvidence && ++run.plans % kPlansBetweenTries != 0;
}

}  // namespace millrace
