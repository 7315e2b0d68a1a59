// Gives the engine an arbitrary job and program and, if it accepts them, runs them over pages and over the cache.
// Rows that it keeps are then arranged. There is no socket in between, which makes this much quicker than the target
// for messages.

#include <future>
#include <numeric>

#include "engine/exec/scan.h"
#include "engine/exec/sieve.h"
#include "engine/exec/workspace.h"
#include "inputs.h"

namespace millrace::test {
namespace {

using engine::Job;
using engine::Worker;

// As many of the rows of a join as their bytes hold.
struct InnerRows {
  InnerRows(const QueryInput& input, uint32_t join) {
    if (join >= input.inner.size()) return;
    bytes.assign(input.inner[join].bytes.begin(), input.inner[join].bytes.end());
    count = std::min<size_t>(input.inner[join].count, bytes.size() / sizeof(Word) / input.job.joins[join].row.count);
  }

  std::vector<uint8_t> bytes;
  size_t count = 0;
};

class Bench {
 public:
  Bench() : engine_(*board_, engine::make_cpu_device(1)) {}

  void try_out(const QueryInput& input) {
    const Heap heap = input.heap();
    const auto task = std::make_shared<std::packaged_task<void(Worker&)>>([&](Worker& worker) {
      try {
        input.program.sink == Sink::kKeptRows ? run_stage(worker, input, heap) : run_job(worker, input, heap);
      } catch (const engine::BadRequest&) {
        return;
      }
    });
    std::future<void> done = task->get_future();
    engine_.workers.post({this, engine::Task::Kind::kOther, [task](Worker& worker) { (*task)(worker); }});
    done.get();
    engine_.cache.evict(heap.id);
    insist(board_->job_memory_used == 0 && board_->cache_used == 0, "a scan gives its memory back");
  }

 private:
  static std::unique_ptr<Board> make_board() {
    auto board = std::make_unique<Board>();
    board->settings.block_size = QueryInput::kPageBytes;
    board->settings.cache_bytes = board->settings.job_memory_bytes = 1 << 20;
    return board;
  }

  static void build_joins(Worker& worker, const QueryInput& input, Job& job) {
    for (uint32_t i = 0; i < input.job.join_count; ++i) {
      engine::JoinTable& table = job.join(i);
      const InnerRows inner(input, i);
      table.rows().append(worker, inner.count, inner.bytes);
      table.seal(*worker.lane);
    }
  }

  // The job as a leg, with its join tables as kept rows and their indexes.
  static std::shared_ptr<Job> open_leg(Worker& worker, const QueryInput& input, engine::Workspace& workspace) {
    engine::validate(input.job);
    LegRequest leg{input.job.memory, 0, 0, input.job.join_count, {}, input.program.output};
    for (uint32_t i = 0; i < leg.join_count; ++i) {
      const JoinTableShape& join = input.job.joins[i];
      const InnerRows inner(input, i);
      IndexRequest index{i, input.job.expected_groups != 0, join.key_count, {}, {}};
      std::iota(std::begin(index.columns), std::end(index.columns), 0);
      std::ranges::copy(join.keys, index.orders);
      workspace.keep(i, join.row, inner.count, inner.bytes, worker);
      workspace.index(leg.indexes[i] = i, index, *worker.lane);
    }
    return workspace.open_leg(leg);
  }

  // The device is the CPU, so the sanitizer sees whether each value is still there.
  static void read_values(const engine::KeptRows& rows) {
    const auto [first, width, count] = rows.all();
    for (size_t i = 0; i < size_t{count} * width; ++i) {
      const Shape shape = rows.shape().columns[i % width];
      insist(!is_poison(first[i]), "a stage keeps no poison");
      if (shape == Shape::kWord || first[i] == kNull) continue;
      const Bytes bytes = bytes_of(first[i]);
      const std::vector<uint8_t> copy(bytes.data, bytes.data + bytes.size);
      insist(shape != Shape::kCell || copy.size() == sizeof(Cell), "a kept cell is whole");
    }
  }

  // The backend follows the offsets in what it is given, so each must stay within the buffer.
  static void check_row(const Word* row, std::span<const Shape> shapes, std::span<const uint8_t> buffer) {
    for (const Shape shape : shapes) {
      const Word word = *row++;
      insist(shape == Shape::kWord || word == kNull ||
                 (offset_of(word) + size_of(word) <= buffer.size() &&
                  (shape != Shape::kCell || size_of(word) == sizeof(Cell))),
             "a delivered value lies within its buffer");
    }
  }

