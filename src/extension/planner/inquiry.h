// What the planner's hooks note about their decisions while millrace_explain() plans a query. At any other time,
// these functions do nothing.
#pragma once

#include "extension/pg/pool.h"

namespace millrace {

struct Obstacle {
  const char* reason;
  const char* remedy;
};

enum class Step : uint8_t { kScan, kJoin, kAggregate };

// One call of a hook.
struct Note {
  // How far the planner got with the step. A join has a note for each pair of sides, of which the furthest tells.
  enum Progress : uint8_t { kWrongKind, kNoKey, kTooLarge, kRefused, kOffered };

  Step step;
  const PlannerInfo* root;
  Relids tables;       // with each partition stood for by its topmost parent
  const Alias* alias;  // of a scan: the one thing that the finished plan's range table shares with the planner's
  Progress progress;
  std::optional<Obstacle> obstacle;
  Vec<Obstacle> backend_quals;
  Cost serial_cost;  // these three are 0 if unknown
  Cost partial_cost;
  Cost postgres_cost;
};

struct Inquiry {
  Query* query;
  int cursor_options;
  MemoryContext memory;
  Vec<Note*> notes;
};

// The inquiry whose query is being planned, if any.
extern Inquiry* inquiry;

// The calls that follow add to this note.
void open_note(Step step, PlannerInfo* root, const RelOptInfo* rel);
// The first obstacle stands.
void note_obstacle(Obstacle obstacle);
// A trial program did not compile. Null stands for one that is past a limit.
void note_culprit(Expr* culprit);
// A qual of the scan stays in the backend. `culprit` is null if the device could have run it alone.
void note_backend_qual(Expr* culprit);
void note_costs(const RelOptInfo* rel, Cost serial, Cost partial);

// These two find the reason for a step that was neither offered nor refused by the compiler.
void conclude_join(const RelOptInfo* rel, JoinType type, const JoinPathExtraData* extra);
void conclude_aggregate(const RelOptInfo* rel, const GroupPathExtraData* extra);

// Why the device cannot evaluate an expression whose operands it can.
Obstacle describe_culprit(const PlannerInfo* root, Expr* culprit);

}  // namespace millrace
