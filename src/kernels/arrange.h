// The passes that sort kept rows and compute their window columns. A device brings its own SortRows and RunTotals. Each
// of the others is called for disjoint ranges of [0, count), in any order and at once.
#pragma once

#include "kernels/atomics.h"
#include "kernels/merit.h"
#include "protocol/stage.h"

namespace millrace::kernels {

struct RowsView {
  Word* words;
  uint32_t width;

  MILLRACE_SHARED Word* operator[](uint32_t row) const { return words + size_t{row} * width; }
};

// Below 0 if row `a` comes first.
MILLRACE_SHARED Word compare_rows(const SortKeys& keys, const Word* a, const Word* b) {
  for (uint32_t i = 0; i < keys.count; ++i) {
    const SortKey key = keys.keys[i];
    const Word x = a[key.column];
    const Word y = b[key.column];
    if (x == y || (is_special(x) && is_special(y))) continue;
    if (is_special(x) || is_special(y)) return is_special(x) == ((key.direction & kNullsFirst) != 0) ? -1 : 1;
    if (const Word side = compare(key.order, x, y); side != 0) return (key.direction & kDescending) != 0 ? -side : side;
  }
  return 0;
}

// A row, with the merit of its first key.
struct Rank {
  uint64_t merit;
  uint32_t row;
};

struct Precedes {
  RowsView rows;
  SortKeys keys;

  MILLRACE_SHARED bool operator()(Rank a, Rank b) const {
    return a.merit != b.merit ? a.merit > b.merit : among_equals(a.row, b.row);
  }

 private:
  MILLRACE_SHARED_CALL bool among_equals(uint32_t a, uint32_t b) const {
    const Word side = compare_rows(keys, rows[a], rows[b]);
    return side != 0 ? side < 0 : a < b;
  }
};

struct RankRows {
  uint32_t count;
  RowsView rows;
  SortKeys keys;
  Rank* ranks;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    const SortKey key = keys.keys[0];
    for (uint32_t row = begin; row < end; ++row) {
      const Word value = keys.count == 0 || is_special(rows[row][key.column]) ? kNull : rows[row][key.column];
      ranks[row] = {merit_of(value, key.order, key.direction), row};
    }
  }
};

// A GPU needs this much for sorting or scanning so many items, besides the items.
inline size_t scratch_for(uint32_t count) { return size_t{count} * (sizeof(Rank) + 2) + (1 << 16); }

struct SortRows {
  uint32_t count;
  Rank* ranks;
  Precedes precedes;
  uint8_t* scratch;
};

struct PlaceRows {
  uint32_t count;
  const Rank* ranks;
  RowsView from;
  RowsView to;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    for (uint32_t row = begin; row < end; ++row) {
      for (uint32_t column = 0; column < from.width; ++column) to[row][column] = from[ranks[row].row][column];
    }
  }
};

// What some consecutive rows add up to.
struct Total {
  enum State : uint8_t { kEmpty, kSet, kTooLarge };

  Int128 value;
  int32_t scale;
  State state;
  bool restarts;  // a partition begins among the rows, and those before it do not count
};

struct AddTotals {
  WindowColumn::Kind kind;
  Order order;

  MILLRACE_SHARED Total operator()(const Total& earlier, const Total& later) const {
    if (later.restarts) return later;
    Total both = earlier.state > later.state ? earlier : later;
    both.restarts = earlier.restarts;
    if (earlier.state == Total::kSet && later.state == Total::kSet) add(both, earlier);
    return both;
  }

 private:
  MILLRACE_SHARED void add(Total& total, const Total& earlier) const {
    using Kind = WindowColumn::Kind;
    const auto a = static_cast<Word>(earlier.value);
    const auto b = static_cast<Word>(total.value);
    if (kind == Kind::kFloatSum) {
      total.value = op::float_add(a, b, {});
      if (total.value == kUnfit) total.state = Total::kTooLarge;
    } else if (kind == Kind::kMinimum || kind == Kind::kMaximum) {
      if (compare(order, a, b) == (kind == Kind::kMinimum ? -1 : 1)) total.value = a;
    } else {
      Wide x{earlier.value, earlier.scale};
      Wide y{total.value, total.scale};
      const bool fits = align_scales(x, y) && magnitude(x.mantissa + y.mantissa) >> kWideBits == 0;
      total = {fits ? x.mantissa + y.mantissa : 0, x.scale, fits ? Total::kSet : Total::kTooLarge, total.restarts};
    }
  }
};

