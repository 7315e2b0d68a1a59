#include "engine/server/session.h"

#include <sys/stat.h>

#include <cstdio>

#include "engine/cache/patcher.h"

namespace millrace::engine {
namespace {

// Marks a host buffer that the engine is reading, so that a disconnect does not free it too early.
constexpr uint64_t kEngineOwns = UINT64_MAX;

// A scan's program and requests in the mailbox, in the engine and on the device, with the connection itself.
constexpr size_t kScanBytes = 256 << 10;
constexpr size_t kPartitionBytes = 1 << 10;
constexpr size_t kCopiesOfConstants = 3;

uint32_t flight_of(const Request& request) { return is_about_chunk(request.verb) ? request.index : kTrayCount; }

template <class T>
std::span<T> data_as(Control& control) {
  return {reinterpret_cast<T*>(control.data), kControlBytes / sizeof(T)};
}

}  // namespace

Session::Session(Engine& engine, std::shared_ptr<Wire> wire, uint64_t number)
    : engine_(engine),
      wire_(std::move(wire)),
      number_(number),
      control_holding_(engine.mailbox_memory, Holding::Purpose::kOther) {
  ++engine.board.connections;
  for (uint32_t i = 0; i < kTrayCount; ++i) tray_holdings_.emplace_back(engine.mailbox_memory);
}

void Session::reply(const Request& request, Answer answer, const char* text, std::span<const int> descriptors) {
  Reply message{request.verb, answer.status, request.index, answer.value, {}};
  std::snprintf(message.text, sizeof message.text, "%s", text);
  // A backend has at most one answer outstanding for each flight, and the socket has room for them all.
  if (!send_datagram(socket(), &message, sizeof message, descriptors)) hang_up();
}

// The backend may go on taking and writing host buffers until it notices, so only its own close ends the session.
void Session::hang_up() {
  hung_up_ = true;
  shutdown(socket(), SHUT_WR);
}

void Session::handle(const Request& request, const Descriptors& descriptors) {
  std::array<Descriptor, kMaxDescriptors> files;
  for (size_t i = 0; i < descriptors.count; ++i) files[i] = Descriptor(descriptors.values[i]);
  if (hung_up_) return;
  try {
    if (descriptors.lost) throw std::runtime_error("the engine has too many open files");
    dispatch(request, std::move(files));
  } catch (const std::exception& error) {
    // The state of the request's flight is now unknown, so the connection ends here.
    reply(request, {Status::kFailed}, error.what());
    hang_up();
  }
}

void Session::dispatch(const Request& request, std::array<Descriptor, kMaxDescriptors> files) {
  expect((request.verb == Verb::kHello) == (mailbox_ == nullptr), "greeting");
  if (request.verb == Verb::kHello) return greet(request, std::move(files[0]));
  occupy(request);
  is_streaming_ = request.verb == Verb::kRead;
  if (files[0]) segment_ = std::make_shared<Segment>(std::move(files[0]), std::move(files[1]));
  if (request.verb == Verb::kRead) return start_read(request);
  if (request.verb == Verb::kRun) return start_run(request);
  if (request.verb == Verb::kRunRows) return start_slice(request);
  if (request.verb != Verb::kInspect) {
    if (request.verb == Verb::kBeginScan || request.verb == Verb::kLeave) segment_.reset();
    return post(engine_.workers, request, Task::Kind::kOther,
                [this, request](Worker& worker) { return control(request, worker); });
  }
  expect(segment_ != nullptr, "no file to inspect");
  post(engine_.readers, request, Task::Kind::kOther, [this, segment = std::move(segment_)](Worker& worker) {
    const ScanRequest scan = mailbox_->control.scan;
    validate(scan);
    engine_.transports.inspect(*segment, scan, *worker.lane, data_as<TransportReport>(mailbox_->control)[0]);
    return Answer{};
  });
}

void Session::greet(const Request& request, Descriptor mailbox) {
  if (request.value != engine_.board.token)
    throw std::runtime_error("this engine belongs to an earlier life of the server");
  if (wire_->mailbox) {
    mailbox_ = wire_->mailbox.get();
    wire_->is_resting = false;
    return reply(request, {Status::kOk, number_});
  }
  struct stat status {};
  expect(mailbox && fstat(mailbox.get(), &status) == 0 && status.st_size == sizeof(Mailbox), "mailbox");
  wire_->mailbox = map<Mailbox>(sizeof(Mailbox), mailbox.get());
  mailbox_ = wire_->mailbox.get();
  const int host_buffers = engine_.host_buffers_file.get();
  reply(request, {Status::kOk, number_}, "", {&host_buffers, 1});
}

void Session::occupy(const Request& request) {
  expect(!is_about_chunk(request.verb) || request.index < kTrayCount, "tray number");
  const std::lock_guard lock(mutex_);
  expect(!std::exchange(flights_[flight_of(request)].busy, true), "request out of turn");
}

void Session::post(Workers& workers, const Request& request, Task::Kind kind, Work work) {
  auto run = [self = shared_from_this(), request, work = std::move(work)](Worker& worker) mutable {
    if (self->closed_) return;
    Answer answer;
    std::string text;
    try {
      try {
        answer = work(worker);
        // What the task leaves queued must not outlive the buffers that it holds.
        worker.lane->finish();
      } catch (const DeviceError&) {
        throw;
      } catch (const std::exception& error) {
        // Not set before the call: GCC 12.2 drops a store that the result of a throwing call would overwrite.
        answer = {Status::kFailed};
        text = dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "the engine is out of memory" : error.what();
        worker.lane->abort();
      }
    } catch (const DeviceError& error) {
      self->engine_.board.ready = false;
      self->reply(request, {Status::kFailed}, error.what());
      std::fprintf(stderr, "millrace-engine: %s\n", error.what());
      std::_Exit(EXIT_FAILURE);
    }
    work = nullptr;  // its buffers are free before the backend, answered, asks for more
    {
      const std::lock_guard lock(self->mutex_);
      self->flights_[flight_of(request)].busy = false;
    }
    self->reply(request, answer, text.c_str());
  };
  workers.post({this, kind, std::move(run)});
}

void Session::start_read(const Request& request) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Scan> scan = scan_;
  const std::optional<ReadChunk> given_up = std::exchange(flights_[request.index].read, std::nullopt);
  lock.unlock();
  expect(scan && segment_, "read outside a scan");
  Tray& tray = mailbox_->trays[request.index];
  const std::shared_ptr<const ChunkRequest> chunk = scan->take(tray.request, Verb::kRead);
  const bool cached = scan->seems_cached(*segment_, *chunk);

