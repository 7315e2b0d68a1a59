// The engine's threads. Each has a lane of the device, and room there for the chunk that it is working on.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/runtime/memory.h"
#include "engine/runtime/task_queue.h"

namespace millrace::engine {

using Clock = std::chrono::steady_clock;

// Device memory that grows to the largest size asked of it.
class Scratch {
 public:
  explicit Scratch(Budget& budget) : budget_(budget) {}

  // What it held is lost. Throws std::bad_alloc if the device is full.
  uint8_t* at_least(size_t size);
  // The same, but null if the device is full.
  uint8_t* try_at_least(size_t size);
  // Memory besides its own, for a moment.
  Memory borrow(size_t size) { return budget_.allocate(size); }

 private:
  Budget& budget_;
  Memory memory_;
};

struct Worker {
  std::unique_ptr<Lane> lane;
  Scratch arguments;
  Scratch output;
  Scratch marks;
  Scratch fill;
  Scratch arena;
  Scratch wanted;
  uint64_t arena_bytes;
  uint32_t output_bytes;

  bool marks_are_clear = false;
};

class Workers {
 public:
  Workers(Device& device, Budget& scratch, uint32_t count, const char* name);
  ~Workers() { stop(); }

  void post(Task task);
  // Tells the running kernels of an owner to give up.
  void abandon(const void* owner);
  // Tells those that began before `limit`, and keep another owner waiting, to hand their rows back.
  void hurry(Clock::time_point limit);
  // For how long the slowest abandoned task has failed to end.
  Clock::duration longest_overdue();

 private:
  struct Seat {
    Worker worker;
    const void* owner = nullptr;
    Clock::time_point began_at = {};
    std::optional<Clock::time_point> abandoned_at = {};
  };

  void serve(Seat& seat);
  void watch_for_task(std::unique_lock<std::mutex>& lock);
  void stop();

  const bool lanes_compete_;  // for the same processors, so that a task can wait even while it has a lane
  std::mutex mutex_;
  std::condition_variable posted_;
  TaskQueue queue_;
  bool stopping_ = false;
  bool has_watcher_ = false;
  std::atomic<bool> is_watching_ = false;  // and has not been given a task
  std::atomic<Clock::time_point> watch_until_;
  std::deque<Seat> seats_;
  std::vector<std::jthread> threads_;
};

}  // namespace millrace::engine
