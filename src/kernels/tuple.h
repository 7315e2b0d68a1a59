// From a heap tuple to the Word of one column. Of the header it reads only what cannot change in place: the number
// of attributes, the flag for NULLs, and the offset of the data.
#pragma once

#include "kernels/decompress.h"
#include "kernels/op_jsonb.h"
#include "kernels/page.h"
#include "kernels/shortcut.h"
#include "protocol/stored_numeric.h"

namespace millrace::kernels {

// A program as the kernels run it: at the device's addresses, with what the engine derives from it.
struct LoadedProgram : Program {
  Shortcut shortcuts[kMaxColumns];
};

// Tuples lie backwards in a page, which a CPU's own prefetcher follows poorly.
inline constexpr uint32_t kPrefetchDistance = 48;

// Past a batch's end the word holds anything, so the offsets are added to a masked integer and not to a pointer.
// GCC drops a call of these two as having no effect, unless they are inlined first.
[[gnu::always_inline]] inline void prefetch_tuple(Word tuple) {
  __builtin_prefetch(reinterpret_cast<const void*>(offset_of(tuple) + 20));
  __builtin_prefetch(reinterpret_cast<const void*>(offset_of(tuple) + 84));
}

// Enough for rows of 100 bytes or more.
[[gnu::always_inline]] inline void prefetch_lines(const uint8_t* page) {
  for (uint32_t at = 0; at < 320; at += 64) __builtin_prefetch(page + at);
}

// A varlena's whole size, or 0 if its header is malformed or cut off.
MILLRACE_SHARED uint32_t varlena_size(const uint8_t* data, uint32_t room) {
  constexpr uint8_t kOnDiskTag = 18;
  if (data[0] == 1) return room >= 2 && data[1] == kOnDiskTag ? 18 : 0;
  if ((data[0] & 1) != 0) return data[0] >> 1;
  if (room < 4 || reinterpret_cast<uintptr_t>(data) % 4 != 0) return 0;
  const uint32_t size = *reinterpret_cast<const uint32_t*>(data) >> 2;
  return size < 4 ? 0 : size;
}

// The stored bytes of attribute `wanted`; kNull; kUnfit for a malformed tuple; or 0 if the tuple is too short.
MILLRACE_SHARED_CALL Word find_attribute(const Program& program, Bytes tuple, uint32_t wanted, Cursor& cursor) {
  const uint32_t stored = *reinterpret_cast<const uint16_t*>(tuple.data + 18) & 0x7FF;
  const bool has_nulls = (tuple.data[20] & 1) != 0;
  const uint32_t start = tuple.data[22];
  if (start > tuple.size || start % 8 != 0 || start < kTupleHeaderBytes + (has_nulls ? (stored + 7) / 8 : 0)) {
    return kUnfit;
  }
  if (wanted >= stored) return 0;
  const auto is_null = [&](uint32_t i) {
    return has_nulls && (tuple.data[kTupleHeaderBytes + i / 8] >> i % 8 & 1) == 0;
  };
  if (is_null(wanted)) return kNull;

  const bool resume = cursor != 0 && cursor >> 16 <= wanted;
  uint32_t index = resume ? cursor >> 16 : 0;
  uint32_t at = resume ? cursor & 0xFFFF : start;
  for (;;) {
    if (is_null(index)) {
      ++index;
      continue;
    }
    const Attribute attribute = program.attributes[index];
    const uint32_t aligned = (at + attribute.alignment - 1) & ~(attribute.alignment - 1U);
    uint32_t size = attribute.length;
    if (attribute.length >= 0) {
      at = aligned;
    } else {
      // Padding is zero, and a one-byte header, which needs no padding, is not.
      if (at < tuple.size && tuple.data[at] == 0) at = aligned;
      size = at < tuple.size ? varlena_size(tuple.data + at, tuple.size - at) : 0;
      if (size == 0) return kUnfit;
    }
    if (at + size > tuple.size) return kUnfit;
    if (index == wanted) {
      cursor = cursor_at(wanted, at);
      return bytes_word(tuple.data + at, size);
    }
    at += size;
    ++index;
  }
}

MILLRACE_SHARED bool is_out_of_line(Bytes stored) { return stored.data[0] == 1; }

// A varlena without its header; kUnfit if it is out of line or too long.
MILLRACE_SHARED Word payload_of(Bytes stored, const Arena& arena, uint32_t wanted_bytes) {
  if (is_out_of_line(stored) || stored.size > kMaxBytes) return kUnfit;
  if ((stored.data[0] & 3) == 2) [[unlikely]]
    return decompress(stored, arena, wanted_bytes);
  const uint32_t header = (stored.data[0] & 1) != 0 ? 1 : 4;
  return bytes_word(stored.data + header, stored.size - header);
}

// As find_attribute.
MILLRACE_SHARED Word locate(const Program& program, uint32_t attribute, const Shortcut& shortcut, Word tuple,
                            Cursor& cursor) {
  if (tuple == kUnfit) return kUnfit;
  Word found = shortcut.follow(bytes_of(tuple), cursor);
  if (found == 0) [[unlikely]] {
    Cursor moved = cursor;  // so that the caller's can stay in a register
    found = find_attribute(program, bytes_of(tuple), attribute, moved);
    cursor = moved;
  }
  return found;
}

MILLRACE_SHARED Word along_path(const Program& program, Column column, Word document, const Arena& arena) {
  if (column.path == 0 || is_special(document)) return document;
  const Word path = program.constants[column.path - kFirstConstant];
  return op::jsonb_path(document, path, {0, nullptr, &arena});
}

// From what locate() found. `wanted_bytes` is as for Op::load.
MILLRACE_SHARED Word value_of(const Program& program, Column column, Word found, Cell* cell, const Arena& arena,
                              uint32_t wanted_bytes = 0) {
  if (found == 0 || is_special(found)) [[unlikely]]
    return found != 0 ? found : along_path(program, column, program.constants[column.missing - kFirstConstant], arena);
  const Bytes stored = bytes_of(found);
  switch (column.form) {
    case Form::kInteger:
      if (stored.size == 4) return *reinterpret_cast<const int32_t*>(stored.data);
      if (stored.size == 8) return fit(*reinterpret_cast<const Word*>(stored.data));
      if (stored.size == 2) return *reinterpret_cast<const int16_t*>(stored.data);
      return *reinterpret_cast<const int8_t*>(stored.data);
    case Form::kFloat4: return float_word(*reinterpret_cast<const float*>(stored.data));
    case Form::kCell:
    case Form::kVerbatim: return stored.size <= kMaxBytes ? found : kUnfit;
    default: break;
  }
  const Word payload = payload_of(stored, arena, wanted_bytes);
  if (payload == kUnfit) return kUnfit;
  if (column.form == Form::kPayload) return along_path(program, column, payload, arena);
  return column.form == Form::kDecimal ? decode_decimal(bytes_of(payload), column.scale)
                                       : decode_wide(bytes_of(payload), cell);
}

// The same for a reading other than Reading::kValue, which needs no decoding.
MILLRACE_SHARED Word glimpse_of(const Program& program, Column column, Reading reading, Word found) {
  if (found == 0) {
    const bool is_null = program.constants[column.missing - kFirstConstant] == kNull;
    return is_null ? kNull : reading == Reading::kPresence ? 1 : kUnfit;
  }
  return is_special(found) ? found : reading == Reading::kPresence ? 1 : size_of(found) <= kMaxBytes ? found : kUnfit;
}

}  // namespace millrace::kernels
