// What MillraceScan and MillraceSource have in common: a table, the claims on its blocks, and PostgreSQL's own
// evaluation of its rows.
#pragma once

#include "extension/executor/nodes.h"
#include "extension/scan/heap_reader.h"
#include "extension/scan/router.h"

namespace millrace {

struct Leaf {
  CustomScanState state;
  Counters counters;
  Claims own_claims;
  Claims* shared_claims;  // in a parallel scan
  List* device_quals;
  Bitmapset* attributes;  // that the quals and the target list read
  int projected;          // the last that the target list reads
  int* picked;            // if the target list is plain columns, the index of each
  TupleTableSlot* virtual_row;
  HeapReader* heap;
  bool is_in_totals;

  static Leaf& of(void* node) { return *static_cast<Leaf*>(node); }
  PlanState* node() { return &state.ss.ps; }
  const CustomScan* plan() const { return castNode(CustomScan, state.ss.ps.plan); }
  const LeafPlan& planned() const { return leaf_plan(plan()->custom_private); }
  Relation relation() const { return state.ss.ss_currentRelation; }
  Claims& claims() { return shared_claims != nullptr ? *shared_claims : own_claims; }
  bool has_backend_quals() const { return list_length(device_quals) < list_length(plan()->custom_exprs); }

  void begin();
  // These two enclose an execution.
  void start(bool in_backend);
  void stop();
  void end();

  // How many blocks of this table repay a call of the engine by that node, or 0 if it is worth calling at once.
  BlockNumber head_start(const NodePlan& owner);
  // False if the scan has been futile since it was planned. The next execution then gets a new plan.
  bool is_promising() const;
  RoutedTable for_engine(bool may_stop);
  void remember(std::optional<Outlook> outlook) const;

  // Lets the readers of all participants share blocks that this one has claimed. False if it must read them itself.
  bool release(const FinishedChunk& chunk) {
    return shared_claims != nullptr && shared_claims->release({chunk.first, chunk.count});
  }

  HeapReader& reader();
  // Has the reader begin at most so many blocks that nobody has, and returns how many.
  uint32_t claim_for_reader(uint32_t most = UINT32_MAX);
  // The reader's next row that passes, evaluated; null at the end of its blocks.
  TupleTableSlot* next_of_blocks();
  // Runs PostgreSQL's quals and projection on a row of the table. Null if there is none, or it fails.
  TupleTableSlot* evaluate(TupleTableSlot* row);

  Counters counters_so_far() const;
  void explain(List* ancestors, ExplainState* explain);

  // For CustomExecMethods.
  static Size estimate_shared(CustomScanState* node, ParallelContext* context);
  static void initialize_shared(CustomScanState* node, ParallelContext* context, void* shared);
  static void attach_shared(CustomScanState* node, shm_toc* contents, void* shared);
};

// The numbers of a table's attributes that expressions read; all of them for a whole-row reference.
Bitmapset* attributes_read(Node* expressions, Index relation, int attribute_count);
// Vars for those of the attributes that are not dropped.
List* columns_of(Relation relation, Index index, const Bitmapset* attributes);

}  // namespace millrace
