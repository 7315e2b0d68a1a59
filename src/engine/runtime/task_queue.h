// Which task a free thread takes next. While both wait, reading tables and all other work get the threads in a fixed
// proportion, and within either kind every owner gets as many as any other.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <list>

namespace millrace::engine {

struct Worker;

struct Task {
  enum class Kind : uint8_t {
    kRead,
    kRunOverPages,  // it frees a buffer, and so goes before its owner's reads
    kOther,
  };

  const void* owner;  // only compared
  Kind kind;
  std::function<void(Worker&)> run;  // must not throw

  bool streams() const { return kind != Kind::kOther; }
};

class TaskQueue {
 public:
  // Streaming gets so many threads for each that other work gets.
  explicit TaskQueue(uint32_t streaming_weight = 1) : streaming_weight_(streaming_weight) {}

  bool empty() const { return waiting_[false] + waiting_[true] == 0; }

  bool has_task_of_other_than(const void* owner) const {
    return std::ranges::any_of(flows_, [&](const Flow& flow) { return flow.owner != owner && !flow.tasks.empty(); });
  }

  void push(Task task) {
    auto flow = find(task.owner, task.streams());
    if (flow == flows_.end()) flow = flows_.insert(flow, {task.owner, task.streams()});
    ++waiting_[task.streams()];
    const auto place = task.kind == Task::Kind::kRunOverPages
                           ? std::ranges::find(flow->tasks, Task::Kind::kRead, &Task::kind)
                           : flow->tasks.end();
    flow->tasks.insert(place, std::move(task));
  }

  // The queue must not be empty. The task counts as running until finish().
  Task pop() {
    const bool streams = last_streamed_ = is_streamings_turn();
    const auto flow = std::ranges::min_element(flows_, {}, [&](const Flow& each) {
      return each.streams == streams && !each.tasks.empty() ? each.running : UINT32_MAX;
    });
    Task task = std::move(flow->tasks.front());
    flow->tasks.pop_front();
    ++flow->running;
    ++running_[streams];
    --waiting_[streams];
    flows_.splice(flows_.end(), flows_, flow);
    return task;
  }

  void finish(const Task& task) {
    const auto flow = find(task.owner, task.streams());
    --running_[task.streams()];
    if (--flow->running == 0 && flow->tasks.empty()) flows_.erase(flow);
  }

 private:
  struct Flow {
    const void* owner;
    bool streams;
    uint32_t running = 0;
    std::deque<Task> tasks = {};
  };

  bool is_streamings_turn() const {
    if (waiting_[false] == 0 || waiting_[true] == 0) return waiting_[true] > 0;
    const uint32_t due = running_[false] * streaming_weight_;
    return running_[true] == due ? !last_streamed_ : running_[true] < due;
  }

  std::list<Flow>::iterator find(const void* owner, bool streams) {
    return std::ranges::find_if(flows_,
                                [&](const Flow& flow) { return flow.owner == owner && flow.streams == streams; });
  }

  uint32_t streaming_weight_;
  std::list<Flow> flows_;     // the one served longest ago first
  uint32_t waiting_[2] = {};  // these two by whether the tasks stream
  uint32_t running_[2] = {};
  bool last_streamed_ = false;
};

}  // namespace millrace::engine
