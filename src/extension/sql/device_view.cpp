// The functions behind the views of the engine and of what it can run.

#include "extension/client/board.h"
#include "extension/compiler/aggregates.h"
#include "extension/compiler/functions.h"
#include "extension/pg/set_result.h"

extern "C" {
PG_FUNCTION_INFO_V1(millrace_device);
PG_FUNCTION_INFO_V1(millrace_host_memory);
PG_FUNCTION_INFO_V1(millrace_functions);
}

Datum millrace_device(PG_FUNCTION_ARGS) {
  using namespace millrace;
  const Board& engine = board();
  const bool ready = engine.ready;
  const pid_t pid = engine.pid;
  const auto if_ready = [&](std::optional<Datum> value) { return ready ? value : std::nullopt; };
  SetResult(fcinfo).add({pid == 0 ? std::nullopt : std::optional(Int32GetDatum(pid)),
                         text_or_null(ready      ? "ready"
                                      : pid != 0 ? "starting"
                                                 : "down"),
                         if_ready(text_or_null(kDeviceNames[static_cast<int>(engine.device)])),
                         if_ready(text_or_null(engine.device_name)), if_ready(UInt32GetDatum(engine.threads)),
                         if_ready(UInt32GetDatum(engine.connections)), if_ready(UInt64GetDatum(engine.cache_used)),
                         if_ready(UInt64GetDatum(engine.cache_limit)), if_ready(UInt64GetDatum(engine.job_memory_used)),
                         if_ready(UInt64GetDatum(engine.job_memory_limit)), UInt32GetDatum(engine.starts),
                         text_or_null(pnstrdup(engine.remark, sizeof engine.remark))});
  PG_RETURN_VOID();
}

Datum millrace_host_memory(PG_FUNCTION_ARGS) {
  const millrace::Board& engine = millrace::board();
  const bool ready = engine.ready;
  const auto if_ready = [&](uint64_t bytes) { return ready ? std::optional(UInt64GetDatum(bytes)) : std::nullopt; };
  millrace::SetResult(fcinfo).add(
      {if_ready(engine.mailbox_bytes), if_ready(engine.host_cache_used), if_ready(engine.settings.host_cache_bytes)});
  PG_RETURN_VOID();
}

Datum millrace_functions(PG_FUNCTION_ARGS) {
  // A set of scalars has no row type of its own.
  const millrace::SetResult result(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
  for (const millrace::Function& function : millrace::all_functions()) result.add({ObjectIdGetDatum(function.oid)});
  for (const Oid aggregate : millrace::all_aggregates()) result.add({ObjectIdGetDatum(aggregate)});
  PG_RETURN_VOID();
}
