// Gathers rows for the engine in a link's mailbox: words from its start, and their bytes from its end.
#pragma once

#include "extension/client/link.h"
#include "extension/compiler/values.h"

namespace millrace {

class RowBuffer {
 public:
  explicit RowBuffer(Link& link) : data_(link.control().data) {}

  // False if there is no room.
  bool add(std::span<const Encoded> values) {
    size_t bytes = 0;
    for (const Encoded& value : values) bytes += value.bytes ? round_up(value.bytes->size, 8) : 0;
    if ((rows_ + 1) * values.size() * sizeof(Word) + bytes > heap_start_) return false;
    Word* row = as<Word>(data_) + rows_++ * values.size();
    for (const auto& [word, value] : values) {
      if (value) std::memcpy(data_ + (heap_start_ -= round_up(value->size, 8)), value->data, value->size);
      *row++ = value ? offset_word(heap_start_, value->size) : word;
    }
    return true;
  }

  // Returns how many rows it has, and starts anew.
  size_t take() {
    heap_start_ = kControlBytes;
    return std::exchange(rows_, 0);
  }

 private:
  uint8_t* data_;
  size_t rows_ = 0;
  size_t heap_start_ = kControlBytes;
};

}  // namespace millrace
