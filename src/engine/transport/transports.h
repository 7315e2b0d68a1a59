// The engine's transports, and the choice among them.
#pragma once

#include "engine/transport/transport.h"

namespace millrace::engine {

class Transports {
 public:
  Transports(Device& device, const ChunkMemory& memory);

  // Throws, with the reason, if the scan names a transport that cannot serve.
  TransportKind choose(Segment& segment, const ScanRequest& scan, uint32_t block_size, bool cached, Lane& lane);
  Transport& get(TransportKind kind) { return *all_[static_cast<int>(kind)]; }
  void inspect(Segment& segment, const ScanRequest& scan, Lane& lane, TransportReport& report);

 private:
  std::optional<std::string> obstacle(TransportKind kind, Segment& segment, const ScanRequest& scan, Lane& lane);

  std::array<std::unique_ptr<Transport>, kTransportKinds> all_;
  uint64_t cacheable_bytes_;
};

}  // namespace millrace::engine
