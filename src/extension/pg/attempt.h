// Work that may raise an error which PostgreSQL's own plan would not.
#pragma once

#include "extension/pg/compat.h"

extern "C" {
#include "access/xact.h"
#include "utils/resowner.h"
}

namespace millrace {

// Null or false if work() raises an error, which is then forgotten. One that comes from outside, as a cancel does, is
// not.
template <class Work>
auto unless_it_fails(Work work) {
  MemoryContext memory = CurrentMemoryContext;
  ResourceOwner owner = CurrentResourceOwner;
  decltype(work()) volatile result{};
  ErrorData* volatile error = nullptr;
  BeginInternalSubTransaction(nullptr);
  MemoryContextSwitchTo(memory);
  PG_TRY();
  {
    result = work();
    ReleaseCurrentSubTransaction();
  }
  PG_CATCH();
  {
    MemoryContextSwitchTo(memory);
    error = CopyErrorData();
    FlushErrorState();
    RollbackAndReleaseCurrentSubTransaction();
  }
  PG_END_TRY();
  MemoryContextSwitchTo(memory);
  CurrentResourceOwner = owner;
  const int code = error != nullptr ? error->sqlerrcode : 0;
  if (ERRCODE_TO_CATEGORY(code) == ERRCODE_OPERATOR_INTERVENTION ||
      ERRCODE_TO_CATEGORY(code) == ERRCODE_TRANSACTION_ROLLBACK || code == ERRCODE_LOCK_NOT_AVAILABLE)
    ReThrowError(error);
  return result;
}

}  // namespace millrace
