// Vector loops over all the tuples of a batch, for columns whose values fit 32 bits. As with kernels::PlainColumn, they
// decode the commonest rows, and value_of() remains the definition.
#pragma once

#include "engine/device/simd.h"
#include "kernels/shortcut.h"

namespace millrace::engine::simd {

// Each array has room for `count` rounded up to kStride, and may hold anything there.
struct Tuples {
  const uint8_t* base;
  uint32_t count;
  const uint32_t* starts;  // from `base`
  const uint32_t* sizes;   // of at least a header
  uint32_t* attributes;    // as count_attributes() leaves them
  kernels::Cursor* cursors;
};

// How many attributes each has, if it is plain as for Shortcut::is_plain(), and otherwise none.
void count_attributes(const Tuples& tuples);

bool can_decode(const Column& column, const kernels::Shortcut& way);
// Moves the cursors of the rows that it decodes, and marks the others as for list_marked(). False if it has marked any.
bool decode(const Tuples& tuples, const Column& column, const kernels::Shortcut& way, int32_t* values, uint32_t* marks);

}  // namespace millrace::engine::simd
