// A lane's copies happen in order, whatever their sizes and alignments.

#include <cstring>
#include <deque>

#include "engine/device/device.h"
#include "fixtures.h"

namespace millrace::test {
namespace {

std::unique_ptr<engine::Device> make_device(DeviceKind kind) {
  return kind == DeviceKind::kCuda ? engine::make_cuda_device(0, 1) : engine::make_cpu_device(1);
}

MILLRACE_SUITE(Lanes, EngineTest, each_device());

TEST_P(Lanes, CopiesMatchThoseOfPlainMemory) {
  constexpr size_t kHalf = 3 << 20;
  const auto device = make_device(GetParam().device);
  const std::unique_ptr<engine::Lane> lane = device->make_lane(0);
  const engine::ChunkMemory chunk = device->allocate_chunk_memory(2 * kHalf);
  uint8_t* memory = chunk.bytes.data();
  std::string source(2 * kHalf, 0);
  for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<char>(i * i >> 7);
  std::string model(2 * kHalf, 0);
  lane->zero(memory, model.size());

  for (int round = 0; round < 40; ++round) {
    std::deque<std::pair<std::string, std::string>> downloads;
    for (Word steps = between(1, 40); steps > 0; --steps) {
      const size_t size = below(kHalf / 2) >> below(18);
      const size_t to = (below(kHalf - size) & ~size_t{0} << below(6)) + kHalf * (round % 2);
      const size_t from = (below(kHalf - size) & ~size_t{0} << below(6)) + kHalf * (1 - round % 2);
      switch (below(5)) {
        case 0:
          lane->upload(memory + to, &source[from], size);
          model.replace(to, size, source, from, size);
          break;
        case 1:
          lane->produce({memory + to, size}, [&](std::span<uint8_t> piece, size_t offset) {
            std::memcpy(piece.data(), &source[from + offset], piece.size());
          });
          model.replace(to, size, source, from, size);
          break;
        case 2:
          lane->copy(memory + to, memory + from, size);
          model.replace(to, size, model, from, size);
          break;
        case 3:
          lane->zero(memory + to, size);
          model.replace(to, size, size, 0);
          break;
        default:
          lane->download(downloads.emplace_back(std::string(size, '?'), model.substr(to, size)).first.data(),
                         memory + to, size);
      }
    }
    lane->download(downloads.emplace_back(std::string(model.size(), '?'), model).first.data(), memory, model.size());
    lane->finish();
    for (const auto& [got, wanted] : downloads) ASSERT_TRUE(got == wanted) << got.size() << " bytes in round " << round;
  }
}

TEST_P(Lanes, DeliverNothingAfterAnAbort) {
  const auto device = make_device(GetParam().device);
  const std::unique_ptr<engine::Lane> lane = device->make_lane(0);
  const engine::ChunkMemory chunk = device->allocate_chunk_memory(4096);
  std::string got = "none";
  lane->upload(chunk.bytes.data(), "lost", 4);
  lane->download(got.data(), chunk.bytes.data(), 4);
  lane->abort();
  got = "kept";
  lane->upload(chunk.bytes.data(), "next", 4);
  lane->finish();
  EXPECT_EQ(got, "kept");
  lane->download(got.data(), chunk.bytes.data(), 4);
  lane->finish();
  EXPECT_EQ(got, "next");
}

}  // namespace
}  // namespace millrace::test
