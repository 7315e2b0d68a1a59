#include "engine/host/host_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

namespace millrace::engine {
namespace {

using std::filesystem::path;

// The directories of this process's control groups for one controller, of either version, and of all above them. A
// container may have its own group mounted as the root, so that the others do not exist.
std::vector<path> control_groups(const path& root, const std::string& controller) {
  std::vector<path> directories;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string number, controllers, name; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, name);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    const path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller);
    for (path group = path(name).relative_path();; group = group.parent_path()) {
      directories.push_back(mount / group);
      if (group.empty()) break;
    }
  }
  return directories;
}

// Where there is no limit, a file is missing, or holds "max" or -1.
void lower_to_quota(int64_t& limit, std::istream& amounts, std::istream& periods) {
  int64_t amount = 0;
  int64_t period = 0;
  if (amounts >> amount && periods >> period && amount > 0 && period > 0)
    limit = std::min(limit, (amount - 1) / period + 1);
}

}  // namespace

uint32_t usable_cores(const std::string& root) {
  cpu_set_t allowed;
  int64_t cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  for (const path& group : control_groups(root, "cpu")) {
    std::ifstream both(group / "cpu.max");
    lower_to_quota(cores, both, both);
    std::ifstream quota(group / "cpu.cfs_quota_us");
    std::ifstream period(group / "cpu.cfs_period_us");
    lower_to_quota(cores, quota, period);
  }
  return cores;
}

uint64_t usable_memory(const std::string& root) {
  uint64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const path& group : control_groups(root, "memory")) {
    for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      if (uint64_t limit = 0; std::ifstream(group / file) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace millrace::engine
