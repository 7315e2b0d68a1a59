#include "engine/transport/transport.h"

namespace millrace::engine {

bool Segment::seems_cached(uint64_t offset, uint64_t size) {
  constexpr uint64_t kSamples = 4;
  if (!window_ || window_.get_deleter().size < offset + size) {
    window_ = map<uint8_t>(round_up(offset + size, 1 << 30), buffered(), PROT_NONE);
  }
  const auto page = static_cast<uint64_t>(getpagesize());
  uint64_t cached = 0;
  for (uint64_t i = 0; i < kSamples; ++i) {
    unsigned char resident = 0;
    mincore(window_.get() + (offset + size * (2 * i + 1) / (2 * kSamples)) / page * page, 1, &resident);
    cached += resident & 1;
  }
  return cached >= kSamples - 1;
}

}  // namespace millrace::engine
