// PostgreSQL's unit, one sequential page, is 2 to 5 microseconds on a table in the page cache. The constants are times
// in that unit. They are estimates, which the benchmark's scenarios page-cache, cached and never-slower check, on two
// EPYC cores and on an H100.

#include "extension/planner/costs.h"

#include "extension/client/board.h"
#include "extension/pg/buffers.h"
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

struct DeviceCosts {
  Cost startup;
  // A page by each route, in sequential pages and for one thread.
  double direct_page;
  double host_page;
  double cached_page;
  double work;  // as a share of what PostgreSQL puts it at
};

constexpr DeviceCosts kOnGpu{500, 0.15, 0.03, 0.002, 0.005};
// A page that is read may fill the cache too, which for many columns takes nearly twice as long.
constexpr DeviceCosts kOnCpu{300, 1.0, 0.7, 0.04, 0.2};

// In the backend, in sequential pages: probing shared_buffers for a page, and copying one from there.
constexpr double kProbedPage = 0.04;
constexpr double kCopiedPage = 0.5;
// In cpu_tuple_costs: turning a row into datums, each of its bytes, and fetching a row by its TID.
constexpr double kDeliveredRow = 0.8;
constexpr double kDeliveredByte = 0.04;
constexpr double kFetchedRow = 2;
// A call and its first chunk then add less than a seventh to what PostgreSQL takes, wherever the scan is stopped.
constexpr double kStartupsInHeadStart = 16;
// Enough that add_path() does not take a serial path for as good as one with workers.
constexpr double kRiskWithoutWorkers = 1.05;

bool on_gpu() { return board().device == DeviceKind::kCuda; }
const DeviceCosts& device_costs() { return on_gpu() ? kOnGpu : kOnCpu; }

// Other queries want cores too, so not all of the engine's count.
double engine_speedup() { return on_gpu() ? 1 : std::clamp(board().threads, 1U, 4U); }

// A GPU's figure is for eight threads reading from the page cache. A few more fill its link.
double reading_speedup() { return on_gpu() ? std::clamp(board().threads / 8.0, 1.0, 1.7) : 1; }

// The shares of the table's blocks that the cache has every column of, and that have a value which would go back.
std::pair<double, double> cached_shares(const RelOptInfo* rel, TableId table, const Bitmapset* attributes) {
  const CachedBlocks blocks = cached_blocks(table, attributes);
  const double pages = std::max(1.0, static_cast<double>(rel->pages));
  return {settings::use_cache ? std::min(1.0, blocks.all / pages) : 0, blocks.unfit / pages};
}

// Partitions may be thousands, and their errors cancel.
double buffered_share(const RelOptInfo* rel, TableId table) {
  const uint64_t samples = IS_OTHER_REL(rel) ? 2 : 16;
  int found = 0;
  for (uint64_t i = 0; i < samples; ++i)
    found += compat::BufferFinder(table).has(rel->pages * (2 * i + 1) / (2 * samples));
  return found / static_cast<double>(samples);
}

}  // namespace

Cost startup_cost() { return device_costs().startup; }
Cost further_startup_cost() { return startup_cost() / 3; }
Cost head_start_for(Cost startup) { return startup * kStartupsInHeadStart; }

double parallel_divisor(int workers) {
  return workers == 0 ? 1 : workers + (parallel_leader_participation ? std::max(0.0, 1 - 0.3 * workers) : 0);
}

Cost sequential_page_cost(const RelOptInfo* rel) {
  double cost = 0;
  get_tablespace_page_costs(rel->reltablespace, nullptr, &cost);
  return cost;
}

// A GPU works while the backends do, and CPU threads share their cores. Under millrace.force, workers are to be had for
// the asking.
Cost Estimate::total(int workers) const {
  const Cost shared = backend / parallel_divisor(workers);
  if (settings::force) return (startup + engine) / parallel_divisor(workers) + shared;
  const Cost cost = startup + std::max({engine, shared, on_gpu() ? 0 : engine + backend / std::max(board().cores, 1U)});
  return wants_workers && workers == 0 ? (cost + parallel_setup_cost) * kRiskWithoutWorkers : cost;
}

Cost Estimate::in_backend(int workers) const { return startup + backend / parallel_divisor(workers); }

Whereabouts locate_blocks(const RelOptInfo* rel, Relation relation, const Bitmapset* attributes) {
  const TableId table = compat::table_id(relation);
  const bool is_open = ActiveSnapshotSet() && gate_obstacle(relation, GetActiveSnapshot()) == nullptr;
  const auto [cached, unfit] = is_open ? cached_shares(rel, table, attributes) : std::pair(0.0, 0.0);
  // Probing shared_buffers for every partition takes too long, so PostgreSQL gets the benefit of the doubt.
  if (IS_OTHER_REL(rel) && cached == 1 && unfit == 0) return {1, 1, 0, false};
  const double buffered = RelationUsesLocalBuffers(relation) ? 1 : buffered_share(rel, table);
  if (!is_open) return {0, buffered, 0, true};
  return {cached, buffered, std::max(0.0, rel->allvisfrac - cached) * (1 - buffered),
          cached < 0.5 || unfit > cached / 2};
}

Estimate estimate_blocks(const RelOptInfo* rel, const Whereabouts& blocks) {
  const DeviceCosts& device = device_costs();
  const double host = 1 - blocks.cached - blocks.direct;
  // The host route reads what is neither buffered nor all-visible.
  const double read = std::min(host, (1 - blocks.buffered) * (1 - rel->allvisfrac));
  const double pages = rel->pages * sequential_page_cost(rel);
  const double engine = device.direct_page * blocks.direct / reading_speedup() + device.host_page * host +
                        device.cached_page * blocks.cached;
  const double unchecked_rows = rel->tuples * (1 - rel->allvisfrac) * (1 - blocks.cached);
  return {0, pages * engine / engine_speedup(),
          pages * (kProbedPage * blocks.direct + kCopiedPage * host + read) + unchecked_rows * cpu_operator_cost};
}

Estimate estimate_device_work(Cost cost) { return {0, cost * device_costs().work / engine_speedup(), 0}; }

// Each column is a word, and what does not fit one comes besides.
double bytes_of_row(int columns, int width) {
  return sizeof(Word) * (columns + 1.0) + std::max(0, width - 4 * columns);
}
double bytes_of_row(const PathTarget* target) { return bytes_of_row(list_length(target->exprs), target->width); }

Estimate estimate_transfer(double rows, double row_bytes) {
  return {0, 0, rows * cpu_tuple_cost * (kDeliveredRow + row_bytes * kDeliveredByte)};
}

ScanRates rates_of(const RelOptInfo* rel, const Whereabouts& blocks) {
  const double pages = std::max(1.0, static_cast<double>(rel->pages));
  const Cost page = sequential_page_cost(rel) * (1 - blocks.buffered * (1 - kBufferedPage));
  const Cost rows = rel->tuples / pages * (cpu_tuple_cost + rel->baserestrictcost.per_tuple);
  return {std::max(page + rows, 1e-9), page, kFetchedRow * cpu_tuple_cost, 0, 0, rel->rows / pages};
}

ScanRates with_delivery(ScanRates rates, Cost per_row) {
  rates.delivered_row = kDeliveredRow * cpu_tuple_cost + per_row;
  rates.delivered_byte = kDeliveredByte * cpu_tuple_cost;
  return rates;
}

}  // namespace millrace
