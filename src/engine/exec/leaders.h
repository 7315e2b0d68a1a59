// The greatest merits among the rows that a scan, or a sieve, has put out so far. Once there are enough of them, the
// least is a bound: no row of less merit can be among the first of the order.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "engine/device/device.h"

namespace millrace::engine {

class Leaders {
 public:
  using Merits = std::vector<uint64_t>;

  explicit Leaders(uint32_t count) : count_(count) {}

  uint64_t bound() const { return bound_; }

  // How many buckets a run needs.
  uint32_t bucket_count() const;

  // Makes a run that puts out little more than its own best rows, and returns their merits. `buckets` are zeroes on the
  // device. launch() runs the program under `contest` and returns its contenders; undo() forgets what it put out.
  Merits run(Lane& lane, kernels::Contest& contest, uint64_t* buckets, const std::function<uint64_t()>& launch,
             const std::function<void()>& undo);

  // Only once it is certain that these rows will not be evaluated again, or they would count twice.
  void admit(Merits merits);

 private:
  // Leaves the best of both in `merits`, and returns their bound. The caller holds the lock.
  uint64_t merge(Merits& merits) const;

  const uint32_t count_;
  std::mutex mutex_;
  Merits merits_;
  std::atomic<uint64_t> bound_ = 0;
  // Whether the last run had far more contenders than its own best, as when a table is stored in the opposite order.
  std::atomic<bool> is_crowded_ = true;
};

}  // namespace millrace::engine
