// The columns that a fill wants of some blocks, decoded on the CPU device while the core's cache had their pages. It
// needs nothing of the pages afterwards.
#pragma once

#include <array>
#include <optional>

#include "engine/cache/cache_range.h"
#include "engine/program/device_program.h"

namespace millrace::engine {

class Sheaf {
 public:
  // `program`, whose columns it has, and `room` must outlast it. Blocks are counted from the first of a chunk that has
  // `block_count`.
  Sheaf(const DeviceProgram& program, std::span<uint8_t> room, uint32_t block_count, uint32_t block_size);

  // `pages` lie in one buffer, in order, and their line pointers are sound. A block that it has already is replaced.
  // False, and the sheaf is then of no use, if the room runs out or a value is out of line.
  bool add(std::span<const kernels::PageRef> pages);

  // These are for each of `rows`, whose blocks have all been added.
  void copy_lines(const RangeRows& rows, uint16_t* lines) const;
  // For a column of Bytes.
  void copy(uint32_t column, const RangeRows& rows, Word* values) const;
  // For a column of Words: as kernels::SurveyColumn and kernels::PackWords.
  void survey(uint32_t column, const RangeRows& rows, kernels::Survey& survey) const;
  void pack(uint32_t column, const RangeRows& rows, const kernels::CachedColumn& to) const;

 private:
  // One column of one batch. One of the two is null.
  struct Part {
    const int32_t* narrow;
    const Word* words;
  };

  struct Block {
    const Part* parts;      // of its batch, by column
    const uint16_t* lines;  // likewise
    uint32_t first_row;     // in the batch
  };

  struct Walk {
    uint32_t column;
    kernels::Shortcut shortcut;
    bool is_narrow;  // so far
  };

  // The last Bytes with some hash, and their first and last eight.
  struct Kept {
    uint64_t head;
    uint64_t tail;
    Word word = kNull;
  };

  // Pages with few enough rows that their tuples stay in the core's nearest cache from one column to the next.
  struct Batch;

  bool add_batch(std::span<const kernels::PageRef> pages, uint32_t most_rows, Batch& batch);
  std::optional<Part> decode_narrow(Walk& walk, kernels::DecodeColumn& pass, Batch& batch);
  std::optional<Part> keep(std::span<const Word> values, Form form);
  Word keep_bytes(Word value);
  // Null if there is no room, and the batch then fails.
  template <class T>
  T* take(size_t count);
  // Calls visit(block, first_row, count) for rows that lie side by side, from that block's first.
  template <class Visit>
  void each_run(const RangeRows& rows, Visit visit) const;

  const DeviceProgram& program_;
  std::span<uint8_t> room_;
  uint64_t used_ = 0;
  uint32_t block_size_;
  std::vector<Walk> walks_;
  std::vector<Block> blocks_;
  std::array<Kept, 512> kept_{};
};

}  // namespace millrace::engine
