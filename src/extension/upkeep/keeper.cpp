#include "extension/upkeep/keeper.h"

#include "extension/journal/journal.h"
#include "extension/pg/worker.h"
#include "extension/upkeep/patches.h"

extern "C" {
#include "access/relation.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

PGDLLEXPORT void millrace_keeper_main(Datum argument);
}

namespace millrace::journal {
namespace {

constexpr char kName[] = "pg_millrace keeper";

struct Post {
  Oid database;
  TimestampTz called_at;  // which tells its keeper from one that started too late
  Latch* latch;           // while the keeper runs
  bool has_left;

  // A keeper that fails, or gives way, is not replaced at once.
  bool is_free(TimestampTz now) const {
    return latch == nullptr && std::abs(now - called_at) > (has_left ? 1 : 10) * USECS_PER_SEC;
  }
};

// Under the journal's lock.
struct Posts {
  Post all[16];
  bool are_too_few;

  std::span<Post> usable() {
    return std::span(all).first(std::clamp<size_t>(max_worker_processes / 4, 1, std::size(all)));
  }
};

Posts* posts = nullptr;

struct Due {
  TableId table;
  Oid relation;
  uint32_t patched;
};

// Those that have waited longest come first.
Vec<Due> due_tables(const Journal& journal) {
  const TimestampTz now = GetCurrentTimestamp();
  Vec<Due> due;
  journal.each_table([&](const Tracked& table) {
    if (table.wants_patch(now)) due.add({table.table, table.relation, table.patched});
  });
  std::ranges::sort(due, {}, &Due::patched);
  return due;
}

// False if the database has no keeper, and cannot have one now.
bool call_keeper(Oid database, TimestampTz now) {
  const std::span usable = posts->usable();
  auto post =
      std::ranges::find_if(usable, [&](const Post& each) { return each.database == database && !each.is_free(now); });
  if (post != usable.end()) {
    if (post->latch != nullptr) SetLatch(post->latch);
    return true;
  }
  post = std::ranges::find_if(usable, [&](const Post& each) { return each.is_free(now); });
  if (post == usable.end()) return false;
  BackgroundWorker worker = describe_worker(kName, "millrace_keeper_main");
  worker.bgw_main_arg = TimestampTzGetDatum(now);
  *post = {database, now, nullptr, !RegisterDynamicBackgroundWorker(&worker, nullptr)};
  return true;
}

// False if it had nothing to do.
bool keep_tables() {
  Vec<Due> due = with_journal(LW_SHARED, due_tables);
  due.truncate(std::ranges::remove_if(due, [](Due each) { return each.table.database != MyDatabaseId; }).begin() -
               due.begin());
  Link* link = due.empty() ? nullptr : Link::open();
  if (link == nullptr) return false;
  // Filling ranges again gets about half of a core.
  Duration allowance = std::chrono::milliseconds(50);
  for (const Due& each : due) {
    Relation relation = open_if_free(each.relation, each.table);
    if (relation == nullptr) continue;
    push_worker_snapshot(settings::Halt::kKeeper);
    with_scratch_memory([&] { return keep_up(*link, relation, allowance), true; });
    PopActiveSnapshot();
    relation_close(relation, AccessShareLock);
  }
  link->close();
  return true;
}

void leave(int /*code*/, Datum post) {
  LWLockReleaseAll();
  with_journal(LW_EXCLUSIVE, [&](Journal&) {
    *as<Post>(DatumGetPointer(post)) = {as<Post>(DatumGetPointer(post))->database, GetCurrentTimestamp(), nullptr,
                                        true};
  });
}

void keep(TimestampTz called_at) {
  Post* post = with_journal(LW_EXCLUSIVE, [&](Journal&) {
    Post* found = std::ranges::find(posts->all, called_at, &Post::called_at);
    if (found != std::end(posts->all)) found->latch = MyLatch;
    return found;
  });
  if (post == std::end(posts->all)) return;
  before_shmem_exit(leave, PointerGetDatum(post));
  connect_worker(post->database);
  with_journal(LW_EXCLUSIVE, [&](Journal&) { post->latch = MyLatch; });

  constexpr TimestampTz kTurn = 5 * USECS_PER_SEC;
  for (TimestampTz worked_at = called_at;;) {
    rest_worker(200, settings::Halt::kKeeper);
    SetCurrentStatementStartTimestamp();
    StartTransactionCommand();
    const bool is_wanted = is_database_wanted();
    const bool has_worked = !is_wanted && keep_tables();
    CommitTransactionCommand();
    pgstat_report_stat(false);
    const TimestampTz now = GetCurrentTimestamp();
    if (has_worked) worked_at = now;
    const bool others_wait = with_journal(LW_SHARED, [](Journal&) { return posts->are_too_few; });
    if (is_wanted || now - (others_wait ? called_at : worked_at) > kTurn) return;
  }
}

}  // namespace

void request_keepers() { RequestAddinShmemSpace(sizeof(Posts)); }

void create_keepers() {
  bool found = false;
  posts = new (ShmemInitStruct(kName, sizeof(Posts), &found)) Posts();
}

void call_keepers() {
  with_scratch_memory([] {
    return with_journal(LW_EXCLUSIVE, [](const Journal& journal) {
      Vec<Oid> databases;
      for (const Due& each : due_tables(journal)) databases.add_once(each.table.database);
      TimestampTz now = GetCurrentTimestamp();
      return posts->are_too_few =
                 std::ranges::count_if(databases, [&](Oid each) { return !call_keeper(each, ++now); }) > 0;
    });
  });
}

}  // namespace millrace::journal

void millrace_keeper_main(Datum argument) { millrace::journal::keep(DatumGetTimestampTz(argument)); }
