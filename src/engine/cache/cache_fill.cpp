#include "engine/cache/cache_fill.h"

namespace millrace::engine {
namespace {

// So many columns are surveyed for each wait for the device.
constexpr size_t kColumnsAtOnce = kernels::kMostPassesAtOnce;

class Filler {
 public:
  Filler(Worker& worker, Cache::View& cache, const DeviceProgram& program, uint32_t row_count, size_t page_count,
         std::span<const uint32_t> missing)
      : lane_(*worker.lane), cache_(cache), program_(program), count_(row_count) {
    const size_t columns = std::min(missing.size(), kColumnsAtOnce);
    const bool any_wide = std::ranges::any_of(missing, [&](uint32_t i) { return column(i).form == Form::kWide; });
    Layout layout;
    const auto pages = layout.add<kernels::PageRef>(page_count);
    const auto surveys = layout.add<kernels::Survey>(columns);
    const auto tuples = layout.add<Word>(count_);
    const auto cursors = layout.add<kernels::Cursor>(count_);
    const auto lines = layout.add<uint16_t>(count_);
    const auto values = layout.add<Word>(columns * count_);
    const auto codes = layout.add<uint8_t>(columns * count_);
    const auto cells = layout.add<Cell>(any_wide ? columns * count_ : 0);
    uint8_t* base = worker.fill.try_at_least(layout.size());
    if (base == nullptr) return;
    pages_ = pages.in(base);
    spare_lines_ = lines.in(base);
    tuples_ = tuples.in(base);
    first_pass_ = {
        count_,         program.on_device(), {}, {}, false, tuples_, cursors.in(base), values.in(base), cells.in(base),
        codes.in(base), surveys.in(base)};
  }

  bool has_room() const { return pages_ != nullptr; }

  // Finds the tuples. The cache may have the same rows already.
  bool list_rows(Range& range, RangeRows rows, std::span<const kernels::PageRef> pages, uint32_t block_size) {
    uint16_t* lines = spare_lines_;
    if (!range.rows) {
      Layout layout;
      const auto first_rows = layout.add<uint32_t>(rows.first_rows.size());
      const auto own_lines = layout.add<uint16_t>(count_);
      rows.memory = cache_.allocate(layout.size());
      if (!rows.memory) return false;
      uint32_t* device_first_rows = first_rows.in(rows.memory.get());
      rows.device_first_rows = device_first_rows;
      rows.device_lines = lines = own_lines.in(rows.memory.get());
      range.rows = std::make_shared<RangeRows>(std::move(rows));
      lane_.upload(device_first_rows, range.rows->first_rows.data(), std::span(range.rows->first_rows).size_bytes());
    }
    lane_.upload(pages_, pages.data(), pages.size_bytes());
    lane_.launch(kernels::ListRows{static_cast<uint32_t>(pages.size()), pages_, block_size,
                                   range.rows->device_first_rows, lines, tuples_, first_pass_.cursors});
    return true;
  }

  // Sets the entries of at most kColumnsAtOnce columns. False if the cache has no room.
  bool make_entries(std::span<const uint32_t> indexes, Range& range) {
    kernels::Several<kernels::SurveyColumn> surveying{};
    std::vector<kernels::Survey> surveys(indexes.size());
    lane_.zero(first_pass_.survey, std::span(surveys).size_bytes());
    for (size_t i = 0; i < indexes.size(); ++i) {
      kernels::SurveyColumn& pass = surveying.add(first_pass_);
      pass.column = column(indexes[i]);
      pass.shortcut = kernels::find_shortcut(
          program_.host().attributes, std::exchange(last_attribute_, pass.column.attribute), pass.column.attribute);
      pass.is_bytes = shape_of(pass.column.form) != Shape::kWord;
      pass.values += i * count_;
      pass.codes += i * count_;
      pass.cells += pass.column.form == Form::kWide ? i * count_ : 0;
      pass.survey += i;
    }
    lane_.launch(surveying);
    lane_.download(surveys.data(), first_pass_.survey, std::span(surveys).size_bytes());
    lane_.finish();

    for (size_t i = 0; i < indexes.size(); ++i) {
      const kernels::SurveyColumn& pass = surveying.passes[i];
      const kernels::Survey& survey = surveys[i];
      const auto made = std::make_shared<CacheEntry>(CacheEntry{
          {}, {}, survey.extremes.minimum(), survey.extremes.maximum(), survey.unfit != 0, survey.null != 0});
      range.entries[indexes[i]] = made;
      CacheEntry& entry = *made;
      if (!pass.is_bytes) {
        pack_words(entry, pass);
      } else if (survey.entries <= kernels::kMaxDictionaryEntries) {
        pack_dictionary(entry, pass, survey);
      } else {
        pack_bytes(entry, pass, survey);
      }
      if (!entry.memory) return false;
    }
    if (packing_words_.count > 0) lane_.launch(std::exchange(packing_words_, {}));
    if (packing_bytes_.count > 0) lane_.launch(std::exchange(packing_bytes_, {}));
    return true;
  }

