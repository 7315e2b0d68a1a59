// Keeps the JIT from compiling what only stands by.
#pragma once

#include "extension/pg/compat.h"

extern "C" {
#include "nodes/execnodes.h"
}

namespace millrace {

// After an error the query is not used again, so its flags need no restoring then.
template <class Prepare>
auto with_jit_if(bool is_worthwhile, EState* query, Prepare prepare) {
  const int flags = query->es_jit_flags;
  if (!is_worthwhile) query->es_jit_flags = 0;
  auto prepared = prepare();
  query->es_jit_flags = flags;
  return prepared;
}

}  // namespace millrace
