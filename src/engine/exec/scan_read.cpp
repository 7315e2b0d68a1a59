// A chunk's first exchange: steps 6 and 8 of the protocol.

#include <cstring>

#include "engine/exec/scan.h"

namespace millrace::engine {
namespace {

// It goes a piece at a time, so that the CPU device works on pages that are still in the core's cache.
class Reading {
 public:
  Reading(Worker& worker, const ScanRequest& scan, const ChunkRequest& chunk, Transport& transport, Read& read,
          ReadChunk& copy)
      : lane_(*worker.lane),
        scan_(scan),
        chunk_(chunk),
        transport_(transport),
        read_(read),
        copy_(copy),
        verdicts_(reinterpret_cast<uint16_t*>(worker.arguments.at_least(chunk.count * sizeof(uint16_t)))) {}

  // While `winnower` has success, every piece is read to the start of the buffer.
  void run(uint32_t piece_blocks, Winnower* winnower) {
    for (uint32_t begin = 0; begin < chunk_.count; begin += piece_blocks) {
      const BlockRun piece{begin, std::min(begin + piece_blocks, chunk_.count)};
      uint8_t* const home = copy_.buffer.get() + size_t{begin} * read_.block_size;
      uint8_t* const to = winnower != nullptr ? copy_.buffer.get() : home;
      read_and_check(piece, to);
      if (winnower == nullptr || winnow(*winnower, piece)) continue;
      std::memmove(home, to, size_t{piece.end - piece.begin} * read_.block_size);
      winnower = nullptr;
    }
  }

  // Every piece is read to the start of the buffer, and the rest of that is the sheaf's. False if it has given up.
  bool run(uint32_t piece_blocks, Sheaf& sheaf) {
    for (uint32_t begin = 0; begin < chunk_.count; begin += piece_blocks) {
      const BlockRun piece{begin, std::min(begin + piece_blocks, chunk_.count)};
      read_and_check(piece, copy_.buffer.get());
      if (!with_sound_pages(piece, [&](Pages pages, uint32_t /*rows*/) { return sheaf.add(pages); })) return false;
    }
    return true;
  }

  uint64_t transport_ns() const { return read_ns_; }

 private:
  using Pages = std::span<const kernels::PageRef>;

  void read_and_check(BlockRun piece, uint8_t* to) {
    const size_t block_size = read_.block_size;
    std::vector<BlockRun> runs;
    chunk_.direct.each_run(piece.begin, piece.end, [&](uint32_t begin, uint32_t end) { runs.push_back({begin, end}); });
    if (runs.empty()) return;
    Read read = read_;
    read.runs = runs;
    read.to = {to, (piece.end - piece.begin) * block_size};
    read.first_in_to = piece.begin;
    const Clock::time_point start = Clock::now();
    transport_.read(read, lane_);
    read_ns_ += nanoseconds_since(start);

    const uint32_t begin = runs.front().begin;
    const uint32_t count = runs.back().end - begin;
    const uint16_t flags = scan_.test.omits(Omission::kFlagCheck) ? uint16_t{0} : kernels::kAllVisible;
    lane_.launch(kernels::CheckPages{to + (begin - piece.begin) * block_size, count, read_.block_size,
                                     chunk_.first + begin, scan_.checksums, flags, verdicts_ + begin});
    lane_.download(&copy_.verdicts[begin], verdicts_ + begin, count * sizeof(uint16_t));
  }

  // For a piece at the start of the buffer. Gives what use(pages, rows) does.
  template <class Use>
  bool with_sound_pages(BlockRun piece, Use use) {
    lane_.finish();
    const uint8_t* from = copy_.buffer.get();
    const Clock::time_point start = Clock::now();
    std::vector<kernels::PageRef> pages;
    uint32_t rows = 0;
    for (uint32_t block = piece.begin; block < piece.end; ++block, from += read_.block_size) {
      if (!chunk_.direct.has(block) || read_.missing.has(block) || copy_.verdicts[block] == kernels::kRejected)
        continue;
      pages.push_back({from, block});
      rows += copy_.verdicts[block];
    }
    const bool is_used = use(pages, rows);
    copy_.kernel_ns += nanoseconds_since(start);
    return is_used;
  }

  bool winnow(Winnower& winnower, BlockRun piece) {
    const bool is_winnowed = with_sound_pages(
        piece, [&](Pages pages, uint32_t rows) { return winnower.winnow(lane_, pages, rows, copy_.grain); });
    if (is_winnowed) copy_.grain.blocks = piece.end;
    return is_winnowed;
  }

