// Operators on the payloads of jsonb values. An empty payload stands for what a path did not find, until jsonb_found
// makes a NULL of it.
#pragma once

#include "kernels/op_spelling.h"
#include "protocol/stored_jsonb.h"
#include "protocol/stored_numeric.h"

namespace millrace::kernels {

// Documents that are nested more deeply go back.
inline constexpr int kMostJsonLevels = 6;

// The number in `cell`, or kUnfit.
MILLRACE_SHARED Word number_of(JsonValue number, Cell* cell) {
  const uint32_t header = number.bytes.size > 0 && (number.bytes.data[0] & 1) != 0 ? 1 : 4;
  if (number.kind != JsonValue::kNumber || number.bytes.size < header) return kUnfit;
  return decode_wide({number.bytes.data + header, number.bytes.size - header}, cell);
}

// These give 1, 0 or kUnfit. The second value is a scalar.
MILLRACE_SHARED_CALL Word equals_scalar(JsonValue a, JsonValue b) {
  if (a.kind == JsonValue::kMalformed || b.kind == JsonValue::kMalformed) return kUnfit;
  if (a.kind != b.kind) return 0;
  const bool is_same = same_bytes(slice(a.bytes, 0, a.bytes.size), slice(b.bytes, 0, b.bytes.size));
  if (is_same || a.kind != JsonValue::kNumber) return is_same;
  Cell cells[2];
  const Word x = number_of(a, cells);
  const Word y = number_of(b, cells + 1);
  return x == kUnfit || y == kUnfit ? kUnfit : op::wide_compare(x, y, {}) == 0;
}

// A GPU has no stack to recurse on, so each level is a function of its own. Arrays can be made to take the product of
// their lengths, which `steps_left` bounds.
template <int kLevels>
MILLRACE_SHARED_CALL Word contains(JsonValue whole, JsonValue part, int& steps_left) {
  if (--steps_left < 0 || whole.kind == JsonValue::kMalformed) return kUnfit;
  if (part.kind != JsonValue::kContainer) return equals_scalar(whole, part);
  if (whole.kind != JsonValue::kContainer) return 0;
  if constexpr (kLevels > 0) {
    const JsonContainer have(whole.bytes);
    const JsonContainer want(part.bytes);
    if (have.is_object() != want.is_object()) return 0;
    for (uint32_t i = 0; i < want.count(); ++i) {
      const JsonValue next = want.child(i);
      Word found =
          want.is_object() ? contains<kLevels - 1>(have.find(next.bytes), want.child(want.count() + i), steps_left) : 0;
      for (uint32_t j = 0; found == 0 && !want.is_object() && j < have.count(); ++j)
        found = contains<kLevels - 1>(have.child(j), next, steps_left);
      if (found != 1) return found;
    }
    return 1;
  }
  return kUnfit;
}

// Of an array's own elements.
MILLRACE_SHARED Word has_scalar(JsonContainer array, JsonValue scalar) {
  Word found = 0;
  for (uint32_t i = 0; found == 0 && i < array.count(); ++i) found = equals_scalar(array.child(i), scalar);
  return found;
}

MILLRACE_SHARED_CALL bool put_scalar(Arena::Sink& sink, JsonValue scalar) {
  if (scalar.kind == JsonValue::kNumber) {
    Cell cell{};
    if (number_of(scalar, &cell) == kUnfit) return false;
    put_wide_number(sink, wide_of(cell));
  } else if (scalar.kind != JsonValue::kString) {
    sink.put(scalar.kind == JsonValue::kTrue ? "true" : scalar.kind == JsonValue::kFalse ? "false" : "null");
  } else {
    sink.put('"');
    for (uint32_t i = 0; i < scalar.bytes.size; ++i) {
      const uint8_t byte = scalar.bytes.data[i];
      if (byte < ' ' || byte == '"' || byte == '\\') sink.put('\\');
      if (byte >= ' ') {
        sink.put(byte);
      } else if (byte >= '\b' && byte <= '\r' && byte != '\v') {
        sink.put("btn_fr"[byte - '\b']);
      } else {
        sink.put(byte < 16 ? "u000" : "u001");
        sink.put("0123456789abcdef"[byte & 15]);
      }
    }
    sink.put('"');
  }
  return scalar.is_scalar();
}

template <int kLevels>
MILLRACE_SHARED_CALL bool put_json(Arena::Sink& sink, JsonValue value) {
  if (value.kind != JsonValue::kContainer) return put_scalar(sink, value);
  if constexpr (kLevels > 0) {
    const JsonContainer container(value.bytes);
    sink.put(container.is_object() ? '{' : '[');
    for (uint32_t i = 0; i < container.count(); ++i) {
      if (i > 0) sink.put(", ");
      if (container.is_object()) {
        if (!put_scalar(sink, container.child(i))) return false;
        sink.put(": ");
      }
      const JsonValue element = container.child(container.is_object() ? container.count() + i : i);
      if (sink.size > kMaxBytes || !put_json<kLevels - 1>(sink, element)) return false;
    }
    sink.put(container.is_object() ? '}' : ']');
  }
  return kLevels > 0;
}

namespace op {

MILLRACE_SHARED_CALL Word jsonb_path(Word document, Word path, Extra extra) {
  const JsonValue found = follow_path(bytes_of(document), table_of(path));
  if (found.kind == JsonValue::kMalformed) return kUnfit;
  if (found.kind == JsonValue::kAbsent) return slice(bytes_of(document), 0, 0);
  if (!found.is_scalar()) return slice(found.bytes, 0, found.bytes.size);
  uint8_t* to = extra.arena->take(JsonContainer::size_of_scalar(found));
  if (to == nullptr) return kUnfit;
  JsonContainer::write_scalar(found, to);
  return bytes_word(to, JsonContainer::size_of_scalar(found));
}

MILLRACE_SHARED Word jsonb_found(Word value, Extra) { return size_of(value) == 0 ? kNull : value; }

MILLRACE_SHARED_CALL Word jsonb_text(Word document, Extra extra) {
  if (is_special(document)) return document;
  if (size_of(document) == 0) return kNull;
  const JsonValue value = JsonContainer::root(bytes_of(document));
  if (value.kind == JsonValue::kJsonNull) return kNull;
  if (value.kind == JsonValue::kString) return slice(value.bytes, 0, value.bytes.size);
  return extra.arena->build([&](Arena::Sink& sink) { return put_json<kMostJsonLevels>(sink, value); });
}

MILLRACE_SHARED_CALL Word jsonb_exists(Word document, Word key, Extra) {
  const JsonValue value = JsonContainer::root(bytes_of(document));
  const JsonValue wanted{JsonValue::kString, bytes_of(key)};
  if (value.kind != JsonValue::kContainer) return equals_scalar(value, wanted);
  const JsonContainer container(value.bytes);
  if (!container.is_object()) return has_scalar(container, wanted);
  const JsonValue::Kind found = container.find(wanted.bytes).kind;
  return found == JsonValue::kMalformed ? kUnfit : found != JsonValue::kAbsent;
}

MILLRACE_SHARED_CALL Word jsonb_contains(Word a, Word b, Extra level) {
  if (size_of(a) == 0) return 0;
  const JsonValue whole = JsonContainer::root(bytes_of(a));
  const JsonValue part = JsonContainer::root(bytes_of(b));
  if (level.immediate != kBelowTop && part.is_scalar() && whole.kind == JsonValue::kContainer &&
      !JsonContainer(whole.bytes).is_object())
    return has_scalar(JsonContainer(whole.bytes), part);
  int steps_left = 1 << 13;
  return contains<kMostJsonLevels>(whole, part, steps_left);
}

// Containers that are stored differently may yet be equal, as 1.0 and 1.00 are, if each contains the other.
MILLRACE_SHARED_CALL Word jsonb_differ(Word a, Word b, Extra) {
  if (same_bytes(a, b)) return 0;
  const JsonValue x = JsonContainer::root(bytes_of(a));
  const JsonValue y = JsonContainer::root(bytes_of(b));
  int steps_left = 1 << 13;
  Word alike = contains<kMostJsonLevels>(x, y, steps_left);
  if (alike == 1 && x.is_scalar()) return 0;
  if (alike == 1) alike = contains<kMostJsonLevels>(y, x, steps_left);
  return alike == 0 ? 1 : kUnfit;
}

MILLRACE_SHARED_CALL Word jsonb_to_wide(Word document, Extra extra) {
  return number_of(JsonContainer::root(bytes_of(document)), extra.cell);
}

MILLRACE_SHARED_CALL Word jsonb_to_boolean(Word document, Extra) {
  const JsonValue::Kind kind = JsonContainer::root(bytes_of(document)).kind;
  return kind == JsonValue::kTrue ? 1 : kind == JsonValue::kFalse ? 0 : kUnfit;
}

}  // namespace op
}  // namespace millrace::kernels
