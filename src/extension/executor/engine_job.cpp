#include "extension/executor/engine_job.h"

#include "extension/executor/sift.h"
#include "extension/pg/settings.h"

extern "C" {
#include "miscadmin.h"
}

namespace millrace {

EngineJob::EngineJob(PlanState& node, const Fallback& fallback, std::span<Source* const> sources, bool may_stop)
    : node_(node),
      fallback_(fallback),
      sources_(sources),
      all_sources_(sources),
      may_stop_(may_stop),
      memory_(CurrentMemoryContext),
      source_memory_(AllocSetContextCreate(memory_, "MillraceSource", ALLOCSET_DEFAULT_SIZES)),
      late_values_(&node) {}

void EngineJob::start(Meeting* meeting) {
  meeting_ = meeting;
  if (const std::optional<Pruning> pruning = Pruning::of(node_); pruning && fallback_.aggregates()) {
    sieve_ = pruning->sieve(node_);
  } else if (pruning) {
    top_ = pruning->top_rows(node_);
  }
  const bool is_promising = std::ranges::any_of(sources_, [](Source* source) { return source->leaf.is_promising(); });
  if (is_promising && settings::enabled && fallback_.is_understood() && settle_layout()) link_ = Link::open();
  if (join(meeting)) {
    state_ = State::kScanning;
  } else {
    if (has_work_left()) note_leftovers();
    end();
  }
}

void EngineJob::end() {
  end_scan();
  state_ = State::kEnded;
  if (link_ != nullptr) std::exchange(link_, nullptr)->close();
}

Recipe EngineJob::recipe_for(const Source& source) const {
  Recipe recipe = fallback_.recipe_for(source);
  recipe.top = top_;
  return recipe;
}

// The first source settles the layout. One that then differs from it, or does not compile, is left to the fallback.
bool EngineJob::settle_layout() {
  const Compiled compiled = compile(recipe_for(*sources_[0]), late_values_);
  if (compiled.refusal) {
    for (const Source* source : sources_) source->leaf.remember(Outlook::kFutile);
    return false;
  }
  layout_ = compiled.layout;
  for (uint32_t i = 0; i < layout_.joins.size(); ++i) fallback_.joins()[i].layout = &layout_.joins[i];
  return true;
}

uint64_t EngineJob::open() {
  if (link_ == nullptr) return Meeting::kNoJob;
  const std::span joins = fallback_.joins();
  JobRequest& request = link_->control().job;
  request.memory = uint64_t{1024} * settings::work_mem;
  request.expected_groups = static_cast<uint64_t>(std::min(fallback_.root()->plan->plan_rows, 1e12));
  request.holds_groups = sieve_.has_value();
  request.join_count = joins.size();
  std::ranges::transform(joins, request.joins, &InnerSide::shape);
  const Reply opened = link_->call(Verb::kOpenJob);
  if (opened.status != Status::kOk) return Meeting::kNoJob;
  if (build_join_tables(opened.value)) return opened.value;
  within(node_.state->es_query_cxt, [&] { std::ranges::for_each(joins, &InnerSide::abandon_build); });
  for (Source* source : sources_) source->leaf.remember(Outlook::kFutile);
  return Meeting::kNoJob;
}

// While one table is filled, the engine indexes the one before it and begins on the next.
bool EngineJob::build_join_tables(uint64_t job) {
  const std::span joins = fallback_.joins();
  const auto is_sealed = [&](const InnerSide& side) {
    const Reply sealed = link_->collect();
    if (sealed.status == Status::kOk && sealed.value == 0 && side.needs_match()) {
      for (Source* source : sources_) source->leaf.claims().skip_the_rest();
    }
    return sealed.status == Status::kOk;
  };
  for (uint32_t i = 0; i < joins.size(); ++i) {
    // Other nodes expect to run in the query's own memory.
    const bool is_built = within(node_.state->es_query_cxt, [&] {
      if (i == 0) joins[0].begin_build(job, 0);
      if (i + 1 < joins.size()) joins[i + 1].begin_build(job, i + 1);
      return joins[i].build(*link_, i, node_.ps_ExprContext);
    });
    if (!is_built || (i > 0 && !is_sealed(joins[i - 1]))) return false;
    link_->post(Verb::kSeal, i);
  }
  return joins.empty() || is_sealed(joins.back());
}

// A participant without a job scans in the backend, which mixes freely with what the others do.
bool EngineJob::join(Meeting* meeting) {
  if (meeting == nullptr) return open() != Meeting::kNoJob;
  if (!meeting->taken.exchange(true)) {
    meeting->job = open();
    ConditionVariableBroadcast(&meeting->decided);
    return meeting->job != Meeting::kNoJob;
  }
  while (meeting->job == Meeting::kUndecided)
    ConditionVariableSleep(&meeting->decided, compat::wait_event_for_engine());
  ConditionVariableCancelSleep();
  return link_ != nullptr && meeting->job != Meeting::kNoJob &&
         link_->call(Verb::kAttach, 0, meeting->job).status == Status::kOk;
}

bool EngineJob::next(TupleTableSlot* slot) {
  while (state_ != State::kEnded) {
    CHECK_FOR_INTERRUPTS();
    if (within(node_.ps_ExprContext->ecxt_per_tuple_memory, [&] { return decode_next(slot); })) return true;
    state_ = within(memory_, [&] { return advance(); });
  }
  end();
  return false;
}

bool EngineJob::decode_next(TupleTableSlot* slot) {
  if (!groups_.empty()) {
    layout_.groups.decode(groups_.data(), link_->control().data, slot);
    groups_ = groups_.subspan(layout_.group_words);
    return true;
  }
  const Word* row = rows_.next_row();
  for (uint32_t i = 0; row != nullptr && i < layout_.columns.size(); ++i) {
    const NullableDatum value = decode(row[i + 1], layout_.columns[i], rows_.base());
    slot->tts_values[i] = value.value;
    slot->tts_isnull[i] = value.isnull;
  }
  return row != nullptr;
}

// One step towards more output.
EngineJob::State EngineJob::advance() {
  rows_ = {};
  if (state_ == State::kScanning) return sources_.empty() ? leave() : next_chunk(*sources_[0]);
  groups_ = {as<const Word>(link_->control().data), link_->call(Verb::kDrain).value * layout_.group_words};
  drained_ += static_cast<double>(groups_.size()) / layout_.group_words;
  if (!groups_.empty()) return state_;
  if (drained_ >= node_plan(castNode(CustomScan, node_.plan)->custom_private).futile_groups) {
    for (const Source* source : all_sources_) source->leaf.remember(Outlook::kFutile);
  }
  return state_ == State::kFlushing ? State::kScanning : State::kEnded;
}

// Before a participant takes a row to its fallback, or lets another do so. The last to leave then knows of it.
void EngineJob::note_leftovers() {
  sieve_.reset();
  if (meeting_ != nullptr) meeting_->has_leftovers = true;
}

EngineJob::State EngineJob::leave() {
  if (!fallback_.aggregates()) return State::kEnded;
  if (has_work_left()) note_leftovers();
  if (link_->call(Verb::kLeave).value == 0) return State::kEnded;
  const bool is_sieved = sieve_ && (meeting_ == nullptr || !meeting_->has_leftovers) && sift_groups(*sieve_);
  has_whole_groups_ = node_plan(castNode(CustomScan, node_.plan)->custom_private).keeps_groups_together &&
                      (is_sieved || (!layout_.groups.has_hidden_keys() && !has_work_left() &&
                                     link_->call(Verb::kCountGroupTables).value <= 1));
  return State::kDraining;
}

bool EngineJob::sift_groups(const SieveRecipe& recipe) {
  const std::optional<uint64_t> pruned = sift(*link_, node_, recipe, layout_.groups);
  Counters& counters = all_sources_[0]->leaf.counters;
  counters.sieves += pruned.has_value();
  counters.pruned_groups += pruned.value_or(0);
  return pruned.has_value();
}

void EngineJob::begin_scan(Source& source) {
  if (!source.leaf.claims().any_left() && may_stop_) return;
  const Recipe recipe = recipe_for(source);
  const Compiled compiled = compile(recipe, late_values_);
  if (compiled.refusal || compiled.layout != layout_ || !source.leaf.is_promising()) return;
  const RoutedTable table = source.leaf.for_engine(may_stop_);
  scan_ = make<EngineScan>(*link_, table, late_values_, recipe, compiled);
  if (fallback_.joins().empty() && !sieve_) return;
  double matches = 0;
  for (const InnerSide& side : fallback_.joins()) matches = std::max(matches, side.plan()->join.plan.plan_rows);
  const double row_bytes =
      fallback_.aggregates() ? 0 : static_cast<double>((layout_.columns.size() + 1) * sizeof(Word));
  const double blocks = std::max({table.claims->block_count, table.family_blocks, 1U});
  scan_->avoid_handing_back(fallback_.root()->plan->plan_rows * row_bytes / blocks, matches / blocks);
}

void EngineJob::end_scan() {
  if (scan_ != nullptr) sources_[0]->leaf.remember(std::exchange(scan_, nullptr)->outlook());
  MemoryContextReset(source_memory_);
}

EngineJob::State EngineJob::next_chunk(Source& source) {
  if (scan_ == nullptr) within(source_memory_, [&] { begin_scan(source); });
  const std::optional<FinishedChunk> chunk = scan_ != nullptr ? scan_->next() : std::nullopt;
  const auto leave_over = [&](BlockNumber block, OffsetNumber line, uint64_t blocks_or_bits) {
    source.leftovers->add({block, line, blocks_or_bits});
    ++source.pieces_left;
  };
  if (!chunk) {
    end_scan();
    sources_ = sources_.subspan(1);
  } else if (chunk->tray == nullptr) {
    note_leftovers();
    if (!source.leaf.release(*chunk)) leave_over(chunk->first, 0, chunk->count);
  } else {
    rows_ = ChunkRows(*chunk, layout_.columns.size());
    rows_.each_word_of_marks(leave_over);
    if (chunk->tray->result.drain) return State::kFlushing;
  }
  return State::kScanning;
}

}  // namespace millrace
