#include "engine/server/server.h"

#include <sys/epoll.h>
#include <sys/un.h>

#include <cstdio>

namespace millrace::engine {

using namespace std::chrono_literals;

namespace {

constexpr uint64_t kListener = 0;
constexpr auto kTick = 25ms;
constexpr auto kIdleTick = 500ms;
// How long a chunk may wait for its backend while another waits for its buffer.
constexpr auto kPatience = 100ms;
// How long a run may keep other connections waiting. An ordinary one takes 1 to 10 ms.
constexpr auto kLongestRun = 200ms;
// A task that nobody wants and that has not ended after this long is taken to hang.
constexpr auto kHang = 5s;
constexpr auto kLongestRest = 2s;
constexpr int64_t kRestingForEachLane = 4;

}  // namespace

Server::Server(Engine& engine, const char* socket_path)
    : engine_(engine),
      path_(socket_path),
      events_(check(epoll_create1(EPOLL_CLOEXEC), "could not create an epoll instance")),
      reserve_(dup(events_.get())) {
  listen_anew();
}

// Backends that wait at the old socket find it closed, and do without the engine.
void Server::listen_anew() {
  listener_ = Descriptor();
  listener_ =
      Descriptor(check(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "could not create a socket"));
  sockaddr_un address{AF_UNIX, {}};
  std::snprintf(address.sun_path, sizeof address.sun_path, "%s", path_.c_str());
  mkdir(path_.parent_path().c_str(), S_IRWXU);
  unlink(path_.c_str());
  check(fchmod(listener_.get(), S_IRUSR | S_IWUSR), "could not restrict the socket");
  check(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), "could not bind the socket");
  check(listen(listener_.get(), SOMAXCONN), "could not listen on the socket");
  check(stat(path_.c_str(), &bound_), "could not find the socket");
  watch(listener_.get(), kListener);
}

bool Server::is_reachable() const {
  struct stat now {};
  return stat(path_.c_str(), &now) == 0 && now.st_dev == bound_.st_dev && now.st_ino == bound_.st_ino &&
         now.st_mode == bound_.st_mode && now.st_uid == bound_.st_uid;
}

Server::~Server() {
  for (const auto& [number, session] : sessions_) session->close();
}

void Server::watch(int descriptor, uint64_t number) {
  epoll_event event{EPOLLIN, {.u64 = number}};
  check(epoll_ctl(events_.get(), EPOLL_CTL_ADD, descriptor, &event), "could not watch a socket");
}

// Its backend learns of it at once, though a task may close the socket only later.
void Server::cut_off(int socket) {
  epoll_ctl(events_.get(), EPOLL_CTL_DEL, socket, nullptr);
  shutdown(socket, SHUT_RDWR);
}

void Server::accept_backend() {
  Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) {
    if (errno != EMFILE && errno != ENFILE) return;
    reserve_ = Descriptor();
    Descriptor{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};  // NOLINT(bugprone-unused-raii)
    reserve_ = Descriptor(dup(events_.get()));
    return;
  }
  watch(socket.get(), ++last_session_);
  sessions_[last_session_] =
      std::make_shared<Session>(engine_, std::make_shared<Wire>(std::move(socket)), last_session_);
}

void Server::serve(uint64_t number) {
  if (auto woken = resting_.extract(number))
    sessions_[number] = std::make_shared<Session>(engine_, std::move(woken.mapped().first), number);
  const auto found = sessions_.find(number);
  Session& session = *found->second;
  Request request{};
  for (;;) {
    request = {};
    Descriptors descriptors{};
    const ssize_t size = receive_datagram(session.socket(), &request, sizeof request, descriptors);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (size <= 0) break;
    if (size != sizeof request) request.verb = static_cast<Verb>(UINT8_MAX);
    if (request.verb == Verb::kRest && descriptors.count == 0) break;
    session.handle(request, descriptors);
    // Such a request soon has its reply, and then a successor. Waking for each takes as long as a GPU's work on it.
    if (!session.is_streaming() && engine_.board.device == DeviceKind::kCuda) awake_until_ = Clock::now() + 500us;
  }
  if (request.verb != Verb::kRest || !let_rest(session, number)) cut_off(session.socket());
  session.close();
  let_go_of(std::move(found->second));
  sessions_.erase(found);
}

// What is left in a mailbox counts against no budget, so only a few are ever used again.
bool Server::let_rest(Session& session, uint64_t number) {
  const std::shared_ptr<Wire>& wire = session.wire();
  if (!session.may_rest()) return false;
  wire->is_resting = true;
  if (!wire->ticket && ticket_.use_count() > kRestingForEachLane * engine_.device->traits().lanes) return false;
  wire->ticket = ticket_;
  resting_[number] = {wire, Clock::now()};
  return true;
}

// Freeing memory takes time, which this thread does not have.
void Server::let_go_of(std::shared_ptr<const void> last) {
  engine_.workers.post({nullptr, Task::Kind::kOther, [last = std::move(last)](Worker&) {}});
}

void Server::end_rests(Clock::time_point limit) {
  std::erase_if(resting_, [&](auto& item) {
    const auto& [wire, since] = item.second;
    if (since >= limit) return false;
    cut_off(wire->socket.get());
    let_go_of(wire);
    return true;
  });
}

void Server::keep_watch() {
  const Clock::time_point now = Clock::now();
  if (now - last_watch_ < kTick) return;
  last_watch_ = now;
  if (engine_.workers.longest_overdue() < kHang) ++engine_.board.heartbeat;
  engine_.workers.hurry(now - kLongestRun);
  if (engine_.chunk_buffers.is_wanted()) {
    for (const auto& [number, session] : sessions_) session->revoke_chunks(now - kPatience);
  }
  if (now - last_sweep_ >= 1s) {
    last_sweep_ = now;
    end_rests(now - kLongestRest);
    engine_.readers.post({nullptr, Task::Kind::kOther, [&cache = engine_.cache](Worker&) {
                            cache.forget_dropped_tables();
                            cache.unpin_stalled();
                          }});
    if (is_reachable()) return;
    std::fprintf(stderr, "millrace-engine: the socket \"%s\" was removed or changed, and is made again\n",
                 path_.c_str());
    listen_anew();
  }
}

void Server::poll() {
  std::array<epoll_event, 64> ready{};
  const std::chrono::milliseconds timeout = Clock::now() < awake_until_ ? 0ms : sessions_.empty() ? kIdleTick : kTick;
  const int count = epoll_wait(events_.get(), ready.data(), ready.size(), static_cast<int>(timeout.count()));
  for (int i = 0; i < count; ++i) {
    if (ready[i].data.u64 == kListener) {
      accept_backend();
    } else {
      serve(ready[i].data.u64);
    }
  }
  keep_watch();
}

}  // namespace millrace::engine
