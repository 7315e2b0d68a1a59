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

Workers::Workers(Device& device, Budget& scratch, uint32_t count, const char* name)
    : lanes_compete_(device.traits().kind == DeviceKind::kCuda),
      // A few threads fill a GPU with cached work, where streaming needs their cores.
      queue_(lanes_compete_ ? 7 : 1) {
  // Whatever fails, the threads that did start are joined on the way out, and must be told to end.
  try {
    std::vector<std::future<void>> seated;
    for (uint32_t i = 0; i < count; ++i) {
      Seat& seat = seats_.emplace_back(
          Seat{{nullptr, Scratch(scratch), Scratch(scratch), Scratch(scratch), Scratch(scratch), Scratch(scratch),
                Scratch(scratch), device.traits().arena_bytes, device.traits().output_bytes}});
      std::packaged_task<void()> sit([&device, &seat, i] { seat.worker.lane = device.make_lane(i); });
      seated.push_back(sit.get_future());
      threads_.emplace_back([this, &seat, name, sit = std::move(sit)]() mutable {
        pthread_setname_np(pthread_self(), name);
        sit();
        if (seat.worker.lane) serve(seat);
      });
    }
    for (std::future<void>& future : seated) future.get();
  } catch (const std::exception& error) {
    stop();
    throw std::runtime_error(std::string("could not start a thread: ") + error.what());
  }
}

void Workers::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  posted_.notify_all();
}

void Workers::post(Task task) {
  {
    const std::lock_guard lock(mutex_);
    queue_.push(std::move(task));
    if (is_watching_.exchange(false)) return;
  }
  posted_.notify_one();
}

void Workers::abandon(const void* owner) {
  const std::lock_guard lock(mutex_);
  for (Seat& seat : seats_) {
    if (seat.owner != owner) continue;
    std::atomic_ref(*seat.worker.lane->signal()) = kernels::Signal::kAbandon;
    seat.abandoned_at = Clock::now();
  }
}

void Workers::hurry(Clock::time_point limit) {
  const std::lock_guard lock(mutex_);
  for (Seat& seat : seats_) {
    if (seat.owner == nullptr || seat.abandoned_at || seat.began_at >= limit) continue;
    const auto is_rival = [&](const Seat& other) { return other.owner != nullptr && other.owner != seat.owner; };
    if (queue_.has_task_of_other_than(seat.owner) || (lanes_compete_ && std::ranges::any_of(seats_, is_rival)))
      std::atomic_ref(*seat.worker.lane->signal()) = kernels::Signal::kHurry;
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

// A query's requests come one after another, and waking a thread for each takes a GPU's host as long as the work does.
// So one thread at a time stays awake for a moment after the last task. post() counts on it to look at the queue once
// more.
void Workers::watch_for_task(std::unique_lock<std::mutex>& lock) {
  if (!lanes_compete_ || !queue_.empty()) return;
  watch_until_ = Clock::now() + std::chrono::microseconds(250);
  if (std::exchange(has_watcher_, true)) return;
  is_watching_ = true;
  lock.unlock();
  while (is_watching_ && Clock::now() < watch_until_.load()) std::this_thread::yield();
  lock.lock();
  is_watching_ = has_watcher_ = false;
}

void Workers::serve(Seat& seat) {
  std::unique_lock lock(mutex_);
  for (;;) {
    posted_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    Task task = queue_.pop();
    seat.owner = task.owner;
    seat.began_at = Clock::now();
    lock.unlock();
    // What the task holds is let go of here too, which may post others.
    std::exchange(task.run, nullptr)(seat.worker);
    lock.lock();
    queue_.finish(task);
    seat.owner = nullptr;
    seat.abandoned_at.reset();
    std::atomic_ref(*seat.worker.lane->signal()) = kernels::Signal::kNone;
    if (!task.streams()) watch_for_task(lock);
  }
}

}  // namespace millrace::engine
