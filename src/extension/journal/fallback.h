// Why a scan could not use the journal.
#pragma once

#include <cstdint>
#include <iterator>

namespace millrace::journal {

enum class Fallback : uint8_t { kNone, kDown, kBehind, kGap, kOverflow, kTooManyTables, kOldSnapshot };

inline constexpr const char* kFallbackTexts[] = {"",
                                                 "the journal's worker is not running",
                                                 "the journal is behind the WAL",
                                                 "the journal has missed some of the table's changes",
                                                 "the table's changes outgrew millrace.journal_size",
                                                 "the journal follows as many tables as it can",
                                                 "the snapshot is older than what the journal has"};
inline constexpr size_t kFallbacks = std::size(kFallbackTexts);

}  // namespace millrace::journal
