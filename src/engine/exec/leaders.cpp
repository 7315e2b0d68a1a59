#include "engine/exec/leaders.h"

#include <bit>

namespace millrace::engine {

// Few of the best rows then share a bucket.
uint32_t Leaders::bucket_count() const { return std::bit_ceil(std::max(4 * count_, 256U)); }

Leaders::Merits Leaders::run(Lane& lane, kernels::Contest& contest, uint64_t* buckets,
                             const std::function<uint64_t()>& launch, const std::function<void()>& undo) {
  contest = {bound(), buckets, static_cast<uint32_t>(std::countr_zero(bucket_count())), is_crowded_};
  const uint64_t contenders = launch();
  Merits merits(contenders == 0 ? 0 : bucket_count());
  if (contenders > 0) {
    lane.download(merits.data(), buckets, merits.size() * sizeof(uint64_t));
    lane.finish();
    std::erase(merits, 0);
  }

  Merits together = merits;
  std::unique_lock lock(mutex_);
  const uint64_t tighter = std::max(merge(together), contest.bound);
  lock.unlock();

  const bool has_many = contenders > bucket_count();
  uint64_t left = contenders;
  if (contest.is_scouting ? contenders > 0 : has_many && tighter > contest.bound) {
    undo();
    contest = {tighter, nullptr, 0, false};
    left = launch();
  }
  is_crowded_ = has_many && left < contenders / 2;
  return merits;
}

void Leaders::admit(Merits merits) {
  if (merits.empty()) return;
  const std::lock_guard lock(mutex_);
  bound_ = merge(merits);
  merits_ = std::move(merits);
}

uint64_t Leaders::merge(Merits& merits) const {
  merits.insert(merits.end(), merits_.begin(), merits_.end());
  if (merits.size() < count_) return 0;
  std::ranges::nth_element(merits, merits.begin() + count_ - 1, std::greater());
  merits.resize(count_);
  return merits.back();
}

}  // namespace millrace::engine
