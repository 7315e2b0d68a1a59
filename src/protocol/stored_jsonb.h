// PostgreSQL's stored form of a jsonb. The kernels read columns with it, and the backend the values that are too large
// for them. Nothing here needs its bytes aligned, or well-formed.
#pragma once

#include "protocol/tables.h"

namespace millrace {

struct JsonValue {
  enum Kind : uint8_t { kString, kNumber, kFalse, kTrue, kJsonNull, kContainer, kAbsent, kMalformed };

  Kind kind;
  Bytes bytes = {};  // of a number, a whole varlena

  MILLRACE_SHARED bool is_scalar() const { return kind < kContainer; }
};

class JsonContainer {
 public:
  MILLRACE_SHARED explicit JsonContainer(Bytes bytes)
      : bytes_(bytes), header_(bytes.size >= 4 ? read_as<uint32_t>(bytes.data) : 0) {}

  // What the payload of a jsonb stands for.
  static MILLRACE_SHARED JsonValue root(Bytes payload) {
    const JsonContainer top(payload);
    if (!top.is_sound()) return {JsonValue::kMalformed};
    if ((top.header_ & kScalar) == 0) return {JsonValue::kContainer, payload};
    const JsonValue only = top.child(0);
    return only.is_scalar() ? only : JsonValue{JsonValue::kMalformed};
  }

  // The payload of a jsonb that is this scalar.
  static MILLRACE_SHARED uint32_t size_of_scalar(JsonValue scalar) { return 8 + scalar.bytes.size; }
  static MILLRACE_SHARED void write_scalar(JsonValue scalar, uint8_t* to) {
    const uint32_t head[] = {kArray | kScalar | 1, kHasOffset | uint32_t{scalar.kind} << 28 | scalar.bytes.size};
    __builtin_memcpy(to, head, sizeof head);
    for (uint32_t i = 0; i < scalar.bytes.size; ++i) to[sizeof head + i] = scalar.bytes.data[i];
  }

  MILLRACE_SHARED bool is_sound() const {
    return is_object() != ((header_ & kArray) != 0) && 4 + 4 * uint64_t{children()} <= bytes_.size;
  }

  // The rest is for one that is sound.
  MILLRACE_SHARED bool is_object() const { return (header_ & kObject) != 0; }
  MILLRACE_SHARED uint32_t count() const { return header_ & kLow; }

  // An object has all of its keys, and then their values.
  MILLRACE_SHARED_CALL JsonValue child(uint32_t index) const {
    if (index >= children()) return {JsonValue::kMalformed};
    uint64_t begin = 0;
    // One entry in 32 has an offset, and the others a length.
    for (uint32_t before = index; before-- > 0;) {
      begin += entry(before) & kLow;
      if ((entry(before) & kHasOffset) != 0) break;
      if (index - before > 32) return {JsonValue::kMalformed};
    }
    const uint32_t own = entry(index);
    const uint64_t end = (own & kLow) + ((own & kHasOffset) != 0 ? 0 : begin);
    const auto kind = static_cast<JsonValue::Kind>(own >> 28 & 7);
    if (kind == JsonValue::kNumber || kind == JsonValue::kContainer) begin = round_up(begin, 4);
    const uint64_t start = 4 + 4 * uint64_t{children()};
    if (kind > JsonValue::kContainer || begin > end || start + end > bytes_.size) return {JsonValue::kMalformed};
    const Bytes bytes{bytes_.data + start + begin, static_cast<uint32_t>(end - begin)};
    const bool is_broken = kind == JsonValue::kContainer && !JsonContainer(bytes).is_sound();
    return {is_broken ? JsonValue::kMalformed : kind, bytes};
  }

  // Keys are sorted by their length, and then by their bytes.
  MILLRACE_SHARED_CALL JsonValue find(Bytes key) const {
    for (uint32_t begin = 0, end = count(); begin < end;) {
      const uint32_t middle = (begin + end) / 2;
      const JsonValue other = child(middle);
      if (other.kind != JsonValue::kString) return {JsonValue::kMalformed};
      int64_t side = int64_t{key.size} - other.bytes.size;
      for (uint32_t i = 0; side == 0 && i < key.size; ++i) side = key.data[i] - other.bytes.data[i];
      if (side == 0) return child(count() + middle);
      if (side < 0) {
        end = middle;
      } else {
        begin = middle + 1;
      }
    }
    return {JsonValue::kAbsent};
  }

 private:
  static constexpr uint32_t kLow = 0x0FFF'FFFF;
  static constexpr uint32_t kScalar = 1U << 28;
  static constexpr uint32_t kObject = 1U << 29;
  static constexpr uint32_t kArray = 1U << 30;
  static constexpr uint32_t kHasOffset = 1U << 31;

  MILLRACE_SHARED uint32_t children() const { return is_object() ? 2 * count() : count(); }
  MILLRACE_SHARED uint32_t entry(uint32_t index) const {
    return read_as<uint32_t>(bytes_.data + 4 + size_t{4} * index);
  }

  Bytes bytes_;
  uint32_t header_;
};

// `path` is a table of PathSteps.
MILLRACE_SHARED JsonValue follow_path(Bytes payload, const Word* path) {
  JsonValue value = JsonContainer::root(payload);
  for (Word i = 1; i <= path[0] && value.kind <= JsonValue::kContainer; ++i) {
    if (is_special(path[i]) || size_of(path[i]) < sizeof(PathStep)) return {JsonValue::kMalformed};
    const uint8_t* text = reinterpret_cast<const uint8_t*>(path) + offset_of(path[i]);
    const auto [into, index] = read_as<PathStep>(text);
    if (value.is_scalar()) {
      if ((into & PathStep::kScalars) == 0 || (index != 0 && index != -1)) value = {JsonValue::kAbsent};
      continue;
    }
    const JsonContainer container(value.bytes);
    const int64_t element = index + (index < 0 ? int64_t{container.count()} : 0);
    if ((into & (container.is_object() ? PathStep::kObjects : PathStep::kArrays)) == 0) {
      value = {JsonValue::kAbsent};
    } else if (container.is_object()) {
      value = container.find({text + sizeof(PathStep), size_of(path[i]) - uint32_t{sizeof(PathStep)}});
    } else {
      value = element >= 0 && element < container.count() ? container.child(static_cast<uint32_t>(element))
                                                          : JsonValue{JsonValue::kAbsent};
    }
  }
  return value;
}

}  // namespace millrace
