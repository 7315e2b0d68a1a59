#include "extension/executor/filler.h"

#include "extension/client/board.h"
#include "extension/executor/fill.h"
#include "extension/pg/worker.h"
#include "extension/stats/history.h"

extern "C" {
#include "access/relation.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

PGDLLEXPORT void millrace_filler_main(Datum argument);
}

namespace millrace {
namespace {

constexpr char kName[] = "pg_millrace filler";
// A fill that the cache did not keep is tried again only when so many more have been paid for.
constexpr float kDebtInFills = 16;

// Tables that share an account get cached a little sooner.
struct Shared {
  LWLock* lock;
  float accounts[1024];
  // There is one filler at a time, and the rest is its order.
  TimestampTz ordered_at;
  int pid;
  uint32_t account;
  uint32_t count;
  Wish wishes[256];

  // The postmaster may fail to start a worker that it has registered.
  bool is_busy() const {
    constexpr int kMillisecondsToStart = 10'000;
    return pid != 0 || !TimestampDifferenceExceeds(ordered_at, GetCurrentTimestamp(), kMillisecondsToStart);
  }
};

Shared* shared = nullptr;

bool start_filler() {
  BackgroundWorker worker = describe_worker(kName, "millrace_filler_main");
  worker.bgw_main_arg = TimestampTzGetDatum(shared->ordered_at);
  return RegisterDynamicBackgroundWorker(&worker, nullptr);
}

// Each piece has a transaction of its own, and none begins while anyone waits to alter the table, or to drop or copy
// the database.
Filled fill_piece(const Wish& wish, BlockNumber first) {
  constexpr BlockNumber kPieceBlocks = (16 << 20) / BLCKSZ;
  Relation relation = is_database_wanted() ? nullptr : open_if_free(wish.relation, wish.table);
  if (relation == nullptr) return {};
  Filled filled{};
  // The same file has the same columns, or more.
  if (Link* link = Link::open()) {
    pgstat_report_activity(STATE_RUNNING, psprintf("caching table \"%s\"", RelationGetRelationName(relation)));
    PushActiveSnapshot(GetTransactionSnapshot());
    filled = fill_cache(*link, relation, {wish.attribute_set(), false, wish.expands, first, kPieceBlocks});
    PopActiveSnapshot();
    link->close();
  }
  relation_close(relation, NoLock);
  return filled;
}

bool meet(const Wish& wish) {
  Filled filled{0, 0};
  while (filled.next && !filled.lacks_room) {
    SetCurrentStatementStartTimestamp();
    StartTransactionCommand();
    filled = fill_piece(wish, *filled.next);
    CommitTransactionCommand();
  }
  if (filled.lacks_room || filled.cached <= wish.blocks / 2) return false;
  // Queries that were found futile for such values no longer are.
  if (wish.expands) forget(Outlook::kFutile);
  return true;
}

void leave(int /*code*/, Datum /*argument*/) {
  LWLockAcquire(shared->lock, LW_EXCLUSIVE);
  shared->pid = 0;
  shared->ordered_at = 0;
  LWLockRelease(shared->lock);
}

void run_filler(TimestampTz ordered_at) {
  LWLockAcquire(shared->lock, LW_EXCLUSIVE);
  const bool is_ours = shared->ordered_at == ordered_at;
  if (is_ours) shared->pid = MyProcPid;
  LWLockRelease(shared->lock);
  if (!is_ours) return;
  before_shmem_exit(leave, 0);

  connect_worker(shared->wishes[0].table.database);
  for (const Wish& wish : std::span(shared->wishes, shared->count)) {
    if (!meet(wish)) continue;
    LWLockAcquire(shared->lock, LW_EXCLUSIVE);
    shared->accounts[shared->account] += kDebtInFills * static_cast<float>(wish.price);
    LWLockRelease(shared->lock);
  }
}

void credit(const Vec<Wish>& unmet, Cost saving) {
  if (!settings::background_fill || !settings::use_cache) return;
  Cost price = 0;
  for (const Wish& wish : unmet) price += wish.price;
  if (unmet.empty()) return;
  const uint32_t account = cache_hint_key(std::ranges::max_element(unmet, {}, &Wish::price)->table, unmet[0].expands) %
                           std::size(shared->accounts);

  LWLockAcquire(shared->lock, LW_EXCLUSIVE);
  float& balance = shared->accounts[account];
  balance = static_cast<float>(std::min(balance + saving, 2 * price));
  if (balance >= price && !shared->is_busy()) {
    shared->ordered_at = GetCurrentTimestamp();
    shared->account = account;
    shared->count = unmet.size();
    std::ranges::copy(unmet, shared->wishes);
    // The debt comes first, so that it stands if the filler fails.
    if (start_filler()) {
      balance = -kDebtInFills * static_cast<float>(price);
    } else {
      shared->ordered_at = 0;
    }
  }
  LWLockRelease(shared->lock);
}

}  // namespace

Bitmapset* Wish::attribute_set() const {
  Bitmapset* set = nullptr;
  for (uint32_t i = 0; i < std::size(attributes); ++i) {
    for (uint64_t rest = attributes[i]; rest != 0; rest &= rest - 1)
      set = bms_add_member(set, static_cast<int>(i * 64) + std::countr_zero(rest));
  }
  return set;
}

Cost Wish::loss() const { return per_block * (blocks - std::min(blocks, cached_blocks(table, attribute_set()).all)); }

void request_filler() {
  RequestAddinShmemSpace(sizeof(Shared));
  RequestNamedLWLockTranche(kName, 1);
}

void create_filler() {
  bool found = false;
  shared = new (ShmemInitStruct(kName, sizeof(Shared), &found)) Shared();
  shared->lock = &GetNamedLWLockTranche(kName)->lock;
}

void credit_wishes(const List* wishes, Cost saving) {
  Vec<Wish> unmet;
  for (void* packed : items<void>(wishes)) {
    if (unmet.size() < std::size(shared->wishes) && unpack<Wish>(packed).loss() > 0) unmet.add(unpack<Wish>(packed));
  }
  credit(unmet, saving);
}

Bitmapset* attributes_to_expand(const Program& program) {
  Bitmapset* attributes = nullptr;
  for (const Instruction& each : std::span(program.instructions, program.instruction_count)) {
    if (each.op == Op::load && static_cast<Reading>(each.immediate) == Reading::kValue &&
        program.columns[each.index].form == Form::kPayload)
      attributes = bms_add_member(attributes, program.columns[each.index].attribute + 1);
  }
  return attributes;
}

// Reading them once more costs what the scan has just spent, so the second such scan has paid for it.
void wish_for_expansion(std::span<const Relation> tables, const Bitmapset* attributes) {
  if (attributes == nullptr) return;
  Vec<Wish> wishes;
  for (Relation table : tables.first(std::min(tables.size(), std::size(shared->wishes)))) {
    wishes.add({RelationGetRelid(table), compat::table_id(table), 0, 0, 1, true, {}});
    for (int number = -1; (number = bms_next_member(attributes, number)) >= 0;)
      wishes.last().add(static_cast<AttrNumber>(number));
  }
  credit(wishes, wishes.size() / 2.0);
}

}  // namespace millrace

void millrace_filler_main(Datum argument) { millrace::run_filler(DatumGetTimestampTz(argument)); }
