#include "extension/planner/inquiry.h"

namespace millrace {

Inquiry* inquiry = nullptr;

namespace {

// Notes outlive the genetic optimiser's short-lived memory.
template <class Change>
void amend(Change change) {
  if (inquiry != nullptr) within(inquiry->memory, [&] { change(*inquiry->notes.end()[-1]); });
}

}  // namespace

void open_note(Step step, PlannerInfo* root, const RelOptInfo* rel) {
  if (inquiry == nullptr) return;
  within(inquiry->memory, [&] {
    Note* note = make<Note>();
    note->step = step;
    note->root = root;
    note->alias = step == Step::kScan ? root->simple_rte_array[rel->relid]->eref : nullptr;
    const Bitmapset* members = rel->top_parent_relids != nullptr ? rel->top_parent_relids : rel->relids;
    for (int index = -1; (index = bms_next_member(members, index)) >= 0;) {
      const RangeTblEntry* entry = root->simple_rte_array[index];
      if (entry->rtekind == RTE_RELATION || entry->inh) note->tables = bms_add_member(note->tables, index);
    }
    inquiry->notes.add(note);
  });
}

void note_obstacle(Obstacle obstacle, Note::Progress progress) {
  amend([&](Note& note) {
    if (note.obstacle) return;
    note.progress = progress;
    note.obstacle = obstacle;
  });
}

void note_refusal(Refusal refusal) {
  amend([&](Note& note) { note_obstacle(describe(note.root, refusal)); });
}

void note_backend_qual(Refusal refusal) {
  amend([&](Note& note) { note.backend_quals.add(describe(note.root, refusal)); });
}

void note_whole(std::optional<Obstacle> obstacle, Cost cost, Cost other_cost) {
  if (inquiry != nullptr) inquiry->whole = {obstacle, cost, other_cost};
}

void note_costs(Cost serial, Cost partial, Cost postgres, Cost postgres_likely) {
  amend([&](Note& note) {
    if (note.step == Step::kScan && note.obstacle) return;
    note.progress = Note::kOffered;
    note.obstacle.reset();
    note.serial_cost = serial;
    note.partial_cost = partial;
    note.postgres_cost = postgres;
    note.postgres_likely_cost = postgres_likely;
  });
}

}  // namespace millrace
