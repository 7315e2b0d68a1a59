// Operators on the payloads of arrays whose elements are equal when their bytes are.
#pragma once

#include "kernels/op_text.h"

namespace millrace::kernels {

class ArrayReader {
 public:
  MILLRACE_SHARED ArrayReader(Word array, int element_length) : bytes_(bytes_of(array)), length_(element_length) {
    constexpr uint32_t kHeader = 4;  // which the offsets count, and the payload lacks
    constexpr uint32_t kMostDimensions = 6;
    if (bytes_.size < 12) return;
    const auto dimensions = read_as<uint32_t>(bytes_.data);
    const auto data_offset = read_as<uint32_t>(bytes_.data + 4);
    const uint32_t head = 12 + 8 * dimensions;
    if (dimensions > kMostDimensions || head > bytes_.size) return;
    uint64_t count = dimensions > 0;
    for (uint32_t i = 0; i < dimensions && count <= UINT32_MAX; ++i)
      count *= read_as<uint32_t>(bytes_.data + 12 + size_t{4} * i);
    at_ = (data_offset != 0 ? data_offset : round_up(head + kHeader, 8)) - kHeader;
    if (count > uint64_t{8} * bytes_.size || at_ > bytes_.size || (data_offset != 0 && head + (count + 7) / 8 > at_))
      return;
    present_ = data_offset != 0 ? bytes_.data + head : nullptr;
    count_ = static_cast<Word>(count);
  }

  // kUnfit if the array is malformed.
  MILLRACE_SHARED Word count() const { return count_; }
  MILLRACE_SHARED bool has_more() const { return count_ != kUnfit && index_ < count_; }

  // An element's bytes, kNull or kUnfit.
  MILLRACE_SHARED Word next() {
    const uint32_t index = index_++;
    if (present_ != nullptr && (present_[index / 8] >> index % 8 & 1) == 0) return kNull;
    const uint32_t header = length_ == kVarlenaElements ? 4 : 0;
    if (at_ + header > bytes_.size) return kUnfit;
    const uint32_t first = header != 0 ? read_as<uint32_t>(bytes_.data + at_) : 0;
    const uint32_t size = header != 0 ? first >> 2 : length_;
    if ((first & 3) != 0 || size < header || at_ + size > bytes_.size) return kUnfit;
    const Word element = slice(bytes_, at_ + header, at_ + size);
    at_ += header != 0 ? round_up(size, 4) : size;
    return element;
  }

 private:
  Bytes bytes_;
  uint32_t length_;
  const uint8_t* present_ = nullptr;
  Word count_ = kUnfit;
  uint32_t index_ = 0;
  uint32_t at_ = 0;
};

// `value = ANY(array)`, given whether the value equals an element.
template <class Equals>
MILLRACE_SHARED Word array_has(Word value, Word array, int element_length, Equals equals) {
  if (is_poison(value) || is_special(array)) return strict_outcome(value, array);
  ArrayReader elements(array, element_length);
  if (!elements.has_more()) return elements.count();
  Word outcome = value == kNull ? kNull : 0;
  while (value != kNull && elements.has_more()) {
    const Word element = elements.next();
    if (element == kUnfit) return kUnfit;
    if (element == kNull) outcome = kNull;
    if (element != kNull && equals(element)) return 1;
  }
  return outcome;
}

namespace op {

MILLRACE_SHARED_CALL Word array_has_text(Word value, Word array, Extra length) {
  return array_has(value, array, length.immediate, [=](Word element) { return same_bytes(value, element); });
}

MILLRACE_SHARED_CALL Word array_has_word(Word value, Word array, Extra length) {
  return array_has(value, array, length.immediate, [=](Word element) {
    const auto [data, size] = bytes_of(element);
    return value == (size == 8   ? read_as<int64_t>(data)
                     : size == 4 ? read_as<int32_t>(data)
                     : size == 2 ? read_as<int16_t>(data)
                     : size == 1 ? read_as<int8_t>(data)
                                 : kUnfit);
  });
}

}  // namespace op

// Whether the first array has any, or all, of the second's elements. Neither has a NULL.
MILLRACE_SHARED Word has_elements(Word a, Word b, Extra length, bool all) {
  constexpr Word kMostPairs = 1 << 16;
  ArrayReader wanted(b, length.immediate);
  const Word count = ArrayReader(a, length.immediate).count();
  if (count == kUnfit || wanted.count() == kUnfit || count * wanted.count() > kMostPairs) return kUnfit;
  while (wanted.has_more()) {
    const Word found = op::array_has_text(wanted.next(), a, length);
    if (is_poison(found)) return kUnfit;
    if ((found == 1) != all) return !all;
  }
  return all;
}

namespace op {

MILLRACE_SHARED_CALL Word array_overlap(Word a, Word b, Extra length) { return has_elements(a, b, length, false); }
MILLRACE_SHARED_CALL Word array_contains(Word a, Word b, Extra length) { return has_elements(a, b, length, true); }
MILLRACE_SHARED_CALL Word array_count(Word array, Extra) { return ArrayReader(array, 1).count(); }

}  // namespace op
}  // namespace millrace::kernels
