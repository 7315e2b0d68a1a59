// Values as a test writes and compares them.
#pragma once

#include <compare>
#include <cstring>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

#include "protocol/operators.h"
#include "protocol/word.h"

namespace millrace::test {

// A Word, kNull and kUnfit included, or the bytes that one stands for.
struct Value {
  enum class Kind : uint8_t { kWord, kBytes, kVarlena };

  Value(Word value) : word(value) {}
  Value(int value) : word(value) {}
  Value(std::string value) : kind(Kind::kBytes), bytes(std::move(value)) {}
  Value(const char* value) : Value(std::string(value)) {}

  auto operator<=>(const Value&) const = default;

  Kind kind = Kind::kWord;
  Word word = 0;
  std::string bytes;
};

using Row = std::vector<Value>;
using Rows = std::vector<Row>;

std::ostream& operator<<(std::ostream& out, const Value& value);

template <class T>
std::string image_of(const T& object) {
  return {reinterpret_cast<const char*>(&object), sizeof object};
}

std::string from_hex(std::string_view hex);
// A varlena that has its header already.
Value varlena(std::string stored);
Value interval(Word micros, int32_t days, int32_t months);

// These take a numeric as PostgreSQL prints it, and give its cell and its stored payload.
Value wide(std::string_view text);
Value numeric(std::string_view text);

Rows sorted(Rows rows);

// Rows of Words side by side, whose offsets refer to the same buffer.
Row read_row(const uint8_t* buffer, size_t at, std::span<const Shape> shapes);
void write_rows(const Rows& rows, std::span<uint8_t> buffer);

}  // namespace millrace::test
