// The engine's transports, and the choice among them.
#pragma once

#include "engine/transport/transport.h"

namespace millrace::engine {

class Transports {
 public:
  // The end of the chunk memory, after its buffers, is for trial reads. GPUs map memory for peers in 64 kB pages.
  static constexpr size_t kTrialBytes = size_t{2} * (64 << 10);

  Transports(const DeviceTraits& device, const ChunkMemory& memory, uint32_t block_size);

  // Throws, with the reason, if the scan names a transport that cannot serve.
  TransportKind choose(Segment& segment, const ScanRequest& scan, uint32_t block_size, bool cached, Lane& lane);
  Transport& get(TransportKind kind) { return *all_[static_cast<int>(kind)]; }
  void inspect(Segment& segment, const ScanRequest& scan, Lane& lane, TransportReport& report);

 private:
  std::array<std::unique_ptr<Transport>, kTransportKinds> all_;
  uint64_t cacheable_bytes_;
};

}  // namespace millrace::engine