  auto read = [this, request, scan, chunk, cached, &tray, segment = segment_](Worker& worker,
                                                                              ChunkBuffers::Lease buffer) {
    ReadChunk copy = scan->read(worker, *chunk, *segment, cached, std::move(buffer), tray.result, [&] {
      reply(request, {Status::kPaused});
      while (!tray.resume.exchange(false) && !closed_) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
    const std::lock_guard guard(mutex_);
    if (!closed_) flights_[request.index].read = std::move(copy);
    flights_[request.index].read_at = Clock::now();
    return Answer{};
  };
  engine_.chunk_buffers.request(this, [self = shared_from_this(), request, cached, read](ChunkBuffers::Lease buffer) {
    self->post(cached ? self->engine_.workers : self->engine_.readers, request, Task::Kind::kRead,
               [read, buffer = std::move(buffer)](Worker& worker) { return read(worker, buffer); });
  });
}

void Session::start_run(const Request& request) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Scan> scan = scan_;
  std::optional<ReadChunk> direct = std::exchange(flights_[request.index].read, std::nullopt);
  lock.unlock();
  expect(scan != nullptr, "run outside a scan");
  Tray& tray = mailbox_->trays[request.index];
  const std::shared_ptr<const ChunkRequest> chunk = scan->take(tray.request, Verb::kRun);

  std::shared_ptr<const uint8_t> host_pages;
  if (chunk->host_buffer != kNoBuffer) {
    HostBuffers& buffers = *engine_.host_buffers;
    uint64_t owner = number_;
    expect(chunk->host_buffer < buffers.count &&
               buffers.owners[chunk->host_buffer].compare_exchange_strong(owner, kEngineOwns),
           "host buffer");
    host_pages = {buffers.buffer(chunk->host_buffer),
                  [&held = buffers.owners[chunk->host_buffer]](const uint8_t*) { held = 0; }};
  }
  is_streaming_ = chunk->cached.count(0, chunk->count) == 0;
  const Task::Kind kind = is_streaming_ ? Task::Kind::kRunOverPages : Task::Kind::kOther;
  TrayHolding& holding = tray_holdings_[request.index];
  post(engine_.workers, request, kind,
       [scan, chunk, direct = std::move(direct), host_pages, &tray, &holding](Worker& worker) {
         if (!direct && chunk->direct.count(0, chunk->count) > 0) return Answer{Status::kRevoked};
         return Answer{scan->run(worker, *chunk, direct ? &*direct : nullptr, host_pages.get(), tray, holding)};
       });
}

void Session::start_slice(const Request& request) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Slices> slices = slices_;
  lock.unlock();
  expect(slices != nullptr, "slice outside a leg");
  post(engine_.workers, request, Task::Kind::kOther, [this, slices, tray = request.index](Worker& worker) {
    return Answer{slices->run(worker, mailbox_->trays[tray], tray_holdings_[tray])};
  });
}

