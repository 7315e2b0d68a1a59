#include "engine/exec/join_table.h"

#include <bit>
#include <utility>

#include "engine/program/validate.h"

namespace millrace::engine {

bool JoinTable::give_up() {
  parts_.clear();
  heaps_.clear();
  failed_ = true;
  return false;
}

Memory JoinTable::borrow(size_t size) {
  constexpr int64_t kMost = 1 << 30;
  return std::cmp_less_equal(size, std::min(allowance_.load(), kMost)) ? budget_.allocate(size) : Memory();
}

bool JoinTable::adopt(Lane& lane, const DeviceRows& rows) {
  Layout layout;
  const auto adoption_part = layout.add<kernels::Adoption>(1);
  const auto rows_part = layout.add<uint8_t>(bytes_of_rows(rows.count));
  // The index takes at most 20 bytes a row.
  const auto charge = static_cast<int64_t>(bytes_of_rows(rows.count) + size_t{rows.count} * 20 + rows.heap.size());
  Memory memory = (allowance_ -= charge) < 0 ? Memory() : budget_.allocate(layout.size());
  Memory heap = memory && !rows.heap.empty() ? budget_.allocate(rows.heap.size()) : Memory();
  const bool fits = memory && (heap || rows.heap.empty());

  kernels::Adoption found{};
  if (fits) {
    kernels::Adoption* adoption = adoption_part.in(memory.get());
    lane.zero(adoption, sizeof found);
    if (heap) lane.copy(heap.get(), rows.heap.data(), rows.heap.size());
    lane.launch(kernels::AdoptRows{rows.count, rows.first, rows.stride, rows.marks, shape_.key_count, shape_.row,
                                   reinterpret_cast<uintptr_t>((heap ? heap : memory).get()) - rows.heap_start,
                                   reinterpret_cast<Word*>(rows_part.in(memory.get())), adoption});
    lane.download(&found, adoption, sizeof found);
  }
  lane.finish();

  const std::lock_guard lock(mutex_);
  expect(!sealed_, "rows for a sealed join table");
  if (failed_ || !fits || found.unfit != 0 || (count_ += found.rows) >= 1U << 30) return give_up();
  first_key_.merge(found.first_key);
  const auto* first = reinterpret_cast<const Word*>(rows_part.in(memory.get()));
  parts_.push_back({std::move(memory), first, found.rows});
  if (heap) heaps_.push_back(std::move(heap));
  return true;
}

bool JoinTable::append(Worker& worker, uint32_t count, std::span<const uint8_t> buffer) {
  // The backend could change its buffer, so what is checked is a copy.
  const auto* shared = reinterpret_cast<const Word*>(buffer.data());
  const std::vector<Word> words(shared, shared + size_t{count} * shape_.row.count);
  size_t heap_start = buffer.size();
  for (uint32_t column = 0; column < shape_.row.count; ++column) {
    const Shape shape = shape_.row.columns[column];
    for (size_t i = column; shape != Shape::kWord && i < words.size(); i += shape_.row.count) {
      validate(words[i], shape, buffer);
      if (!is_special(words[i])) heap_start = std::min(heap_start, offset_of(words[i]) / 8 * 8);
    }
  }
  const std::span heap = buffer.subspan(heap_start);
  uint8_t* device = worker.output.at_least(bytes_of_rows(count) + heap.size());
  if (count > 0) worker.lane->upload(device, words.data(), bytes_of_rows(count));
  if (!heap.empty()) worker.lane->upload(device + bytes_of_rows(count), heap.data(), heap.size());
  return adopt(*worker.lane, {count,
                              reinterpret_cast<const Word*>(device),
                              shape_.row.count,
                              nullptr,
                              {device + bytes_of_rows(count), heap.size()},
                              heap_start});
}

bool JoinTable::join_parts(Lane& lane) {
  if (parts_.size() <= 1) return true;
  Memory whole = budget_.allocate(bytes_of_rows(count_));
  if (!whole) return false;
  uint8_t* to = whole.get();
  for (const Part& part : parts_) {
    if (part.count > 0) lane.copy(to, part.rows, bytes_of_rows(part.count));
    to += bytes_of_rows(part.count);
  }
  lane.finish();
  parts_.clear();
  const auto* rows = reinterpret_cast<const Word*>(whole.get());
  parts_.push_back({std::move(whole), rows, static_cast<uint32_t>(count_)});
  return true;
}

void JoinTable::choose_buckets() {
  view_.bucket_count = std::bit_ceil(count_ * 2 + 1);
  if (shape_.key_count != 1 || shape_.keys[0] != Order::kWord || count_ == 0) return;
  // A filtered dimension leaves its keys sparse, and still one read beats hashing. Sparseness costs memory.
  const uint64_t range = static_cast<uint64_t>(first_key_.maximum()) - first_key_.minimum();
  const auto spare = static_cast<uint64_t>(std::clamp<int64_t>(allowance_ / 16, 0, 4 << 20));
  if (range >= view_.bucket_count + spare) return;
  view_.direct = true;
  view_.least_key = first_key_.minimum();
  view_.bucket_count = range + 1;
}

bool JoinTable::seal(Lane& lane) {
  const std::lock_guard lock(mutex_);
  expect(!sealed_, "join table sealed twice");
  if (std::exchange(failed_, true) || !join_parts(lane)) return give_up();
  view_.rows = parts_.empty() ? nullptr : parts_[0].rows;
  view_.row_words = shape_.row.count;
  choose_buckets();

  Layout layout;
  const auto flag = layout.add<uint32_t>(1);
  const auto buckets = layout.add<uint32_t>(view_.bucket_count);
  const auto duplicates = layout.add<uint32_t>(count_);
  index_ = budget_.allocate(layout.size());
  uint8_t* base = index_.get();
  if (base == nullptr) return give_up();

  kernels::IndexRows pass{static_cast<uint32_t>(count_), view_,         shape_.key_count, {}, buckets.in(base),
                          duplicates.in(base),           flag.in(base), lane.signal()};
  std::ranges::copy(shape_.keys, pass.orders);
  uint32_t has_duplicates = 0;
  lane.zero(base, duplicates.offset);
  lane.launch(pass);
  lane.download(&has_duplicates, flag.in(base), sizeof has_duplicates);
  lane.finish();
  view_.buckets = buckets.in(base);
  view_.duplicates = has_duplicates != 0 ? duplicates.in(base) : nullptr;
  sealed_ = true;
  return true;
}

const kernels::JoinTableView& JoinTable::view() const {
  expect(sealed_, "join table not sealed");
  return view_;
}

}  // namespace millrace::engine
