// An engine and its server on threads of this process, in a temporary directory of their own.
#pragma once

#include <memory>
#include <string>

#include "engine/device/device.h"
#include "protocol/board.h"

namespace millrace::test {

class LocalEngine {
 public:
  static constexpr int64_t kCacheBytes = 8 << 20;
  static constexpr int64_t kJobMemoryBytes = 64 << 20;

  using Wrapper = std::function<std::unique_ptr<engine::Device>(std::unique_ptr<engine::Device>)>;

  // Throws, with the reason, if there is no such device.
  LocalEngine(DeviceKind device, uint32_t block_size, const Wrapper& wrap = std::identity());
  ~LocalEngine();

  const Board& board() const;
  std::string path(const std::string& name) const;
  std::string socket_path() const { return path("socket"); }

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace millrace::test
