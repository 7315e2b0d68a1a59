// Why the device cannot run something. It is recorded where it is found, and put into words only if someone asks.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

struct Refusal {
  enum Cause : uint8_t {
    kExpression,
    kOvertaking,  // a qual would have to run before one that stays in the backend
    // The limits of a program.
    kInstructions,
    kRegisters,
    kConstants,
    kLateValues,
    kNesting,
    kColumns,
    kJoins,
    kGroupKeys,
    kAccumulators,
    kQuestions,
    kAnswers,  // not of a program, but of a question
  };

  Cause cause;
  Expr* culprit = nullptr;  // for kExpression, the innermost one that has no instructions
};

}  // namespace millrace
