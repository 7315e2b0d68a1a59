// The two sources of rows. A loader fills a register with a column, and knows each row's position. A row's *serial* is
// quicker to find, and tells it from most others.
#pragma once

#include "kernels/evaluation.h"
#include "kernels/plain_column.h"

namespace millrace::kernels {

struct HeapLoader {
  Word* tuples;
  Word* places;  // a position above a Cursor

  MILLRACE_SHARED void set(uint32_t row, Word tuple, uint32_t position) const {
    tuples[row] = tuple;
    places[row] = Word{position} << 32;
  }

  MILLRACE_SHARED uint32_t position(uint32_t row) const { return places[row] >> 32; }
  MILLRACE_SHARED uint32_t serial(uint32_t row) const { return position(row); }
  static MILLRACE_SHARED bool is_settled(uint32_t /*instruction*/) { return false; }

  template <class Rows>
  MILLRACE_SHARED void load(const Evaluation& work, Rows& rows, Instruction instruction, Word* out, Cell* cells) const {
    const LoadedProgram& program = *work.program;
    const Column column = program.columns[instruction.index];
    const Shortcut& shortcut = program.shortcuts[instruction.index];
    const auto reading = static_cast<Reading>(instruction.immediate);
    const uint32_t wanted_bytes =
        instruction.operands[0] < kFirstConstant ? 0 : program.constants[instruction.operands[0] - kFirstConstant];
    const HeapLoader self = *this;
    const auto decode = [&](uint32_t row) {
#ifndef __CUDA_ARCH__
      prefetch_tuple(self.tuples[(row + kPrefetchDistance) % Rows::kWidth]);
#endif
      const Word place = self.places[row];
      auto cursor = static_cast<Cursor>(place);
      const Word found = locate(program, column.attribute, shortcut, self.tuples[row], cursor);
      out[row] = reading == Reading::kValue ? value_of(program, column, found, cells + row, work.arena, wanted_bytes)
                                            : glimpse_of(program, column, reading, found);
      self.places[row] = place >> 32 << 32 | cursor;
    };
#ifndef __CUDA_ARCH__
    static_assert(Rows::kWidth <= PlainColumn::kMostRows);
    if (reading == Reading::kValue)
      return PlainColumn(column, shortcut).decode(rows.view(), {tuples, Rows::kWidth}, places, out, decode);
#endif
    rows.each_in_turn(decode);
  }
};

// Given the loader's own address, it would keep a GPU's whole batch out of registers.
MILLRACE_SHARED_CALL uint32_t position_in(const CachedSpan* span, uint32_t row, uint32_t positions) {
  if (span->lines == nullptr) return row;
  uint32_t block = 0;
  for (uint32_t end = span->block_count; end - block > 1;) {
    const uint32_t middle = (block + end) / 2;
    (row < span->first_rows[middle] ? end : block) = middle;
  }
  return (span->first_block + block) * positions + span->lines[row];
}

struct Consecutive {
  MILLRACE_SHARED uint32_t operator[](uint32_t row) const { return row; }
};

template <class Number>
struct Listed {
  const Number* rows;

  MILLRACE_SHARED uint32_t operator[](uint32_t row) const { return rows[row]; }
};

template <class Picks = Consecutive>
struct CacheLoader {
  const CachedSpan* span;
  uint32_t first;  // a batch's row is the span's row first + picks[row]
  uint32_t positions;
  uint64_t settled;  // as in ScreenPlan, if the rows have passed the screen
  Picks picks = {};

  MILLRACE_SHARED uint32_t serial(uint32_t row) const { return first + picks[row]; }
  MILLRACE_SHARED uint32_t position(uint32_t row) const { return position_in(span, serial(row), positions); }
  MILLRACE_SHARED bool is_settled(uint32_t instruction) const {
    return instruction < 64 && (settled >> instruction & 1) != 0;
  }

  template <class Rows>
  MILLRACE_SHARED void load(const Evaluation& /*work*/, Rows& rows, Instruction instruction, Word* out,
                            Cell* /*cells*/) const {
    const size_t base = first;
    span->columns[instruction.index].with_reader(
        [&](auto read) { rows.assign(out, [&](uint32_t row) { return read(base + picks[row]); }); });
    const auto reading = static_cast<Reading>(instruction.immediate);
    if (reading == Reading::kValue) return;
    rows.each([&](uint32_t row) {
      const Word value = out[row];
      out[row] = value == kNull ? kNull : reading == Reading::kPresence ? 1 : with_header(value);
    });
  }
};

}  // namespace millrace::kernels
