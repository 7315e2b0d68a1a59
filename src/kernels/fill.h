// The passes that make a column of the cache, from pages or from another column.
#pragma once

#include "kernels/cached_column.h"
#include "kernels/extremes.h"
#include "kernels/plain_column.h"

namespace millrace::kernels {

// Each pass below is called for disjoint ranges of [0, count), in any order and at once.

inline constexpr uint32_t kMostPassesAtOnce = 8;

// Passes that one launch makes. Each item goes through them in order.
template <class Pass>
struct Several {
  uint32_t count;
  Pass passes[kMostPassesAtOnce];

  Pass& add(const Pass& pass) { return passes[count++] = pass; }

  uint32_t longest() const {
    uint32_t items = 0;
    for (uint32_t i = 0; i < count; ++i) items = std::max(items, passes[i].count);
    return items;
  }
};

// Numbers the rows of some pages, or finds those that a range has numbered.
struct ListRows {
  uint32_t count;
  const PageRef* pages;
  uint32_t block_size;
  const uint32_t* first_rows;  // by block
  uint16_t* lines;
  Word* tuples;
  Cursor* cursors;
  Word blank;  // if not 0, the lines are given, and this tuple stands for one that is gone

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    for (uint32_t i = begin; i < end; ++i) {
      const Page page{pages[i].data, block_size};
#ifndef __CUDA_ARCH__
      if (i + 1 < end) prefetch_lines(pages[i + 1].data);
#endif
      uint32_t row = first_rows[pages[i].block];
      const uint32_t end_row = first_rows[pages[i].block + 1];
      for (; blank != 0 && row < end_row; ++row) {
        const bool is_there = lines[row] < page.lines() && page.line(lines[row]).is_normal();
        cursors[row] = 0;
        tuples[row] = is_there ? page.tuple(page.line(lines[row])) : blank;
      }
      for (uint32_t line = 0; line < page.lines() && row < end_row; ++line) {
        if (!page.line(line).is_normal()) continue;
        lines[row] = line;
        cursors[row] = 0;
        tuples[row++] = page.tuple(page.line(line));
      }
    }
  }
};

// A dictionary starts with NULL and kUnfit.
inline constexpr uint32_t kSpecialEntries = 2;
inline constexpr uint32_t kMaxDictionaryEntries = 1 << 16;

// What a column holds. It starts as zeroes.
struct Survey {
  Extremes extremes;
  uint64_t bytes;  // these two with the headers
  uint64_t entry_bytes;
  uint64_t packed_bytes;  // for PackBytes to count with
  uint32_t values;        // on the CPU: the Bytes so far that are not special
  uint32_t unfit;
  uint32_t null;
  uint32_t expandable;  // some value is out of line, and would fit
  uint32_t entries;     // past Distinct::capacity there is no dictionary

  // On the CPU.
  void add_words(std::span<const Word> words) {
    Word least = INT64_MAX;
    Word greatest = INT64_MIN;
    uint64_t nulls = 0, unfits = 0;
    // No branches, so that the compiler makes vector instructions of it.
    for (const Word value : words) {
      const Word special = -Word{is_special(value)};
      least = std::min(least, (value & ~special) | (INT64_MAX & special));
      greatest = std::max(greatest, (value & ~special) | (INT64_MIN & special));
      nulls |= value == kNull;
      unfits |= is_poison(value);
    }
    null |= nulls;
    unfit |= unfits;
    if (least > greatest) return;
    extremes.include(least);
    extremes.include(greatest);
  }
};

// The distinct values of a column of Bytes.
struct Distinct {
  uint32_t capacity;
  uint32_t bucket_count;
  Word* buckets;      // these start as zeroes
  uint16_t* numbers;  // by bucket
  Word* entries;      // by number
  uint32_t* row_buckets;
};

// Makes the Words of a column.
struct DecodeColumn {
  uint32_t count;
  const LoadedProgram* program;
  Column column;
  Shortcut shortcut;
  const Word* tuples;  // if null, the values are those of `source`, along the column's path
  CachedColumn source;
  Cursor* cursors;
  Word* values;
  Cell* cells;
  Arena arena;
  uint32_t* expandable;  // as in Survey

  MILLRACE_SHARED void decode(uint32_t begin, uint32_t end) const {
#ifndef __CUDA_ARCH__
    if (tuples != nullptr) return decode_plainly(begin, end);
#endif
    for (uint32_t row = begin; row < end; ++row) values[row] = value_at(row);
  }

  MILLRACE_SHARED Word value_at(uint32_t row) const {
    Word value = 0;
    if (tuples == nullptr) {
      source.with_reader([&](auto read) { value = read(row); });
      return along_path(*program, column, value, arena);
    }
#ifndef __CUDA_ARCH__
    if (row + kPrefetchDistance < count) prefetch_tuple(tuples[row + kPrefetchDistance]);
#endif
    const Word found = locate(*program, column.attribute, shortcut, tuples[row], cursors[row]);
    value = value_of(*program, column, found, cells + row, arena);
    if (value == kUnfit && column.form == Form::kPayload && found != 0 && !is_special(found) &&
        is_out_of_line(bytes_of(found)) && read_as<uint32_t>(bytes_of(found).data + 2) <= kMaxBytes)
      atomic_or(*expandable, 1U);
    return value;
  }

