#include "engine/cache/mender.h"

#include "engine/program/sent_rows.h"

namespace millrace::engine {

bool Mender::add(const Filling& filling, uint32_t column, uint64_t count, const Control& control) {
  const Program& program = filling.program.host();
  expect(column < program.column_count && program.columns[column].form == Form::kPayload &&
             program.columns[column].path == 0,
         "column to mend");
  if (count == 0) return commit(filling, column);

  constexpr Shape kShapes[] = {Shape::kWord, Shape::kWord, Shape::kBytes};
  SentRows rows(kShapes, count, control.data);
  // The cache's limit bounds the list too.
  heaps_.push_back(filling.cache.allocate(rows.heap_size() + count * sizeof(kernels::Expanded)));
  if (!heaps_.back()) {
    *this = {};
    return false;
  }
  rows.move_to(heaps_.back().get(), *filling.worker.lane);
  for (std::span words = rows.words(); !words.empty(); words = words.subspan(std::size(kShapes))) {
    expect(!is_special(words[2]), "value to mend with");
    values_.push_back({static_cast<uint32_t>(words[0]), static_cast<uint32_t>(words[1]), words[2]});
  }
  return true;
}

// A range has the very tuple that the backend read, or in its place an earlier one, which no scan can be served.
bool Mender::commit(const Filling& filling, uint32_t column) {
  Mender sent = std::exchange(*this, {});
  for (std::span rest(sent.values_); !rest.empty();) {
    const std::optional<Range> range = filling.cache.find(rest[0].block);
    if (!range) {
      rest = rest.subspan(1);
      continue;
    }
    size_t count = 0;
    for (; count < rest.size() && rest[count].block - range->rows->first < range->rows->count; ++count)
      rest[count].block -= range->rows->first;
    const CacheEntry* entry = range->entries[column].get();
    if (entry != nullptr && entry->is_expandable && !mend_range(filling, *range, column, rest.first(count)))
      return false;
    rest = rest.subspan(count);
  }
  return true;
}

}  // namespace millrace::engine
