// Heap tuples and pages, laid out as PostgreSQL does it.
#pragma once

#include "kernels/page.h"
#include "support/value.h"

namespace millrace::test {

inline constexpr Attribute kChar{1, 1};
inline constexpr Attribute kInt2{2, 2};
inline constexpr Attribute kInt4{4, 4};
inline constexpr Attribute kInt8{8, 8};
inline constexpr Attribute kInterval{16, 8};
inline constexpr Attribute kUuid{16, 1};
inline constexpr Attribute kText{-1, 4};

inline constexpr uint32_t kBlockSize = 8192;

// A row with fewer values than attributes is one from before the others were added.
std::string form_tuple(std::span<const Attribute> attributes, const Row& row);

enum class LineState : uint8_t { kUnused, kNormal, kRedirect, kDead };

constexpr uint32_t line_bits(uint32_t offset, uint32_t length, LineState state = LineState::kNormal) {
  return offset | static_cast<uint32_t>(state) << 15 | length << 17;
}

// A table of all-visible pages. Its rows are numbered in the order in which they were added.
class Heap {
 public:
  explicit Heap(std::vector<Attribute> layout, const Rows& rows = {}, uint32_t size = kBlockSize);

  void add_page();
  void add_tuple(const std::string& tuple);
  void set_checksums();

  uint32_t blocks() const { return bytes.size() / block_size; }
  uint8_t* page(uint32_t block) { return &bytes[size_t{block} * block_size]; }
  kernels::PageHeader& header(uint32_t block) { return *reinterpret_cast<kernels::PageHeader*>(page(block)); }
  uint32_t& line(uint32_t block, uint32_t index) { return reinterpret_cast<uint32_t*>(&header(block) + 1)[index]; }

  // The number of the row at a position counted from block 0.
  uint32_t row_at(uint64_t position) const;
  // The number of the block's first row.
  uint32_t rows_before(uint32_t block) const { return row_at(uint64_t{block} * positions_per_block(block_size)); }

  std::vector<Attribute> attributes;
  uint32_t block_size;
  TableId id;  // no other Heap has the same
  std::vector<uint8_t> bytes;

 private:
  std::vector<uint64_t> positions_;
};

// `count` rows, the ith being make(i).
template <class Make>
Rows rows_of(Word count, Make make) {
  Rows rows;
  for (Word i = 0; i < count; ++i) rows.push_back(make(i));
  return rows;
}

}  // namespace millrace::test
