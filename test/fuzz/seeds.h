// What the writers of seeds share.
#pragma once

#include <filesystem>
#include <fstream>

#include "inputs.h"

namespace millrace::test {

// The -max_len of test/fuzz/run, past which libFuzzer cuts a seed short.
inline constexpr size_t kLongestInput = 4096;

// Returns the seed as its target will read it.
template <class Input>
std::unique_ptr<Input> save(const std::filesystem::path& target, Input input) {
  static int number = 0;
  Tape tape;
  input.describe(tape);
  const std::string& bytes = tape.written();
  insist(bytes.size() <= kLongestInput, "a seed is read whole");
  std::filesystem::create_directories(target);
  std::ofstream file(target / std::to_string(++number), std::ios::binary);
  insist(static_cast<bool>(file << bytes << std::flush), "a seed can be written");
  return read_input<Input>(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

// Sorts rows whose column 0 has that order and whose column 1 is a Word, with a window column of each kind.
ArrangeRequest every_window(uint32_t rows, Order order);

// Conversations with keys of that order. `table` is a query that keeps rows of the shape that every_window() takes.
void save_stages(Order order, const QueryInput& table);

}  // namespace millrace::test
