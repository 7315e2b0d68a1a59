// What a plan node's scans did, for EXPLAIN and the statistics views.
#pragma once

#include "extension/journal/fallback.h"
#include "extension/pg/compat.h"

extern "C" {
#include "commands/explain.h"
}

namespace millrace {

struct Counters {
  uint64_t direct_blocks;
  uint64_t host_blocks;
  uint64_t bounced_blocks;
  uint64_t cached_blocks;
  uint64_t backend_blocks;  // the host blocks that PostgreSQL scanned by itself
  uint64_t peer_blocks;     // the blocks that a drive wrote straight to the device
  uint64_t kernel_bounces;  // the bounced blocks that did not arrive or that the kernel's own check rejected
  uint64_t winnowed_blocks;
  uint64_t decoded_blocks;  // for the cache, as they were read
  uint64_t skipped_blocks;  // that a BRIN index ruled out
  uint64_t rechecked_rows;
  uint64_t asked_values;
  uint64_t fresh_rows;  // read from blocks that had changed since they were cached or patched
  uint64_t journal_fallbacks[journal::kFallbacks];
  uint64_t transport_blocks[kTransportKinds];  // the direct and the bounced blocks
  uint64_t device_scans[3];                    // by DeviceKind
  uint64_t fallback_scans;
  uint64_t contests;  // scans that left out rows for a LIMIT
  uint64_t sieves;
  uint64_t pruned_groups;
  uint64_t routing_ns;
  uint64_t reading_ns;
  uint64_t copying_ns;
  uint64_t kernel_ns;
  uint64_t waiting_ns;

  uint64_t blocks() const { return direct_blocks + host_blocks + bounced_blocks + cached_blocks; }
  uint64_t engine_scans() const { return device_scans[0] + device_scans[1] + device_scans[2]; }

  Counters since(Counters earlier) const {
    auto* gains = reinterpret_cast<uint64_t*>(&earlier);
    for (size_t i = 0; i < sizeof *this / sizeof *gains; ++i)
      gains[i] = reinterpret_cast<const uint64_t*>(this)[i] - gains[i];
    return earlier;
  }

  void operator+=(const Counters& other) {
    auto* mine = reinterpret_cast<uint64_t*>(this);
    for (size_t i = 0; i < sizeof *this / sizeof *mine; ++i) mine[i] += reinterpret_cast<const uint64_t*>(&other)[i];
  }
};

// Only parallel-aware nodes get dynamic shared memory, so under EXPLAIN ANALYZE every node of ours that may run in a
// worker has an entry in a small shared table instead, for as long as the leader's executor lives.
void request_worker_counters();
void create_worker_counters();
void expect_worker_counters(PlanState* node);
void report_to_leader(PlanState* node, const Counters& counters);

void explain_counters(PlanState* node, Counters own, ExplainState* state);

}  // namespace millrace