 private:
  struct FirstRows {
    uint32_t count;

    template <class F>
    void each(F f) const {
      for (uint32_t row = 0; row < count; ++row) f(row);
    }

    template <class F>
    void each_in_turn(F f) const {
      each(f);
    }
  };

  void decode_plainly(uint32_t begin, uint32_t end) const {
    for (uint32_t first = begin; first < end; first += PlainColumn::kMostRows) {
      PlainColumn(column, shortcut)
          .decode(FirstRows{std::min(end - first, PlainColumn::kMostRows)}, {tuples + first, count - first},
                  cursors + first, values + first, [&](uint32_t row) { values[first + row] = value_at(first + row); });
    }
  }
};

// Decodes a column and surveys it.
struct SurveyColumn : DecodeColumn {
  bool is_bytes;
  bool is_decoded;
  Distinct distinct;
  Survey* survey;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    if (!is_decoded) decode(begin, end);
#ifndef __CUDA_ARCH__
    if (!is_bytes) return survey->add_words({values + begin, end - begin});
    // Rows come in order here. If hardly any has repeated another, the rest are not worth hashing.
    if (const uint32_t values = survey->values; values >= 2048 && survey->entries > values - values / 128)
      survey->entries = distinct.capacity + 1;
#endif
    survey_values(begin, end);
  }

 private:
  // The buckets of some Words that have been entered. A GPU's thread has too few rows to meet one again.
  struct Recent {
    template <class Enter>
    MILLRACE_SHARED uint32_t find([[maybe_unused]] Word value, Enter enter) {
#ifdef __CUDA_ARCH__
      return enter();
#else
      auto& [word, bucket] = slots[static_cast<uint64_t>(value) / 8 % kSlots];
      if (std::exchange(word, value ^ kNull) != (value ^ kNull)) bucket = enter();
      return bucket;
#endif
    }
#ifndef __CUDA_ARCH__
    static constexpr uint32_t kSlots = 64;
    std::pair<Word, uint32_t> slots[kSlots];  // zeroes stand for NULL, which is never entered
#endif
  };

  MILLRACE_SHARED void survey_values(uint32_t begin, uint32_t end) const {
    Extremes seen{};
    uint64_t bytes = 0;
    [[maybe_unused]] uint32_t entered = 0;
    bool unfit = false;
    bool null = false;
    const SurveyColumn self = *this;
    Recent recent;
    for (uint32_t row = begin; row < end; ++row) {
      const Word value = self.values[row];
      if (is_special(value)) {
        (value == kNull ? null : unfit) = true;
      } else if (self.is_bytes) {
        bytes += self.packed_size(value);
        ++entered;
        self.distinct.row_buckets[row] = recent.find(value, [&] { return self.enter(value); });
      } else {
        seen.include(value);
      }
    }
    survey->extremes.merge(seen);
#ifndef __CUDA_ARCH__
    survey->values += entered;
#endif
    if (bytes != 0) atomic_add(survey->bytes, bytes);
    if (unfit) atomic_or(survey->unfit, 1U);
    if (null && load_relaxed(survey->null) == 0) atomic_or(survey->null, 1U);
  }

  MILLRACE_SHARED uint64_t packed_size(Word value) const {
    return size_of(value) + (column.form == Form::kPayload ? header_size(size_of(value)) : 0);
  }

  MILLRACE_SHARED uint32_t enter(Word value) const {
    if (load_relaxed(survey->entries) > distinct.capacity) return 0;
    for (uint32_t bucket = finish(mix_bytes(0, bytes_of(value)));; ++bucket) {
      bucket &= distinct.bucket_count - 1;
      Word entry = load_acquire(distinct.buckets[bucket]);
      if (entry == 0 && compare_exchange_ordered(distinct.buckets[bucket], entry, value)) {
        const uint32_t number = atomic_add(survey->entries, 1U);
        if (number >= distinct.capacity) return 0;
        distinct.numbers[bucket] = number;
        distinct.entries[number] = value;
        atomic_add(survey->entry_bytes, packed_size(value));
        return bucket;
      }
      // A GPU's threads all begin while the dictionary is empty, and may be more than its buckets.
      if (same_bytes(entry, value) || load_relaxed(survey->entries) > distinct.capacity) return bucket;
    }
  }
};

// Writes Words as a CachedColumn has them. An item is as many rows as end on a whole word, whatever their bits.
struct PackWords {
  static constexpr uint32_t kRowsPerItem = 32;

  uint32_t count;
  uint32_t row_count;
  const Word* values;
  uint8_t* codes;
  Word base;
  uint32_t bits;
  Distinct distinct;  // if it has any buckets, the codes are a dictionary's

