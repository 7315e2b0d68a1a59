// `value op ANY (array)` and `value op ALL (array)`, which IN and NOT IN are too.
#pragma once

#include "extension/compiler/functions.h"

namespace millrace {

inline constexpr int kMaxListLength = 65'536;
// For operators and types that have no sorted list.
inline constexpr int kMaxExpandedLength = 64;

struct ListTest {
  const Function* function;
  Oid collation;
  bool any;
  Value value;
  Oid element_type;
  std::optional<NullableDatum> array;
  // For a late value, the poison that stands for an array which is unset or which the device cannot hold; otherwise 0.
  Word stand_in;
  bool is_only_planned;  // the program will never run, so a long list need not be sorted
};

Value compile_list_test(Builder& builder, const ListTest& test);

}  // namespace millrace
