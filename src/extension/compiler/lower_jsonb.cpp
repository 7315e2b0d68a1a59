// Lowerings of the operators of jsonb. Wherever they can they read a path, which the cache holds as a column.
#include "extension/compiler/lowerings.h"
#include "protocol/stored_jsonb.h"

extern "C" {
#include "catalog/pg_type.h"
#include "common/string.h"
#include "utils/array.h"
#include "utils/builtins.h"
}

namespace millrace::lower {
namespace {

constexpr Repr kJsonb{Repr::kText};
constexpr uint32_t kMostKeys = 16;
constexpr uint32_t kLongestKey = 1000;

Bytes step_of(PathStep step, Bytes key) {
  auto* bytes = static_cast<uint8_t*>(palloc(sizeof step + key.size));
  std::copy_n(key.data, key.size, as<uint8_t>(new (bytes) PathStep(step) + 1));
  return {bytes, static_cast<uint32_t>(sizeof step + key.size)};
}

Value extract(const Function& function, const Call& call, std::span<const Bytes> steps) {
  return call.builder.apply(function.op, call.result, {call.builder.follow_path(call.arguments[0], steps, true)});
}

// The elements of a constant text[]; none if any is NULL, or they are too many or too long.
Vec<Bytes> keys_in(const Builder& builder, Value array) {
  const std::optional<Bytes> payload = builder.bytes_of(array);
  if (!payload) return {};
  auto* flat = as<ArrayType>(cstring_to_text_with_len(as<const char>(payload->data), static_cast<int>(payload->size)));
  Vec<Bytes> keys;
  ArrayIterator each = array_create_iterator(flat, 0, nullptr);
  for (NullableDatum element{}; array_iterate(each, &element.value, &element.isnull);) {
    const std::optional<Bytes> key = encode(element, {Repr::kText}).bytes;
    if (!key || key->size > kLongestKey || keys.size() == kMostKeys) return {};
    keys.add(*key);
  }
  return keys;
}

// An object is contained where each of its values is, below its key.
class Containment {
 public:
  Containment(Builder& builder, Value document) : builder_(builder), document_(document) {}

  // Invalid if it has too many keys.
  Value of(JsonValue part) {
    const JsonContainer object(part.bytes);
    if (part.kind != JsonValue::kContainer || !object.is_object() || object.count() == 0) return at_path(part);
    Value all{};
    for (uint32_t i = 0; i < object.count(); ++i) {
      if (++keys_ > kMostKeys || object.child(i).bytes.size > kLongestKey) return {};
      path_.add(step_of({PathStep::kObjects, 0}, object.child(i).bytes));
      const Value one = of(object.child(object.count() + i));
      path_.remove_last();
      all = i == 0 ? one : builder_.apply(Op::logical_and, kBoolean, {all, one});
    }
    return all;
  }

 private:
  Value at_path(JsonValue part) {
    if (path_.empty() || part.kind > JsonValue::kContainer) return {};
    Bytes payload = part.bytes;
    if (part.is_scalar()) {
      auto* bytes = static_cast<uint8_t*>(palloc(JsonContainer::size_of_scalar(part)));
      JsonContainer::write_scalar(part, bytes);
      payload = {bytes, JsonContainer::size_of_scalar(part)};
    }
    return builder_.apply(
        Op::jsonb_contains, kBoolean,
        {builder_.follow_path(document_, path_, false), builder_.constant(Encoded{0, payload}, kJsonb)}, kBelowTop);
  }

  Builder& builder_;
  Value document_;
  Vec<Bytes> path_;
  uint32_t keys_ = 0;
};

}  // namespace

Value jsonb_field(const Function& function, const Call& call) {
  const std::optional<Bytes> key = call.builder.bytes_of(call.arguments[1]);
  if (!key || key->size > kLongestKey) return {};
  const Bytes step = step_of({PathStep::kObjects, 0}, *key);
  return extract(function, call, {&step, 1});
}

Value jsonb_element(const Function& function, const Call& call) {
  const Word index = call.builder.word_of(call.arguments[1]).value_or(kUnfit);
  if (is_special(index) || index == INT32_MIN) return {};
  const Bytes step = step_of({PathStep::kArrays | PathStep::kScalars, static_cast<int32_t>(index)}, {});
  return extract(function, call, {&step, 1});
}

// A key that is a number also stands for an index.
Value jsonb_extract(const Function& function, const Call& call) {
  Vec<Bytes> steps;
  for (const Bytes key : keys_in(call.builder, call.arguments[1])) {
    const char* text = pnstrdup(as<const char>(key.data), key.size);
    char* end = nullptr;
    errno = 0;
    const int index = strtoint(text, &end, 10);
    const bool is_index = end != text && *end == 0 && errno == 0;
    steps.add(step_of({PathStep::kObjects | uint32_t{is_index} * PathStep::kArrays, is_index ? index : 0}, key));
  }
  return steps.empty() ? Value{} : extract(function, call, steps);
}

Value jsonb_keys(const Function& function, const Call& call) {
  Builder& builder = call.builder;
  const Vec<Bytes> keys = keys_in(builder, call.arguments[1]);
  Value result{};
  for (const Bytes& key : keys) {
    const Value one = builder.apply(Op::jsonb_exists, kBoolean,
                                    {call.arguments[0], builder.constant(Encoded{0, key}, {Repr::kText})});
    result = &key == keys.begin() ? one : builder.apply(function.op, kBoolean, {result, one});
  }
  return result;
}

Value jsonb_cast(const Function& function, const Call& call) {
  const Value number = call.builder.apply(Op::jsonb_to_wide, kWide, {call.arguments[0]});
  return integer(function, {call.builder, {&number, 1}, call.collation, call.result});
}

Value jsonb_containment(const Function& function, const Call& call) {
  const Value whole = call.arguments[function.detail];
  const Value part = call.arguments[1 - function.detail];
  if (const std::optional<Bytes> known = call.builder.bytes_of(part)) {
    if (const Value result = Containment(call.builder, whole).of(JsonContainer::root(*known))) return result;
  }
  return call.builder.apply(Op::jsonb_contains, kBoolean, {whole, part});
}

}  // namespace millrace::lower