  static PackWords into(const CachedColumn& column, uint32_t rows, const Word* values, Distinct distinct = {}) {
    return {(rows + kRowsPerItem - 1) / kRowsPerItem,
            rows,
            values,
            const_cast<uint8_t*>(column.codes),
            column.base,
            column.bits,
            distinct};
  }

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    const PackWords self = *this;
    begin *= kRowsPerItem;
    end = end == count ? row_count : end * kRowsPerItem;
    if (bits > CachedColumn::kMostCodeBits) {
      self.write_whole<Word>(begin, end, [&](uint32_t row) { return self.values[row]; });
    } else if (distinct.bucket_count == 0) {
      self.write(begin, end, [&](size_t row) -> uint32_t {
        const Word value = self.values[row];
        return is_special(value) ? ~(value - kNull) : value - self.base;
      });
    } else {
      self.write(begin, end, [&](uint32_t row) -> uint32_t {
        const Word value = self.values[row];
        return is_special(value) ? value != kNull
                                 : self.distinct.numbers[self.distinct.row_buckets[row]] + kSpecialEntries;
      });
    }
  }

 private:
  template <class Unit, class Code>
  MILLRACE_SHARED void write_whole(uint32_t begin, uint32_t end, Code code) const {
    Unit* __restrict to = reinterpret_cast<Unit*>(codes);
    for (size_t row = begin; row < end; ++row) to[row] = code(row);
  }

  template <class Code>
  MILLRACE_SHARED void write(uint32_t begin, uint32_t end, Code code) const {
#ifndef __CUDA_ARCH__
    if (bits == 8) return write_whole<uint8_t>(begin, end, code);
    if (bits == 16) return write_whole<uint16_t>(begin, end, code);
    if (bits == 32) return write_whole<uint32_t>(begin, end, code);
#endif
    uint32_t* to = reinterpret_cast<uint32_t*>(codes) + begin / 32 * bits;
    uint64_t pending = 0;
    uint32_t held = 0;
    for (uint32_t row = begin; row < end; ++row) {
      pending |= uint64_t{code(row) & ~0U >> (32 - bits)} << held;
      if ((held += bits) < 32) continue;
      *to++ = static_cast<uint32_t>(pending);
      pending >>= 32;
      held -= 32;
    }
    if (held > 0) *to = static_cast<uint32_t>(pending);
  }
};

// Copies Bytes into a heap and writes the Words that address them there. Cells, being of one size, stay aligned.
struct PackBytes {
  uint32_t count;
  const Word* values;
  Word* packed;
  uint8_t* heap;
  uint64_t* heap_used;
  bool has_headers;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    const auto header_of = [&](Word value) { return has_headers ? header_size(size_of(value)) : 0; };
    uint64_t bytes = 0;
    for (uint32_t i = begin; i < end; ++i)
      bytes += is_special(values[i]) ? 0 : header_of(values[i]) + size_of(values[i]);
    uint8_t* to = heap + atomic_add(*heap_used, bytes);
    for (uint32_t i = begin; i < end; ++i) {
      const Word value = packed[i] = values[i];
      if (is_special(value)) continue;
      const uint32_t header = header_of(value);
      const uint32_t length = header == 1 ? (size_of(value) + 1) << 1 | 1 : (size_of(value) + 4) << 2;
      for (uint32_t byte = 0; byte < header; ++byte) *to++ = length >> 8 * byte;
      packed[i] = bytes_word(to, size_of(value));
      copy_bytes(to, bytes_of(value));
      to += size_of(value);
    }
  }
};

// Writes the Words that address a column's Bytes into a copy of its memory, with which they begin.
struct RebaseWords {
  uint32_t count;
  const Word* from;
  Word* to;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    for (uint32_t i = begin; i < end; ++i) to[i] = rebase(from[i], from, to);
  }
};

// A value that was out of line, which the backend has read.
struct Expanded {
  uint32_t block;  // counted from the range's first
  uint32_t line;
  Word value;
};

// Copies a column's Words, with the expanded values in the place of those that are unfit.
struct MendColumn {
  uint32_t count;
  CachedColumn source;
  const uint32_t* first_rows;
  const uint16_t* lines;
  const Expanded* expanded;  // in the order of the rows
  uint32_t expanded_count;
  Word* values;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    for (uint32_t row = begin; row < end; ++row) {
      source.with_reader([&](auto read) { values[row] = read(row); });
      for (uint32_t first = 0, last = expanded_count; values[row] == kUnfit && first < last;) {
        const uint32_t middle = (first + last) / 2;
        const auto [block, line, value] = expanded[middle];
        const int side = row < first_rows[block]        ? -1
                         : row >= first_rows[block + 1] ? 1
                                                        : three_way<uint32_t>(lines[row], line);
        if (side == 0) values[row] = value;
        if (side < 0) {
          last = middle;
        } else {
          first = middle + 1;
        }
      }
    }
  }
};

}  // namespace millrace::kernels