  Lane& lane_;
  const ScanRequest& scan_;
  const ChunkRequest& chunk_;
  Transport& transport_;
  Read& read_;
  ReadChunk& copy_;
  uint16_t* verdicts_;
  uint64_t read_ns_ = 0;
};

}  // namespace

bool Scan::seems_cached(Segment& segment, const ChunkRequest& chunk) const {
  if (request_.transport != TransportKind::kAuto && request_.transport != TransportKind::kBuffered) return false;
  const uint64_t block_size = engine_.block_size;
  return segment.seems_cached(chunk.first % request_.segment_blocks * block_size, chunk.count * block_size);
}

bool Scan::wants_sheaf(const ChunkRequest& chunk) {
  return engine_.device->traits().kind == DeviceKind::kCpu && may_fill(chunk) && !has_wasted_a_sheaf_ &&
         tables_[chunk.partition].cache->expects_whole_fill(chunk.first, size_t{chunk.count} * engine_.block_size,
                                                            chunk.lsn, chunk.terms);
}

// A fill wants every row.
Winnower* Scan::winnower_for(const ChunkRequest& chunk) {
  if (engine_.device->traits().kind != DeviceKind::kCpu || chunk.may_fill) return nullptr;
  std::call_once(winnower_is_made_, [&] { winnower_.emplace(program_, job_.get(), engine_.block_size); });
  return winnower_->is_worth_trying() ? &*winnower_ : nullptr;
}

ReadChunk Scan::read(Worker& worker, const ChunkRequest& chunk, Segment& segment, bool cached,
                     ChunkBuffers::Lease buffer, ChunkResult& result, const std::function<void()>& pause) {
  Lane& lane = *worker.lane;
  const TestOrders& test = request_.test;
  const uint32_t block_size = engine_.block_size;
  const Clock::time_point start = Clock::now();
  BlockSet missing;
  missing.clear(chunk.count);
  BlockSet by_peer;
  by_peer.clear(chunk.count);
  Read read{segment, chunk.first % request_.segment_blocks, block_size, {}, {}, missing, by_peer};
  const bool struck = kTesting && test.block - chunk.first < chunk.count;
  if (struck && test.pause_after > 0) {
    read.pause_at = uint64_t{test.block % request_.segment_blocks} * block_size + test.pause_after;
    read.pause = pause;
  }

  result.transport = engine_.transports.choose(segment, tables_[chunk.partition].request, block_size, cached, lane);
  ReadChunk copy{std::move(buffer), chunk.partition, chunk.first, std::vector<uint16_t>(chunk.count)};
  Reading reading(worker, request_, chunk, engine_.transports.get(result.transport), read, copy);
  const bool is_buffered = result.transport == TransportKind::kBuffered;
  const DeviceTraits& traits = engine_.device->traits();
  const uint32_t piece_blocks = traits.checked_bytes / block_size;
  // A drive wants long reads, and the threads that wait for it hear no signal, so they run no program.
  const bool is_piecewise = is_buffered && cached;
  if (is_piecewise && wants_sheaf(chunk)) {
    const std::span room = std::span(copy.buffer.get(), traits.chunk_bytes).subspan(traits.checked_bytes);
    copy.sheaf_maker = shared_from_this();
    copy.sheaf = std::make_shared<Sheaf>(program_, room, chunk.count, block_size);
    if (!reading.run(piece_blocks, *copy.sheaf)) {
      copy.sheaf.reset();
      has_wasted_a_sheaf_ = true;
    }
  }
  if (!copy.sheaf) reading.run(is_piecewise ? piece_blocks : chunk.count, is_piecewise ? winnower_for(chunk) : nullptr);
  result.read_ns = reading.transport_ns();
  result.decoded_blocks = copy.sheaf ? chunk.direct.count(0, chunk.count) : 0;
  result.winnowed_blocks = chunk.direct.count(0, copy.grain.blocks);
  // The backend would wait for each of these in turn. Any sooner, and a read across their gaps would find them cached.
  if (!is_buffered && !request_.bypass_page_cache) {
    chunk.host.each_run(0, chunk.count, [&](uint32_t begin, uint32_t end) {
      segment.read_ahead(uint64_t{read.first_block + begin} * block_size, uint64_t{end - begin} * block_size);
    });
  }
  if (struck && test.suffers(Fault::kReadError)) missing.add_range(0, chunk.count);
  if (struck && test.suffers(Fault::kShortRead)) missing.add_range(test.block - chunk.first, chunk.count);
  lane.finish();

  result.rejected.clear(chunk.count);
  result.peer_blocks = 0;
  for (uint32_t block = 0; block < chunk.count; ++block) {
    if (!chunk.direct.has(block) || missing.has(block)) copy.verdicts[block] = kernels::kRejected;
    if (chunk.direct.has(block) && copy.verdicts[block] == kernels::kRejected) result.rejected.add(block);
    result.peer_blocks += by_peer.has(block) && copy.verdicts[block] != kernels::kRejected;
  }
  result.copy_ns = nanoseconds_since(start) - result.read_ns - copy.kernel_ns;
  return copy;
}

}  // namespace millrace::engine
