// The *sieve*: a stage over the groups of a job, once they are complete. Its program reads their finished values as
// columns, and hands back each group that HAVING and a LIMIT may let through. Only those are then drained.
#pragma once

#include "protocol/program.h"

namespace millrace {

inline constexpr uint32_t kMaxGroupValues = 16;

// How a column of the sieve comes from the partial groups that make up one of SQL's. It is poison wherever PostgreSQL's
// Finalize Aggregate might come to another value.
struct GroupValue {
  enum class Kind : uint8_t {
    kKey,
    kCount,  // of the rows whose argument is not NULL
    kSum,
    kWideSum,
    kFloat4Sum,
    kFloat8Sum,
    kExtreme,
    kWidenedSum,  // a kSum as a wide numeric
  };

  Kind kind;
  uint8_t key = 0;  // for a kWideSum, the one that holds its scale; for a kWidenedSum, the scale
  Accumulator extreme = {};
  // These count the words after the keys.
  uint16_t word = 0;
  uint16_t high_limb = 0;
  uint16_t nulls = 0;  // 0 if every row counts

  bool operator==(const GroupValue&) const = default;
};

// Partial groups belong together if these keys are equal. The others only split them.
struct GroupEquality {
  uint32_t count;
  uint8_t keys[kMaxGroupKeys];
  Order orders[kMaxGroupKeys];
};

struct SieveRequest {
  GroupEquality equality;
  GroupValue values[kMaxGroupValues];  // for each of the program's columns
};

}  // namespace millrace
