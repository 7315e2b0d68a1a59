// Whole queries. A *stage* runs programs into one sink, and ends with *kept rows*, which stay on the device for later
// stages to read, probe or sort. The backend numbers kept rows and their indexes; they belong to its connection.
#pragma once

#include "protocol/sieve.h"

namespace millrace {

inline constexpr uint32_t kMaxKept = 4096;
inline constexpr uint32_t kMaxCollected = 128;
inline constexpr uint32_t kMaxSortKeys = 32;
inline constexpr uint32_t kMaxWindowColumns = 64;
inline constexpr uint32_t kMaxSliceRows = 1 << 22;
inline constexpr uint32_t kMaxAnswers = 1 << 16;  // to one question

// A key that wants an answer is a row of so many words. The first is the number of the program's question. Then come
// places for the keys that are words, and places for the others.
inline constexpr uint32_t kWantedWords = 1 + 2 * kMaxQuestionKeys;

MILLRACE_SHARED constexpr uint32_t place_of_key(const QuestionShape& shape, uint32_t key) {
  return 1 + key + (shape.keys[key] == Shape::kWord ? 0 : kMaxQuestionKeys);
}

// A *leg* is one source of a stage, with the indexes that its program probes.
struct LegRequest {
  uint64_t memory;
  uint64_t expected_groups;
  uint32_t continues;  // if not 0, its sink is that of the leg before
  uint32_t join_count;
  uint32_t indexes[kMaxJoins];
  RowShape row;  // for Sink::kKeptRows
};

// Rows with a NULL key are left out.
struct IndexRequest {
  uint32_t rows;
  uint32_t finds_rows;  // if 0, a probe that succeeds may find any row
  uint32_t key_count;
  uint8_t columns[kMaxJoinKeys];
  Order orders[kMaxJoinKeys];
};

// One row for each of SQL's groups. Of equal values that differ, such as 1.0 and 1.00, it has any.
struct CollectRequest {
  GroupEquality equality;
  uint32_t count;
  GroupValue values[kMaxCollected];
};

struct SortKey {
  uint8_t column;
  Order order;
  uint8_t direction;  // a set of Direction flags
};

struct SortKeys {
  uint32_t count;
  SortKey keys[kMaxSortKeys];
};

// What the rows of a partition add up to, as far as the row at `offset` from `edge`. NULL if the partition has no such
// row.
struct WindowColumn {
  enum class Kind : uint8_t {
    kPosition,  // among all rows, from 0
    kRows,
    kPeerGroups,
    // These read `column`.
    kValue,
    kCount,
    kSum,
    kWideSum,  // of wide numerics, or of mantissas of `scale`
    kFloatSum,
    kMinimum,
    kMaximum,
  };
  enum class Edge : uint8_t { kRow, kFirstPeer, kLastPeer, kFirstOfPartition, kLastOfPartition };

  Kind kind;
  Edge edge = Edge::kRow;
  uint8_t column = 0;
  Order order = Order::kWord;
  uint8_t scale = 0;
  int32_t offset = 0;
};

// A sorted copy of kept rows, with window columns after their own.
struct ArrangeRequest {
  uint64_t memory;
  uint32_t rows;
  SortKeys order;
  SortKeys partition;
  SortKeys peers;
  uint32_t count;
  WindowColumn columns[kMaxWindowColumns];
};

}  // namespace millrace
