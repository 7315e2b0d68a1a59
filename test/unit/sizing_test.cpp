// How the engine fits itself to a GPU that is small, shared or missing. The GPU is only described, and runs nothing.

#include <filesystem>
#include <fstream>

#include "engine/device/absence.h"
#include "engine/exec/sizing.h"
#include "engine/host/pci.h"
#include "fixtures.h"

namespace millrace::test {
namespace {

constexpr uint64_t kMegabyte = 1 << 20;

engine::DeviceTraits gpu_with(uint64_t free_megabytes, uint64_t bar_megabytes = 1 << 17) {
  return {DeviceKind::kCuda, "", "", bar_megabytes * kMegabyte, free_megabytes * kMegabyte, 24, 8 << 20, 0, 64 << 20,
          8 << 20,           40, 0};
}

class DescribedGpu final : public engine::Device {
 public:
  explicit DescribedGpu(engine::DeviceTraits traits) : traits_(std::move(traits)) {}
  const engine::DeviceTraits& traits() const override { return traits_; }
  std::unique_ptr<engine::Lane> make_lane(uint32_t /*index*/) override { return nullptr; }
  engine::ChunkMemory allocate_chunk_memory(size_t /*size*/) override { return {}; }
  void pin(std::span<uint8_t> /*host*/) override {}
  uint8_t* allocate(size_t /*size*/, engine::Tier /*tier*/) override { return nullptr; }
  void release(uint8_t* /*memory*/) noexcept override {}

 private:
  engine::DeviceTraits traits_;
};

TEST(Sizing, TheDefaultsTogetherFitWhatIsFree) {
  const EngineSettings defaults{DeviceKind::kAuto, 0, 0, 8192, -1, -1, 0, 0};
  for (const uint64_t megabytes : {3000, 8000, 80'000}) {
    const engine::DeviceTraits gpu = gpu_with(megabytes);
    const uint64_t cache = engine::cache_limit(defaults, gpu);
    EXPECT_GT(cache, (megabytes - 2600) / 2 * kMegabyte);
    EXPECT_LT(cache + engine::job_memory_limit(defaults, gpu) + engine::chunk_memory_bytes(gpu), gpu.memory);
  }
}

TEST(Sizing, AutoPassesOverAGpuThatIsTooFull) {
  const auto board = std::make_unique<Board>();
  const auto choose = [&](uint64_t megabytes) {
    const auto make = [&](uint32_t, uint32_t) { return std::make_unique<DescribedGpu>(gpu_with(megabytes)); };
    return engine::choose_device(*board, make)->traits().kind;
  };
  EXPECT_EQ(choose(700), DeviceKind::kCpu);
  EXPECT_STREQ(board->remark, "the GPU has only 700 MB of memory free, and the engine needs 2784 MB");
  EXPECT_EQ(choose(2785), DeviceKind::kCuda);
  EXPECT_STREQ(board->remark, "");
  board->settings.device = DeviceKind::kCuda;
  EXPECT_THROW(choose(700), engine::DeviceError);
}

TEST(Sizing, TheChunksFitTheBar) {
  EXPECT_EQ(engine::chunk_memory_bytes(gpu_with(8000)) / kMegabyte, 480);
  EXPECT_EQ(engine::chunk_memory_bytes(gpu_with(8000, 0)) / kMegabyte, 480);
  EXPECT_EQ(engine::chunk_memory_bytes(gpu_with(8000, 256)) / kMegabyte, 192);
}

TEST(Sizing, TheBarIsReadFromSysfs) {
  const std::filesystem::path directory = testing::TempDir() + "millrace-bar-" + std::to_string(getpid());
  std::filesystem::create_directory(directory);
  std::ofstream(directory / "resource") << "0x00000000f6000000 0x00000000f6ffffff 0x0000000000040200\n"
                                           "0x00000000e0000000 0x00000000efffffff 0x000000000014220c\n"
                                           "0x0 0x0 0x0\n0x0 0x0 0x0\n0x0 0x0 0x0\n0x0 0x0 0x0\n0x0 0x0 0x0\n"
                                           "0x0000200000000000 0x00002003ffffffff 0x000000000014220c\n";
  EXPECT_EQ(engine::largest_bar(directory), 256 * kMegabyte);
  std::filesystem::remove_all(directory);
  EXPECT_EQ(engine::largest_bar(directory), 0);
  EXPECT_EQ(engine::pci_directory("0000:0A:00.0"), "/sys/bus/pci/devices/0000:0a:00.0");
}

TEST(Absence, NamesTheCause) {
  const auto reason = [](engine::Absence absence) { return absence.reason(); };
  EXPECT_EQ(reason({0, 13000, false, ENOENT, nullptr, 0, 0, "old"}), "NVIDIA's driver is not installed");
  EXPECT_NE(reason({0, 13000, true, 0, nullptr, 0, 0, "old"}).find("libcuda.so.1"), std::string::npos);
  EXPECT_EQ(reason({12040, 13010, true, 0, nullptr, 0, 0, "old"}),
            "the driver supports CUDA 12.4, and this build needs 13.0");
  EXPECT_EQ(reason({13000, 13000, false, ENOENT, nullptr, 0, 0, "none"}), "NVIDIA's kernel driver is not loaded");
  EXPECT_EQ(reason({13000, 13000, true, EACCES, nullptr, 0, 0, "none"}),
            "the server cannot open /dev/nvidiactl: Permission denied");
  EXPECT_EQ(reason({13000, 13000, true, 0, "", 0, 0, "none"}), "none under CUDA_VISIBLE_DEVICES=\"\"");
  EXPECT_EQ(reason({13000, 13000, true, 0, nullptr, 2, 5, "ordinal"}), "millrace.gpu is 5, and the last GPU is 1");
}

}  // namespace
}  // namespace millrace::test
