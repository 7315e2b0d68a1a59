// The outlooks of recent scans, in shared memory. Only plans depend on them, so one that is lost does no harm.
#pragma once

#include "extension/pg/compat.h"
#include "extension/stats/outlook.h"

namespace millrace {

inline constexpr int kOutlookMinutes = 10;

void request_history();
void create_history();

// An outlook other than kLight stands for kOutlookMinutes, whatever better ones follow, and is then forgotten.
void remember(uint64_t key, Outlook outlook);
std::optional<Outlook> recall(uint64_t key);
void forget_history();
void forget(Outlook outlook);

}  // namespace millrace
