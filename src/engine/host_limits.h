// How much of the machine this process may use, inside a container too.
#pragma once

#include <cstdint>

namespace millrace::engine {

uint32_t usable_cores();
uint64_t usable_memory();

}  // namespace millrace::engine
