#include "engine/transport/topology.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/host/pci.h"
#include "engine/transport/library.h"

namespace millrace::engine {
namespace {

namespace fs = std::filesystem;

fs::path resolve(const fs::path& link) {
  std::error_code ignored;
  return fs::canonical(link, ignored);
}

// A device's directory is like /sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0: a host bridge, then each device on
// the way down.
std::vector<std::string> pci_chain(const fs::path& device) {
  std::vector<std::string> chain;
  for (const fs::path& part : device) {
    if (part.native().find(':') != std::string::npos) chain.push_back(part);
  }
  return chain;
}

template <class Result>
Result first_word(const fs::path& file) {
  Result result{};
  std::ifstream(file) >> result;
  return result;
}

struct Drive {
  std::string model;
  int namespace_id;
  int sector_bytes;
};

// Improves on what sysfs says. Before version 1.7, libnvme shows a namespace only to those who may open its disk.
void ask_libnvme(const std::string& controller_name, const std::string& disk_name, Drive& drive) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const Library nvme("libnvme.so.1");
  constexpr int kSilent = 0;
  const std::unique_ptr<void, void (*)(void*)> root(
      nvme.function<void*(FILE*, int)>("nvme_create_root")(nullptr, kSilent),
      nvme.function<void(void*)>("nvme_free_tree"));
  const auto scan = nvme.function<void*(void*, const char*)>("nvme_scan_ctrl");
  void* controller = root ? scan(root.get(), controller_name.c_str()) : nullptr;
  if (controller == nullptr) return;
  if (const char* model = nvme.function<const char*(void*)>("nvme_ctrl_get_model")(controller)) drive.model = model;
  const auto next = nvme.function<void*(void*, void*)>("nvme_ctrl_next_ns");
  for (void* space = nvme.function<void*(void*)>("nvme_ctrl_first_ns")(controller); space != nullptr;
       space = next(controller, space)) {
    if (nvme.function<const char*(void*)>("nvme_ns_get_name")(space) != disk_name) continue;
    drive.namespace_id = nvme.function<int(void*)>("nvme_ns_get_nsid")(space);
    drive.sector_bytes = nvme.function<int(void*)>("nvme_ns_get_lba_size")(space);
  }
}

struct Namespace {
  fs::path disk;
  fs::path controller;  // of several, the first
};

std::vector<fs::path> links_in(const fs::path& directory) {
  std::vector<fs::path> links;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, ignored)) {
    if (entry.is_symlink(ignored)) links.push_back(entry);
  }
  std::ranges::sort(links);
  return links;
}

fs::path whole_disk(const fs::path& link) {
  const fs::path disk = resolve(link);
  return resolve(disk / "partition").empty() ? disk : disk.parent_path();
}

// Empty if the file is on no disk.
fs::path disk_of(int file) {
  struct stat status {};
  if (fstat(file, &status) != 0) return {};
  return whole_disk("/sys/dev/block/" + std::to_string(major(status.st_dev)) + ":" +
                    std::to_string(minor(status.st_dev)));
}

// A multipath namespace lies in a subsystem, which links to its controllers.
std::optional<Namespace> namespace_at(const fs::path& disk) {
  std::vector<fs::path> candidates = links_in(disk.parent_path());
  if (disk.parent_path().parent_path().filename() != "nvme-subsystem") candidates = {disk.parent_path()};
  for (const fs::path& candidate : candidates) {
    if (const fs::path controller = resolve(candidate); controller.parent_path().filename() == "nvme")
      return Namespace{disk, controller};
  }
  return std::nullopt;
}

std::string describe_namespace(const Namespace& space) {
  Drive drive{"", first_word<int>(space.disk / "nsid"), first_word<int>(space.disk / "queue/logical_block_size")};
  try {
    ask_libnvme(space.controller.filename(), space.disk.filename(), drive);
  } catch (const std::runtime_error&) {
    drive.model = "libnvme is not installed";
  }
  return space.controller.filename().native() + (drive.model.empty() ? "" : " (" + drive.model + ")") + ", namespace " +
         std::to_string(drive.namespace_id) + ", " + std::to_string(drive.sector_bytes) + "-byte sectors";
}

size_t shared_steps(const std::vector<std::string>& from, const std::vector<std::string>& to) {
  return std::ranges::mismatch(from, to).in1 - from.begin();
}

}  // namespace

std::string describe_distance(const std::string& drive, const std::string& gpu) {
  const std::vector<std::string> from = pci_chain(drive);
  const std::vector<std::string> to = pci_chain(gpu);
  if (from.empty() || to.empty()) return "";
  const size_t shared = shared_steps(from, to);
  const size_t hops = from.size() + to.size() - 2 * shared;
  return std::to_string(hops) + " PCIe hops from the GPU, " +
         (shared == 0   ? "across host bridges"
          : shared == 1 ? "through a host bridge"
                        : "through a switch");
}

Stripe stripe_of(int file) {
  const fs::path disk = disk_of(file);
  return {first_word<uint32_t>(disk / "md/chunk_size"), std::max(1U, first_word<uint32_t>(disk / "md/raid_disks"))};
}

std::string describe_drive(int file, const std::string& gpu_address) {
  const fs::path disk = disk_of(file);
  if (disk.empty()) return "";
  const auto level = first_word<std::string>(disk / "md/level");
  std::vector<Namespace> spaces;
  for (const fs::path& member : level.empty() ? std::vector{disk} : links_in(disk / "slaves")) {
    if (const std::optional<Namespace> space = namespace_at(whole_disk(member))) spaces.push_back(*space);
  }
  if (spaces.empty()) return "";

  const fs::path gpu = gpu_address.empty() ? "" : resolve(pci_directory(gpu_address));
  const Namespace& farthest = *std::ranges::min_element(
      spaces, {}, [&](const Namespace& space) { return shared_steps(pci_chain(space.controller), pci_chain(gpu)); });
  const std::string distance = describe_distance(farthest.controller, gpu);
  const std::string array = disk.filename().native() + ", a " + level + " whose farthest of " +
                            std::to_string(spaces.size()) + " NVMe drives is ";
  return (level.empty() ? "" : array) + describe_namespace(farthest) + (distance.empty() ? "" : ", " + distance);
}

}  // namespace millrace::engine
