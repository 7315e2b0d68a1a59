#include "extension/compiler/zones.h"

extern "C" {
#include "datatype/timestamp.h"
#include "parser/scansup.h"
#include "pgtime.h"
}

namespace millrace {
namespace {

// A time zone from 1800 to 2200, or from the beginning and to the end if it has one offset.
std::span<const Word> transitions_of(const pg_tz* zone) {
  constexpr pg_time_t kEpoch = pg_time_t{POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE} * SECS_PER_DAY;
  constexpr pg_time_t kReach = pg_time_t{200} * SECS_PER_YEAR;
  constexpr size_t kMostWords = 2048;
  // Zones are never unloaded.
  struct Known {
    const pg_tz* zone;
    size_t count;
    Word words[kMostWords];
  };
  static Known known[4];
  static size_t turn = 0;
  if (const Known* found = std::ranges::find(known, zone, &Known::zone); found != std::end(known))
    return {found->words, found->count};

  Known& place = known[turn++ % std::size(known)];
  Word* words = place.words;
  size_t& count = place.count;
  count = 0;
  const auto add = [&](Word instant, long offset) {
    words[count++] = instant;
    words[count++] = offset * USECS_PER_SEC;
  };
  if (long offset = 0; pg_get_timezone_offset(zone, &offset)) {
    add(INT64_MIN, offset);
    add(INT64_MAX, 0);
  } else {
    pg_time_t at = kEpoch - kReach;
    for (long after = 0; at < kEpoch + kReach && count + 4 <= kMostWords;) {
      const long announced = after;
      int daylight = 0;
      pg_time_t boundary = 0;
      const int found = pg_next_dst_boundary(&at, &offset, &daylight, &boundary, &after, &daylight, zone);
      // Two changes at one instant would not fit the table.
      if (found < 0 || (count > 0 && offset != announced)) break;
      add((at - kEpoch) * USECS_PER_SEC, offset);
      at = found == 0 ? kEpoch + kReach : boundary;
    }
    add((at - kEpoch) * USECS_PER_SEC, 0);
  }
  place.zone = zone;
  return {words, count};
}

}  // namespace

Value session_zone(Builder& builder) { return builder.table(transitions_of(session_timezone)); }

Value zone_named(Builder& builder, Value name) {
  const std::optional<Bytes> text = builder.bytes_of(name);
  if (!text || text->size >= NAMEDATALEN) return {};
  const char* given = pnstrdup(as<const char>(text->data), text->size);
  const pg_tz* zone = nullptr;
  if (const auto abbreviation =
          compat::zone_abbreviation(downcase_truncate_identifier(given, static_cast<int>(text->size), false))) {
    if (*abbreviation) zone = pg_tzset_offset(-**abbreviation);
  } else {
    zone = pg_tzset(given);
  }
  return zone != nullptr ? builder.table(transitions_of(zone)) : Value{};
}

}  // namespace millrace
