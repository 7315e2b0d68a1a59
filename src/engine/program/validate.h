// Checks of what a backend sends. Whatever passes can make the kernels compute nonsense, but not leave their memory.
#pragma once

#include <span>
#include <stdexcept>

#include "protocol/mailbox.h"

namespace millrace::engine {

struct BadRequest : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void expect(bool condition, const char* what) {
  if (!condition) throw BadRequest(std::string("bad request to the engine: ") + what);
}

void validate(const JobRequest& job);
void validate(const ScanRequest& scan);
// `bytes` are the program's constant bytes, and `joins` the tables of its job.
void validate(const Program& program, std::span<const uint8_t> bytes, std::span<const JoinTableShape> joins);
void validate(const RowShape& row);

// A word of that shape whose offset refers to `bytes`, which is aligned to 8.
void validate(Word word, Shape shape, std::span<const uint8_t> bytes);

}  // namespace millrace::engine
