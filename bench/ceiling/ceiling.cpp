// millrace-ceiling [--direct] FILE...
//
// Measures how fast the files' bytes can move with no database in the way, and prints the rates as JSON: the PCIe
// link, the bare pipeline from the page cache to the GPU, or without one to the cores, and with --direct the drive.

#include <fcntl.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <iostream>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

#include "engine/host/posix.h"

namespace {

using millrace::engine::check;
using millrace::engine::Descriptor;
using millrace::engine::map;
using millrace::engine::Mapping;

constexpr size_t kPieceBytes = 2 << 20;
constexpr size_t kThreads = 16;
constexpr int kRepeats = 5;

// The files as pieces that threads take in turn.
class Pieces {
 public:
  Pieces(std::span<char* const> paths, int flags, size_t bytes = kPieceBytes) : bytes_(bytes) {
    for (const char* path : paths) {
      const int file = files_.emplace_back(check(open(path, O_RDONLY | flags), path)).get();
      for (off_t at = 0, size = lseek(file, 0, SEEK_END); at < size; at += static_cast<off_t>(bytes))
        pieces_.emplace_back(file, at);
    }
  }

  // The size of the piece read; 0 when none is left.
  size_t read_next(uint8_t* to) {
    const size_t index = next_++;
    return index < pieces_.size() ? check(pread(pieces_[index].first, to, bytes_, pieces_[index].second), "read") : 0;
  }

  void rewind() { next_ = 0; }

 private:
  size_t bytes_;
  std::vector<Descriptor> files_;
  std::vector<std::pair<int, off_t>> pieces_;
  std::atomic<size_t> next_ = 0;
};

// GB/s of `threads` calls of move(thread), each of which says how many bytes it moved.
double rate(size_t threads, const std::function<size_t(size_t)>& move) {
  std::atomic<size_t> bytes = 0;
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> pool;
    pool.reserve(threads);
    for (size_t i = 0; i < threads; ++i) pool.emplace_back([&, i] { bytes += move(i); });
  }
  return static_cast<double>(bytes) /
         std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

double read_all(Pieces& pieces, size_t threads, uint8_t* buffers) {
  return rate(threads, [&](size_t thread) {
    size_t bytes = 0;
    while (const size_t size = pieces.read_next(buffers + thread * kPieceBytes)) bytes += size;
    return bytes;
  });
}

double measure_drive(std::span<char* const> paths) {
  Pieces pieces(paths, O_DIRECT);
  return read_all(pieces, kThreads, map<uint8_t>(kThreads * kPieceBytes).get());
}

// What the CPU device must do before it can look at a row. Each thread's piece stays in its core's cache.
double measure_copying(std::span<char* const> paths) {
  constexpr size_t kSmallPiece = 256 << 10;
  Pieces pieces(paths, 0, kSmallPiece);
  const size_t threads = std::thread::hardware_concurrency();
  const Mapping<uint8_t> buffers = map<uint8_t>(threads * kPieceBytes);
  double best = 0;
  for (int i = 0; i < kRepeats; ++i, pieces.rewind()) best = std::max(best, read_all(pieces, threads, buffers.get()));
  return best;
}

struct Ceilings {
  std::string device = "cpu";
  std::optional<double> link;
  std::optional<double> pipeline;
  std::optional<double> drive;
};

#ifdef WITH_CUDA
void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// The process ends soon after, and gives everything back then.
void measure_gpu(std::span<char* const> paths, Ceilings& ceilings) {
  constexpr size_t kRing = 4;
  constexpr size_t kBytes = kThreads * kRing * kPieceBytes;
  cudaDeviceProp properties{};
  if (cudaGetDeviceProperties(&properties, 0) != cudaSuccess) return;
  ceilings.device = properties.name;
  void* gpu = nullptr;
  uint8_t* host = map<uint8_t>(kBytes).release();
  require(cudaMalloc(&gpu, kBytes));
  require(cudaHostRegister(host, kBytes, cudaHostRegisterDefault));
  std::vector<cudaStream_t> streams(kThreads);
  std::vector<cudaEvent_t> copied(kThreads * kRing);
  for (cudaStream_t& stream : streams) require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (cudaEvent_t& event : copied) require(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));

  const auto copy_all = [&](size_t) {
    for (int i = 0; i < 8; ++i) require(cudaMemcpy(gpu, host, kBytes, cudaMemcpyHostToDevice));
    return 8 * kBytes;
  };
  Pieces pieces(paths, 0);
  const auto pipe = [&](size_t thread) {
    size_t bytes = 0;
    for (size_t turn = 0, size = 1; size > 0; ++turn, bytes += size) {
      const size_t piece = thread * kRing + turn % kRing;
      require(cudaEventSynchronize(copied[piece]));
      size = pieces.read_next(host + piece * kPieceBytes);
      require(cudaMemcpyAsync(static_cast<uint8_t*>(gpu) + piece * kPieceBytes, host + piece * kPieceBytes, size,
                              cudaMemcpyHostToDevice, streams[thread]));
      require(cudaEventRecord(copied[piece], streams[thread]));
    }
    require(cudaStreamSynchronize(streams[thread]));
    return bytes;
  };
  for (int i = 0; i < kRepeats; ++i) {
    pieces.rewind();
    ceilings.link = std::max(ceilings.link.value_or(0), rate(1, copy_all));
    ceilings.pipeline = std::max(ceilings.pipeline.value_or(0), rate(kThreads, pipe));
  }
}
#endif

std::string json(std::optional<double> value) { return value ? std::to_string(*value) : "null"; }

}  // namespace

int main(int argc, char** argv) try {
  std::span<char* const> paths(argv + 1, argc - 1);
  const bool direct = !paths.empty() && std::string(paths[0]) == "--direct";
  paths = paths.subspan(direct ? 1 : 0);
  if (paths.empty()) throw std::runtime_error("usage: millrace-ceiling [--direct] FILE...");
  Ceilings ceilings;
  if (direct) ceilings.drive = measure_drive(paths);
#ifdef WITH_CUDA
  if (!direct) measure_gpu(paths, ceilings);
#endif
  if (!direct && !ceilings.pipeline) ceilings.pipeline = measure_copying(paths);
  std::cout << R"({"device": ")" << ceilings.device << R"(", "link_gbps": )" << json(ceilings.link)
            << R"(, "pipeline_gbps": )" << json(ceilings.pipeline) << R"(, "direct_gbps": )" << json(ceilings.drive)
            << "}\n";
} catch (const std::exception& error) {
  std::cerr << "millrace-ceiling: " << error.what() << '\n';
  return 1;
}
