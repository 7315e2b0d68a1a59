// What a backend and the engine say to each other. A message is one small datagram; what it refers to lies in the
// connection's mailbox (mailbox.h).
#pragma once

#include <cstdint>

namespace millrace {

// Relative to the data directory. Base backups skip what is in pg_stat_tmp.
inline constexpr char kSocketPath[] = "pg_stat_tmp/millrace.sock";

enum class DeviceKind : uint8_t { kAuto, kCuda, kCpu };
inline constexpr const char* kDeviceNames[] = {"auto", "cuda", "cpu"};

enum class TransportKind : uint8_t { kAuto, kP2p, kCufile, kDirect, kBuffered };
inline constexpr int kTransportKinds = 5;
inline constexpr const char* kTransportNames[kTransportKinds] = {"auto", "p2p", "cufile", "direct", "buffered"};

enum class Verb : uint8_t {
  // One at a time, each answered before the backend goes on. Those that begin a job or a scan may be refused.
  kHello,             // with the mailbox; `value` is the board's token; answered with the host buffers
  kOpenJob,           // Control::job; answered with the job's number
  kAttach,            // `value` is a job's number
  kAppendRows,        // `value` rows in Control::data, for join table `index`
  kSeal,              // join table `index` is complete
  kBeginScan,         // Control::scan, program and data; answered with a count of CachedRuns in Control::data
  kReload,            // the same program, with more of its late values set
  kLeave,             // answered with 1 for the last to leave, who must drain the groups
  kCountGroupTables,  // answered with how many wait to be drained; a key is in each at most once
  kCountGroups,       // answered with how many partial groups a sieve would get; 0 if any has been drained
  kBeginSieve,        // Control::sieve, program and data
  kSift,       // a few milliseconds of it; answered with kSifting, or with how many of SQL's groups it has dropped
  kDrain,      // answered with a count of partial groups in Control::data; 0 when none waits
  kEvict,      // forget the cached columns of Control::scan's table
  kListCache,  // from entry `value` on; answered with a count of CachedColumnInfos in Control::data
  kInspect,    // with a segment's descriptors; answered with a TransportReport in Control::data
  // For the scan's column `index`, `value` rows in Control::data: a block, a line from 0, and a value that is out of
  // line. They come in order, and with a `value` of 0 go into the cache. It may answer kTooLarge.
  kMend,
  kListRanges,  // of Control::scan's table; answered with a count of RangeNotes in Control::data
  kPatch,       // `value` RangePatches in Control::data, for Control::scan's table
  // Whole queries: see stage.h. Those that make rows or an index give it the number `index`, or answer kTooLarge.
  kOpenLeg,    // Control::leg; kBeginScan or kBeginRows follows
  kBeginRows,  // Control::program and data, over kept rows `value`
  kKeepRows,   // `value` rows in Control::data, of the shape in Control::leg
  kEndStage,   // with Control::collect if `value` is not 0; answered with a count of rows. No groups may make none.
  kIndexRows,  // Control::index; answered with a count of distinct keys
  kArrange,    // Control::arrange
  kAnswer,     // `value` rows in Control::data, of keys and their answer, for Question::answers `index`
  kDrop,       // kept rows `index`, and their indexes

  // About the chunk in tray `index`; several may be under way.
  kRead,  // with the segment's descriptors if they are not the last ones sent
  kRun,
  kRunRows,  // the chunk is a *slice*: its `first` and `count` are of kept rows

  // It has no answer. With nothing under way, it ends what the engine does for the connection, as closing that would. A
  // kHello without a mailbox then begins anew, unless the engine has closed the connection by then, as it may at once.
  kRest,
};

constexpr bool is_about_chunk(Verb verb) { return verb >= Verb::kRead && verb <= Verb::kRunRows; }

enum class Status : uint8_t {
  kOk,
  kRevoked,            // the chunk had no effect; route it again
  kOverflow,           // the chunk had no effect; its rows do not fit its tray
  kReachedLateValues,  // the chunk had no effect; in its trial, rows reached ChunkResult::reached_late_values. For a
                       // sieve, which has ended, they are the value.
  kSifting,            // the sieve has more to do
  kTooLarge,           // a join table or a stage outgrew its memory
  kUnfitResult,        // the request had no effect: a value of its result is one that the device cannot hold
  kRefused,            // the request had no effect: the engine has no room for it, or no longer knows the job
  kPaused,             // in mid-page, in a test build; the real answer follows
  kFailed,             // Reply::text says why
};

struct Request {
  Verb verb;
  uint32_t index;
  uint64_t value;
};

struct Reply {
  Verb verb;
  Status status;
  uint32_t index;
  uint64_t value;
  char text[496];
};

}  // namespace millrace
