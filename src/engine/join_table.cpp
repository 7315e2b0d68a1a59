#include "engine/join_table.h"

#include <bit>

#include "engine/validate.h"

namespace millrace::engine {

bool JoinTable::give_up() {
  rows_ = std::vector<Word>();
  heap_ = std::vector<uint8_t>();
  reservations_.clear();
  failed_ = true;
  return false;
}

bool JoinTable::append_row(const Word* row, std::span<const uint8_t> bytes) {
  const size_t start = rows_.size();
  rows_.insert(rows_.end(), row, row + shape_.row.count);
  Word* words = &rows_[start];
  if (std::any_of(words, words + shape_.key_count, is_poison)) return false;
  if (std::find(words, words + shape_.key_count, kNull) != words + shape_.key_count) {
    rows_.resize(start);  // it can match nothing
    return true;
  }
  for (uint32_t i = 0; i < shape_.row.count; ++i) {
    if (shape_.row.columns[i] == Shape::kWord || is_special(words[i])) continue;
    validate(words[i], shape_.row.columns[i], bytes);
    const std::span value = bytes.subspan(offset_of(words[i]), size_of(words[i]));
    words[i] = offset_word(heap_.size(), value.size());
    heap_.insert(heap_.end(), value.begin(), value.end());
    heap_.resize(round_up(heap_.size(), 8));
  }
  return true;
}

bool JoinTable::append(size_t count, const std::function<const Word*(size_t)>& row, std::span<const uint8_t> bytes) {
  const std::lock_guard lock(mutex_);
  expect(!sealed_, "rows for a sealed join table");
  if (failed_) return false;
  // The index takes at most 20 bytes a row.
  const auto size = [&] { return rows_.size() * sizeof(Word) + rows_.size() / shape_.row.count * 20 + heap_.size(); };
  const size_t before = size();
  failed_ = true;  // and stays so if a row turns out malformed
  for (size_t i = 0; i < count; ++i) {
    const Word* words = row(i);
    if (words != nullptr && !append_row(words, bytes)) return give_up();
  }
  const size_t grown = size() - before;
  if ((allowance_ -= static_cast<int64_t>(grown)) < 0 || rows_.size() / shape_.row.count >= 1U << 30) return give_up();
  if (!reservations_.emplace_back(budget_.reserve(grown))) return give_up();
  failed_ = false;
  return true;
}

void JoinTable::rebase_rows(const void* from, const void* to) {
  for (uint32_t column = 0; column < shape_.row.count; ++column) {
    if (shape_.row.columns[column] == Shape::kWord) continue;
    for (size_t i = column; i < rows_.size(); i += shape_.row.count) rows_[i] = rebase(rows_[i], from, to);
  }
}

void JoinTable::index(std::vector<uint32_t>& slots, std::vector<uint32_t>& duplicates) {
  const auto count = static_cast<uint32_t>(rows_.size() / shape_.row.count);
  view_ = {.rows = rows_.data(),
           .row_words = shape_.row.count,
           .slots = nullptr,
           .slot_count = std::bit_ceil(uint64_t{count} * 2 + 1),
           .direct = false,
           .least_key = 0,
           .duplicates = nullptr};
  if (shape_.key_count == 1 && shape_.keys[0] == Order::kWord && count > 0) {
    Word least = INT64_MAX;
    Word greatest = INT64_MIN;
    for (uint32_t row = 1; row <= count; ++row) {
      least = std::min(least, *view_.row(row));
      greatest = std::max(greatest, *view_.row(row));
    }
    // A filtered dimension leaves its keys sparse, and still one read beats hashing. Sparseness costs memory.
    const uint64_t range = static_cast<uint64_t>(greatest) - least;
    const auto spare = static_cast<uint64_t>(std::clamp<int64_t>(allowance_ / 16, 0, 4 << 20));
    if (range < view_.slot_count + spare) {
      view_.direct = true;
      view_.least_key = least;
      view_.slot_count = range + 1;
    }
  }
  slots.resize(view_.slot_count);
  view_.slots = slots.data();
  // Backwards, so that duplicates are found in the order in which they came.
  for (uint32_t row = count; row > 0; --row) {
    const Word* keys = view_.row(row);
    const uint64_t slot = view_.direct
                              ? static_cast<uint64_t>(keys[0]) - view_.least_key
                              : view_.slot_of(shape_.keys, shape_.key_count, [&](uint32_t i) { return keys[i]; });
    if (slots[slot] != 0) {
      duplicates.resize(count);
      duplicates[row - 1] = slots[slot];
    }
    slots[slot] = row;
  }
}

bool JoinTable::seal(Lane& lane) {
  const std::lock_guard lock(mutex_);
  expect(!sealed_, "join table sealed twice");
  if (failed_) return false;
  failed_ = true;
  std::vector<uint32_t> slots;
  std::vector<uint32_t> duplicates;
  rebase_rows(nullptr, heap_.data());
  index(slots, duplicates);

  Layout layout;
  const auto rows_part = layout.add<Word>(rows_.size());
  const auto heap_part = layout.add<uint8_t>(heap_.size());
  const auto slots_part = layout.add<uint32_t>(slots.size());
  const auto duplicates_part = layout.add<uint32_t>(duplicates.size());
  reservations_.clear();
  memory_ = budget_.allocate(layout.size());
  if (!memory_) return give_up();

  const auto move = [&](auto part, const auto& values) {
    auto* to = part.in(memory_.get());
    if (!values.empty()) lane.upload(to, values.data(), values.size() * sizeof *to);
    return values.empty() ? nullptr : to;
  };
  rebase_rows(heap_.data(), heap_part.in(memory_.get()));
  move(heap_part, heap_);
  view_.rows = move(rows_part, rows_);
  view_.slots = move(slots_part, slots);
  view_.duplicates = move(duplicates_part, duplicates);
  lane.finish();
  rows_ = std::vector<Word>();
  heap_ = std::vector<uint8_t>();
  sealed_ = true;
  return true;
}

const kernels::JoinTableView& JoinTable::view() const {
  expect(sealed_, "join table not sealed");
  return view_;
}

}  // namespace millrace::engine
