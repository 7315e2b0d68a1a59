// The millrace.* settings.
#pragma once

#include "extension/pg/compat.h"
#include "protocol/board.h"

namespace millrace::settings {

extern bool enabled;
extern bool force;
extern bool whole_queries;
extern bool use_cache;
extern bool background_fill;
extern bool use_journal;
extern int journal_size;  // kB
extern bool forward_cursors;
extern int transport;
extern int chunk_size;  // blocks
extern int work_mem;    // kB
extern int max_tracked_tables;
extern int test_head_start;  // blocks
extern bool test_always_whole;

// Whether a running scan leaves to PostgreSQL what the engine would be slower at.
inline bool adapts() { return !force || test_head_start > 0; }

// Where a scan of a test build stops, until it can share the advisory lock kPauseLock.
enum class Pause { kNowhere, kSampled, kProbed, kRead, kClosed, kMidPage };
inline constexpr int64 kPauseLock = 7'000'001;

// Which of the journal's workers a test has ordered to stand still.
enum class Halt { kNobody, kFollower, kKeeper, kBoth };
bool halts(Halt worker, bool with_snapshot);

void define();
EngineSettings for_engine();
TestOrders test_orders();
// Stops if a test has ordered a pause at this point of the chunk [first, first + count).
void pause_point(Pause point, BlockNumber first, uint32_t count);

}  // namespace millrace::settings
