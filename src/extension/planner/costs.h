// What our nodes cost, in the planner's units.
#pragma once

#include "extension/pg/compat.h"
#include "extension/scan/burden.h"

namespace millrace {

// PostgreSQL's visit to a page that is in shared_buffers, as a share of reading it from the page cache.
inline constexpr double kBufferedPage = 0.15;

struct Estimate {
  Cost startup = 0;
  Cost engine = 0;   // the engine has its own threads, so workers do not shorten this
  Cost backend = 0;  // they share this
  // The backend may be left with work that it does not expect, and PostgreSQL's own plan has workers.
  bool wants_workers = false;

  Estimate operator+(const Estimate& other) const {
    return {startup + other.startup, engine + other.engine, backend + other.backend,
            wants_workers || other.wants_workers};
  }
  Cost total(int workers) const;
  Cost in_backend(int workers) const;
};

// Connecting, sending a program, and the first chunk's round trips.
Cost startup_cost();
// The same on a connection that is open: for a join table, or a further partition.
Cost further_startup_cost();
// The scanning that a backend does before it pays that start-up for rows that nobody may want.
Cost head_start_for(Cost startup);
// The share of rows that each participant of a parallel plan gets is one over this.
double parallel_divisor(int workers);
Cost sequential_page_cost(const RelOptInfo* rel);

// Where a table's blocks are, as shares of them.
struct Whereabouts {
  double cached;
  double buffered;
  double direct;
  bool may_hand_back;  // unless the cache has the columns, and the device can hold their values
};

Whereabouts locate_blocks(const RelOptInfo* rel, Relation relation, const Bitmapset* attributes);
// Getting them to the device.
Estimate estimate_blocks(const RelOptInfo* rel, const Whereabouts& blocks);
// Work on the device that PostgreSQL would put at this cost.
Estimate estimate_device_work(Cost cost);

// The bytes of a row that goes from the engine to the backend, or the other way.
double bytes_of_row(int columns, int width);
double bytes_of_row(const PathTarget* target);
Estimate estimate_transfer(double rows, double row_bytes);
// For a scan whose rows stay in the engine.
ScanRates rates_of(const RelOptInfo* rel, const Whereabouts& blocks);
// The same for one that delivers rows, on each of which the backend then spends `per_row`.
ScanRates with_delivery(ScanRates rates, Cost per_row);

}  // namespace millrace
