#include "engine/device/device.h"

namespace millrace::engine {

void leave_gpu() {}

std::unique_ptr<Device> make_cuda_device(uint32_t /*gpu*/, uint32_t /*threads*/) {
  throw DeviceError("this build of pg_millrace has no CUDA support");
}

}  // namespace millrace::engine
