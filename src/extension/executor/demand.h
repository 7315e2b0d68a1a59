// How much of a node's output will be read.
#pragma once

#include "extension/pg/compat.h"

extern "C" {
#include "nodes/execnodes.h"
}

namespace millrace {

enum class Demand : uint8_t {
  kMayStop,
  kAsTheClientAsks,  // as a cursor does, or PL/pgSQL's SELECT INTO
  kAll,
};

void install_executor_hook();
bool may_stop_early(Demand demand, const EState* query);

}  // namespace millrace
