// The freed blocks that are kept for the next query.

#include "engine/runtime/spares.h"

#include <gtest/gtest.h>

#include <map>

namespace millrace::test {
namespace {

class SmallDevice final : public engine::Device {
 public:
  static constexpr size_t kBytes = 1 << 20;

  uint8_t* allocate(size_t size, engine::Tier tier) override {
    if (held() + size > kBytes) return nullptr;
    return sizes_.emplace(cpu_->allocate(size, tier), size).first->first;
  }

  void release(uint8_t* memory) noexcept override {
    EXPECT_EQ(sizes_.erase(memory), 1);
    cpu_->release(memory);
  }

  size_t held() const {
    size_t bytes = 0;
    for (const auto& [memory, size] : sizes_) bytes += size;
    return bytes;
  }

  const engine::DeviceTraits& traits() const override { return cpu_->traits(); }
  std::unique_ptr<engine::Lane> make_lane(uint32_t index) override { return cpu_->make_lane(index); }
  void pin(std::span<uint8_t>) override {}
  engine::ChunkMemory allocate_chunk_memory(size_t size) override { return cpu_->allocate_chunk_memory(size); }

 private:
  std::unique_ptr<engine::Device> cpu_ = engine::make_cpu_device(1);
  std::map<uint8_t*, size_t> sizes_;
};

constexpr size_t kSpareBytes = 64 << 10;

TEST(Spares, ServeOnlySizesThatTheyHold) {
  SmallDevice device;
  engine::Spares spares(device, kSpareBytes);
  uint8_t* first = spares.allocate(5000);
  const size_t block = device.held();
  spares.release(first, 5000);
  uint8_t* larger = spares.allocate(block + 1);
  EXPECT_NE(larger, first);
  EXPECT_EQ(spares.allocate(block), first);
  spares.release(first, block);
  spares.release(larger, block + 1);
}

TEST(Spares, KeepToTheirLimitAndGiveWayOnAFullDevice) {
  SmallDevice device;
  {
    engine::Spares spares(device, kSpareBytes);
    std::vector<uint8_t*> blocks(100);
    for (uint8_t*& block : blocks) block = spares.allocate(4096);
    for (uint8_t* block : blocks) spares.release(block, 4096);
    EXPECT_EQ(device.held(), kSpareBytes);

    uint8_t* all = spares.allocate(SmallDevice::kBytes);
    ASSERT_NE(all, nullptr);
    EXPECT_EQ(spares.allocate(1), nullptr);
    spares.release(all, SmallDevice::kBytes);
    EXPECT_EQ(device.held(), 0);
    spares.release(spares.allocate(1), 1);
  }
  EXPECT_EQ(device.held(), 0);
}

}  // namespace
}  // namespace millrace::test