// For each row the first of its run of equal keys, and for each such first row the last.
struct Edges {
  uint32_t* firsts;
  uint32_t* lasts;
};

// The sorted rows, and their edges as far as they are known.
struct Windows {
  RowsView rows;
  Edges partitions;
  Edges peers;
};

// Gives each row the total of itself alone. It restarts where a known partition does, or where `keys` change.
struct SeedTotals {
  uint32_t count;
  Windows windows;
  SortKeys keys;
  WindowColumn column;
  Total* totals;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    const uint32_t* firsts = windows.partitions.firsts;
    for (uint32_t row = begin; row < end; ++row) {
      totals[row] = own_total(row);
      totals[row].restarts = row == 0 || (firsts != nullptr && firsts[row] == row) ||
                             compare_rows(keys, windows.rows[row - 1], windows.rows[row]) != 0;
    }
  }

 private:
  MILLRACE_SHARED Total own_total(uint32_t row) const {
    using Kind = WindowColumn::Kind;
    if (column.kind == Kind::kRows) return {1, 0, Total::kSet, false};
    if (column.kind == Kind::kPeerGroups) return {windows.peers.firsts[row] == row, 0, Total::kSet, false};
    const Word value = windows.rows[row][column.column];
    if (column.kind == Kind::kCount) return {!is_special(value), 0, Total::kSet, false};
    if (is_special(value)) return {0, 0, Total::kEmpty, false};
    if (column.kind != Kind::kWideSum || column.order != Order::kWide) return {value, column.scale, Total::kSet, false};
    return {wide_at(value).mantissa, wide_at(value).scale, Total::kSet, false};
  }
};

// An inclusive scan, in place.
struct RunTotals {
  uint32_t count;
  Total* totals;
  AddTotals add;
  uint8_t* scratch;
};

// From running counts of rows.
struct NoteEdges {
  uint32_t count;
  const Total* totals;
  Edges edges;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    for (uint32_t row = begin; row < end; ++row) {
      const uint32_t first = edges.firsts[row] = row + 1 - static_cast<uint32_t>(totals[row].value);
      if (row + 1 == count || totals[row + 1].value == 1) edges.lasts[first] = row;
    }
  }
};

inline bool needs_totals(const WindowColumn& column) {
  using Kind = WindowColumn::Kind;
  return column.kind != Kind::kPosition && column.kind != Kind::kRows && column.kind != Kind::kValue;
}

struct WriteWindow {
  uint32_t count;
  Windows windows;
  WindowColumn column;
  const Total* totals;
  uint32_t out;
  Cell* cells;
  uint32_t* unfit;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    for (uint32_t row = begin; row < end; ++row) {
      const Word value = windows.rows[row][out] = value_for(row);
      if (is_poison(value)) atomic_or(*unfit, 1U);
    }
  }

 private:
  MILLRACE_SHARED Word value_for(uint32_t row) const {
    using Kind = WindowColumn::Kind;
    if (column.kind == Kind::kPosition) return row;
    const uint32_t first = windows.partitions.firsts[row];
    const uint32_t last = windows.partitions.lasts[first];
    const uint32_t first_peer = windows.peers.firsts[row];
    const uint32_t edges[] = {row, first_peer, windows.peers.lasts[first_peer], first, last};
    const int64_t at = int64_t{edges[static_cast<int>(column.edge)]} + column.offset;
    if (at < first || at > last) return kNull;
    if (column.kind == Kind::kRows) return at - first + 1;
    if (column.kind == Kind::kValue) return windows.rows[at][column.column];

    const Total& total = totals[at];
    if (total.state != Total::kSet) return total.state == Total::kEmpty ? kNull : kUnfit;
    if (column.kind == Kind::kWideSum) return put_wide({total.value, total.scale}, {0, cells + row});
    return total.value == static_cast<Word>(total.value) ? fit(static_cast<Word>(total.value)) : kUnfit;
  }
};

}  // namespace millrace::kernels
