// The two sources of rows. A loader fills a register with a column, and knows each row's position. A row's *serial* is
// quicker to find, and tells it from most others.
#pragma once

#include "kernels/evaluation.h"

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

  template <class Rows>
  MILLRACE_SHARED void load(const Evaluation& work, Rows& rows, uint32_t index, Word* out, Cell* cells) const {
    const LoadedProgram& program = *work.program;
    const Form form = program.columns[index].form;
#ifndef __CUDA_ARCH__
    // The commonest forms get loops of their own.
    if (form == Form::kInteger) return load(program, rows, index, Form::kInteger, out, cells);
    if (form == Form::kDecimal) return load(program, rows, index, Form::kDecimal, out, cells);
#endif
    load(program, rows, index, form, out, cells);
  }

 private:
  template <class Rows>
  MILLRACE_SHARED void load(const LoadedProgram& program, Rows& rows, uint32_t index, Form form, Word* out,
                            Cell* cells) const {
    Column column = program.columns[index];
    column.form = form;
    const Shortcut& shortcut = program.shortcuts[index];
    const HeapLoader self = *this;
    rows.each_in_turn([&](uint32_t row) {
#ifndef __CUDA_ARCH__
      prefetch_tuple(self.tuples[(row + kPrefetchDistance) % Rows::kWidth]);
#endif
      const Word place = self.places[row];
      auto cursor = static_cast<Cursor>(place);
      out[row] = load_attribute(program, column, shortcut, self.tuples[row], cursor, cells + row);
      self.places[row] = place >> 32 << 32 | cursor;
    });
  }
};

struct CacheLoader {
  const CachedSpan* span;
  uint32_t first;  // the span's row that is row 0 of the batch
  uint32_t positions;

  MILLRACE_SHARED uint32_t serial(uint32_t row) const { return first + row; }

  MILLRACE_SHARED_CALL uint32_t position(uint32_t row) const {
    if (span->lines == nullptr) return first + row;
    uint32_t block = 0;
    for (uint32_t end = span->block_count; end - block > 1;) {
      const uint32_t middle = (block + end) / 2;
      (first + row < span->first_rows[middle] ? end : block) = middle;
    }
    return (span->first_block + block) * positions + span->lines[first + row];
  }

  template <class Rows>
  MILLRACE_SHARED void load(const Evaluation& /*work*/, Rows& rows, uint32_t index, Word* out, Cell* /*cells*/) const {
    const size_t base = first;
    span->columns[index].with_reader(
        [&](auto read) { rows.assign(out, [&](uint32_t row) { return read(base + row); }); });
  }
};

}  // namespace millrace::kernels
