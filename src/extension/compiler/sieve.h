// Compiles the program of a sieve (protocol/sieve.h) from what stands above a Partial Aggregate.
#pragma once

#include "extension/compiler/aggregates.h"

namespace millrace {

// Its expressions read the Partial Aggregate's outputs as INDEX_VARs.
struct SieveRecipe {
  // Lists of the outputs by which SQL groups, counted from 1, and of the OIDs that compare them.
  List* keys;
  List* operators;
  List* collations;
  List* having;
  std::optional<TopRows> top;
};

struct CompiledSieve {
  const Program* program;
  std::span<const uint8_t> constant_bytes;
  SieveRequest request;
};

// As much of the recipe as the device can do, in the current memory context. Nothing if that would drop no group.
std::optional<CompiledSieve> compile(const SieveRecipe& recipe, const PartialGroups& groups, LateValues& late_values);

}  // namespace millrace
