#include "engine/cache_fill.h"

namespace millrace::engine {
namespace {

class Filler {
 public:
  Filler(Worker& worker, Cache::View& cache, const DeviceProgram& program, uint32_t row_count, size_t page_count)
      : lane_(*worker.lane), cache_(cache), count_(row_count) {
    Layout layout;
    const auto pages = layout.add<kernels::PageRef>(page_count);
    const auto survey = layout.add<kernels::Survey>(1);
    const auto heap_used = layout.add<uint64_t>(1);
    const auto tuples = layout.add<Word>(count_);
    const auto cursors = layout.add<kernels::Cursor>(count_);
    const auto values = layout.add<Word>(count_);
    const auto codes = layout.add<uint8_t>(count_);
    const auto lines = layout.add<uint16_t>(count_);
    const auto cells = layout.add<Cell>(count_);
    uint8_t* base = worker.fill.at_least(layout.size());
    pages_ = pages.in(base);
    heap_used_ = heap_used.in(base);
    spare_lines_ = lines.in(base);
    tuples_ = tuples.in(base);
    pass_ = {count_,         program.on_device(), {}, false, tuples_, cursors.in(base), values.in(base), cells.in(base),
             codes.in(base), survey.in(base)};
  }

  // Finds the tuples. The cache may have the same rows already.
  std::shared_ptr<const RangeRows> list_rows(std::shared_ptr<const RangeRows> known, RangeRows rows,
                                             std::span<const kernels::PageRef> pages, uint32_t block_size) {
    uint16_t* lines = spare_lines_;
    if (!known) {
      Layout layout;
      const auto first_rows = layout.add<uint32_t>(rows.first_rows.size());
      const auto own_lines = layout.add<uint16_t>(count_);
      rows.memory = cache_.allocate(layout.size());
      if (!rows.memory) return nullptr;
      lane_.upload(first_rows.in(rows.memory.get()), rows.first_rows.data(), rows.first_rows.size() * sizeof(uint32_t));
      rows.device_first_rows = first_rows.in(rows.memory.get());
      rows.device_lines = lines = own_lines.in(rows.memory.get());
      known = std::make_shared<RangeRows>(std::move(rows));
    }
    lane_.upload(pages_, pages.data(), pages.size_bytes());
    lane_.launch(kernels::ListRows{static_cast<uint32_t>(pages.size()), pages_, block_size, known->device_first_rows,
                                   lines, tuples_, pass_.cursors});
    return known;
  }

  std::shared_ptr<const CacheEntry> make_entry(Column column) {
    pass_.column = column;
    pass_.is_bytes = shape_of(column.form) != Shape::kWord;
    lane_.zero(pass_.survey, reinterpret_cast<uint8_t*>(heap_used_ + 1) - reinterpret_cast<uint8_t*>(pass_.survey));
    lane_.launch(pass_);
    kernels::Survey survey{};
    lane_.download(&survey, pass_.survey, sizeof survey);
    lane_.finish();

    CacheEntry entry{{}, {}, survey.minimum(), survey.maximum(), survey.unfit != 0};
    if (!pass_.is_bytes) {
      pack_words(entry);
    } else if (survey.entries <= kernels::kMaxDictionaryEntries) {
      pack_dictionary(entry, survey);
    } else {
      pack_bytes(entry, survey);
    }
    return entry.memory ? std::make_shared<CacheEntry>(std::move(entry)) : nullptr;
  }

 private:
  void pack_words(CacheEntry& entry) {
    const bool empty = entry.minimum > entry.maximum;
    const uint64_t span = empty ? 0 : static_cast<uint64_t>(entry.maximum) - entry.minimum;
    const uint32_t width = span < UINT8_MAX - 1 ? 1 : span < UINT16_MAX - 1 ? 2 : span < UINT32_MAX - 1 ? 4 : 8;
    entry.memory = cache_.allocate(size_t{count_} * width);
    if (!entry.memory) return;
    entry.view = {entry.memory.get(), nullptr, empty ? 0 : entry.minimum, width};
    lane_.launch(kernels::PackWords{count_, pass_.values, entry.memory.get(), entry.view.base, width});
  }

  void pack_dictionary(CacheEntry& entry, const kernels::Survey& survey) {
    size_t bytes = 0;
    for (const Word word : survey.dictionary) bytes += size_of(word);
    Layout layout;
    const auto words = layout.add<Word>(kernels::kDictionarySlots + 2);
    const auto heap = layout.add<uint8_t>(bytes);
    const auto codes = layout.add<uint8_t>(count_);
    entry.memory = cache_.allocate(layout.size());
    uint8_t* base = entry.memory.get();
    if (base == nullptr) return;
    const Word specials[] = {kUnfit, kNull};
    entry.view = {codes.in(base), words.in(base), 0, 1};
    lane_.upload(words.in(base) + kernels::kDictionarySlots, specials, sizeof specials);
    lane_.launch(kernels::PackBytes{kernels::kDictionarySlots, pass_.survey->dictionary, words.in(base), heap.in(base),
                                    heap_used_});
    lane_.copy(codes.in(base), pass_.codes, count_);
  }

  void pack_bytes(CacheEntry& entry, const kernels::Survey& survey) {
    Layout layout;
    const auto words = layout.add<Word>(count_);
    const auto heap = layout.add<uint8_t>(survey.bytes);
    entry.memory = cache_.allocate(layout.size());
    uint8_t* base = entry.memory.get();
    if (base == nullptr) return;
    entry.view = {base + words.offset, nullptr, 0, sizeof(Word)};
    lane_.launch(kernels::PackBytes{count_, pass_.values, words.in(base), heap.in(base), heap_used_});
  }

  Lane& lane_;
  Cache::View& cache_;
  uint32_t count_;
  kernels::PageRef* pages_;
  uint64_t* heap_used_;
  uint16_t* spare_lines_;
  Word* tuples_;
  kernels::SurveyColumn pass_{};
};

}  // namespace

std::optional<Range> fill_range(Worker& worker, Cache::View& cache, const DeviceProgram& program, RangeRows rows,
                                std::span<const kernels::PageRef> pages, uint32_t block_size) {
  std::optional<Range> range = cache.admit(rows);
  if (!range) return range;

  // In the order of the attributes, so that each walk through a tuple goes on where the last one stopped.
  const Column* columns = program.host().columns;
  std::vector<uint32_t> missing;
  for (uint32_t i = 0; i < range->entries.size(); ++i) {
    if (!range->entries[i]) missing.push_back(i);
  }
  std::ranges::sort(missing, {}, [&](uint32_t i) { return columns[i].attribute; });
  if (range->rows && missing.empty()) return range;

  Filler filler(worker, cache, program, rows.first_rows.back(), pages.size());
  range->rows = filler.list_rows(range->rows, std::move(rows), pages, block_size);
  bool complete = range->rows != nullptr;
  for (const uint32_t i : missing) {
    if (complete) range->entries[i] = filler.make_entry(columns[i]);
    complete = range->entries[i] != nullptr;
  }
  worker.lane->finish();
  if (!complete) return std::nullopt;
  cache.insert(*range);
  return range;
}

}  // namespace millrace::engine
