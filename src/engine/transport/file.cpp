// The `buffered` and `direct` transports: pread, through the page cache or around it, into memory that the device
// then takes.

#include "engine/transport/transport.h"

namespace millrace::engine {
namespace {

// Returns how many bytes came before the end of the file or an error.
size_t read_fully(int file, std::span<uint8_t> to, uint64_t offset) {
  size_t done = 0;
  while (done < to.size()) {
    const ssize_t got = pread(file, to.data() + done, to.size() - done, static_cast<off_t>(offset + done));
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      break;
    }
  }
  return done;
}

size_t read_piece(const Read& read, int file, std::span<uint8_t> to, uint64_t offset) {
  if (!kTesting || !read.pause_at || *read.pause_at <= offset || *read.pause_at >= offset + to.size()) {
    return read_fully(file, to, offset);
  }
  const size_t before = read_fully(file, to.first(*read.pause_at - offset), offset);
  read.pause();
  return offset + before < *read.pause_at ? before : before + read_fully(file, to.subspan(before), *read.pause_at);
}

class FileTransport final : public Transport {
 public:
  explicit FileTransport(bool direct) : direct_(direct) {}

  std::optional<std::string> obstacle(Segment& segment, const ScanRequest& /*scan*/, Lane& /*lane*/) override {
    if (direct_ && segment.direct() < 0) return "the file system does not support O_DIRECT";
    return std::nullopt;
  }

  void read(const Read& read, Lane& lane) override {
    const int file = direct_ ? read.segment.direct() : read.segment.buffered();
    for (const BlockRun run : bridge(read, direct_ ? kDriveGapBytes : 32 << 10)) {
      const size_t start = size_t{run.begin} * read.block_size;
      lane.produce(
          read.to.subspan(start - size_t{read.first_in_to} * read.block_size,
                          size_t{run.end - run.begin} * read.block_size),
          [&](std::span<uint8_t> piece, size_t at) {
            const size_t got = read_piece(read, file, piece, uint64_t{read.first_block} * read.block_size + start + at);
            read.missing.add_range((start + at + got) / read.block_size, (start + at + piece.size()) / read.block_size);
          });
    }
  }

 private:
  bool direct_;
};

}  // namespace

std::unique_ptr<Transport> make_file_transport(bool direct) { return std::make_unique<FileTransport>(direct); }

}  // namespace millrace::engine
