#include "extension/executor/demand.h"

extern "C" {
#include "executor/execdesc.h"
}

namespace millrace {
namespace {

// Only compared. A query that runs others is forgotten here, and its scans then expect to be stopped.
const EState* read_to_the_end = nullptr;

}  // namespace

void install_executor_hook() {
  compat::watch_executor_runs(
      [](const QueryDesc* query, uint64 count) { read_to_the_end = count == 0 ? query->estate : nullptr; });
}

bool may_stop_early(Demand demand, const EState* query) {
  return demand == Demand::kMayStop || (demand == Demand::kAsTheClientAsks && query != read_to_the_end);
}

}  // namespace millrace
