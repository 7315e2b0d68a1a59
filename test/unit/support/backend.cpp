#include "support/backend.h"

#include <fcntl.h>

#include <cstdio>

namespace millrace::test {
namespace {

// The same columns, and no output.
Plan loads_of(const Heap& heap, const Plan& plan) {
  Plan loads(heap);
  Program& program = loads.program() = plan.program();
  loads.bytes = plan.bytes;
  program.instruction_count = program.register_count = program.cell_count = program.join_count = 0;
  program.output.count = 0;
  loads.emit({});
  return loads;
}

}  // namespace

Backend::Backend(const LocalEngine& local) : Connection(local), engine_(local) {
  value_of(greet(local.board().token));
  request.segment_blocks = 131'072;
  request.map_page_blocks = 32'672;
  request.transport = TransportKind::kBuffered;
  request.ordered = true;
  request.eager_fill = true;
}

uint64_t Backend::open_job(const std::vector<JoinTableShape>& joins, uint64_t memory, uint64_t expected_groups) {
  JobRequest& job = control().job;
  job.memory = memory;
  job.expected_groups = expected_groups;
  job.join_count = joins.size();
  std::ranges::copy(joins, job.joins);
  return require({Verb::kOpenJob, 0, 0});
}

Reply Backend::append(uint32_t join, const Rows& rows) {
  write_rows(rows, control().data);
  return ask({Verb::kAppendRows, join, rows.size()});
}

void Backend::build(uint32_t join, const Rows& rows) {
  value_of(append(join, rows));
  require({Verb::kSeal, join, 0});
}

void Backend::prepare(const Heap& heap, const Plan& plan) {
  const std::string path = engine_.path(std::to_string(heap.id.file));
  file_ = engine::Descriptor(engine::check(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), "could not open"));
  engine::check(write(file_.get(), heap.bytes.data(), heap.bytes.size()), "could not write");
  heap_ = &heap;
  outcome = {};
  request.table = heap.id;
  request.relation = heap.id.file;
  request.block_count = std::max(request.block_count, heap.blocks());
  std::snprintf(request.path, sizeof request.path, "%s", path.c_str());
  control().scan = request;
  plan.write_to(control());
}

std::vector<CachedRun> Backend::begin(const Heap& heap, const Plan& plan) {
  prepare(heap, plan);
  const uint64_t count = require({Verb::kBeginScan, 0, 0});
  shapes_ = result_shapes(plan.program());
  const auto* runs = reinterpret_cast<const CachedRun*>(control().data);
  return {runs, runs + count};
}

ChunkRequest& Backend::route(Route way, uint32_t first, uint32_t count, uint32_t index) {
  ChunkRequest& wanted = tray(index).request = {};
  wanted.first = first;
  wanted.count = count;
  wanted.lsn = lsn;
  wanted.host_buffer = kNoBuffer;
  wanted.may_fill = way == Route::kFill;
  if (wanted.may_fill) wanted.whole.add_range(0, count);
  size_t offset = 0;
  for (uint32_t block = 0; block < count; ++block) {
    if (way != Route::kHost && (way != Route::kMixed || block % 3 != 1)) {
      (way == Route::kCached ? wanted.cached : wanted.direct).add(block);
      continue;
    }
    if (wanted.host_buffer == kNoBuffer) wanted.host_buffer = take_host_buffer();
    wanted.host.add(block);
    std::memcpy(host_buffers().buffer(wanted.host_buffer) + offset,
                &heap_->bytes[size_t{first + block} * heap_->block_size], heap_->block_size);
    offset += heap_->block_size;
  }
  return wanted;
}

void Backend::send_read(uint32_t index) const {
  const int file = file_.get();
  send({Verb::kRead, index, 0}, {&file, 1});
}

void Backend::accept(uint32_t index) {
  ChunkRequest& wanted = tray(index).request;
  tray(index).result.rejected.each(wanted.count, [&](uint32_t block) {
    wanted.direct.remove(block);
    outcome.rejected_blocks.push_back(wanted.first + block);
  });
}

Reply Backend::run(uint32_t index) {
  const Reply reply = ask({Verb::kRun, index, 0});
  if (reply.status == Status::kOk) collect(tray(index));
  return reply;
}

void Backend::collect(const Tray& finished) {
  const ChunkResult& result = finished.result;
  const uint32_t positions = positions_per_block(heap_->block_size);
  const uint64_t start = uint64_t{finished.request.first} * positions;
  const auto is_marked = [&](uint64_t at) {
    return result.marked > 0 && (finished.marks[at / 64] >> at % 64 & 1) != 0;
  };
  for (uint64_t at = 0; result.marked > 0 && at < uint64_t{finished.request.count} * positions; ++at) {
    if (is_marked(at)) outcome.handed_back.push_back(heap_->row_at(start + at));
  }
  for (size_t i = 0, at = 0; i < result.rows; ++i, at += shapes_.size() + 1) {
    const uint64_t position = reinterpret_cast<const uint64_t*>(finished.rows)[at];
    if (is_marked(position)) continue;
    outcome.sources.push_back(heap_->row_at(start + position));
    outcome.rows.push_back(read_row(finished.rows, at + 1, shapes_));
  }
  outcome.scanned += result.scanned;
  outcome.reached_late_values |= result.reached_late_values;
  if (result.drain) {
    ++outcome.flushes;
    drain();
  }
}

Reply Backend::chunk(Route way, uint32_t first, uint32_t count) {
  if (route(way, first, count).direct.count(0, count) > 0) {
    send_read();
    value_of(receive());
    accept();
  }
  return run();
}

void Backend::chunks(Route way, uint32_t first, uint32_t end) {
  for (; first < end; first += kChunkBlocks) {
    Reply reply = chunk(way, first, std::min(kChunkBlocks, end - first));
    // A backend that is slow to accept may lose its chunk to others.
    while (reply.status == Status::kRevoked && way != Route::kCached) {
      reply = chunk(way, first, std::min(kChunkBlocks, end - first));
    }
    value_of(reply);
  }
}

void Backend::drain() {
  while (const uint64_t count = require({Verb::kDrain, 0, 0})) {
    for (size_t i = 0; i < count; ++i) outcome.rows.push_back(read_row(control().data, i * shapes_.size(), shapes_));
  }
}

Outcome Backend::scan(const Heap& heap, const Plan& plan, Route way) {
  request.use_cache |= way == Route::kFill || way == Route::kCached;
  if (way == Route::kCached) {
    Backend filler(engine_);
    filler.request.use_cache = true;
    filler.lsn = lsn;
    filler.begin(heap, loads_of(heap, plan));
    filler.chunks(Route::kFill, 0, heap.blocks());
  }
  begin(heap, plan);
  chunks(way, 0, heap.blocks());
  if (plan.program().sink == Sink::kGroups && require({Verb::kLeave, 0, 0}) == 1) drain();
  return std::move(outcome);
}

}  // namespace millrace::test
