#include "engine/runtime/workers.h"

#include <pthread.h>

#include <bit>
#include <future>

namespace millrace::engine {

uint8_t* Scratch::try_at_least(size_t size) {
  if (!memory_ || memory_.get_deleter().size < size) {
    memory_.reset();
    memory_ = budget_.allocate(std::bit_ceil(size));
  }
  return memory_.get();
}

uint8_t* Scratch::at_least(size_t size) {
  if (uint8_t* memory = try_at_least(size)) return memory;
  throw std::bad_alloc();
}

Workers::Workers(Device& device, Budget& scratch, uint32_t count, const char* name) {
  std::vector<std::future<void>> seated;
  for (uint32_t i = 0; i < count; ++i) {
    Seat& seat =
        seats_.emplace_back(Seat{{nullptr, Scratch(scratch), Scratch(scratch), Scratch(scratch), Scratch(scratch)}});
    std::packaged_task<void()> sit([&device, &seat, i] { seat.worker.lane = device.make_lane(i); });
    seated.push_back(sit.get_future());
    threads_.emplace_back([this, &seat, name, sit = std::move(sit)]() mutable {
      pthread_setname_np(pthread_self(), name);
      sit();
      if (seat.worker.lane) serve(seat);
    });
  }
  try {
    for (std::future<void>& future : seated) future.get();
  } catch (...) {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    posted_.notify_all();
    throw;
  }
}

Workers::~Workers() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  posted_.notify_all();
}

void Workers::post(Task task, bool urgent) {
  {
    const std::lock_guard lock(mutex_);
    (urgent ? urgent_ : ordinary_).push_back(std::move(task));
  }
  posted_.notify_one();
}

void Workers::abandon(const void* owner) {
  const std::lock_guard lock(mutex_);
  for (Seat& seat : seats_) {
    if (seat.owner != owner) continue;
    std::atomic_ref(*seat.worker.lane->abandoned()) = 1;
    seat.abandoned_at = Clock::now();
  }
}

Clock::duration Workers::longest_overdue() {
  const std::lock_guard lock(mutex_);
  Clock::duration longest{};
  for (const Seat& seat : seats_) {
    if (seat.abandoned_at) longest = std::max(longest, Clock::now() - *seat.abandoned_at);
  }
  return longest;
}

void Workers::serve(Seat& seat) {
  for (;;) {
    Task task;
    {
      std::unique_lock lock(mutex_);
      seat.owner = nullptr;
      if (std::exchange(seat.abandoned_at, std::nullopt)) std::atomic_ref(*seat.worker.lane->abandoned()) = 0;
      posted_.wait(lock, [&] { return stopping_ || !urgent_.empty() || !ordinary_.empty(); });
      if (stopping_) return;
      std::deque<Task>& queue = urgent_.empty() ? ordinary_ : urgent_;
      task = std::move(queue.front());
      queue.pop_front();
      seat.owner = task.owner;
    }
    task.run(seat.worker);
  }
}

}  // namespace millrace::engine
