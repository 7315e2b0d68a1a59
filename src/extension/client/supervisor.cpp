#include "extension/client/supervisor.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>

#include "extension/client/board.h"
#include "extension/pg/settings.h"

extern "C" {
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

PGDLLEXPORT void millrace_supervisor_main(Datum argument);
}

namespace millrace {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Silence is counted in the supervisor's own naps, so that a machine that was suspended does not look like a hang.
constexpr std::chrono::milliseconds kNap = 250ms;
constexpr int kNapsUntilHung = 3s / kNap;
constexpr int kNapsUntilStarted = 120s / kNap;

// False if something woke it early.
bool nap() {
  const int events =
      WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, kNap.count(), PG_WAIT_EXTENSION);
  ResetLatch(MyLatch);
  CHECK_FOR_INTERRUPTS();
  if (ShutdownRequestPending != 0) proc_exit(1);
  if (ConfigReloadPending != 0) {
    ConfigReloadPending = 0;
    ProcessConfigFile(PGC_SIGHUP);
  }
  return (events & WL_TIMEOUT) != 0;
}

void stop_engine(int /*code*/ = 0, Datum /*argument*/ = 0) {
  board().ready = false;
  if (const pid_t pid = board().pid.exchange(0); pid != 0) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }
  unlink(kSocketPath);
}

bool start_engine() {
  char path[MAXPGPATH];
  char parent[16];
  snprintf(path, sizeof path, "%s/millrace-engine", pkglib_path);
  snprintf(parent, sizeof parent, "%d", MyProcPid);
  char protocol[] = MILLRACE_PROTOCOL_DIGEST;
  char* arguments[] = {path, parent, protocol, nullptr};
  board().settings = settings::for_engine();
  board().remark[0] = 0;
  ++board().starts;

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, board_descriptor(), kBoardDescriptor);
  posix_spawn_file_actions_addclosefrom_np(&files, kBoardDescriptor + 1);
  pid_t pid = 0;
  errno = posix_spawn(&pid, path, &files, nullptr, arguments, environ);
  if (errno != 0) snprintf(board().remark, sizeof board().remark, "could not execute \"%s\": %m", path);
  posix_spawn_file_actions_destroy(&files);
  board().pid = pid;
  return pid != 0;
}

// Returns when the engine has ended or must be ended, and says whether it ever served.
bool watch_engine() {
  bool served = false;
  uint64_t heartbeat = board().heartbeat;
  for (int silence = 0; board().settings == settings::for_engine(); silence += static_cast<int>(nap())) {
    if (int status = 0; waitpid(board().pid, &status, WNOHANG) > 0) {
      board().pid = 0;
      served |= heartbeat != board().heartbeat;
      if (served || board().remark[0] == 0) {
        snprintf(board().remark, sizeof board().remark, "%s", wait_result_to_str(status));
      }
      if (served) ereport(LOG, errmsg("pg_millrace engine ended and will be restarted: %s", board().remark));
      return served;
    }
    if (!served && board().ready) {
      served = true;
      silence = 0;
      ereport(LOG, errmsg("pg_millrace engine is ready on %s", board().device_name),
              board().remark[0] != 0 ? errdetail("It uses no GPU: %s.", board().remark) : 0);
    }
    if (std::exchange(heartbeat, board().heartbeat) != heartbeat) silence = 0;
    if (silence > (served ? kNapsUntilHung : kNapsUntilStarted)) {
      ereport(LOG, errmsg("pg_millrace engine does not respond and will be restarted"));
      return true;
    }
  }
  ereport(LOG, errmsg("restarting the pg_millrace engine because its settings changed"));
  return true;
}

[[noreturn]] void supervise() {
  pqsignal(SIGHUP, SignalHandlerForConfigReload);
  pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
  pqsignal(SIGCHLD, [](int) { SetLatch(MyLatch); });
  BackgroundWorkerUnblockSignals();
  on_shmem_exit(stop_engine, 0);

  for (Clock::duration delay = 0s;;) {
    const bool served = start_engine() && watch_engine();
    stop_engine();
    delay = served ? 0s : std::clamp<Clock::duration>(delay * 2, 1s, 60s);
    if (!served) {
      ereport(WARNING, errmsg("could not start the pg_millrace engine: %s", board().remark),
              errdetail("Queries run without it until it starts."));
    }
    for (const Clock::time_point retry = Clock::now() + delay;
         Clock::now() < retry && board().settings == settings::for_engine();)
      nap();
  }
}

}  // namespace

void register_supervisor() {
  BackgroundWorker worker{};
  worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
  worker.bgw_start_time = BgWorkerStart_PostmasterStart;
  worker.bgw_restart_time = 1;
  strlcpy(worker.bgw_name, "pg_millrace supervisor", sizeof worker.bgw_name);
  strlcpy(worker.bgw_type, "pg_millrace supervisor", sizeof worker.bgw_type);
  strlcpy(worker.bgw_library_name, "pg_millrace", sizeof worker.bgw_library_name);
  strlcpy(worker.bgw_function_name, "millrace_supervisor_main", sizeof worker.bgw_function_name);
  RegisterBackgroundWorker(&worker);
}

}  // namespace millrace

void millrace_supervisor_main(Datum /*argument*/) { millrace::supervise(); }
