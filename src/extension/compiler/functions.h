// The SQL functions that run on the device. A function is one row of the table in functions.cpp.
#pragma once

#include "extension/compiler/builder.h"

namespace millrace {

struct Call {
  Builder& builder;
  std::span<const Value> arguments;
  Oid collation;
  Repr result;
  const List* expressions = NIL;  // of the arguments, unless the second is an element of a list
  bool is_variadic = false;       // the last is an array that stands for its elements

  Oid type_of(int argument) const;
};

// Whether the device hands back values that are common enough to be worth asking PostgreSQL about.
enum class Coverage : uint8_t { kAllValues, kMostValues };

struct Function;
using Lowering = Value (*)(const Function&, const Call&);

struct Function {
  Oid oid;
  Lowering lower;
  Op op = Op::equal;
  int detail = 0;  // the lowering says what it means
  Coverage coverage = Coverage::kAllValues;
};

const Function* find_function(Oid oid);
std::span<const Function> all_functions();

// How a comparison function compares, if it compares its arguments as they are and the device can do so under that
// collation.
struct Comparison {
  Op op;
  Order order;
};

std::optional<Comparison> comparison_of(Oid function, Oid collation);
// The order of a type's default operator class, if the device has it under that collation.
std::optional<Order> order_of_type(Oid type, Oid collation);
Value compare(Builder& builder, Comparison comparison, Value a, Value b);

// A numeric in the representation of `model`, if it is a constant that fits that exactly.
Value constant_like(Builder& builder, Value value, Repr model);

}  // namespace millrace
