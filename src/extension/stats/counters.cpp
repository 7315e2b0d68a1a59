#include "extension/stats/counters.h"

#include "extension/pg/pool.h"

extern "C" {
#include "access/parallel.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/hsearch.h"
#include "utils/rel.h"
}

namespace millrace {
namespace {

constexpr char kName[] = "pg_millrace worker counters";
constexpr int kMaxEntries = 4096;

struct Key {
  int leader;
  int node;
  Oid relation;
};

struct Entry {
  Key key;
  Counters counters;
};

HTAB* entries = nullptr;
LWLock* lock = nullptr;

Key key_of(PlanState* node) {
  Relation relation = as<ScanState>(node)->ss_currentRelation;
  return {IsParallelWorker() ? MyProc->lockGroupLeader->pid : MyProcPid, node->plan->plan_node_id,
          relation == nullptr ? InvalidOid : RelationGetRelid(relation)};
}

// Calls use(entry) under the lock, if there is such an entry.
template <class Use>
void with_entry(const Key& key, HASHACTION action, Use use) {
  LWLockAcquire(lock, LW_EXCLUSIVE);
  if (auto* entry = static_cast<Entry*>(hash_search(entries, &key, action, nullptr))) use(*entry);
  LWLockRelease(lock);
}

bool may_run_in_workers(PlanState* node) {
  return node->state->es_instrument != 0 && node->plan->parallel_safe &&
         node->state->es_plannedstmt->parallelModeNeeded;
}

void explain_times(const Counters& counters, ExplainState* state) {
  const std::pair<const char*, uint64_t> times[] = {{"Routing Time", counters.routing_ns},
                                                    {"Reading Time", counters.reading_ns},
                                                    {"Copying Time", counters.copying_ns},
                                                    {"Kernel Time", counters.kernel_ns},
                                                    {"Waiting Time", counters.waiting_ns}};
  for (const auto& [label, nanoseconds] : times)
    ExplainPropertyFloat(label, "ms", static_cast<double>(nanoseconds) / 1e6, 3, state);
}

}  // namespace

void request_worker_counters() {
  RequestAddinShmemSpace(hash_estimate_size(kMaxEntries, sizeof(Entry)));
  RequestNamedLWLockTranche(kName, 1);
}

void create_worker_counters() {
  HASHCTL shape{};
  shape.keysize = sizeof(Key);
  shape.entrysize = sizeof(Entry);
  entries = ShmemInitHash(kName, kMaxEntries, kMaxEntries, &shape, HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
  lock = &GetNamedLWLockTranche(kName)->lock;
}

void expect_worker_counters(PlanState* node) {
  if (IsParallelWorker() || !may_run_in_workers(node)) return;
  struct Removal {
    MemoryContextCallback callback;
    Key key;
  };
  auto* removal = make<Removal>();
  removal->key = key_of(node);
  removal->callback.arg = &removal->key;
  removal->callback.func = [](void* key) { with_entry(*static_cast<Key*>(key), HASH_REMOVE, [](Entry&) {}); };
  MemoryContextRegisterResetCallback(node->state->es_query_cxt, &removal->callback);
  with_entry(removal->key, HASH_ENTER_NULL, [](Entry& entry) { entry.counters = {}; });
}

void report_to_leader(PlanState* node, const Counters& counters) {
  if (!IsParallelWorker() || node->state->es_instrument == 0) return;
  with_entry(key_of(node), HASH_FIND, [&](Entry& entry) { entry.counters += counters; });
}

void explain_counters(PlanState* node, Counters own, ExplainState* state) {
  if (!state->analyze) return;
  if (may_run_in_workers(node)) with_entry(key_of(node), HASH_FIND, [&](Entry& entry) { own += entry.counters; });
  const char* device = "none";
  for (size_t i = 0; i < std::size(own.device_scans); ++i) device = own.device_scans[i] > 0 ? kDeviceNames[i] : device;
  List* transports = NIL;
  for (int i = 0; i < kTransportKinds; ++i) {
    if (own.transport_blocks[i] > 0) transports = lappend(transports, const_cast<char*>(kTransportNames[i]));
  }
  ExplainPropertyText("Device", device, state);
  if (transports == NIL && state->format == EXPLAIN_FORMAT_TEXT) transports = lappend(NIL, const_cast<char*>("none"));
  ExplainPropertyList("Transport", transports, state);
  ExplainPropertyUInteger("Direct Blocks", nullptr, own.direct_blocks, state);
  ExplainPropertyUInteger("Host Blocks", nullptr, own.host_blocks, state);
  ExplainPropertyUInteger("Bounced Blocks", nullptr, own.bounced_blocks, state);
  ExplainPropertyUInteger("Cached Blocks", nullptr, own.cached_blocks, state);
  ExplainPropertyUInteger("Backend Blocks", nullptr, own.backend_blocks, state);
  if (own.peer_blocks > 0) ExplainPropertyUInteger("Peer-to-Peer Blocks", nullptr, own.peer_blocks, state);
  ExplainPropertyUInteger("Rechecked Rows", nullptr, own.rechecked_rows, state);
  if (own.skipped_blocks > 0) ExplainPropertyUInteger("Skipped Blocks", nullptr, own.skipped_blocks, state);
  if (own.fresh_rows > 0) ExplainPropertyUInteger("Fresh Rows", nullptr, own.fresh_rows, state);
  if (const uint64_t* commonest = std::ranges::max_element(own.journal_fallbacks); *commonest > 0)
    ExplainPropertyText("Journal Fallback", journal::kFallbackTexts[commonest - own.journal_fallbacks], state);
  if (own.asked_values > 0) ExplainPropertyUInteger("Asked Values", nullptr, own.asked_values, state);
  if (own.contests > 0) ExplainPropertyBool("Pruned by Limit", true, state);
  if (own.sieves > 0) ExplainPropertyUInteger("Pruned Groups", nullptr, own.pruned_groups, state);
  if (!state->verbose) return;
  ExplainPropertyUInteger("Bounced by Kernel", nullptr, own.kernel_bounces, state);
  if (own.winnowed_blocks > 0) ExplainPropertyUInteger("Winnowed Blocks", nullptr, own.winnowed_blocks, state);
  if (own.decoded_blocks > 0) ExplainPropertyUInteger("Decoded Blocks", nullptr, own.decoded_blocks, state);
  if (state->timing) explain_times(own, state);
}

}  // namespace millrace
