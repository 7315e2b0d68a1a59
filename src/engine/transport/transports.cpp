#include "engine/transport/transports.h"

#include <cstdio>

#include "engine/host/host_limits.h"

namespace millrace::engine {

using enum TransportKind;

Transports::Transports(const DeviceTraits& device, const ChunkMemory& memory, uint32_t block_size)
    : cacheable_bytes_(usable_memory() / 2) {
  const std::span buffers = memory.bytes.first(memory.bytes.size() - kTrialBytes);
  const std::span trials = memory.bytes.last(kTrialBytes);
  all_[static_cast<int>(kP2p)] = make_p2p_transport(device, memory, trials.first(block_size));
  all_[static_cast<int>(kCufile)] = make_cufile_transport(device, buffers, trials.last(kTrialBytes / 2));
  all_[static_cast<int>(kDirect)] = make_file_transport(true);
  all_[static_cast<int>(kBuffered)] = make_file_transport(false);
}

TransportKind Transports::choose(Segment& segment, const ScanRequest& scan, uint32_t block_size, bool cached,
                                 Lane& lane) {
  if (scan.transport != kAuto) {
    if (const auto why = get(scan.transport).obstacle(segment, scan, lane)) {
      throw std::runtime_error(std::string("transport \"") + kTransportNames[static_cast<int>(scan.transport)] +
                               "\" cannot serve: " + *why);
    }
    return scan.transport;
  }
  // A table that can stay in the page cache is read through it, which warms it.
  const uint64_t bytes = uint64_t{std::max(scan.block_count, scan.family_blocks)} * block_size;
  if (!scan.bypass_page_cache && (cached || bytes <= cacheable_bytes_)) return kBuffered;
  for (const TransportKind kind : {kP2p, kCufile, kDirect}) {
    if (get(kind).is_worthwhile(segment) && !get(kind).obstacle(segment, scan, lane)) return kind;
  }
  return kBuffered;
}

void Transports::inspect(Segment& segment, const ScanRequest& scan, Lane& lane, TransportReport& report) {
  report = {};
  for (const TransportKind kind : {kP2p, kCufile, kDirect, kBuffered}) {
    const auto why = get(kind).obstacle(segment, scan, lane);
    auto& text = (why ? report.obstacles : report.remarks)[static_cast<int>(kind)];
    std::snprintf(text, sizeof text, "%s", why ? why->c_str() : get(kind).remark(segment).c_str());
  }
  ScanRequest large = scan;
  large.transport = kAuto;
  large.bypass_page_cache = true;
  report.for_cold_blocks = choose(segment, large, 0, false, lane);
}

}  // namespace millrace::engine
