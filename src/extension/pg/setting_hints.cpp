#include "extension/pg/setting_hints.h"

#include "extension/pg/pool.h"

extern "C" {
#include "tcop/utility.h"
}

namespace millrace::settings {
namespace {

constexpr std::pair<const char*, const char*> kHints[] = {
    {"millrace.cache_size", "Write a size, as in \"8GB\", or -1 for the default, or 0 to turn the cache off."},
    {"millrace.host_cache_size", "Write a size, as in \"8GB\", or 0 to keep nothing in the host's memory."},
    {"millrace.chunk_size", "Write a size of up to 1GB, as in \"8MB\". A number without a unit is in blocks."},
    {"millrace.gpu", "GPUs are numbered from 0. To use none, set \"millrace.device\" to cpu."},
    {"millrace.journal_size", "Write a size of up to 4GB, as in \"32MB\", or 0 to turn the journal off."},
    {"millrace.max_query_memory", "Write a size, as in \"8GB\", or -1 for the default."},
    {"millrace.max_tracked_tables", "Count each partition as a table. To keep no totals, turn \"track_counts\" off."},
    {"millrace.threads", "Write a number of cores, or 0 for all that the server may use."},
    {"millrace.work_mem", "Write a size of at least 64kB, as in \"1GB\". A number without a unit is in kilobytes."},
};

ProcessUtility_hook_type next_hook = nullptr;

const VariableSetStmt* assignment_in(const Node* statement) {
  switch (nodeTag(statement)) {
    case T_VariableSetStmt: return castConstNode(VariableSetStmt, statement);
    case T_AlterSystemStmt: return castConstNode(AlterSystemStmt, statement)->setstmt;
    case T_AlterRoleSetStmt: return castConstNode(AlterRoleSetStmt, statement)->setstmt;
    case T_AlterDatabaseSetStmt: return castConstNode(AlterDatabaseSetStmt, statement)->setstmt;
    default: return nullptr;
  }
}

const char* hint_for(const Node* statement) {
  const VariableSetStmt* assignment = assignment_in(statement);
  if (assignment == nullptr || assignment->name == nullptr) return nullptr;
  for (const auto& [name, hint] : kHints) {
    if (pg_strcasecmp(name, assignment->name) == 0) return hint;
  }
  return nullptr;
}

void process_utility(PlannedStmt* statement, const char* text, bool read_only, ProcessUtilityContext context,
                     ParamListInfo parameters, QueryEnvironment* environment, DestReceiver* destination,
                     QueryCompletion* completion) {
  const auto process = [&] {
    (next_hook != nullptr ? next_hook : standard_ProcessUtility)(statement, text, read_only, context, parameters,
                                                                 environment, destination, completion);
  };
  const char* const hint = hint_for(statement->utilityStmt);
  if (hint == nullptr) return process();
  MemoryContext memory = CurrentMemoryContext;
  PG_TRY();
  process();
  PG_CATCH();
  MemoryContextSwitchTo(memory);
  ErrorData* error = CopyErrorData();
  FlushErrorState();
  if (error->sqlerrcode == ERRCODE_INVALID_PARAMETER_VALUE && error->hint == nullptr) error->hint = pstrdup(hint);
  ReThrowError(error);
  PG_END_TRY();
}

}  // namespace

void install_hints() { next_hook = std::exchange(ProcessUtility_hook, process_utility); }

}  // namespace millrace::settings
