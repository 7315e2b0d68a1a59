// What holds for a whole statement, or for all the tables of one query level. Each is worked out once.
#pragma once

#include "extension/planner/inquiry.h"

namespace millrace {

struct Traits;

struct Statement {
  int cursor_options;
  bool has_our_nodes = false;

  bool wants_likely_cost = false;
  int joins_tried = 0;
  Cost likely_cost = 0;  // of its plan
  // While it is planned again, as plain.h says.
  Traits* plain_traits = nullptr;
  bool other_settings[12] = {};

  bool is_plain() const { return plain_traits != nullptr; }
};

// The one that is being planned.
extern Statement statement;

struct Level {
  std::optional<Obstacle> obstacle;  // why none of its tables may be ours
  // Join tables and groups keep a value and not its stored form, which functions such as pg_column_size() show.
  bool inspects_storage;
  // A cursor might move backwards over its scan, which only PostgreSQL's own can do.
  bool may_be_scrolled;
  bool is_correlated;                   // and so likely to run many times
  bool may_stop_early;                  // as far as this level shows
  uint64_t shape;                       // a hash of its expressions, without their constants
  double compile_budget;                // in operators, for joins below the topmost
  std::optional<double> share_of_ties;  // under its ORDER BY and LIMIT, once that has been asked
};

// A node without its operands and its constants.
uint64_t shape_of_node(const Node* node);

Level& level_of(PlannerInfo* root);

}  // namespace millrace
