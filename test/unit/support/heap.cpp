#include "support/heap.h"

#include <algorithm>
#include <atomic>

namespace millrace::test {
namespace {

std::string stored_form(Attribute attribute, const Value& value) {
  constexpr size_t kLongestShort = 126;
  const size_t size = value.bytes.size();
  if (value.kind == Value::Kind::kWord) return image_of(value.word).substr(0, attribute.length);
  if (value.kind == Value::Kind::kVarlena || attribute.length > 0) return value.bytes;
  return (size <= kLongestShort ? image_of<uint8_t>((size + 1) << 1 | 1) : image_of<uint32_t>((size + 4) << 2)) +
         value.bytes;
}

}  // namespace

std::string form_tuple(std::span<const Attribute> attributes, const Row& row) {
  const bool has_nulls = std::ranges::count(row, Value(kNull)) > 0;
  std::string tuple(round_up(kernels::kTupleHeaderBytes + (has_nulls ? (row.size() + 7) / 8 : 0), 8), '\0');
  tuple.replace(18, 5,
                image_of<uint16_t>(row.size()) + image_of<uint16_t>(has_nulls) + image_of<uint8_t>(tuple.size()));
  for (size_t i = 0; i < row.size(); ++i) {
    if (row[i] == kNull) continue;
    if (has_nulls) reinterpret_cast<uint8_t&>(tuple[kernels::kTupleHeaderBytes + i / 8]) |= 1 << i % 8;
    const std::string stored = stored_form(attributes[i], row[i]);
    const bool has_short_header = attributes[i].length < 0 && (stored[0] & 1) != 0;
    if (!has_short_header) tuple.resize(round_up(tuple.size(), attributes[i].alignment));
    tuple += stored;
  }
  return tuple;
}

Heap::Heap(std::vector<Attribute> layout, const Rows& rows, uint32_t size)
    : attributes(std::move(layout)), block_size(size) {
  static std::atomic<uint32_t> last_file = 0;
  id = {1663, 5, ++last_file};
  for (const Row& row : rows) add_tuple(form_tuple(attributes, row));
}

void Heap::add_page() {
  bytes.resize(bytes.size() + block_size);
  kernels::PageHeader& fresh = header(blocks() - 1);
  fresh.flags = kernels::kAllVisible;
  fresh.lower = sizeof fresh;
  fresh.upper = fresh.special = block_size;
  fresh.size_and_version = block_size | kernels::kPageVersion;
}

void Heap::add_tuple(const std::string& tuple) {
  const size_t size = round_up(tuple.size(), 8);
  if (bytes.empty() || header(blocks() - 1).lower + sizeof(uint32_t) + size > header(blocks() - 1).upper) add_page();
  const uint32_t block = blocks() - 1;
  kernels::PageHeader& last = header(block);
  const uint32_t index = (last.lower - sizeof last) / sizeof(uint32_t);
  last.lower += sizeof(uint32_t);
  last.upper -= size;
  line(block, index) = line_bits(last.upper, tuple.size());
  std::ranges::copy(tuple, page(block) + last.upper);
  positions_.push_back(uint64_t{block} * positions_per_block(block_size) + index);
}

void Heap::set_checksums() {
  for (uint32_t block = 0; block < blocks(); ++block) {
    const uint32_t folded = kernels::checksum_lanes<kernels::kChecksumLanes>({page(block), block_size}, 0);
    header(block).checksum = kernels::finish_checksum(folded, block);
  }
}

uint32_t Heap::row_at(uint64_t position) const {
  return std::ranges::lower_bound(positions_, position) - positions_.begin();
}

}  // namespace millrace::test
