// Compiles one leg of a stage.
#pragma once

#include "extension/compiler/aggregates.h"
#include "extension/stages/stream.h"

namespace millrace::stages {

// What a stage's sink holds. All of its legs must agree on it.
struct SinkLayout {
  Vec<Repr> columns;
  PartialGroups groups;

  bool operator==(const SinkLayout&) const = default;
};

// A question that every row which reaches it has to have answered.
struct Asking {
  Formula formula;
  int steps_before;
};

struct LegProgram {
  std::optional<Refusal> refusal;  // if it is set, nothing else is
  Program* program;
  std::span<const uint8_t> constant_bytes;
  SinkLayout layout;
  bool has_decimals;  // so that a wide program might do better
  Vec<Asking> asked;
};

struct LegOptions {
  Relation relation;  // for a table, itself or a partition
  Sink sink;
  bool is_wide;          // no numeric is kept to 64 bits
  bool is_only_planned;  // late values and scalars are not known
  Questions* questions = nullptr;
};

inline bool can_part_by(const Key& key) {
  return key.order == Order::kWord || key.order == Order::kBytes || key.order == Order::kPadded;
}

// The result is in the current memory context.
LegProgram compile_leg(const WholeQuery& query, const Leg& leg, const Outlet& outlet, LegOptions options);

}  // namespace millrace::stages
