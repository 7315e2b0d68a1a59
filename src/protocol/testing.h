// What a test may order a scan to do wrong. Only a build with MILLRACE_TESTING obeys.
#pragma once

#include <cstdint>

namespace millrace {

#ifdef MILLRACE_TESTING
inline constexpr bool kTesting = true;
#else
inline constexpr bool kTesting = false;
#endif

// A safeguard to leave out, to show that some test then fails.
enum class Omission : uint8_t {
  kNone,
  kFlagCheck,
  kBitCheck,
  kLsnCheck,
  kProbe,
  kGate,
  kCacheLsnCheck,
  kCommitFlush,
  kOwnFlush,
  kTail,
  kOlderWriters,
  kCover,
  kFloor,
  kTracking,
  kFilledAt,
  kWalBracket,
  kLaterPages,
  kQuietFills,
  kOwnXid,
  kNewFiles,
  kOtherRecords,
  kPatchWait,
  kGaps
};

enum class Fault : uint8_t { kNone, kDeviceError, kDeviceMemory, kReadError, kShortRead, kHang };

struct TestOrders {
  Omission omission;
  Fault fault;
  uint32_t block;        // where a fault or a pause strikes
  uint32_t pause_after;  // if not 0, the read of that block stops after so many bytes

  bool omits(Omission what) const { return kTesting && omission == what; }
  bool suffers(Fault what) const { return kTesting && fault == what; }
};

}  // namespace millrace
