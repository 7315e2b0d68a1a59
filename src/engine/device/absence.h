// Why CUDA offers no GPU. Its own message says that the driver is too old even where there is none.
#pragma once

#include <string>
#include <system_error>

namespace millrace::engine {

struct Absence {
  int driver_version;  // these two as CUDA counts: 13020 is 13.2, and 0 is none
  int runtime_version;
  bool has_kernel_driver;
  int control_errno;            // of access to /dev/nvidiactl
  const char* visible_devices;  // CUDA_VISIBLE_DEVICES, or null
  int count;                    // of the GPUs that CUDA found
  int wanted;
  const char* message;  // CUDA's

  std::string reason() const {
    const auto version = [](int number) {
      return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10);
    };
    if (driver_version == 0) {
      return has_kernel_driver ? "NVIDIA's driver is loaded, but its libcuda.so.1 is not on the server's library path"
                               : "NVIDIA's driver is not installed";
    }
    if (driver_version / 1000 < runtime_version / 1000) {
      return "the driver supports CUDA " + version(driver_version) + ", and this build needs " +
             version(runtime_version / 1000 * 1000);
    }
    const std::string mask =
        visible_devices == nullptr ? "" : std::string(" under CUDA_VISIBLE_DEVICES=\"") + visible_devices + "\"";
    if (count > 0 && wanted >= count)
      return "millrace.gpu is " + std::to_string(wanted) + ", and the last GPU is " + std::to_string(count - 1) + mask;
    if (count > 0) return message;
    if (!has_kernel_driver && control_errno != 0) return "NVIDIA's kernel driver is not loaded";
    if (control_errno != 0)
      return "the server cannot open /dev/nvidiactl: " + std::generic_category().message(control_errno);
    return message + mask;
  }
};

}  // namespace millrace::engine