// The old one is let go of only after the lock.
void Session::set_source(std::shared_ptr<Scan> scan, std::shared_ptr<Slices> slices) {
  const std::lock_guard lock(mutex_);
  scan_.swap(scan);
  slices_.swap(slices);
}

std::shared_ptr<Scan> Session::current_scan() {
  const std::lock_guard lock(mutex_);
  return scan_;
}

Job& Session::job() {
  expect(job_ != nullptr, "no job");
  return *job_;
}

bool Session::hold_program() {
  const size_t constants = std::min(mailbox_->control.program.constant_bytes, kMaxConstantBytes);
  const size_t partitions = std::min(mailbox_->control.scan.partition_count, kMaxPartitions);
  return control_holding_.at_least(kScanBytes + partitions * kPartitionBytes + (job_ ? kControlBytes : 0) +
                                   kCopiesOfConstants * constants);
}

Session::Answer Session::begin_scan(Verb verb, Lane& lane) {
  if (!hold_program()) return {Status::kRefused};
  std::shared_ptr<Scan> scan = std::make_shared<Scan>(engine_, mailbox_->control, job_, lane);
  const uint32_t runs = verb == Verb::kBeginScan ? scan->list_cached(data_as<CachedRun>(mailbox_->control)) : 0;
  if (const std::shared_ptr<Scan> earlier = verb == Verb::kReload ? current_scan() : nullptr)
    scan->take_over_from(*earlier);
  set_source(std::move(scan), nullptr);
  return {Status::kOk, runs};
}

Session::Answer Session::work_on_groups(Verb verb, Worker& worker) {
  Control& control = mailbox_->control;
  Groups* groups = job().groups_if_any();
  if (groups == nullptr) return {verb == Verb::kBeginSieve ? Status::kRefused : Status::kOk};
  switch (verb) {
    case Verb::kCountGroupTables: return {Status::kOk, groups->table_count()};
    case Verb::kCountGroups: return {Status::kOk, Sieve::count(*groups, *worker.lane)};
    case Verb::kBeginSieve:
      sieve_.reset();
      if (hold_program())
        sieve_ = Sieve::make(*groups, control, *worker.lane, engine_.fixed_memory, engine_.job_memory);
      return {sieve_ ? Status::kOk : Status::kRefused};
    case Verb::kSift: {
      expect(sieve_ != nullptr, "no sieve");
      const Status status = sieve_->advance(*worker.lane);
      return {status, status == Status::kOk ? sieve_->dropped() : sieve_->reached_late_values()};
    }
    default:
      return {Status::kOk, sieve_ && sieve_->is_done() ? sieve_->drain(worker, control.data)
                                                       : groups->drain(*worker.lane, control.data)};
  }
}

Session::Answer Session::work_on_stage(const Request& request, Worker& worker) {
  const Control& control = mailbox_->control;
  Lane& lane = *worker.lane;
  const auto answer = [](Workspace::Outcome outcome) { return Answer{outcome.status, outcome.count}; };
  switch (request.verb) {
    case Verb::kOpenLeg:
      expect(!attached_, "stage within a job");
      if (!control_holding_.at_least(kControlBytes)) return {Status::kRefused};
      set_source(nullptr, nullptr);
      job_ = workspace_.open_leg(control.leg);
      return {};
    case Verb::kBeginRows:
      job();
      if (!hold_program()) return {Status::kRefused};
      set_source(nullptr, std::make_shared<Slices>(engine_, control, job_, workspace_.rows(request.value), lane));
      return {};
    case Verb::kKeepRows:
      if (!control_holding_.at_least(kControlBytes)) return {Status::kRefused};
      return answer(workspace_.keep(request.index, control.leg.row, request.value, control.data, worker));
    case Verb::kEndStage: {
      set_source(nullptr, nullptr);
      job_.reset();
      return answer(workspace_.end_stage(request.index, request.value != 0 ? &control.collect : nullptr, lane));
    }
    case Verb::kIndexRows: return answer(workspace_.index(request.index, control.index, lane));
    case Verb::kArrange: return answer(workspace_.arrange(request.index, control.arrange, lane));
    case Verb::kAnswer:
      return {workspace_.answers().add(request.index, request.value, control.data, lane) ? Status::kOk
                                                                                         : Status::kTooLarge};
    default: workspace_.drop(request.index); return {};
  }
}

