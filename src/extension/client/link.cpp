#include "extension/client/link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <numeric>

#include "extension/client/board.h"
#include "extension/pg/pool.h"
#include "extension/pg/settings.h"

extern "C" {
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/memutils.h"
}

namespace millrace {
namespace {

Link* open_links = nullptr;
Link* resting_links = nullptr;
int resting_count = 0;

// The host buffers stay mapped between queries, so that their pages fault only once.
struct {
  HostBuffers* buffers = nullptr;
  size_t size = 0;
  uint32_t engine_start = 0;
  uint32_t first_tried = 0;
  uint32_t faulted_bytes[kMaxHostBuffers] = {};
} host;

bool map_host_buffers(int descriptor, uint32_t engine_start) {
  if (host.buffers != nullptr && host.engine_start == engine_start) return true;
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return false;
  void* address = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) return false;
  madvise(address, status.st_size, MADV_DONTDUMP);
  if (host.buffers != nullptr) munmap(host.buffers, host.size);
  host = {static_cast<HostBuffers*>(address), static_cast<size_t>(status.st_size), engine_start,
          static_cast<uint32_t>(MyProcPid) * 2};
  return true;
}

// Whoever forces the extension wants it used, so an engine that is just starting is worth waiting for.
bool await_engine() {
  for (int naps = 0; settings::force && !board().ready && (board().pid != 0 || board().starts == 0) && naps < 2000;
       ++naps) {
    WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 5, compat::wait_event_for_engine());
    ResetLatch(MyLatch);
    CHECK_FOR_INTERRUPTS();
  }
  return board().ready;
}

// Leaves some of the backend's share to others: even a wait for a socket takes one, and fails if there is none.
bool acquire_descriptor() {
  constexpr int kSpare = 4;
  int held = 0;
  while (held <= kSpare && AcquireExternalFD()) ++held;
  const bool enough = held > kSpare;
  for (; held > static_cast<int>(enough); --held) ReleaseExternalFD();
  return enough;
}

[[noreturn]] void report_lost_engine() {
  ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR), errmsg("the pg_millrace engine ended during this query"),
          errdetail("The server log says why."),
          errhint("Run the query again. Until the engine is back, queries run without it."));
  pg_unreachable();
}

}  // namespace

void Link::release_all(ResourceReleasePhase phase, bool /*commit*/, bool /*top_level*/, void* /*argument*/) {
  if (phase != RESOURCE_RELEASE_BEFORE_LOCKS) return;
  for (Link* next = open_links; next != nullptr;) {
    if (Link* link = std::exchange(next, next->next_); link->owner_ == CurrentResourceOwner) link->close();
  }
}

Link* Link::open() {
  static bool registered = false;
  if (!std::exchange(registered, true)) RegisterResourceReleaseCallback(release_all, nullptr);
  if (!await_engine()) return nullptr;
  if (Link* link = wake_one()) return link;
  Link* link = within(TopMemoryContext, [] { return make<Link>(); });
  if (!acquire_descriptor()) {
    pfree(link);
    return nullptr;
  }
  link->engine_start_ = board().starts;
  link->enlist();
  if (link->greet()) return link;
  link->discard();
  return nullptr;
}

// Connecting, and the first touch of each page of a mailbox, take an eighth of the time of a short query on a GPU.
Link* Link::wake_one() {
  while (Link* link = resting_links) {
    resting_links = link->next_;
    --resting_count;
    link->enlist();
    if (link->engine_start_ == board().starts && link->wake()) return link;
    link->discard();
  }
  return nullptr;
}

void Link::enlist() {
  owner_ = CurrentResourceOwner;
  next_ = std::exchange(open_links, this);
}

Link& Link::require() {
  Link* link = open();
  if (link == nullptr) {
    ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg("the pg_millrace engine is not running"),
            errhint("The function millrace_check() says why."));
  }
  return *link;
}

