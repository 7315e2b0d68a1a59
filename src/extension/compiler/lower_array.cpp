// Lowerings of the operators that search an array.
#include "extension/compiler/lowerings.h"

extern "C" {
#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
}

namespace millrace::lower {
namespace {

// The immediate for an array whose elements are equal when their bytes are, and lie with no more padding than text's.
std::optional<int> element_length(Oid array, Oid collation) {
  constexpr Oid kPlain[] = {BOOLOID, INT2OID, INT4OID,      INT8OID,        OIDOID,
                            DATEOID, TIMEOID, TIMESTAMPOID, TIMESTAMPTZOID, UUIDOID};
  const Oid element = get_element_type(array);
  if (!OidIsValid(element)) return std::nullopt;
  const Oid type = getBaseType(element);
  if (type == BYTEAOID || ((type == TEXTOID || type == VARCHAROID) && equals_by_bytes(collation)))
    return kVarlenaElements;
  return std::ranges::count(kPlain, type) > 0 || type_is_enum(type) ? std::optional<int>(get_typlen(type))
                                                                    : std::nullopt;
}

}  // namespace

Value arrays(const Function& function, const Call& call) {
  const std::optional<int> length =
      call.expressions != NIL ? element_length(call.type_of(0), call.collation) : std::nullopt;
  const Value whole = call.arguments[function.detail];
  if (!length || whole.repr.kind != Repr::kText) return {};
  return call.builder.apply(function.op, kBoolean, {whole, call.arguments[1 - function.detail]}, *length);
}

Value among_elements(const Function& function, const Call& call, bool any) {
  const std::optional<Comparison> comparison = comparison_of(function.oid, call.collation);
  const std::optional<int> length = element_length(call.type_of(1), call.collation);
  if (!length || !comparison || comparison->op != (any ? Op::equal : Op::not_equal) ||
      call.arguments[1].repr.kind != Repr::kText ||
      (comparison->order != Order::kWord && comparison->order != Order::kBytes))
    return {};
  const Value found = call.builder.apply(comparison->order == Order::kWord ? Op::array_has_word : Op::array_has_text,
                                         kBoolean, {call.arguments[0], call.arguments[1]}, *length);
  return any ? found : call.builder.apply(Op::logical_not, kBoolean, {found});
}

}  // namespace millrace::lower
