// What a WAL record does to tables. It needs none of PostgreSQL's headers, so that it can be fuzzed; wal.cpp checks its
// constants against them.
#pragma once

#include <cstring>
#include <optional>
#include <span>

#include "protocol/mailbox.h"

namespace millrace::journal {

// Of a main fork.
struct NamedBlock {
  uint32_t id;  // within the record
  TableId table;
  uint32_t block;
};

struct Record {
  uint8_t manager;
  uint8_t info;
  std::span<const uint8_t> data;
  std::span<const NamedBlock> blocks;
};

struct Change {
  enum class Kind : uint8_t {
    kRows,      // those at some lines may appear or go
    kPage,      // no visible row changes its place or its values
    kFile,      // made anew, or emptied
    kDatabase,  // its files are made or dropped
  };

  static constexpr uint16_t kLastLine = UINT16_MAX;

  Kind kind;
  TableId table;
  uint32_t block = 0;
  uint16_t first_line = 1;
  uint16_t last_line = kLastLine;

  bool ends(TableId other) const {
    return (kind == Kind::kFile && table == other) || (kind == Kind::kDatabase && table.database == other.database);
  }
};

namespace format {

inline constexpr uint8_t kLog = 0, kStorage = 2, kDatabase = 4, kHeap2 = 9, kHeap = 10;
inline constexpr uint8_t kOperation = 0xF0, kHintImage = 0xA0, kCreate = 0x10, kTruncate = 0x20;
inline constexpr uint8_t kHeapOperation = 0x70, kNewPage = 0x80;
inline constexpr uint8_t kInsert = 0x00, kDelete = 0x10, kUpdate = 0x20, kHotUpdate = 0x40, kConfirm = 0x50,
                         kLock = 0x60;
// Of kHeap2. Up to kVisible come pruning and freezing, under names that differ between versions.
inline constexpr uint8_t kRewrite = 0x00, kVisible = 0x40, kMultiInsert = 0x50, kLockUpdated = 0x60;
inline constexpr uint32_t kInsertedLine = 0, kOldLine = 4, kNewLine = 12, kInsertedCount = 2, kInsertedLines = 4;
inline constexpr uint32_t kCreatedFork = 12, kTruncatedFile = 4, kTruncatedForks = 16, kTruncatesHeap = 1;

template <class T>
std::optional<T> field(const Record& record, size_t offset) {
  T value;
  if (record.data.size() < offset + sizeof value) return std::nullopt;
  std::memcpy(&value, &record.data[offset], sizeof value);
  return value;
}

inline bool leaves_rows(const Record& record) {
  const uint8_t operation = record.info & kHeapOperation;
  if (record.manager == kHeap) return operation == kConfirm || operation == kLock;
  if (record.manager == kHeap2) return (operation > kRewrite && operation <= kVisible) || operation == kLockUpdated;
  return record.manager == kLog && (record.info & kOperation) == kHintImage;
}

// Calls visit(first line, last line). False, with no call, for a record that is not understood.
template <class Visit>
bool each_run_of_lines(const Record& record, uint32_t id, Visit visit) {
  const uint8_t operation = record.info & kHeapOperation;
  const auto line_at = [&](size_t offset) { return field<uint16_t>(record, offset).value_or(0); };
  const auto visit_one = [&](uint16_t line) { return line != 0 && (visit(line, line), true); };
  if (record.manager == kHeap && (operation == kInsert || operation == kDelete))
    return id == 0 && visit_one(line_at(operation == kInsert ? kInsertedLine : kOldLine));
  if (record.manager == kHeap && (operation == kUpdate || operation == kHotUpdate)) {
    if (id > 1 || line_at(kOldLine) == 0 || line_at(kNewLine) == 0) return false;
    if (id == 1 || std::ranges::count(record.blocks, 1U, &NamedBlock::id) == 0) visit_one(line_at(kOldLine));
    return id == 1 || visit_one(line_at(kNewLine));
  }
  if (record.manager != kHeap2 || operation != kMultiInsert || id != 0) return false;
  const uint16_t count = line_at(kInsertedCount);
  uint16_t first = Change::kLastLine;
  uint16_t last = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const uint16_t line = (record.info & kNewPage) != 0 ? i + 1 : line_at(kInsertedLines + i * sizeof line);
    first = std::min(first, line);
    last = std::max(last, line);
  }
  return count > 0 && first > 0 && (visit(first, last), true);
}

// A truncation that leaves blocks takes only empty ones, whose rows went by records of their own.
inline std::optional<TableId> file_begun_by(const Record& record) {
  if (record.manager != kStorage) return std::nullopt;
  if ((record.info & kOperation) == kCreate && field<uint32_t>(record, kCreatedFork) == 0)
    return field<TableId>(record, 0);
  const bool empties = (record.info & kOperation) == kTruncate && field<uint32_t>(record, 0) == 0 &&
                       (field<uint32_t>(record, kTruncatedForks).value_or(0) & kTruncatesHeap) != 0;
  return empties ? field<TableId>(record, kTruncatedFile) : std::nullopt;
}

}  // namespace format

// Calls visit(change), at least once for each of the record's blocks.
template <class Visit>
void each_change(const Record& record, Visit visit) {
  using Kind = Change::Kind;
  if (const std::optional<TableId> file = format::file_begun_by(record)) visit(Change{Kind::kFile, *file});
  if (record.manager == format::kDatabase)
    visit(Change{Kind::kDatabase, {0, format::field<uint32_t>(record, 0).value_or(0), 0}});
  for (const NamedBlock& named : record.blocks) {
    const auto visit_lines = [&](uint16_t first, uint16_t last) {
      visit(Change{Kind::kRows, named.table, named.block, first, last});
    };
    if (format::leaves_rows(record)) {
      visit(Change{Kind::kPage, named.table, named.block});
    } else if (!format::each_run_of_lines(record, named.id, visit_lines)) {
      visit_lines(1, Change::kLastLine);
    }
  }
}

}  // namespace millrace::journal
