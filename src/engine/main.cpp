// millrace-engine. The server's background worker starts it in the data directory, with the board as descriptor 3.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "engine/server/server.h"

namespace millrace::engine {
namespace {

// Each connection needs a descriptor, and each segment that it is reading two more.
void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

[[noreturn]] void run(Board& board) {
  allow_all_descriptors();
  // Of the server's processes, this is the one whose death restarts nothing else.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  Engine engine(board, choose_device(board));
  if (board.settings.device == DeviceKind::kAuto && board.device == DeviceKind::kCpu) leave_gpu();
  Server server(engine, kSocketPath);
  board.ready = true;
  try {
    for (;;) server.poll();
  } catch (const std::exception& error) {
    // Unwinding would wait for threads that are at work.
    board.ready = false;
    std::fprintf(stderr, "millrace-engine: %s\n", error.what());
    std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace
}  // namespace millrace::engine

int main(int argc, char** argv) {
  using namespace millrace;
  // It dies with the worker whose process ID it is given, even if that is killed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  struct stat status {};
  if (argc != 3 || std::to_string(getppid()) != argv[1] || std::string(MILLRACE_PROTOCOL_DIGEST) != argv[2] ||
      fstat(kBoardDescriptor, &status) != 0 || status.st_size != sizeof(Board)) {
    std::fputs(
        "millrace-engine: only a server with the same build of pg_millrace preloaded can start this program; "
        "after an upgrade, restart the server\n",
        stderr);
    return EXIT_FAILURE;
  }
  engine::Mapping<Board> board;
  try {
    board = engine::map<Board>(sizeof(Board), kBoardDescriptor);
    engine::run(*board);
  } catch (const std::exception& error) {
    if (board) std::snprintf(board->remark, sizeof board->remark, "%s", error.what());
  }
  return EXIT_FAILURE;
}
