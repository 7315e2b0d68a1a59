// What MillraceScan and MillraceSource have in common: a table, the claims on its blocks, and quals.
#pragma once

#include "extension/executor/nodes.h"
#include "extension/scan/heap_reader.h"

namespace millrace {

struct Leaf {
  CustomScanState state;
  Counters counters;
  Claims own_claims;
  Claims* shared_claims;  // in a parallel scan
  List* device_quals;
  Bitmapset* attributes;  // that the quals and the target list read

  static Leaf& of(void* node) { return *static_cast<Leaf*>(node); }
  PlanState* node() { return &state.ss.ps; }
  const Plan* plan() const { return state.ss.ps.plan; }
  Relation relation() const { return state.ss.ss_currentRelation; }
  TupleTableSlot* scan_slot() const { return state.ss.ss_ScanTupleSlot; }
  bool has_backend_quals() const { return list_length(device_quals) < list_length(plan()->qual); }

  void begin();
  // Begins an execution, which lasts until the current memory context is reset.
  RoutedTable start();
  HeapReader* make_reader(RoutedTable table);
  // Runs PostgreSQL's quals and projection on the scan slot; null if the row fails.
  TupleTableSlot* evaluate();
  void explain(List* ancestors, ExplainState* explain);

  // For CustomExecMethods.
  static Size estimate_shared(CustomScanState* node, ParallelContext* context);
  static void initialize_shared(CustomScanState* node, ParallelContext* context, void* shared);
  static void attach_shared(CustomScanState* node, shm_toc* contents, void* shared);
};

// The numbers of a table's attributes that expressions read; all of them for a whole-row reference.
Bitmapset* attributes_read(Node* expressions, Index relation, int attribute_count);

template <class State>
Node* make_state(const CustomExecMethods& methods) {
  auto* state = as<CustomScanState>(make<State>());
  NodeSetTag(state, T_CustomScanState);
  state->methods = &methods;
  return as<Node>(state);
}

}  // namespace millrace