Session::Answer Session::control(const Request& request, Worker& worker) {
  Control& control = mailbox_->control;
  const auto unless = [](bool fine, Status status) { return Answer{fine ? Status::kOk : status}; };
  if (request.verb >= Verb::kOpenLeg && request.verb <= Verb::kDrop) return work_on_stage(request, worker);
  switch (request.verb) {
    case Verb::kOpenJob:
      expect(job_ == nullptr, "second job");
      if (!control_holding_.at_least(kControlBytes)) return {Status::kRefused};
      job_ = std::make_shared<Job>(control.job, engine_.job_memory);
      attached_ = true;
      return {Status::kOk, engine_.add_job(job_)};
    case Verb::kAttach:
      expect(job_ == nullptr, "second job");
      if (!control_holding_.at_least(kControlBytes)) return {Status::kRefused};
      job_ = engine_.find_job(request.value);
      attached_ = job_ && job_->attach();
      return unless(attached_, Status::kRefused);
    case Verb::kAppendRows:
      return unless(job().join(request.index).rows().append(worker, request.value, control.data), Status::kTooLarge);
    case Verb::kSeal: {
      JoinTable& table = job().join(request.index);
      return table.seal(*worker.lane) ? Answer{Status::kOk, table.rows().count()} : Answer{Status::kTooLarge};
    }
    case Verb::kBeginScan:
    case Verb::kReload: return begin_scan(request.verb, *worker.lane);
    case Verb::kLeave: expect(std::exchange(attached_, false), "leaving twice"); return {Status::kOk, job().leave()};
    case Verb::kCountGroupTables:
    case Verb::kCountGroups:
    case Verb::kBeginSieve:
    case Verb::kSift:
    case Verb::kDrain: return work_on_groups(request.verb, worker);
    case Verb::kMend: {
      const std::shared_ptr<Scan> scan = current_scan();
      expect(scan != nullptr, "values outside a scan");
      return unless(
          control_holding_.at_least(kControlBytes) && scan->mend(worker, request.index, request.value, control),
          Status::kTooLarge);
    }
    case Verb::kListRanges:
      return {Status::kOk,
              note_ranges(engine_.cache, control.scan.table, engine_.block_size, data_as<RangeNote>(control))};
    case Verb::kPatch:
      if (!control_holding_.at_least(kControlBytes)) return {Status::kRefused};
      patch_ranges(engine_.cache, control, request.value, engine_.block_size, *worker.lane);
      return {};
    case Verb::kEvict: return {Status::kOk, engine_.cache.evict(control.scan.table)};
    case Verb::kListCache:
      return {Status::kOk, engine_.cache.describe(request.value, data_as<CachedColumnInfo>(control))};
    default: throw BadRequest("bad request to the engine: verb");
  }
}

void Session::revoke_chunks(Clock::time_point limit) {
  std::vector<ReadChunk> revoked;  // let go of only after the lock
  const std::lock_guard lock(mutex_);
  for (Flight& flight : flights_) {
    if (flight.read && flight.read_at < limit) revoked.push_back(*std::exchange(flight.read, std::nullopt));
  }
}

bool Session::may_rest() {
  const std::lock_guard lock(mutex_);
  return mailbox_ != nullptr && !hung_up_ && std::ranges::none_of(flights_, &Flight::busy);
}

void Session::close() {
  closed_ = true;
  engine_.chunk_buffers.cancel(this);
  engine_.workers.abandon(this);
  segment_.reset();
  revoke_chunks(Clock::time_point::max());
  for (std::atomic<uint64_t>& owner : std::span(engine_.host_buffers->owners, engine_.host_buffers->count)) {
    uint64_t mine = number_;
    owner.compare_exchange_strong(mine, 0);
  }
}

}  // namespace millrace::engine
