// What our nodes cost, in the planner's units.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

struct Estimate {
  Cost startup = 0;
  Cost engine = 0;   // the engine has its own threads, so workers do not shorten this
  Cost backend = 0;  // they share this

  Estimate operator+(const Estimate& other) const {
    return {startup + other.startup, engine + other.engine, backend + other.backend};
  }
  Cost total(int workers) const;
};

// Connecting, sending a program, and the first chunk's round trips.
Cost startup_cost();
// The share of rows that each participant of a parallel plan gets is one over this.
double parallel_divisor(int workers);

// Getting a table's blocks to the device, by the routes that they are likely to take.
Estimate estimate_blocks(const RelOptInfo* rel, Relation relation, const Bitmapset* attributes);
// Work on the device that PostgreSQL would put at this cost.
Estimate estimate_device_work(Cost cost);
// Rows that go from the engine to the backend, or the other way.
Estimate estimate_transfer(double rows, int columns);

}  // namespace millrace
