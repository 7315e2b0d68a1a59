#include "engine/host_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace millrace::engine {
namespace {

// The smallest limit that this process's control group, or one above it, sets. A file holds "max", a number, or a
// quota and its period.
uint64_t control_group_limit(const char* file, uint64_t limit) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::filesystem::path group = line.substr(4);; group = group.parent_path()) {
      std::ifstream setting("/sys/fs/cgroup" / group / file);
      uint64_t amount = 0;
      uint64_t period = 1;
      if (setting >> amount) limit = std::min(limit, setting >> period ? (amount + period - 1) / period : amount);
      if (group.empty()) break;
    }
  }
  return limit;
}

}  // namespace

uint32_t usable_cores() {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  return control_group_limit("cpu.max", known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN));
}

uint64_t usable_memory() { return control_group_limit("memory.max", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)); }

}  // namespace millrace::engine