 private:
  Column column(uint32_t index) const { return program_.host().columns[index]; }

  void pack_words(CacheEntry& entry, const kernels::SurveyColumn& pass) {
    const bool empty = entry.minimum > entry.maximum;
    const uint64_t span = empty ? 0 : static_cast<uint64_t>(entry.maximum) - entry.minimum;
    const uint32_t width = span < UINT8_MAX - 1 ? 1 : span < UINT16_MAX - 1 ? 2 : span < UINT32_MAX - 1 ? 4 : 8;
    entry.memory = cache_.allocate(size_t{count_} * width);
    if (!entry.memory) return;
    entry.view = {entry.memory.get(), nullptr, empty ? 0 : entry.minimum, width};
    packing_words_.add({count_, pass.values, entry.memory.get(), entry.view.base, width});
  }

  void pack_dictionary(CacheEntry& entry, const kernels::SurveyColumn& pass, const kernels::Survey& survey) {
    size_t bytes = 0;
    for (const Word word : survey.dictionary) bytes += size_of(word);
    Layout layout;
    const auto words = layout.add<Word>(kernels::kDictionaryBuckets + 2);
    const auto heap = layout.add<uint8_t>(bytes);
    const auto codes = layout.add<uint8_t>(count_);
    entry.memory = cache_.allocate(layout.size());
    uint8_t* base = entry.memory.get();
    if (base == nullptr) return;
    const Word specials[] = {kUnfit, kNull};
    entry.view = {codes.in(base), words.in(base), 0, 1};
    lane_.upload(words.in(base) + kernels::kDictionaryBuckets, specials, sizeof specials);
    packing_bytes_.add({kernels::kDictionaryBuckets, pass.survey->dictionary, words.in(base), heap.in(base),
                        &pass.survey->packed_bytes});
    lane_.copy(codes.in(base), pass.codes, count_);
  }

  void pack_bytes(CacheEntry& entry, const kernels::SurveyColumn& pass, const kernels::Survey& survey) {
    Layout layout;
    const auto words = layout.add<Word>(count_);
    const auto heap = layout.add<uint8_t>(survey.bytes);
    entry.memory = cache_.allocate(layout.size());
    uint8_t* base = entry.memory.get();
    if (base == nullptr) return;
    entry.view = {base + words.offset, nullptr, 0, sizeof(Word)};
    packing_bytes_.add({count_, pass.values, words.in(base), heap.in(base), &pass.survey->packed_bytes});
  }

  Lane& lane_;
  Cache::View& cache_;
  const DeviceProgram& program_;
  uint32_t count_;
  kernels::PageRef* pages_ = nullptr;
  uint16_t* spare_lines_ = nullptr;
  Word* tuples_ = nullptr;
  kernels::SurveyColumn first_pass_{};
  kernels::Several<kernels::PackWords> packing_words_{};
  kernels::Several<kernels::PackBytes> packing_bytes_{};
  uint16_t last_attribute_ = 0;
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

  Filler filler(worker, cache, program, rows.first_rows.back(), pages.size(), missing);
  bool complete = false;
  try {
    complete = filler.has_room() && filler.list_rows(*range, std::move(rows), pages, block_size);
    for (size_t done = 0; complete && done < missing.size(); done += kColumnsAtOnce)
      complete = filler.make_entries(std::span(missing).subspan(done, std::min(kColumnsAtOnce, missing.size() - done)),
                                     *range);
  } catch (const std::bad_alloc&) {
    // The chunk can do without the cache. The range's memory must outlive the kernels that write to it.
    complete = false;
    worker.lane->abort();
  }
  worker.lane->finish();
  if (!complete) return std::nullopt;
  cache.insert(*range);
  return range;
}

}  // namespace millrace::engine