  void run_chunk(Worker& worker, engine::Scan& scan, const Heap& heap, BlockSet ChunkRequest::*route, bool fill) {
    ChunkRequest& wanted = tray_->request = {};
    wanted.count = heap.blocks();
    wanted.lsn = 1;
    wanted.may_fill = fill;
    wanted.host_buffer = route == &ChunkRequest::host ? 0 : kNoBuffer;
    (wanted.*route).add_range(0, wanted.count);
    wanted.whole = wanted.host;
    engine::TrayHolding holding(engine_.mailbox_memory);
    if (scan.run(worker, *scan.take(wanted, Verb::kRun), nullptr, heap.bytes.data(), *tray_, holding) != Status::kOk)
      return;

    const std::vector<Shape> shapes = result_shapes(control_->program);
    for (size_t i = 0; i < tray_->result.rows; ++i) {
      const Word* row = reinterpret_cast<const Word*>(tray_->rows) + i * (shapes.size() + 1);
      insist(static_cast<uint64_t>(row[0]) < uint64_t{wanted.count} * positions_per_block(heap.block_size),
             "a row comes from its chunk");
      check_row(row + 1, shapes, tray_->rows);
    }
  }

  std::unique_ptr<engine::Sieve> sift(Worker& worker, const QueryInput& input, engine::Groups& groups) {
    if (input.job.holds_groups == 0) return nullptr;
    control_->program = input.sieve_program;
    control_->sieve = input.sieve;
    auto sieve = engine::Sieve::make(groups, *control_, *worker.lane, engine_.fixed_memory, engine_.job_memory);
    while (sieve && sieve->advance(*worker.lane) == Status::kSifting) {
    }
    return sieve && sieve->is_done() ? std::move(sieve) : nullptr;
  }

  void drain(Worker& worker, const QueryInput& input, engine::Groups& groups) {
    const std::vector<Shape> shapes = result_shapes(control_->program);
    const std::unique_ptr<engine::Sieve> sieve = sift(worker, input, groups);
    while (const uint32_t count =
               sieve ? sieve->drain(worker, control_->data) : groups.drain(*worker.lane, control_->data)) {
      for (size_t i = 0; i < count; ++i) {
        check_row(reinterpret_cast<const Word*>(control_->data) + i * shapes.size(), shapes, control_->data);
      }
    }
  }

  void run_scan(Worker& worker, const QueryInput& input, const Heap& heap, const std::shared_ptr<Job>& job) {
    ScanRequest& request = control_->scan;
    request.table = heap.id;
    request.block_count = request.segment_blocks = request.map_page_blocks = heap.blocks();
    request.use_cache = request.eager_fill = request.ordered = true;
    control_->program = input.program;
    control_->program.constant_bytes = input.constants.size();
    std::ranges::copy(input.constants, control_->data);
    engine::Scan scan(engine_, *control_, job, *worker.lane);

    run_chunk(worker, scan, heap, &ChunkRequest::host, false);
    run_chunk(worker, scan, heap, &ChunkRequest::host, true);
    run_chunk(worker, scan, heap, &ChunkRequest::cached, false);
  }

  void run_stage(Worker& worker, const QueryInput& input, const Heap& heap) {
    engine::Workspace workspace(engine_.job_memory);
    run_scan(worker, input, heap, open_leg(worker, input, workspace));
    if (workspace.end_stage(0, nullptr, *worker.lane).status != Status::kOk) return;
    read_values(*workspace.rows(0));
    if (input.arrange.rows != 0 || workspace.arrange(1, input.arrange, *worker.lane).status != Status::kOk) return;
    workspace.drop(0);
    read_values(*workspace.rows(1));
  }

  void run_job(Worker& worker, const QueryInput& input, const Heap& heap) {
    const auto job = std::make_shared<Job>(input.job, engine_.job_memory);
    const auto fed_job = std::make_shared<Job>(input.fed_job, engine_.job_memory);
    build_joins(worker, input, *job);
    control_->scan.join_job = engine_.add_job(fed_job);
    run_scan(worker, input, heap, job);
    job->leave();
    if (engine::Groups* groups = job->groups_if_any()) drain(worker, input, *groups);
    if (input.program.sink == Sink::kJoinTable) fed_job->join(0).seal(*worker.lane);
  }

  const std::unique_ptr<Board> board_ = make_board();
  const std::unique_ptr<Control> control_ = std::make_unique<Control>();
  const std::unique_ptr<Tray> tray_ = std::make_unique<Tray>();
  engine::Engine engine_;
};

}  // namespace
}  // namespace millrace::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace millrace::test;
  static Bench bench;
  bench.try_out(*read_input<QueryInput>(data, size));
  return 0;
}
