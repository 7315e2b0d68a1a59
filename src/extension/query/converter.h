// What the files of the conversion share: convert.cpp has the scans and joins, convert_upper.cpp the nodes above them,
// and translate.cpp the expressions, with their subqueries.
#pragma once

#include "extension/query/algebra.h"

namespace millrace::query {

// What the Vars of a node's expressions stand for.
struct Context {
  JoinRel* rel = nullptr;        // where subqueries are attached, if they may be
  JoinRel* other_rel = nullptr;  // or here, if they read it: the inner side of the join whose condition this is
  List* outer = NIL;
  List* inner = NIL;
  List* scanned = NIL;  // for a table, the columns that it has so far, with null for the others
  TableRel* table = nullptr;
  bool is_empty = false;  // the planner has found that there is no row, and left the Vars

  // Aggregates and the like, and their values.
  List* calls = NIL;
  List* results = NIL;
};

class Converter {
 public:
  Converter(WholeQuery& query, const PlannedStmt* statement, EState* executor);

  View convert_top();

 private:
  View convert(const Plan* plan);
  View input(const Plan* plan);
  View dispatch(const Plan* plan);
  // Applies a node's quals and target list.
  View project(const Plan* plan, View view, Context context);
  View refuse(const Plan* plan, const char* what);
  void note_init_plans(const Plan* plan);

  View table(const Scan* scan);
  View values(const Plan* plan, List* lists);
  View result(const Result* plan);
  View common_table(const CteScan* scan);
  View append(const Plan* plan, const List* children);
  View join(const ::Join* plan);
  static bool is_total(const Plan* plan) {
    return IsA(plan, Agg) && castConstNode(Agg, plan)->aggstrategy == AGG_PLAIN &&
           castConstNode(Agg, plan)->groupingSets == NIL;
  }
  static bool gives_one_row(const Plan* plan);
  // Such a plan's outputs for each outer row. It adds the conditions without which there is no row after all.
  List* one_row(const Plan* plan, JoinRel& outer, List*& conditions);
  View join_one_row(const ::Join* plan, View outer);
  View join_fully(const ::Join* plan, const List* quals, View outer, View inner);

  static View sorted(View view, int count, const AttrNumber* columns, const Oid* operators, const Oid* collations,
                     const bool* nulls_first);
  View limit(const Limit* plan);
  View aggregation(const Agg* plan, Total total);
  View grouping_sets(const Agg* plan, View rows, Context& context);
  View distinct(const Plan* plan, int count, const AttrNumber* numbers, const Oid* operators, const Oid* collations);
  View set_operation(const SetOp* plan);
  View window(const WindowAgg* plan);
  // A key that the device cannot compare is refused, or becomes a rank.
  Vec<Key> keys_of(const View& rows, int count, const AttrNumber* columns, const Oid* operators, const Oid* collations,
                   bool may_rank = false);

  template <class Type>
  Type* translate(const Type* tree, Context& context) {
    return as<Type>(translate_tree(as_node(tree), context));
  }

  Node* translate_tree(Node* tree, Context& context);
  void* translate_node(Node* node, Context& context);
  Node* fold(Node* tree);
  Expr* variable(const Var* variable, Context& context);
  Expr* parameter(Param* parameter);
  Expr* subquery(const SubPlan* plan, Context& context);
  Expr* scalar_subquery(const Plan* plan, JoinRel& outer);
  Expr* any_subquery(const SubPlan* plan, JoinRel& outer, Context& context);
  const Plan* plan_of(const SubPlan* plan) const { return items<Plan>(statement_->subplans)[plan->plan_id - 1]; }

  WholeQuery& query_;
  const PlannedStmt* statement_;
  EState* executor_;
  const Plan* top_ = nullptr;
  Expr** parameters_;
  const SubPlan** init_plans_;  // by the parameters that they set
  Shared** common_tables_;      // by the numbers of their plans
  int correlation_ = 0;         // the depth of plans whose estimates are for one outer row
  uint64_t nodes_ = 0;
};

}  // namespace millrace::query
