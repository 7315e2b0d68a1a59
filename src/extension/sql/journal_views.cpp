// The functions behind the views of the journal.

#include "extension/journal/journal.h"
#include "extension/pg/set_result.h"
#include "extension/pg/settings.h"

extern "C" {
#include "miscadmin.h"
#include "utils/timestamp.h"

PG_FUNCTION_INFO_V1(millrace_journal);
PG_FUNCTION_INFO_V1(millrace_journal_tables);
}

using namespace millrace;
using namespace millrace::journal;

Datum millrace_journal(PG_FUNCTION_ARGS) {
  const SetResult result(fcinfo);
  with_journal(LW_SHARED, [&](const Journal& journal) {
    const bool is_following = journal.followed() > 0;
    const char* state = journal.follower != nullptr ? (is_following ? "following" : "idle") : is_on() ? "down" : "off";
    const XLogRecPtr end = std::max(written_end().position, journal.position.position);
    result.add({text_or_null(state), UInt32GetDatum(journal.followed()),
                is_following ? std::optional(UInt64GetDatum(end - journal.position.position)) : std::nullopt,
                UInt64GetDatum(journal.pool().used_bytes()), UInt64GetDatum(journal.pool().limit())});
  });
  PG_RETURN_VOID();
}

Datum millrace_journal_tables(PG_FUNCTION_ARGS) {
  const SetResult result(fcinfo);
  with_journal(LW_SHARED, [&](const Journal& journal) {
    journal.each_table([&](const Tracked& table) {
      if (table.table.database != MyDatabaseId) return;
      uint64_t pending = 0;
      table.entries.each_after(table.patched, [&](const Entry&) { ++pending; });
      result.add({ObjectIdGetDatum(table.relation), ObjectIdGetDatum(table.table.file),
                  BoolGetDatum(table.tracking != 0), UInt64GetDatum(table.entries.segments() * sizeof(Segment)),
                  UInt64GetDatum(pending), UInt64GetDatum(table.fresh_rows), UInt64GetDatum(table.fallbacks),
                  table.fallbacks > 0 ? std::optional(TimestampTzGetDatum(table.fell_back_at)) : std::nullopt,
                  text_or_null(kFallbackTexts[static_cast<int>(table.last_fallback.load())])});
    });
  });
  PG_RETURN_VOID();
}
