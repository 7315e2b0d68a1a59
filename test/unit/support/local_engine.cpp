#include "support/local_engine.h"

#include <filesystem>

#include "engine/server/server.h"

namespace millrace::test {

struct TemporaryDirectory {
  TemporaryDirectory() { engine::check(mkdtemp(path.data()) == nullptr ? -1 : 0, "could not create a directory"); }
  ~TemporaryDirectory() { std::filesystem::remove_all(path); }

  std::string path = std::filesystem::temp_directory_path() / "millrace.XXXXXX";
};

struct LocalEngine::Parts {
  TemporaryDirectory directory;
  Board board{};
  std::unique_ptr<engine::Engine> engine;
  std::unique_ptr<engine::Server> server;
  std::jthread listener;
};

LocalEngine::LocalEngine(DeviceKind device, uint32_t block_size, const Wrapper& wrap)
    : parts_(std::make_unique<Parts>()) {
  Board& shared = parts_->board;
  shared.token = 0x70CE'70CE'70CE'70CE;
  shared.settings.device = device;
  shared.settings.threads = 3;
  shared.settings.block_size = block_size;
  shared.settings.cache_bytes = kCacheBytes;
  shared.settings.job_memory_bytes = kJobMemoryBytes;
  parts_->engine = std::make_unique<engine::Engine>(shared, wrap(engine::choose_device(shared)));
  parts_->server = std::make_unique<engine::Server>(*parts_->engine, socket_path().c_str());
  parts_->listener = std::jthread([&server = *parts_->server](const std::stop_token& stop) {
    while (!stop.stop_requested()) server.poll();
  });
}

LocalEngine::~LocalEngine() = default;

const Board& LocalEngine::board() const { return parts_->board; }
std::string LocalEngine::path(const std::string& name) const { return parts_->directory.path + "/" + name; }

}  // namespace millrace::test
