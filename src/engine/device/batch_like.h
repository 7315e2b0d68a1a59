// Op::like on the CPU, for a constant pattern. Vectors look for its clue, and the matcher gets the texts that have it.
#pragma once

#include "engine/device/cpu_rows.h"

namespace millrace::engine {

// False if the batch is left to the interpreter.
bool like_by_clue(CpuRowsView rows, int utf8, kernels::Input texts, kernels::Input pattern, Word* out);

}  // namespace millrace::engine
