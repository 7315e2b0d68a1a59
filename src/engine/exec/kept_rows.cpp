#include "engine/exec/kept_rows.h"

#include <utility>

#include "engine/program/validate.h"

namespace millrace::engine {

KeptRows::KeptRows(const RowShape& shape, uint32_t count, Budget& budget, Memory memory, Owners owners)
    : shape_(shape), budget_(budget), owners_(std::move(owners)), count_(count), sealed_(true) {
  auto* rows = reinterpret_cast<Word*>(memory.get());
  parts_.push_back({std::move(memory), rows, count});
}

void KeptRows::expect_shape(const RowShape& shape) const {
  expect(std::ranges::equal(std::span(shape.columns, shape.count), std::span(shape_.columns, shape_.count)),
         "rows of another shape");
}

bool KeptRows::give_up() {
  parts_.clear();
  owners_.clear();
  failed_ = true;
  return false;
}

Memory KeptRows::borrow(size_t size) {
  constexpr int64_t kMost = 1 << 30;
  return std::cmp_less_equal(size, std::min(room(), kMost)) ? budget_.allocate(size) : Memory();
}

bool KeptRows::adopt(Lane& lane, const DeviceRows& rows) {
  Layout layout;
  const auto adoption_part = layout.add<kernels::Adoption>(1);
  const auto rows_part = layout.add<uint8_t>(bytes_of_rows(rows.count));
  // The index takes at most 20 bytes a row.
  const auto charge = static_cast<int64_t>(bytes_of_rows(rows.count) + size_t{rows.count} * 20 + rows.heap.size());
  Memory memory = (*allowance_ -= charge) < 0 ? Memory() : budget_.allocate(layout.size());
  Memory heap = memory && !rows.heap.empty() ? budget_.allocate(rows.heap.size()) : Memory();
  const bool fits = memory && (heap || rows.heap.empty());

  kernels::Adoption found{};
  if (fits) {
    kernels::Adoption* adoption = adoption_part.in(memory.get());
    lane.zero(adoption, sizeof found);
    if (heap) lane.copy(heap.get(), rows.heap.data(), rows.heap.size());
    lane.launch(kernels::AdoptRows{rows.count, rows.first, rows.stride, rows.marks, key_count_, shape_,
                                   reinterpret_cast<uintptr_t>((heap ? heap : memory).get()) - rows.heap_start,
                                   reinterpret_cast<Word*>(rows_part.in(memory.get())), adoption});
    lane.download(&found, adoption, sizeof found);
  }
  lane.finish();

  const std::lock_guard lock(mutex_);
  expect(!sealed_, "more for sealed rows");
  if (failed_ || !fits || found.unfit != 0 || (count_ += found.rows) >= 1U << 30) return give_up();

  auto* first = reinterpret_cast<Word*>(rows_part.in(memory.get()));
  parts_.push_back({std::move(memory), first, found.rows});
  if (heap) owners_.emplace_back(std::move(heap));
  return true;
}

bool KeptRows::append(Worker& worker, uint64_t count, std::span<const uint8_t> buffer) {
  expect(count <= buffer.size() / sizeof(Word) / shape_.count, "number of rows");
  // The backend could change its buffer, so what is checked is a copy.
  const auto* shared = reinterpret_cast<const Word*>(buffer.data());
  const std::vector<Word> words(shared, shared + size_t{count} * shape_.count);
  size_t heap_start = buffer.size();
  for (uint32_t column = 0; column < shape_.count; ++column) {
    const Shape shape = shape_.columns[column];
    for (size_t i = column; shape != Shape::kWord && i < words.size(); i += shape_.count) {
      validate(words[i], shape, buffer);
      if (!is_special(words[i])) heap_start = std::min(heap_start, offset_of(words[i]) / 8 * 8);
    }
  }
  const std::span heap = buffer.subspan(heap_start);
  uint8_t* device = worker.output.at_least(bytes_of_rows(count) + heap.size());
  if (count > 0) worker.lane->upload(device, words.data(), bytes_of_rows(count));
  if (!heap.empty()) worker.lane->upload(device + bytes_of_rows(count), heap.data(), heap.size());
  return adopt(*worker.lane, {static_cast<uint32_t>(count),
                              reinterpret_cast<const Word*>(device),
                              shape_.count,
                              nullptr,
                              {device + bytes_of_rows(count), heap.size()},
                              heap_start});
}

bool KeptRows::join_parts(Lane& lane) {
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
  auto* rows = reinterpret_cast<Word*>(whole.get());
  parts_.push_back({std::move(whole), rows, static_cast<uint32_t>(count_)});
  return true;
}

bool KeptRows::seal(Lane& lane) {
  const std::lock_guard lock(mutex_);
  expect(!sealed_, "rows sealed twice");
  return sealed_ = (!failed_ && join_parts(lane)) || give_up();
}

}  // namespace millrace::engine
