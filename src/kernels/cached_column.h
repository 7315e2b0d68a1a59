// One column of one range in the cache, and the three passes that make it from pages.
#pragma once

#include "kernels/extremes.h"
#include "kernels/keys.h"
#include "kernels/tuple.h"

namespace millrace::kernels {

// A code is a distance from `base`, or an index into `dictionary`. The two highest codes of a width below 8 are
// NULL and kUnfit; any greater width is the distance from one Word to the next.
struct CachedColumn {
  const uint8_t* codes;
  const Word* dictionary;
  Word base;
  uint32_t width;

  template <class Code>
  MILLRACE_SHARED Word distance_at(uint32_t row) const {
    const Code code = reinterpret_cast<const Code*>(codes)[row];
    const auto from_top = static_cast<Code>(~code);
    return from_top < 2 ? kNull + from_top : base + code;
  }

  // Calls visit(read), where read(row) gives a Word: the choice of encoding stays outside the caller's loop.
  template <class Visit>
  MILLRACE_SHARED void with_reader(Visit visit) const {
    const CachedColumn self = *this;
    if (dictionary != nullptr) {
      visit([=](uint32_t row) { return self.dictionary[self.codes[row]]; });
    } else if (width == 1) {
      visit([=](uint32_t row) { return self.distance_at<uint8_t>(row); });
    } else if (width == 2) {
      visit([=](uint32_t row) { return self.distance_at<uint16_t>(row); });
    } else if (width == 4) {
      visit([=](uint32_t row) { return self.distance_at<uint32_t>(row); });
    } else {
      visit([=](uint32_t row) { return *reinterpret_cast<const Word*>(self.codes + size_t{row} * self.width); });
    }
  }
};

// A page of a chunk, and its block counted from the chunk's first.
struct PageRef {
  const uint8_t* data;
  uint32_t block;
};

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

// Numbers the rows of some pages.
struct ListRows {
  uint32_t count;
  const PageRef* pages;
  uint32_t block_size;
  const uint32_t* first_rows;  // by block
  uint16_t* lines;
  Word* tuples;
  Cursor* cursors;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    for (uint32_t i = begin; i < end; ++i) {
      const Page page{pages[i].data, block_size};
      uint32_t row = first_rows[pages[i].block];
      const uint32_t end_row = first_rows[pages[i].block + 1];
      for (uint32_t line = 0; line < page.lines() && row < end_row; ++line) {
        if (!page.line(line).is_normal()) continue;
        lines[row] = line;
        cursors[row] = 0;
        tuples[row++] = page.tuple(page.line(line));
      }
    }
  }
};

inline constexpr uint32_t kDictionaryBuckets = 254;
inline constexpr uint32_t kMaxDictionaryEntries = 192;

// What a column holds. It starts as zeroes.
struct Survey {
  Extremes extremes;
  uint64_t bytes;
  uint64_t packed_bytes;  // for PackBytes to count with
  uint32_t unfit;
  uint32_t null;
  uint32_t entries;  // past kMaxDictionaryEntries there is no dictionary
  Word dictionary[kDictionaryBuckets];
};

// Decodes a column and surveys it.
struct SurveyColumn {
  uint32_t count;
  const LoadedProgram* program;
  Column column;
  Shortcut shortcut;
  bool is_bytes;
  const Word* tuples;
  Cursor* cursors;
  Word* values;
  Cell* cells;
  uint8_t* codes;
  Survey* survey;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
#ifndef __CUDA_ARCH__
    // The commonest forms get loops of their own.
    if (column.form == Form::kInteger) return run(begin, end, Form::kInteger, false);
    if (column.form == Form::kDecimal) return run(begin, end, Form::kDecimal, false);
#endif
    run(begin, end, column.form, is_bytes);
  }

 private:
  MILLRACE_SHARED void run(uint32_t begin, uint32_t end, Form form, bool gives_bytes) const {
    Extremes seen{};
    uint64_t bytes = 0;
    bool unfit = false;
    bool null = false;
    SurveyColumn self = *this;
    self.column.form = form;
    for (uint32_t row = begin; row < end; ++row) {
#ifndef __CUDA_ARCH__
      if (row + kPrefetchDistance < self.count) prefetch_tuple(self.tuples[row + kPrefetchDistance]);
#endif
      const Word value =
          load_attribute(*self.program, self.column, shortcut, self.tuples[row], self.cursors[row], self.cells + row);
      self.values[row] = value;
      if (is_special(value)) {
        (value == kNull ? null : unfit) = true;
        self.codes[row] = value == kNull ? 255 : 254;
      } else if (gives_bytes) {
        bytes += size_of(value);
        self.codes[row] = self.enter(value);
      } else {
        seen.include(value);
      }
    }
    survey->extremes.merge(seen);
    if (bytes != 0) add_together(survey->bytes, bytes);
    if (unfit) atomic_or(survey->unfit, 1U);
    if (null && load_relaxed(survey->null) == 0) atomic_or(survey->null, 1U);
  }

  MILLRACE_SHARED uint8_t enter(Word value) const {
    if (load_relaxed(survey->entries) > kMaxDictionaryEntries) return 0;
    uint32_t bucket = finish(mix_bytes(0, bytes_of(value))) % kDictionaryBuckets;
    for (uint32_t tries = 0; tries < kDictionaryBuckets; ++tries, bucket = (bucket + 1) % kDictionaryBuckets) {
      // A GPU's threads all begin while the dictionary is empty, and would each search the whole of it once it is full.
      if (tries > 0 && load_relaxed(survey->entries) > kMaxDictionaryEntries) break;
      Word entry = load_acquire(survey->dictionary[bucket]);
      if (entry == 0 && compare_exchange(survey->dictionary[bucket], entry, value)) {
        atomic_add(survey->entries, 1U);
        break;
      }
      if (same_bytes(entry, value)) break;
    }
    return bucket;
  }
};

// Writes Words as codes of a width.
struct PackWords {
  uint32_t count;
  const Word* values;
  uint8_t* codes;
  Word base;
  uint32_t width;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    if (width == 1) return pack<uint8_t>(begin, end);
    if (width == 2) return pack<uint16_t>(begin, end);
    if (width == 4) return pack<uint32_t>(begin, end);
    for (uint32_t row = begin; row < end; ++row) reinterpret_cast<Word*>(codes)[row] = values[row];
  }

 private:
  template <class Code>
  MILLRACE_SHARED void pack(uint32_t begin, uint32_t end) const {
    const PackWords self = *this;
    for (uint32_t row = begin; row < end; ++row) {
      const Word value = self.values[row];
      reinterpret_cast<Code*>(self.codes)[row] = is_special(value) ? ~(value - kNull) : value - self.base;
    }
  }
};

// Copies Bytes into a heap and writes the Words that address them there. Cells, being of one size, stay aligned.
struct PackBytes {
  uint32_t count;
  const Word* values;  // 0 is an unused entry of a dictionary
  Word* packed;
  uint8_t* heap;
  uint64_t* heap_used;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    uint64_t bytes = 0;
    for (uint32_t i = begin; i < end; ++i) bytes += is_special(values[i]) ? 0 : size_of(values[i]);
    uint8_t* to = heap + add_together(*heap_used, bytes);
    for (uint32_t i = begin; i < end; ++i) {
      const Word value = values[i];
      packed[i] = is_special(value) ? value : bytes_word(to, size_of(value));
      if (is_special(value) || value == 0) continue;
      copy_bytes(to, bytes_of(value));
      to += size_of(value);
    }
  }
};

}  // namespace millrace::kernels
