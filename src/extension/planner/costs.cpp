// PostgreSQL's unit, one sequential page, is 3 to 5 microseconds on a table in memory. The factors are measured times
// in that unit. Reading a page is put higher: the table may be on a drive, where we are no faster, and the index plans
// that a scan displaces are often quicker than their costs say.

#include "extension/planner/costs.h"

#include "extension/client/board.h"
#include "extension/pg/settings.h"
#include "extension/scan/router.h"

extern "C" {
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/spccache.h"
}

namespace millrace {
namespace {

bool on_gpu() { return board().device == DeviceKind::kCuda; }

// PostgreSQL's own plan may use several cores too, so not all of the engine's count.
double cpu_speedup() { return std::clamp(board().threads, 1U, 4U); }

double cached_share(const RelOptInfo* rel, TableId table, const Bitmapset* attributes) {
  const auto blocks_of = [&](uint32_t attribute) {
    const uint64_t key = cache_hint_key(table, attribute);
    return board().hint(key).key == key ? board().hint(key).blocks.load() : 0;
  };
  uint32_t blocks = settings::use_cache ? blocks_of(kRowsAttribute) : 0;
  for (int number = -1; (number = bms_next_member(attributes, number)) >= 0;)
    blocks = std::min(blocks, blocks_of(number - 1));
  return std::min(1.0, blocks / std::max(1.0, static_cast<double>(rel->pages)));
}

double buffered_share(const RelOptInfo* rel, TableId table) {
  constexpr uint64_t kSamples = 16;
  int found = 0;
  for (uint64_t i = 0; i < kSamples; ++i)
    found += compat::is_in_shared_buffers(table, rel->pages * (2 * i + 1) / (2 * kSamples));
  return found / static_cast<double>(kSamples);
}

}  // namespace

Cost startup_cost() { return 150; }

double parallel_divisor(int workers) {
  return workers == 0 ? 1 : workers + (parallel_leader_participation ? std::max(0.0, 1 - 0.3 * workers) : 0);
}

// The engine and the backends work at the same time. Under millrace.force, workers are to be had for the asking.
Cost Estimate::total(int workers) const {
  return settings::force ? (startup + engine + backend) / parallel_divisor(workers)
                         : startup + std::max(engine, backend / parallel_divisor(workers));
}

Estimate estimate_blocks(const RelOptInfo* rel, Relation relation, const Bitmapset* attributes) {
  double page_cost = 0;
  get_tablespace_page_costs(rel->reltablespace, nullptr, &page_cost);
  const TableId table = compat::table_id(relation);
  const bool gated = !ActiveSnapshotSet() || gate_obstacle(relation, GetActiveSnapshot()) != nullptr;
  const double cached = gated ? 0 : cached_share(rel, table, attributes);
  const double direct =
      gated || cached > 0.99 ? 0 : std::max(0.0, rel->allvisfrac - cached) * (1 - buffered_share(rel, table));
  const double host = 1 - cached - direct;
  const double pages = rel->pages * page_cost;
  const double engine =
      on_gpu() ? 0.15 * direct + 0.05 * host + 0.002 * cached
               : (1.8 * direct + 1.4 * host) / std::max(2.0, cpu_speedup()) + 0.04 * cached / cpu_speedup();
  const double unchecked_rows = rel->tuples * (1 - rel->allvisfrac) * (1 - cached);
  return {0, pages * engine, pages * (0.04 * direct + 0.8 * host) + unchecked_rows * cpu_operator_cost};
}

Estimate estimate_device_work(Cost cost) { return {0, cost * (on_gpu() ? 0.005 : 0.2 / cpu_speedup()), 0}; }

Estimate estimate_transfer(double rows, int columns) {
  return {0, 0, rows * (cpu_tuple_cost + columns * cpu_operator_cost / 2)};
}

}  // namespace millrace
