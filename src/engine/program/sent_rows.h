// Rows that a backend has left in its mailbox, copied and checked.
#pragma once

#include <vector>

#include "engine/program/validate.h"
#include "engine/runtime/memory.h"

namespace millrace::engine {

class SentRows {
 public:
  // Throws BadRequest.
  SentRows(std::span<const Shape> shapes, uint64_t count, std::span<const uint8_t> buffer) : shapes_(shapes) {
    expect(count <= buffer.size() / sizeof(Word) / shapes.size(), "number of rows");
    const auto* sent = reinterpret_cast<const Word*>(buffer.data());
    words_.assign(sent, sent + count * shapes.size());
    size_t start = buffer.size();
    each_value([&](Word& word, Shape shape) {
      validate(word, shape, buffer);
      start = std::min(start, offset_of(word) / 8 * 8);
    });
    heap_.assign(buffer.begin() + static_cast<ptrdiff_t>(start), buffer.end());
    each_value([&](Word& word, Shape) { word = bytes_word(heap_.data() + (offset_of(word) - start), size_of(word)); });
  }

  // Their Bytes are in host memory, until they have moved.
  std::span<const Word> words() const { return words_; }
  size_t heap_size() const { return heap_.size(); }

  void move_to(uint8_t* device, Lane& lane) {
    lane.upload(device, heap_.data(), heap_.size());
    each_value([&](Word& word, Shape) { word = rebase(word, heap_.data(), device); });
  }

 private:
  template <class Visit>
  void each_value(Visit visit) {
    for (size_t i = 0; i < words_.size(); ++i) {
      const Shape shape = shapes_[i % shapes_.size()];
      if (shape != Shape::kWord && !is_special(words_[i])) visit(words_[i], shape);
    }
  }

  std::span<const Shape> shapes_;
  std::vector<Word> words_;
  std::vector<uint8_t> heap_;
};

}  // namespace millrace::engine
