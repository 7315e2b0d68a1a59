// A fuzzer's input as a sequence of fields. One function describes a structure, both to read it and to write a seed.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <vector>

namespace millrace::test {

class Tape {
 public:
  Tape() = default;
  // Past its end an input reads as zeroes.
  explicit Tape(std::span<const uint8_t> input) : reading_(true), input_(input) {}

  const std::string& written() const { return written_; }

  template <class... T>
  void fields(T&... values) {
    (move(&values, sizeof values), ...);
  }

  // A field of which only the low bytes vary, so that few mutations are spent on it.
  template <class Narrow, class T>
  void narrow(T& value) {
    auto stored = static_cast<Narrow>(value);
    fields(stored);
    value = stored;
  }

  // The count may pass the array's size, as a hostile one would.
  template <class Count, class T, size_t kSize>
  void array(Count& count, T (&items)[kSize]) {
    narrow<uint16_t>(count);
    beside(count, items);
  }

  // A further array that goes by the same count.
  template <class T, size_t kSize>
  void beside(size_t count, T (&items)[kSize]) {
    move(items, std::min(count, kSize) * sizeof(T));
  }

  template <class Length = uint8_t>
  void text(std::string& value) {
    size_t size = value.size();
    narrow<Length>(size);
    value.resize(size);
    move(value.data(), size);
  }

  template <class T, class Describe>
  void list(std::vector<T>& items, size_t most, Describe describe) {
    size_t size = items.size();
    narrow<uint8_t>(size);
    items.resize(std::min(size, most));
    for (T& item : items) describe(item);
  }

 private:
  void move(void* value, size_t size) {
    if (!reading_) {
      written_.append(static_cast<const char*>(value), size);
      return;
    }
    const size_t present = std::min(size, input_.size());
    std::memset(value, 0, size);
    std::copy_n(input_.begin(), present, static_cast<uint8_t*>(value));
    input_ = input_.subspan(present);
  }

  bool reading_ = false;
  std::span<const uint8_t> input_;
  std::string written_;
};

}  // namespace millrace::test
