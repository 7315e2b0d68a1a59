#include "engine/transport/topology.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <vector>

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

}  // namespace

std::string describe_distance(const std::string& drive, const std::string& gpu) {
  const std::vector<std::string> from = pci_chain(drive);
  const std::vector<std::string> to = pci_chain(gpu);
  if (from.empty() || to.empty()) return "";
  const auto shared = static_cast<size_t>(std::ranges::mismatch(from, to).in1 - from.begin());
  const size_t hops = from.size() + to.size() - 2 * shared;
  return std::to_string(hops) + " PCIe hops from the GPU, " +
         (shared == 0   ? "across host bridges"
          : shared == 1 ? "through a host bridge"
                        : "through a switch");
}

std::string describe_drive(int file, const std::string& gpu_address) {
  struct stat status {};
  if (fstat(file, &status) != 0) return "";
  fs::path disk =
      resolve("/sys/dev/block/" + std::to_string(major(status.st_dev)) + ":" + std::to_string(minor(status.st_dev)));
  if (!resolve(disk / "partition").empty()) disk = disk.parent_path();
  const fs::path controller = disk.parent_path();
  if (controller.parent_path().filename() != "nvme") return "";

  Drive drive{"", first_word<int>(disk / "nsid"), first_word<int>(disk / "queue/logical_block_size")};
  try {
    ask_libnvme(controller.filename(), disk.filename(), drive);
  } catch (const std::runtime_error&) {
    drive.model = "libnvme is not installed";
  }
  std::string gpu = gpu_address;
  std::ranges::transform(gpu, gpu.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const std::string distance = gpu.empty() ? "" : describe_distance(controller, resolve("/sys/bus/pci/devices/" + gpu));
  return controller.filename().native() + (drive.model.empty() ? "" : " (" + drive.model + ")") + ", namespace " +
         std::to_string(drive.namespace_id) + ", " + std::to_string(drive.sector_bytes) + "-byte sectors" +
         (distance.empty() ? "" : ", " + distance);
}

}  // namespace millrace::engine
