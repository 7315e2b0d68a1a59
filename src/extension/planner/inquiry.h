// What the planner's hooks note about their decisions while millrace_explain() plans a query. At any other time,
// these functions do nothing.
#pragma once

#include "extension/compiler/refusal.h"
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
  Cost serial_cost;  // these are 0 if unknown
  Cost partial_cost;
  Cost postgres_cost;
  Cost postgres_likely_cost;
};

struct WholeNote {
  std::optional<Obstacle> obstacle;
  Cost cost;
  Cost other_cost;
};

struct Inquiry {
  Query* query;
  int cursor_options;
  MemoryContext memory;
  Vec<Note*> notes;
  std::optional<WholeNote> whole = {};  // if the query was thought of as a whole
};

// The inquiry whose query is being planned, if any.
extern Inquiry* inquiry;

// The calls that follow add to this note.
void open_note(Step step, PlannerInfo* root, const RelOptInfo* rel);
// The first obstacle stands.
void note_obstacle(Obstacle obstacle, Note::Progress progress = Note::kRefused);
void note_refusal(Refusal refusal);
// A qual of the scan stays in the backend.
void note_backend_qual(Refusal refusal);
void note_costs(Cost serial, Cost partial, Cost postgres, Cost postgres_likely);

void note_whole(std::optional<Obstacle> obstacle, Cost cost = 0, Cost other_cost = 0);

// `root` is null for a whole query, whose Vars are no table's.
Obstacle describe(const PlannerInfo* root, Refusal refusal);

}  // namespace millrace
