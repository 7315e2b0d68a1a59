// The results of SQL-callable functions.
#pragma once

#include "extension/pg/pool.h"

extern "C" {
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/tuplestore.h"
}

namespace millrace {

// The rows of a set-returning function.
class SetResult {
 public:
  explicit SetResult(FunctionCallInfo call, bits32 flags = 0)
      : set_(reinterpret_cast<ReturnSetInfo*>(call->resultinfo)) {
    InitMaterializedSRF(call, flags);
  }

  void add(std::initializer_list<std::optional<Datum>> row) const {
    Datum values[FUNC_MAX_ARGS] = {};
    bool nulls[FUNC_MAX_ARGS] = {};
    if (static_cast<int>(row.size()) != set_->setDesc->natts)
      elog(ERROR, "the SQL objects of pg_millrace do not match its library");
    std::ranges::transform(row, values, [](std::optional<Datum> value) { return value.value_or(0); });
    std::ranges::transform(row, nulls, [](std::optional<Datum> value) { return !value; });
    tuplestore_putvalues(set_->setResult, set_->setDesc, values, nulls);
  }

 private:
  ReturnSetInfo* set_;
};

// An empty string is NULL too.
inline std::optional<Datum> text_or_null(const char* text) {
  return text == nullptr || text[0] == 0 ? std::nullopt : std::optional(CStringGetTextDatum(text));
}

}  // namespace millrace
