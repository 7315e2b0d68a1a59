#include "extension/stats/history.h"

extern "C" {
#include "access/xact.h"
#include "datatype/timestamp.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
}

namespace millrace {
namespace {

constexpr size_t kEntries = 16'384;

struct alignas(8) Entry {
  uint32_t tag;  // 0 in a free entry
  uint32_t minute : 30;
  uint32_t outlook : 2;
};

static_assert(std::atomic<Entry>::is_always_lock_free);

std::span<std::atomic<Entry>> entries;

uint32_t tag_of(uint64_t key) { return static_cast<uint32_t>(key >> 32) | 1; }
uint32_t this_minute() { return GetCurrentStatementStartTimestamp() / USECS_PER_MINUTE; }

}  // namespace

void request_history() { RequestAddinShmemSpace(kEntries * sizeof(Entry)); }

void create_history() {
  bool found = false;
  entries = {static_cast<std::atomic<Entry>*>(ShmemInitStruct("pg_millrace history", kEntries * sizeof(Entry), &found)),
             kEntries};
  forget_history();
}

void remember(uint64_t key, Outlook outlook) {
  if (const std::optional<Outlook> known = recall(key); known && *known >= outlook) return;
  entries[key % kEntries] = Entry{tag_of(key), this_minute(), static_cast<uint32_t>(outlook)};
}

std::optional<Outlook> recall(uint64_t key) {
  const Entry entry = entries[key % kEntries];
  const auto outlook = static_cast<Outlook>(entry.outlook);
  const bool is_old = std::abs(int64_t{this_minute()} - entry.minute) > kOutlookMinutes;
  return entry.tag != tag_of(key) || (is_old && outlook != Outlook::kLight) ? std::nullopt : std::optional(outlook);
}

void forget(Outlook outlook) {
  for (std::atomic<Entry>& entry : entries) {
    if (entry.load().outlook == static_cast<uint32_t>(outlook)) entry = Entry{};
  }
}

void forget_history() {
  for (std::atomic<Entry>& entry : entries) entry = Entry{};
}

}  // namespace millrace
