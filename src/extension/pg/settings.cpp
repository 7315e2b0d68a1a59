#include "extension/pg/settings.h"

extern "C" {
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/guc.h"
#include "utils/plancache.h"
}

namespace millrace::settings {

bool enabled = true;
bool force = false;
bool whole_queries = true;
bool use_cache = true;
bool background_fill = true;
bool use_journal = true;
int journal_size = 32 << 10;
bool forward_cursors = false;
int transport = 0;
int chunk_size = (8 << 20) / BLCKSZ;
int work_mem = 1 << 20;
int max_tracked_tables = 5000;
int test_head_start = 0;
bool test_always_whole = false;

namespace {

constexpr int kLeastMemory = 64;  // kB

int device = 0;
int gpu = 0;
int threads = 0;
int cache_size = -1;
int host_cache_size = 0;
int max_query_memory = -1;

int test_pause = 0;
int test_halt = 0;
int test_halt_with_snapshot = 0;
int test_omit = 0;
int test_fault = 0;
int test_block = 0;
int test_pause_offset = BLCKSZ / 2;

// The names of an enumeration's values, in their order.
template <size_t kCount>
constexpr std::array<config_enum_entry, kCount + 1> choices(const char* const (&names)[kCount]) {
  std::array<config_enum_entry, kCount + 1> entries{};
  for (size_t i = 0; i < kCount; ++i) entries[i] = {names[i], static_cast<int>(i), false};
  return entries;
}

// Switching the extension off must reach prepared statements too.
template <const bool* kSetting>
void replan_on_change(bool value, void* /*extra*/) {
  if (value != *kSetting) ResetPlanCache();
}

// Whoever writes "cache_size = 8" does not mean kilobytes.
bool check_memory_limit(int* kilobytes, void** /*extra*/, GucSource /*source*/) {
  if (*kilobytes <= 0 || *kilobytes >= kLeastMemory) return true;
  GUC_check_errdetail("A limit other than -1 and 0 must be at least %dkB.", kLeastMemory);
  GUC_check_errhint("A number without a unit is in kilobytes. Write a unit, as in \"%dGB\".", *kilobytes);
  return false;
}

void define_for_tests() {
  static constexpr auto kPauses = choices({"nowhere", "sampled", "probed", "read", "closed", "mid_page"});
  static constexpr auto kOmissions =
      choices({"none",         "flag_check",  "bit_check",   "lsn_check",     "probe",   "gate",      "cache_lsn_check",
               "commit_flush", "own_flush",   "tail",        "older_writers", "cover",   "floor",     "tracking",
               "filled_at",    "wal_bracket", "later_pages", "quiet_fills",   "own_xid", "new_files", "other_records",
               "patch_wait",   "gaps"});
  static constexpr auto kFaults =
      choices({"none", "device_error", "device_memory", "read_error", "short_read", "hang"});
  constexpr int kFlags = GUC_NOT_IN_SAMPLE | GUC_NO_SHOW_ALL;
  DefineCustomEnumVariable("millrace.test_pause",
                           "Stops a scan at this step of the chunk that has millrace.test_block.", nullptr, &test_pause,
                           0, kPauses.data(), PGC_SUSET, kFlags, nullptr, nullptr, nullptr);
  static constexpr auto kHalts = choices({"nobody", "follower", "keeper", "both"});
  DefineCustomEnumVariable("millrace.test_halt", "Makes the journal's workers stand still.", nullptr, &test_halt, 0,
                           kHalts.data(), PGC_SIGHUP, kFlags, nullptr, nullptr, nullptr);
  DefineCustomEnumVariable("millrace.test_halt_with_snapshot", "Makes them stand still once they have a snapshot.",
                           nullptr, &test_halt_with_snapshot, 0, kHalts.data(), PGC_SIGHUP, kFlags, nullptr, nullptr,
                           nullptr);
  DefineCustomEnumVariable("millrace.test_omit", "Leaves a safeguard out.", nullptr, &test_omit, 0, kOmissions.data(),
                           PGC_SUSET, kFlags, nullptr, nullptr, nullptr);
  DefineCustomEnumVariable("millrace.test_fault", "Makes the engine fail at millrace.test_block.", nullptr, &test_fault,
                           0, kFaults.data(), PGC_SUSET, kFlags, nullptr, nullptr, nullptr);
  DefineCustomIntVariable("millrace.test_block", "Sets the block at which a pause or a fault strikes.", nullptr,
                          &test_block, 0, 0, INT_MAX, PGC_SUSET, kFlags, nullptr, nullptr, nullptr);
  DefineCustomIntVariable("millrace.test_head_start",
                          "Makes every scan adapt, and those that give rows begin in the backend.", nullptr,
                          &test_head_start, 0, 0, INT_MAX, PGC_SUSET, kFlags, nullptr, nullptr, nullptr);
  DefineCustomBoolVariable("millrace.test_always_whole", "Runs as stages even what one node would do as well.", nullptr,
                           &test_always_whole, false, PGC_USERSET, kFlags, nullptr, nullptr, nullptr);
  DefineCustomIntVariable("millrace.test_pause_offset",
                          "Sets how much of the block is read before a pause in mid-page.", nullptr, &test_pause_offset,
                          BLCKSZ / 2, 1, BLCKSZ - 1, PGC_SUSET, kFlags, nullptr, nullptr, nullptr);
}

void define_for_connections() {
  static constexpr auto kTransports = choices(kTransportNames);
  DefineCustomBoolVariable("millrace.enabled", "Lets the planner use pg_millrace in databases that have the extension.",
                           nullptr, &enabled, true, PGC_USERSET, GUC_EXPLAIN, nullptr, replan_on_change<&enabled>,
                           nullptr);
  DefineCustomBoolVariable("millrace.force", "Uses pg_millrace wherever it is correct, whatever the cost.",
                           "This is meant for tests and diagnosis.", &force, false, PGC_USERSET, GUC_EXPLAIN, nullptr,
                           replan_on_change<&force>, nullptr);
  DefineCustomBoolVariable("millrace.whole_queries", "Lets the engine run whole queries, as lists of stages.",
                           "Without it, the engine does scans, with their joins and partial aggregates.",
                           &whole_queries, true, PGC_USERSET, GUC_EXPLAIN, nullptr, replan_on_change<&whole_queries>,
                           nullptr);
  DefineCustomBoolVariable("millrace.use_cache", "Lets this connection's scans read and fill the column cache.",
                           nullptr, &use_cache, true, PGC_USERSET, GUC_EXPLAIN, nullptr, nullptr, nullptr);
  DefineCustomBoolVariable("millrace.use_journal",
                           "Lets scans follow the WAL, so that the cache stays warm beside writers.",
                           "Off in the configuration file, it stops the journal too.", &use_journal, true, PGC_SUSET,
                           GUC_EXPLAIN, nullptr, nullptr, nullptr);
  DefineCustomBoolVariable("millrace.background_fill",
                           "Lets a background worker cache the tables that this connection's queries would gain from.",
                           nullptr, &background_fill, true, PGC_USERSET, 0, nullptr, nullptr, nullptr);
  DefineCustomBoolVariable("millrace.forward_cursors", "Assumes that cursors declared without SCROLL only go forwards.",
                           "Their plain scans may then run in the engine. This suits the connections of postgres_fdw.",
                           &forward_cursors, false, PGC_USERSET, GUC_EXPLAIN, nullptr, nullptr, nullptr);
  DefineCustomEnumVariable("millrace.transport", "Selects how blocks on the direct route are read.",
                           "A named transport that cannot serve is an error.", &transport, 0, kTransports.data(),
                           PGC_USERSET, GUC_EXPLAIN, nullptr, nullptr, nullptr);
  DefineCustomIntVariable("millrace.chunk_size", "Sets the largest run of blocks that is read and evaluated as one.",
                          "The device's own buffer size limits it too.", &chunk_size, chunk_size, 1, (1 << 30) / BLCKSZ,
                          PGC_USERSET, GUC_UNIT_BLOCKS | GUC_EXPLAIN, nullptr, nullptr, nullptr);
  DefineCustomIntVariable(
      "millrace.work_mem",
      "Sets the engine's memory for one plan node's join tables, for its groups, and for sifting those.",
      "Larger join tables are left to PostgreSQL, and more groups are flushed as partial results.", &work_mem, work_mem,
      kLeastMemory, MAX_KILOBYTES, PGC_USERSET, GUC_UNIT_KB | GUC_EXPLAIN, nullptr, nullptr, nullptr);
}

// A change to any of these restarts the engine.
void define_for_engine() {
  static constexpr auto kDevices = choices(kDeviceNames);
  DefineCustomEnumVariable("millrace.device", "Selects the device on which the engine runs.",
                           "\"auto\" takes a GPU if there is a usable one, and CPU threads otherwise.", &device, 0,
                           kDevices.data(), PGC_SIGHUP, 0, nullptr, nullptr, nullptr);
  DefineCustomIntVariable("millrace.gpu", "Selects the GPU by its CUDA device number.", nullptr, &gpu, 0, 0, 1023,
                          PGC_SIGHUP, 0, nullptr, nullptr, nullptr);
  DefineCustomIntVariable("millrace.threads", "Sets how many cores the engine keeps busy.",
                          "0 means as many as the server's limits on CPU and memory allow.", &threads, 0, 0, 256,
                          PGC_SIGHUP, 0, nullptr, nullptr, nullptr);
  DefineCustomIntVariable(
      "millrace.cache_size", "Sets the size of the column cache.",
      "0 turns it off. -1 means half of the GPU's free memory, or on the CPU device the size of shared_buffers, "
      "up to a quarter of the host's memory.",
      &cache_size, -1, -1, MAX_KILOBYTES, PGC_SIGHUP, GUC_UNIT_KB, check_memory_limit, nullptr, nullptr);
  DefineCustomIntVariable("millrace.host_cache_size",
                          "Sets the host's memory for what the GPU's column cache has no room for.",
                          "0 turns this second tier off. The memory is pinned as it is used.", &host_cache_size, 0, 0,
                          MAX_KILOBYTES, PGC_SIGHUP, GUC_UNIT_KB, check_memory_limit, nullptr, nullptr);
  DefineCustomIntVariable(
      "millrace.max_query_memory", "Sets the engine's memory for the join tables and groups of all queries.",
      "-1 means a quarter of the host's memory, and at most half of what the GPU has free.", &max_query_memory, -1, -1,
      MAX_KILOBYTES, PGC_SIGHUP, GUC_UNIT_KB, check_memory_limit, nullptr, nullptr);
}

}  // namespace

void define() {
  define_for_connections();
  define_for_engine();
  DefineCustomIntVariable("millrace.max_tracked_tables",
                          "Sets how many tables pg_stat_millrace_tables keeps totals of.",
                          "The table that was scanned longest ago makes room for a new one.", &max_tracked_tables,
                          max_tracked_tables, 1, 1'000'000, PGC_POSTMASTER, 0, nullptr, nullptr, nullptr);
  DefineCustomIntVariable("millrace.journal_size", "Sets the shared memory for the recent changes of cached tables.",
                          "0 turns the journal off.", &journal_size, journal_size, 0, 1 << 22, PGC_POSTMASTER,
                          GUC_UNIT_KB, check_memory_limit, nullptr, nullptr);
  if (kTesting) define_for_tests();
  MarkGUCPrefixReserved("millrace");
}

EngineSettings for_engine() {
  return {.device = static_cast<DeviceKind>(device),
          .gpu = static_cast<uint32_t>(gpu),
          .threads = static_cast<uint32_t>(threads),
          .block_size = BLCKSZ,
          .cache_bytes = int64_t{cache_size} * 1024,
          .job_memory_bytes = int64_t{max_query_memory} * 1024,
          .shared_buffers_bytes = static_cast<uint64_t>(NBuffers) * BLCKSZ,
          .host_cache_bytes = static_cast<uint64_t>(host_cache_size) * 1024};
}

TestOrders test_orders() {
  return {static_cast<Omission>(test_omit), static_cast<Fault>(test_fault), static_cast<uint32_t>(test_block),
          static_cast<Pause>(test_pause) == Pause::kMidPage ? static_cast<uint32_t>(test_pause_offset) : 0};
}

bool halts(Halt worker, bool with_snapshot) {
  const auto order = static_cast<Halt>(with_snapshot ? test_halt_with_snapshot : test_halt);
  return kTesting && (order == worker || order == Halt::kBoth);
}

void pause_point(Pause point, BlockNumber first, uint32_t count) {
  if (!kTesting || point != static_cast<Pause>(test_pause) || test_block - first >= count) return;
  LOCKTAG tag;
  SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, kPauseLock, 1);
  LockAcquire(&tag, ShareLock, false, false);
  LockRelease(&tag, ShareLock, false);
}

}  // namespace millrace::settings