bool Link::greet() {
  sockaddr_un address{AF_UNIX, {}};
  strlcpy(address.sun_path, kSocketPath, sizeof address.sun_path);
  socket_ = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (socket_ < 0 || connect(socket_, as<sockaddr>(&address), sizeof address) != 0) return false;

  const int file = memfd_create("millrace mailbox", MFD_CLOEXEC);
  if (file < 0) return false;
  void* memory = ftruncate(file, sizeof(Mailbox)) != 0
                     ? MAP_FAILED
                     : mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory != MAP_FAILED) mailbox_ = static_cast<Mailbox*>(memory);
  const Request hello{Verb::kHello, 0, board().token};
  const bool sent = mailbox_ != nullptr && send_datagram(socket_, &hello, sizeof hello, {&file, 1});
  ::close(file);
  if (!sent) return false;
  madvise(mailbox_, sizeof(Mailbox), MADV_DONTDUMP);

  Descriptors descriptors{};
  await_greeting(descriptors);
  if (descriptors.count == 0) return false;
  const bool mapped = engine_start_ == board().starts && map_host_buffers(descriptors.values[0], engine_start_);
  ::close(descriptors.values[0]);
  number_ = reply_->value;
  return mapped;
}

bool Link::wake() {
  const Request hello{Verb::kHello, 0, board().token};
  Descriptors none{};
  if (!send_datagram(socket_, &hello, sizeof hello, {}) || !await_greeting(none)) return false;
  std::fill_n(as<uint8_t>(&mailbox_->control), offsetof(Control, program), 0);
  return true;
}

bool Link::await_greeting(Descriptors& descriptors) {
  ++unanswered_;
  watch_for_reply();
  while (!receive(descriptors) && !lost_) wait();
  return !lost_ && reply_->status == Status::kOk;
}

bool Link::rest() {
  // A star's query has three open at a time.
  constexpr int kMostResting = 4;
  const Request request{Verb::kRest, 0, 0};
  if (lost_ || is_worn_ || unanswered_ > 0 || resting_count == kMostResting || MyBackendType != B_BACKEND ||
      !send_datagram(socket_, &request, sizeof request, {}))
    return false;
  is_posted_ = false;
  std::ranges::fill(answers_, std::nullopt);
  return true;
}

void Link::close() {
  if (!rest()) return discard();
  delist();
  next_ = std::exchange(resting_links, this);
  ++resting_count;
}

void Link::delist() {
  Link** place = &open_links;
  while (*place != this) place = &(*place)->next_;
  *place = next_;
}

void Link::discard() {
  if (socket_ >= 0) ::close(socket_);
  if (mailbox_ != nullptr) munmap(mailbox_, sizeof(Mailbox));
  ReleaseExternalFD();
  delist();
  pfree(this);
}

void Link::note_wear(uint32_t tray) {
  constexpr uint64_t kFewBytes = 512 << 10;
  const ChunkResult& result = mailbox_->trays[tray].result;
  most_bytes_[tray] = std::max<uint64_t>(most_bytes_[tray], result.bytes);
  is_worn_ |= result.marked > 0 || result.wanted > 0 || std::reduce(most_bytes_.begin(), most_bytes_.end()) > kFewBytes;
}

bool Link::receive(Descriptors& descriptors) {
  Reply reply{};
  ssize_t size = receive_datagram(socket_, &reply, sizeof reply, descriptors);
  // An engine that ended with requests unread is reported ahead of its last replies, which say why it ended.
  if (size < 0 && errno == ECONNRESET) size = receive_datagram(socket_, &reply, sizeof reply, descriptors);
  if (size != sizeof reply) {
    lost_ = size >= 0 || (errno != EAGAIN && errno != EINTR);
    return false;
  }
  unanswered_ -= reply.status != Status::kPaused;
  is_worn_ |= reply.status == Status::kFailed;
  if (reply.status == Status::kFailed && reply.verb != Verb::kHello) {
    ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR),
            errmsg("pg_millrace: %.*s", static_cast<int>(sizeof reply.text), reply.text),
            reply.verb == Verb::kRead && static_cast<TransportKind>(settings::transport) != TransportKind::kAuto
                ? errhint("Set \"millrace.transport\" to auto.")
                : errhint("Set \"millrace.enabled\" to off to run the query without pg_millrace."));
  }
  if (is_about_chunk(reply.verb)) {
    if (reply.verb != Verb::kRead) note_wear(reply.index % kTrayCount);
    answers_[reply.index % kTrayCount] = reply.status;
  } else {
    reply_ = reply;
  }
  return true;
}

