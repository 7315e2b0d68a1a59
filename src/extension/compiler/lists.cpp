#include "extension/compiler/lists.h"

extern "C" {
#include "utils/array.h"
#include "utils/lsyscache.h"
}

namespace millrace {
namespace {

// False if there are more than `most`.
bool elements_of(Datum array, int most, Vec<NullableDatum>& out) {
  ArrayType* flat = DatumGetArrayTypeP(array);
  if (ArrayGetNItems(ARR_NDIM(flat), ARR_DIMS(flat)) > most) return false;
  ArrayIterator each = array_create_iterator(flat, 0, nullptr);
  for (NullableDatum element{}; array_iterate(each, &element.value, &element.isnull);) out.add(element);
  return true;
}

// An element as the mantissa of a decimal; nothing if no decimal of that scale equals it.
std::optional<Word> as_decimal(NullableDatum element, Repr decimal) {
  Builder scratch;
  const Encoded wide = encode(element, kWide);
  const Value converted = constant_like(scratch, scratch.constant(wide, kWide), decimal);
  return converted.repr == decimal ? scratch.word_of(converted) : std::nullopt;
}

Value word_list(Builder& builder, const Vec<NullableDatum>& elements, Repr element_repr, Repr value_repr) {
  Vec<Word> words;
  bool has_null = false;
  for (const NullableDatum element : elements) {
    const std::optional<Word> word =
        value_repr.is_numeric() ? as_decimal(element, value_repr) : encode(element, element_repr).word;
    if (word == kUnfit) return {};
    has_null |= element.isnull;
    if (word && !element.isnull) words.add(*word);
  }
  // A list of values that nothing equals still is not an empty one, for a NULL.
  if (words.empty() && !has_null && !elements.empty()) words.add(kUnfit);
  std::ranges::sort(words);
  if (has_null) words.add(kNull);
  return builder.table(words);
}

Value text_list(Builder& builder, const Vec<NullableDatum>& elements, Repr repr, bool padded) {
  Vec<Bytes> texts;
  bool has_null = false;
  size_t total = 0;
  for (const NullableDatum element : elements) {
    const Encoded encoded = encode(element, repr);
    has_null |= element.isnull;
    if (element.isnull) continue;
    if (!encoded.bytes || (total += encoded.bytes->size) > kMaxConstantBytes) return {};
    Bytes text = *encoded.bytes;
    while (padded && text.size > 0 && text.data[text.size - 1] == ' ') --text.size;
    texts.add(text);
  }
  std::ranges::sort(texts, [](Bytes a, Bytes b) {
    return a.size != b.size ? a.size < b.size : std::memcmp(a.data, b.data, a.size) < 0;
  });
  return builder.texts(texts, has_null);
}

Value search(Builder& builder, const ListTest& test, Order order) {
  const bool is_text = order == Order::kBytes || order == Order::kPadded;
  const Repr element = repr_of(test.element_type, -1);
  Value list;
  if (Vec<NullableDatum> elements; test.array && test.array->isnull) {
    list = builder.constant(kNull);
  } else if (test.array && test.is_only_planned) {
    ArrayType* array = DatumGetArrayTypeP(test.array->value);
    const int count = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
    if (count <= kMaxListLength)
      list = builder.unfilled_table(is_text ? Shape::kTexts : Shape::kTable,
                                    count * sizeof(Word) + (is_text ? ARR_SIZE(array) : 0));
  } else if (test.array && elements_of(test.array->value, kMaxListLength, elements)) {
    list = is_text ? text_list(builder, elements, element, order == Order::kPadded)
                   : word_list(builder, elements, element, test.value.repr);
  }
  if (!list && test.stand_in != 0) list = builder.constant(test.stand_in);
  const Value value =
      order == Order::kPadded ? builder.apply(Op::trim_padding, test.value.repr, {test.value}) : test.value;
  const Value found = builder.apply(is_text ? Op::among_texts : Op::among_words, kBoolean, {value, list});
  return test.any ? found : builder.apply(Op::logical_not, kBoolean, {found});
}

// The value is evaluated, with whatever error, even if the array is empty or NULL.
Value regardless(Builder& builder, Value value, Word outcome) {
  const Value result = builder.constant(outcome, kBoolean);
  return builder.apply(Op::choose, kBoolean, {builder.apply(Op::is_null, kBoolean, {value}), result, result});
}

Value expand(Builder& builder, const ListTest& test) {
  const Repr repr = repr_of(test.element_type, -1);
  const auto against = [&](Encoded element) {
    const Value both[] = {test.value, builder.constant(element, repr)};
    return test.function->lower(*test.function, {builder, both, test.collation, kBoolean});
  };
  if (!against({kUnfit})) return {};
  if (test.array && test.array->isnull) return regardless(builder, test.value, kNull);
  Vec<NullableDatum> elements;
  if (!test.array || !elements_of(test.array->value, kMaxExpandedLength, elements)) {
    return test.stand_in != 0 ? regardless(builder, test.value, test.stand_in) : Value{};
  }
  Value result = regardless(builder, test.value, test.any ? 0 : 1);
  builder.fork();
  for (const NullableDatum element : elements) {
    builder.settle(result, test.any ? kIfTrue : kIfFalse, result);
    result =
        builder.apply(test.any ? Op::logical_or : Op::logical_and, kBoolean, {result, against(encode(element, repr))});
  }
  return builder.rejoin(result);
}

}  // namespace

Value compile_list_test(Builder& builder, const ListTest& test) {
  const std::optional<Comparison> comparison = comparison_of(test.function->oid, test.collation);
  const bool searches = comparison && comparison->op == (test.any ? Op::equal : Op::not_equal) &&
                        comparison->order != Order::kFloat && comparison->order != Order::kInterval &&
                        test.value.repr.kind != Repr::kWide;
  return searches ? search(builder, test, comparison->order) : expand(builder, test);
}

}  // namespace millrace
