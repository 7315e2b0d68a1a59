// Shows stages in EXPLAIN.
#pragma once

#include "extension/stages/stages.h"

namespace millrace::stages {

void explain_stages(const Stages& stages, ExplainState* state);

}  // namespace millrace::stages
