// Epochs: recent snapshots in shared memory, numbered so that each covers those before it. Every record of a
// transaction that an epoch sees as committed is in the WAL's files.
#pragma once

#include "extension/pg/pool.h"

extern "C" {
#include "datatype/timestamp.h"
}

namespace millrace::journal {

// Which transactions a snapshot sees as finished, by xids of 64 bits. Subtransactions go with their parents.
struct Moment {
  uint64_t xmin;
  uint64_t xmax;
  std::span<const uint64_t> running;  // in order, and below xmax

  // The current transaction counts as running.
  static Moment of(Snapshot snapshot);
  // Whether all that have finished for the other have for this one.
  bool covers(const Moment& other) const;
};

struct Epoch {
  uint32_t number;
  Moment moment;
};

// Sees to it that the WAL's files have every record whose effect the snapshot sees. It covers that epoch.
void write_for(const Moment& moment, const std::optional<Epoch>& epoch, bool with_own_changes);
// Whether this transaction may have changed the table.
bool may_have_written(Relation table);

// The caller holds the journal's lock.
class Epochs {
 public:
  uint32_t newest() const { return newest_; }
  // A copy, in the current memory context.
  std::optional<Epoch> newest_covered_by(const Moment& moment) const;
  std::optional<uint32_t> oldest_that_covers(const Moment& moment) const;
  uint32_t newest_made_before(TimestampTz time) const;
  // False unless it covers the newest, and fits.
  bool add(const Moment& moment);

 private:
  static constexpr uint32_t kKept = 512;
  static constexpr uint32_t kXids = 1 << 16;

  struct Stored {
    uint64_t xmin;
    uint64_t xmax;
    uint64_t start;  // in xids_, counted without wrapping
    uint32_t count;
    TimestampTz made_at;
  };

  bool has(uint32_t number) const;
  Moment moment_of(uint32_t number) const;

  uint32_t newest_ = 0;
  uint64_t xids_end_ = 0;
  Stored stored_[kKept] = {};
  uint64_t xids_[kXids] = {};
};

}  // namespace millrace::journal
