// The engine's one listening thread: it accepts backends, passes their requests on, and keeps watch.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <map>

#include "engine/server/session.h"

namespace millrace::engine {

class Server {
 public:
  Server(Engine& engine, const char* socket_path);
  ~Server();

  // Waits for what comes next, for at most a tick, and deals with it.
  void poll();

 private:
  void watch(int descriptor, uint64_t number);
  void listen_anew();
  bool is_reachable() const;
  void accept_backend();
  void serve(uint64_t number);
  void keep_watch();

  Engine& engine_;
  const std::filesystem::path path_;
  Descriptor listener_;
  struct stat bound_ {};  // the socket's file, as it was made
  Descriptor events_;
  Descriptor reserve_;  // given up to turn a backend away when no other descriptor is left
  uint64_t last_session_ = 0;
  std::map<uint64_t, std::shared_ptr<Session>> sessions_;
  Clock::time_point awake_until_;
  Clock::time_point last_watch_;
  Clock::time_point last_sweep_;
};

}  // namespace millrace::engine
