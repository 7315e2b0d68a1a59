// How a part of a whole query has ended. Of two verdicts, the greater stands.
#pragma once

#include "protocol/messages.h"

namespace millrace::stages {

enum class Verdict : uint8_t {
  kDone,
  // After these two the stage may be tried again.
  kPoisoned,
  kTooSlow,     // for slices of that size
  kHandedBack,  // too many rows to be worth sending again
  kTooLarge,
  kTooVaried,  // a question has too many keys
  kRaised,     // PostgreSQL has no answer to one
  kBusy,       // the engine has no room now
};

inline Verdict verdict_of(Status status) {
  return status == Status::kOk            ? Verdict::kDone
         : status == Status::kRefused     ? Verdict::kBusy
         : status == Status::kUnfitResult ? Verdict::kPoisoned
                                          : Verdict::kTooLarge;
}

}  // namespace millrace::stages
