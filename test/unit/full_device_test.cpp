// A device whose memory runs out before any of the engine's limits is reached, as a shared GPU's does.

#include <map>
#include <mutex>

#include "fixtures.h"

namespace millrace::test {
namespace {

class CrowdedDevice final : public engine::Device {
 public:
  explicit CrowdedDevice(std::unique_ptr<Device> real) : real_(std::move(real)) {}

  // From now on, only what is released can be allocated.
  void fill_up() {
    const std::lock_guard lock(mutex_);
    room_ = 0;
  }

  uint8_t* allocate(size_t size) override {
    const std::lock_guard lock(mutex_);
    if (size > room_) return nullptr;
    room_ -= size;
    return sizes_.emplace(real_->allocate(size), size).first->first;
  }

  void release(uint8_t* memory) noexcept override {
    const std::lock_guard lock(mutex_);
    room_ += sizes_.extract(memory).mapped();
    real_->release(memory);
  }

  const engine::DeviceTraits& traits() const override { return real_->traits(); }
  std::unique_ptr<engine::Lane> make_lane(uint32_t index) override { return real_->make_lane(index); }
  engine::ChunkMemory allocate_chunk_memory(size_t size) override { return real_->allocate_chunk_memory(size); }
  void pin(std::span<uint8_t> host) override { real_->pin(host); }

 private:
  std::unique_ptr<Device> real_;
  std::mutex mutex_;
  std::map<uint8_t*, size_t> sizes_;
  size_t room_ = SIZE_MAX / 2;
};

class FullDevice : public testing::Test {
 protected:
  CrowdedDevice* device_ = nullptr;
  const LocalEngine local_{DeviceKind::kCpu, kBlockSize, [this](std::unique_ptr<engine::Device> real) {
                             auto crowded = std::make_unique<CrowdedDevice>(std::move(real));
                             device_ = crowded.get();
                             return crowded;
                           }};
};

TEST_F(FullDevice, TakesAJoinsMemoryFromTheCache) {
  const Heap heap({kText}, rows_of(800, [](Word i) { return Row{std::to_string(i) + std::string(7000, 'x')}; }));
  Backend(local_).scan(heap, select(heap, {0}), Route::kFill);
  ASSERT_TRUE(eventually([&] { return local_.board().connections == 0; }));
  const uint64_t cached = local_.board().cache_used;
  device_->fill_up();

  Backend backend(local_);
  backend.open_job({join_shape({Order::kWord}, {Shape::kWord})});
  backend.build(0, rows_of(20'000, [](Word i) { return Row{i, -i}; }));
  EXPECT_GT((local_.board().job_memory_used - local_.board().mailbox_bytes), 20'000 * 2 * sizeof(Word));
  EXPECT_GT(local_.board().cache_used, 0);
  EXPECT_LE(local_.board().cache_used + (local_.board().job_memory_used - local_.board().mailbox_bytes), cached);
}

}  // namespace
}  // namespace millrace::test
