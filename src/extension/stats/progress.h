// The scans that are under way, in shared memory, for pg_stat_millrace_scans.
#pragma once

#include "extension/stats/counters.h"

namespace millrace {

void request_progress_entries();
void create_progress_entries();

struct ProgressEntry;

// Shows one process's part in a scan, until finish() or until the current memory context, which holds it, is reset.
class Progress {
 public:
  Progress(Relation relation, BlockNumber block_count, const Counters& counters);
  void update(BlockNumber claimed) const;
  void finish();

 private:
  const Counters& counters_;
  Counters before_;
  ProgressEntry* entry_;  // null if the scan is not shown
  MemoryContextCallback on_reset_;
};

}  // namespace millrace
