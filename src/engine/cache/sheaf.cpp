#include "engine/cache/sheaf.h"

#include <bit>
#include <cstring>

#include "engine/device/cpu_clones.h"
#include "engine/device/simd_tuples.h"

namespace millrace::engine {

struct Sheaf::Batch {
  static constexpr uint32_t kUsualRows = 400;
  static constexpr uint32_t kMostRows = round_up(positions_per_block(32 << 10), simd::kStride) + simd::kStride;

  const uint8_t* base;
  uint32_t count;
  Word tuples[kMostRows];
  uint32_t starts[kMostRows];
  uint32_t sizes[kMostRows];
  uint32_t attributes[kMostRows];
  kernels::Cursor cursors[kMostRows];
  uint32_t marks[kMostRows];
  uint16_t missed[kMostRows];
  Word values[kMostRows];
  Cell cells[kMostRows];

  simd::Tuples view() { return {base, count, starts, sizes, attributes, cursors}; }

  MILLRACE_CLONED void add(kernels::Page page, uint16_t* __restrict lines) {
    const uint32_t end = page.lines();
    const size_t first = count;
    const auto offset = static_cast<uint32_t>(page.data - base);
    const auto put = [&](size_t row, size_t line, kernels::LinePointer pointer) {
      lines[row] = line;
      tuples[row] = bytes_word(page.data + pointer.offset(), pointer.length());
      starts[row] = offset + pointer.offset();
      sizes[row] = pointer.length();
      cursors[row] = 0;
      return pointer.is_normal();
    };
    // Most pages have no other lines. The compiler makes vector instructions of this loop.
    uint32_t normal = 0;
    for (size_t line = 0; line < end; ++line) normal += put(first + line, line, page.line(line));
    for (size_t line = 0, row = first; normal < end && line < end; ++line) row += put(row, line, page.line(line));
    count += normal;
  }
};

namespace {

MILLRACE_CLONED void survey_narrow(std::span<const int32_t> values, kernels::Survey& survey) {
  const auto [least, greatest] = [&] {
    std::pair ends(values[0], values[0]);
    for (const int32_t value : values) ends = {std::min(ends.first, value), std::max(ends.second, value)};
    return ends;
  }();
  survey.extremes.include(least);
  survey.extremes.include(greatest);
}

MILLRACE_CLONED void survey_wide(std::span<const Word> values, kernels::Survey& survey) { survey.add_words(values); }

template <class Code>
void subtract(std::span<const int32_t> values, Word base, const uint8_t* codes) {
  Code* __restrict to = reinterpret_cast<Code*>(const_cast<uint8_t*>(codes));
  for (size_t i = 0; i < values.size(); ++i) to[i] = static_cast<Code>(values[i]) - static_cast<Code>(base);
}

MILLRACE_CLONED void pack_narrow(std::span<const int32_t> values, const kernels::CachedColumn& to) {
  if (to.bits == 8) return subtract<uint8_t>(values, to.base, to.codes);
  if (to.bits == 16) return subtract<uint16_t>(values, to.base, to.codes);
  if (to.bits == 32) return subtract<uint32_t>(values, to.base, to.codes);
  subtract<Word>(values, 0, to.codes);
}

MILLRACE_CLONED void pack_wide(std::span<const Word> values, const kernels::CachedColumn& to) {
  const auto pass = kernels::PackWords::into(to, values.size(), values.data());
  pass(0, pass.count);
}

}  // namespace

Sheaf::Sheaf(const DeviceProgram& program, std::span<uint8_t> room, uint32_t block_count, uint32_t block_size)
    : program_(program),
      room_(room),
      block_size_(block_size),
      walks_(program.host().column_count),
      blocks_(block_count) {
  const auto attribute_of = [&](const Walk& walk) { return program.host().columns[walk.column].attribute; };
  for (uint32_t i = 0; i < walks_.size(); ++i) walks_[i].column = i;
  std::ranges::sort(walks_, {}, attribute_of);
  for (uint16_t last = 0; Walk & walk : walks_) {
    const uint16_t next = attribute_of(walk);
    walk.shortcut = kernels::find_shortcut(program.host().attributes, std::exchange(last, next), next);
    walk.is_narrow = simd::can_decode(program.host().columns[walk.column], walk.shortcut);
  }
}

template <class T>
T* Sheaf::take(size_t count) {
  const uint64_t at = std::exchange(used_, used_ + round_up(count * sizeof(T), 8));
  return used_ <= room_.size() ? reinterpret_cast<T*>(room_.data() + at) : nullptr;
}

bool Sheaf::add(std::span<const kernels::PageRef> pages) {
  const auto batch = std::make_unique_for_overwrite<Batch>();
  while (!pages.empty()) {
    uint32_t count = 0;
    uint32_t lines = 0;
    for (const kernels::PageRef& ref : pages) {
      const uint32_t more = kernels::Page{ref.data, block_size_}.lines();
      if (count > 0 && lines + more > Batch::kUsualRows) break;
      lines += more;
      ++count;
    }
    if (!add_batch(pages.first(count), lines, *batch)) return false;
    pages = pages.subspan(count);
  }
  return true;
}

bool Sheaf::add_batch(std::span<const kernels::PageRef> pages, uint32_t most_rows, Batch& batch) {
  uint16_t* lines = take<uint16_t>(most_rows);
  Part* parts = take<Part>(walks_.size());
  if (parts == nullptr) return false;
  batch.base = pages.front().data;
  batch.count = 0;
  for (const kernels::PageRef& ref : pages) {
    blocks_[ref.block] = {parts, lines, batch.count};
    batch.add({ref.data, block_size_}, lines);
  }
  if (std::ranges::any_of(walks_, &Walk::is_narrow)) simd::count_attributes(batch.view());

  uint32_t expandable = 0;
  const kernels::Arena arena{room_.data(), room_.size(), &used_};
  kernels::DecodeColumn pass{batch.count,   program_.on_device(), {},          {},    batch.tuples, {},
                             batch.cursors, batch.values,         batch.cells, arena, &expandable};
  for (Walk& walk : walks_) {
    pass.column = program_.host().columns[walk.column];
    pass.shortcut = walk.shortcut;
    if (!walk.is_narrow) pass.decode(0, batch.count);
    const std::optional<Part> part =
        walk.is_narrow ? decode_narrow(walk, pass, batch) : keep({batch.values, batch.count}, pass.column.form);
    if (!part) return false;
    parts[walk.column] = *part;
  }
  return expandable == 0 && used_ <= room_.size();
}

std::optional<Sheaf::Part> Sheaf::decode_narrow(Walk& walk, kernels::DecodeColumn& pass, Batch& batch) {
  const uint32_t padded = round_up(batch.count, simd::kStride);
  int32_t* narrow = take<int32_t>(padded);
  if (narrow == nullptr) return std::nullopt;
  if (simd::decode(batch.view(), pass.column, pass.shortcut, narrow, batch.marks)) return Part{narrow, nullptr};

  const std::span missed(batch.missed, simd::list_marked(batch.marks, padded, batch.missed));
  walk.is_narrow = missed.size() * 2 <= batch.count;
  std::copy_n(narrow, batch.count, batch.values);
  bool all_fit = true;
  for (const uint32_t row : missed) {
    const Word value = batch.values[row] = pass.value_at(row);
    narrow[row] = static_cast<int32_t>(value);
    all_fit &= narrow[row] == value;
  }
  return all_fit ? Part{narrow, nullptr} : keep({batch.values, batch.count}, pass.column.form);
}

std::optional<Sheaf::Part> Sheaf::keep(std::span<const Word> values, Form form) {
  Word* words = take<Word>(values.size());
  if (words == nullptr) return std::nullopt;
  if (shape_of(form) == Shape::kWord) {
    std::ranges::copy(values, words);
    return Part{nullptr, words};
  }
  for (size_t i = 0; i < values.size(); ++i) words[i] = is_special(values[i]) ? values[i] : keep_bytes(values[i]);
  return Part{nullptr, words};
}

// A value that repeats mostly gets the Word that it got before, and is then not hashed again for the dictionary.
inline Word Sheaf::keep_bytes(Word value) {
  const auto [data, size] = bytes_of(value);
  const uint64_t head = size == 0 ? 0 : kernels::word_at({data, size}, 0);
  const uint64_t tail = size < 8 ? 0 : kernels::eight_bytes(data + size - 8);
  Kept& kept = kept_[kernels::finish(head + std::rotl(tail, 29) + size) % kept_.size()];
  if (kept.head == head && kept.tail == tail && size_of(kept.word) == size &&
      (size <= 16 || std::memcmp(bytes_of(kept.word).data + 8, data + 8, size - 16) == 0))
    return kept.word;
  uint8_t* to = take<uint8_t>(size);
  if (to == nullptr) return kUnfit;
  kernels::copy_bytes(to, {data, size});
  return (kept = {head, tail, bytes_word(to, size)}).word;
}

template <class Visit>
void Sheaf::each_run(const RangeRows& rows, Visit visit) const {
  for (uint32_t first = 0, end = 0; first < rows.count; first = end) {
    const Block& block = blocks_[first];
    const auto rows_before = [&](uint32_t later) { return rows.first_rows[later] - rows.first_rows[first]; };
    end = first + 1;
    if (rows_before(end) == 0) continue;
    while (end < rows.count && blocks_[end].lines == block.lines &&
           blocks_[end].first_row == block.first_row + rows_before(end))
      ++end;
    visit(block, rows.first_rows[first], rows_before(end));
  }
}

void Sheaf::copy_lines(const RangeRows& rows, uint16_t* lines) const {
  each_run(rows, [&](const Block& block, uint32_t row, uint32_t count) {
    std::copy_n(block.lines + block.first_row, count, lines + row);
  });
}

void Sheaf::copy(uint32_t column, const RangeRows& rows, Word* values) const {
  each_run(rows, [&](const Block& block, uint32_t row, uint32_t count) {
    std::copy_n(block.parts[column].words + block.first_row, count, values + row);
  });
}

void Sheaf::survey(uint32_t column, const RangeRows& rows, kernels::Survey& survey) const {
  each_run(rows, [&](const Block& block, uint32_t /*row*/, uint32_t count) {
    const auto [narrow, words] = block.parts[column];
    if (narrow != nullptr) return survey_narrow({narrow + block.first_row, count}, survey);
    survey_wide({words + block.first_row, count}, survey);
  });
}

void Sheaf::pack(uint32_t column, const RangeRows& rows, const kernels::CachedColumn& to) const {
  each_run(rows, [&](const Block& block, uint32_t row, uint32_t count) {
    kernels::CachedColumn rest = to;
    rest.codes += size_t{row} * (to.bits / 8);
    const auto [narrow, words] = block.parts[column];
    if (narrow != nullptr) return pack_narrow({narrow + block.first_row, count}, rest);
    pack_wide({words + block.first_row, count}, rest);
  });
}

}  // namespace millrace::engine