void Link::poll() {
  for (Descriptors none{}; receive(none);) {
  }
  if (lost_) report_lost_engine();
}

void Link::wait(bool briefly) {
  WaitLatchOrSocket(MyLatch, WL_LATCH_SET | WL_SOCKET_READABLE | WL_EXIT_ON_PM_DEATH | (briefly ? WL_TIMEOUT : 0),
                    socket_, 1, compat::wait_event_for_engine());
  ResetLatch(MyLatch);
  CHECK_FOR_INTERRUPTS();
}

void Link::send(Request request, std::span<const int> descriptors) {
  ++unanswered_;
  while (!send_datagram(socket_, &request, sizeof request, descriptors)) {
    const bool crowded = errno == EAGAIN || errno == EINTR || errno == ETOOMANYREFS || errno == ENOBUFS;
    poll();  // the engine's last words say more than errno
    if (!crowded) report_lost_engine();
    wait(true);
  }
}

// Most replies come sooner than a sleep would end. Beside the CPU device, this core has better things to do.
bool Link::watch_for_reply() const {
  if (board().device != DeviceKind::kCuda) return false;
  CHECK_FOR_INTERRUPTS();
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(150);
  for (pollfd reply{socket_, POLLIN, 0}; std::chrono::steady_clock::now() < end;) {
    if (::poll(&reply, 1, 0) > 0) return true;
  }
  return false;
}

Reply Link::await_reply() {
  if (!reply_) watch_for_reply();
  if (!reply_) poll();
  while (!reply_) {
    wait();
    poll();
  }
  return *reply_;
}

void Link::await_posted() {
  if (is_posted_) posted_reply_ = await_reply();
  is_posted_ = false;
}

Reply Link::call(Verb verb, uint32_t index, uint64_t value, std::span<const int> descriptors) {
  await_posted();
  reply_.reset();
  send({verb, index, value}, descriptors);
  return await_reply();
}

void Link::post(Verb verb, uint32_t index) {
  Assert(!is_posted_);
  reply_.reset();
  send({verb, index, 0});
  is_posted_ = true;
}

Reply Link::collect() {
  await_posted();
  return posted_reply_;
}

// Each backend starts at a place of its own, and so keeps to few buffers.
std::optional<uint32_t> Link::take_host_buffer() {
  if (host.engine_start != engine_start_) report_lost_engine();
  for (uint32_t i = 0; i < host.buffers->count; ++i) {
    const uint32_t index = (host.first_tried + i) % host.buffers->count;
    if (uint64_t free = 0; host.buffers->owners[index].compare_exchange_strong(free, number_)) return index;
  }
  return std::nullopt;
}

// A parallel worker lives for one query, and would spend much of it in page faults taken one at a time.
uint8_t* Link::host_buffer(uint32_t index, uint32_t bytes) const {
  if (bytes > host.faulted_bytes[index]) {
    madvise(host.buffers->buffer(index), bytes, MADV_POPULATE_READ);
    host.faulted_bytes[index] = bytes;
  }
  return host.buffers->buffer(index);
}

void with_segment(Relation relation, BlockNumber segment, void (*use)(std::span<const int>, void*), void* context) {
  const char* path = compat::segment_path(relation, segment);
  int files[] = {OpenTransientFile(path, O_RDONLY | O_CLOEXEC), -1};
  if (files[0] < 0) ereport(ERROR, errcode_for_file_access(), errmsg("could not open file \"%s\": %m", path));
  files[1] = OpenTransientFile(path, O_RDONLY | O_CLOEXEC | O_DIRECT);
  if (files[1] < 0 && errno != EINVAL)
    ereport(ERROR, errcode_for_file_access(), errmsg("could not open file \"%s\": %m", path));
  const std::span<const int> opened(files, files[1] < 0 ? 1 : 2);
  use(opened, context);
  for (const int file : opened) CloseTransientFile(file);
}

}  // namespace millrace
