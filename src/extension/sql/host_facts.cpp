#include "extension/sql/host_facts.h"

#include <mntent.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

extern "C" {
#include "common/string.h"
#include "lib/stringinfo.h"
#include "storage/fd.h"
}

namespace millrace {
namespace {

// A drive's place in sysfs is like /sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0/nvme/nvme0/nvme0n1.
bool add_pcie_path(StringInfo paths, char* place) {
  const int start = paths->len;
  for (char* rest = place; rest != nullptr;) {
    const char* part = strsep(&rest, "/");
    if (part[std::strspn(part, "0123456789abcdef:.")] == 0 && std::strchr(part, ':') != nullptr &&
        std::strchr(part, '.') != nullptr)
      appendStringInfo(paths, "%s%s", paths->len > start ? " > " : start > 0 ? "; " : "", part);
  }
  return paths->len > start;
}

// An array links to its members, and a multipath namespace's subsystem to its controllers.
void add_pcie_paths(StringInfo paths, const char* link) {
  char place[PATH_MAX];
  if (realpath(link, place) == nullptr || add_pcie_path(paths, pstrdup(place))) return;
  if (access(psprintf("%s/partition", place), F_OK) == 0) get_parent_directory(place);
  const bool is_array = access(psprintf("%s/md", place), F_OK) == 0;
  if (!is_array && std::strstr(place, "/nvme-subsystem/") == nullptr) return;
  const char* links = psprintf(is_array ? "%s/slaves" : "%s/..", place);
  DIR* directory = AllocateDir(links);
  while (const dirent* entry = ReadDirExtended(directory, links, DEBUG1)) {
    if (entry->d_type == DT_LNK && (is_array || std::strncmp(entry->d_name, "nvme", 4) == 0))
      add_pcie_paths(paths, psprintf("%s/%s", links, entry->d_name));
  }
  FreeDir(directory);
}

const char* pcie_path_of(const char* directory) {
  struct stat status {};
  if (stat(directory, &status) != 0) return nullptr;
  StringInfoData paths;
  initStringInfo(&paths);
  add_pcie_paths(&paths, psprintf("/sys/dev/block/%u:%u", major(status.st_dev), minor(status.st_dev)));
  return paths.len > 0 ? paths.data : nullptr;
}

}  // namespace

const char* nvidia_driver() {
  FILE* file = AllocateFile("/proc/driver/nvidia/version", "r");
  if (file == nullptr) return nullptr;
  char* line = pg_get_line(file, nullptr);
  FreeFile(file);
  if (line != nullptr) pg_strip_crlf(line);
  return line;
}

Storage storage_under(const char* directory) {
  Storage storage{nullptr, nullptr, pcie_path_of(directory)};
  char place[PATH_MAX];
  FILE* mounts = realpath(directory, place) == nullptr ? nullptr : AllocateFile("/proc/self/mounts", "r");
  if (mounts == nullptr) return storage;
  // The deepest mount above the directory, and of several at one place the last.
  size_t depth = 0;
  while (const mntent* mount = getmntent(mounts)) {
    const size_t length = std::strlen(mount->mnt_dir);
    if (length < depth || (length > 1 && !path_is_prefix_of_path(mount->mnt_dir, place))) continue;
    depth = length;
    storage.file_system = pstrdup(mount->mnt_type);
    storage.source = pstrdup(mount->mnt_fsname);
  }
  FreeFile(mounts);
  return storage;
}

}  // namespace millrace
