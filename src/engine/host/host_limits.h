// How much of the machine this process may use, inside a container too.
#pragma once

#include <cstdint>
#include <string>

namespace millrace::engine {

// `root` is the directory that holds proc and sys.
uint32_t usable_cores(const std::string& root = "/");
uint64_t usable_memory(const std::string& root = "/");

}  // namespace millrace::engine
