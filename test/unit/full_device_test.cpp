// A device whose memory runs out before any of the engine's limits is reached, as a shared GPU's does.

#include <bit>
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

  // Leaves room for the workers' scratch memory, whose sizes are powers of two, and for this many other pieces.
  void leave_room_for(size_t pieces) {
    const std::lock_guard lock(mutex_);
    pieces_ = pieces;
  }

  uint8_t* allocate(size_t size, engine::Tier tier) override {
    const std::lock_guard lock(mutex_);
    if (!std::has_single_bit(size) && pieces_ == 0) return nullptr;
    pieces_ -= std::has_single_bit(size) ? 0 : 1;
    if (size > room_) return nullptr;
    room_ -= size;
    return sizes_.emplace(real_->allocate(size, tier), size).first->first;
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
  size_t pieces_ = SIZE_MAX;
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

TEST_F(FullDevice, AFillWithNoRoomStillGivesItsRows) {
  const Rows rows = rows_of(600, [](Word i) { return Row{i * 1000, std::to_string(i % 7), std::to_string(i)}; });
  for (size_t pieces = 0; pieces < 4; ++pieces) {
    const Heap heap({kInt8, kText, kText}, rows);
    const Plan plan = select(heap, {0, 1, 2});
    Backend backend(local_);
    backend.request.use_cache = true;
    backend.begin(heap, plan);
    device_->leave_room_for(pieces);
    backend.chunks(Route::kFill, 0, heap.blocks());
    device_->leave_room_for(SIZE_MAX);
    EXPECT_EQ(backend.outcome.rows, rows);

    Backend next(local_);
    next.request.use_cache = true;
    EXPECT_TRUE(next.begin(heap, plan).empty()) << pieces;
    EXPECT_EQ(Backend(local_).scan(heap, plan, Route::kCached).rows, rows);
  }
}

}  // namespace
}  // namespace millrace::test
