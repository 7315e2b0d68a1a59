#include "engine/transport/transport.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace millrace::engine {

uint64_t Segment::size() const {
  struct stat status {};
  check(fstat(buffered(), &status), "could not learn the size of the table's file");
  return status.st_size;
}

bool Segment::seems_cached(uint64_t offset, uint64_t size) {
  constexpr uint64_t kSamples = 4;
  if (!window_ || window_.get_deleter().size < offset + size) {
    try {
      window_ = map<uint8_t>(round_up(offset + size, 1 << 30), buffered(), PROT_NONE);
    } catch (const std::system_error&) {
      // The file system has no shared mappings, or the address space is limited.
      return false;
    }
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

void Segment::read_ahead(uint64_t offset, uint64_t size) const {
  posix_fadvise(buffered(), static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_WILLNEED);
}

std::vector<BlockRun> bridge(const Read& read, uint32_t gap_bytes) {
  std::vector<BlockRun> runs;
  for (const BlockRun run : read.runs) {
    if (runs.empty() || run.begin - runs.back().end > gap_bytes / read.block_size) runs.push_back(run);
    runs.back().end = run.end;
  }
  return runs;
}

void stamp(const Read& read, kernels::Stamp::Step step, Lane& lane) {
  const uint32_t begin = read.runs.front().begin;
  lane.launch(
      kernels::Stamp{read.runs.back().end - begin, &read.to[size_t{begin} * read.block_size], read.block_size, step});
  // The other device does not wait its turn in the lane.
  if (step == kernels::Stamp::Step::kLay) lane.finish();
}

}  // namespace millrace::engine
