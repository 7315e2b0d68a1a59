#include "engine/cache/cache_fill.h"

#include <bit>

namespace millrace::engine {
namespace {

// So many columns are surveyed for each wait for the device.
constexpr size_t kColumnsAtOnce = kernels::kMostPassesAtOnce;

// Makes some of a range's entries. Those that the range has documents for are made from these.
class Filler {
 public:
  Filler(const Filling& filling, uint32_t row_count, std::span<const uint32_t> columns)
      : worker_(filling.worker),
        lane_(*worker_.lane),
        cache_(filling.cache),
        program_(filling.program),
        is_too_dear_(filling.is_too_dear),
        sheaf_(filling.sheaf),
        count_(row_count),
        columns_(columns) {}

  // Returns the place of so many bytes for the caller's own use, or null if the device has no room.
  uint8_t* prepare(size_t own_bytes) {
    const auto any = [&](auto test) {
      return std::ranges::any_of(columns_, [&](uint32_t i) { return test(column(i).form); });
    };
    const size_t passes = std::min(columns_.size(), kColumnsAtOnce);
    const size_t dictionaries = any([](Form form) { return shape_of(form) != Shape::kWord; }) ? passes : 0;
    const uint32_t capacity = std::min(count_, kernels::kMaxDictionaryEntries - kernels::kSpecialEntries);
    const uint32_t bucket_count = std::bit_ceil(capacity + capacity / 2 + 2);

    Layout layout;
    const auto own = layout.add<uint8_t>(own_bytes);
    const auto surveys = layout.add<kernels::Survey>(passes);
    const auto arena_used = layout.add<uint64_t>(1);
    const auto buckets = layout.add<Word>(dictionaries * bucket_count);
    const auto numbers = layout.add<uint16_t>(dictionaries * bucket_count);
    const auto entries = layout.add<Word>(dictionaries * capacity);
    const auto row_buckets = layout.add<uint32_t>(dictionaries * count_);
    const auto tuples = layout.add<Word>(count_);
    const auto cursors = layout.add<kernels::Cursor>(count_);
    const auto lines = layout.add<uint16_t>(count_);
    const auto values = layout.add<Word>(passes * count_);
    const auto cells = layout.add<Cell>(any([](Form form) { return form == Form::kWide; }) ? passes * count_ : 0);
    uint8_t* base = worker_.fill.try_at_least(layout.size());
    uint8_t* arena = dictionaries > 0 ? worker_.arena.try_at_least(worker_.arena_bytes) : nullptr;
    if (base == nullptr || (dictionaries > 0 && arena == nullptr)) return nullptr;

    spare_lines_ = lines.in(base);
    tuples_ = tuples.in(base);
    const kernels::Arena room{arena, arena != nullptr ? worker_.arena_bytes : 0, arena_used.in(base)};
    first_pass_ = {{count_,
                    program_.on_device(),
                    {},
                    {},
                    tuples_,
                    {},
                    cursors.in(base),
                    values.in(base),
                    cells.in(base),
                    room,
                    {}},
                   false,
                   sheaf_ != nullptr,
                   {capacity, bucket_count, buckets.in(base), numbers.in(base), entries.in(base), row_buckets.in(base)},
                   surveys.in(base)};
    return own.in(base);
  }

  // Finds the tuples. The cache may have the same rows already.
  bool list_rows(Range& range, RangeRows rows, std::span<const kernels::PageRef> pages, uint32_t block_size,
                 bool are_later) {
    constexpr uint8_t kNoAttributes[24] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 24};
    uint8_t* blank = prepare(sizeof kNoAttributes + pages.size_bytes());
    if (blank == nullptr) return false;
    auto* device_pages = reinterpret_cast<kernels::PageRef*>(blank + sizeof kNoAttributes);
    uint16_t* lines = spare_lines_;
    if (are_later) {
      lane_.upload(blank, kNoAttributes, sizeof kNoAttributes);
      lane_.copy(lines, range.device_lines(), count_ * sizeof *lines);
    }
    if (!range.rows) {
      range.rows = std::make_shared<RangeRows>(std::move(rows));
      const std::span first_rows(range.rows->first_rows);
      const auto places = std::make_shared<CacheEntry>();
      places->memory = allocate(first_rows.size_bytes() + count_ * sizeof *lines, range.places = places);
      if (!places->memory) return false;
      lines = const_cast<uint16_t*>(range.device_lines());
      lane_.upload(places->memory.get(), first_rows.data(), first_rows.size_bytes());
    }
    if (sheaf_ != nullptr) {
      sheaf_->copy_lines(*range.rows, lines);
      return true;
    }
    lane_.upload(device_pages, pages.data(), pages.size_bytes());
    lane_.launch(kernels::ListRows{static_cast<uint32_t>(pages.size()), device_pages, block_size,
                                   range.device_first_rows(), lines, tuples_, first_pass_.cursors,
                                   are_later ? bytes_word(blank, sizeof kNoAttributes) : 0});
    return true;
  }

  // Runs `begin`, which gets the filler ready, and then makes the entries and puts them in the cache.
  template <class Begin>
  bool run(Range& range, Cache::Origin origin, Begin begin) {
    bool complete = false;
    try {
      complete = begin();
      for (size_t done = 0; complete && done < columns_.size(); done += kColumnsAtOnce)
        complete = make_entries(columns_.subspan(done, std::min(kColumnsAtOnce, columns_.size() - done)), range);
      for (Move& move : std::span(moves_).first(complete ? moves_.size() : 0))
        move.made = std::exchange(*move.entry, copy_entry(**move.entry, std::move(move.home), lane_));
    } catch (const std::bad_alloc&) {
      // The chunk can do without the cache. The range's memory must outlive the kernels that write to it.
      complete = false;
      lane_.abort();
    }
    lane_.finish();
    if (complete) cache_.insert(range, origin);
    return complete;
  }

 private:
  using Passes = kernels::Several<kernels::SurveyColumn>;

  struct Move {
    Entry* entry;
    Memory home;
    Entry made = {};
  };

  // Kernels write in small pieces, which the link is bad at. So what belongs on the host is made on the device first.
  Memory allocate(size_t size, Entry& entry) {
    Memory memory = cache_.allocate(size);
    if (!memory || tier_of(memory) == Tier::kDevice) return memory;
    moves_.push_back({&entry, std::move(memory)});
    return worker_.fill.borrow(size);
  }

  Column column(uint32_t index) const { return program_.host().columns[index]; }

  Passes plan_passes(std::span<const uint32_t> indexes, const Range& range) {
    Passes passes{};
    for (size_t i = 0; i < indexes.size(); ++i) {
      kernels::SurveyColumn& pass = passes.add(first_pass_);
      pass.column = column(indexes[i]);
      pass.is_bytes = shape_of(pass.column.form) != Shape::kWord;
      pass.values += i * count_;
      if (sheaf_ != nullptr) {
        // Its Words are surveyed and packed where they lie.
        pass.count = pass.is_bytes ? count_ : 0;
        if (pass.is_bytes) sheaf_->copy(indexes[i], *range.rows, pass.values);
      } else if (const CacheEntry* source = range.documents.empty() ? nullptr : range.documents[indexes[i]].get()) {
        pass.tuples = nullptr;
        pass.source = source->view;
      } else {
        pass.shortcut = kernels::find_shortcut(
            program_.host().attributes, std::exchange(last_attribute_, pass.column.attribute), pass.column.attribute);
      }
      pass.cells += pass.column.form == Form::kWide ? i * count_ : 0;
      pass.survey += i;
      pass.expandable = &pass.survey->expandable;
      if (!pass.is_bytes) continue;
      pass.distinct.buckets += i * pass.distinct.bucket_count;
      pass.distinct.numbers += i * pass.distinct.bucket_count;
      pass.distinct.entries += i * pass.distinct.capacity;
      pass.distinct.row_buckets += i * count_;
    }
    return passes;
  }

  // Returns how much of an arena they want.
  uint64_t survey(const Passes& passes, std::span<kernels::Survey> surveys) {
    uint64_t wanted = 0;
    lane_.zero(first_pass_.survey, surveys.size_bytes());
    lane_.zero(first_pass_.arena.used, sizeof wanted);
    for (const kernels::SurveyColumn& pass : std::span(passes.passes, passes.count)) {
      if (pass.is_bytes) lane_.zero(pass.distinct.buckets, pass.distinct.bucket_count * sizeof(Word));
    }
    lane_.launch(passes);
    lane_.download(surveys.data(), first_pass_.survey, surveys.size_bytes());
    lane_.download(&wanted, first_pass_.arena.used, sizeof wanted);
    lane_.finish();
    return wanted;
  }

  // Sets the entries of at most kColumnsAtOnce columns. False if the cache has no room.
  bool make_entries(std::span<const uint32_t> indexes, Range& range) {
    Passes passes = plan_passes(indexes, range);
    std::vector<kernels::Survey> surveys(indexes.size());
    // Values may expand to many times the range's size. A path takes its room only once its document has some.
    for (uint64_t wanted = 0; (wanted = survey(passes, surveys)) > passes.passes[0].arena.size;) {
      if (is_too_dear_ != nullptr) {
        *is_too_dear_ = true;
        return false;
      }
      wanted += count_ * uint64_t{64};
      larger_arena_.reset();
      arena_allowance_.reset();
      larger_arena_ = cache_.allocate(wanted);
      if (larger_arena_ && tier_of(larger_arena_) == Tier::kHost)
        arena_allowance_ = std::exchange(larger_arena_, worker_.fill.borrow(wanted));
      if (!larger_arena_) return false;
      first_pass_.arena = {larger_arena_.get(), wanted, first_pass_.arena.used};
      for (kernels::SurveyColumn& pass : passes.passes) pass.arena = first_pass_.arena;
    }

    for (size_t i = 0; i < indexes.size(); ++i) {
      const kernels::SurveyColumn& pass = passes.passes[i];
      kernels::Survey& found = surveys[i];
      if (sheaf_ != nullptr && !pass.is_bytes) sheaf_->survey(indexes[i], *range.rows, found);
      const bool is_expandable =
          pass.tuples != nullptr ? found.expandable != 0 : range.documents[indexes[i]]->is_expandable;
      const auto made = std::make_shared<CacheEntry>(CacheEntry{{},
                                                                {},
                                                                found.extremes.minimum(),
                                                                found.extremes.maximum(),
                                                                found.unfit != 0,
                                                                found.null != 0,
                                                                is_expandable});
      Entry& place = range.entries[indexes[i]] = made;
      if (!pass.is_bytes) {
        if (!make_room_for_words(*made, place)) return false;
        if (sheaf_ != nullptr) {
          sheaf_->pack(indexes[i], *range.rows, made->view);
        } else {
          packing_words_.add(kernels::PackWords::into(made->view, count_, pass.values));
        }
      } else if (found.entries <= pass.distinct.capacity &&
                 found.entry_bytes + found.entries * sizeof(Word) + count_ * sizeof(uint16_t) <
                     found.bytes + count_ * sizeof(Word)) {
        pack_dictionary(*made, place, pass, found);
      } else {
        pack_bytes(*made, place, pass, found);
      }
      if (!made->memory) return false;
      made->view.is_all_fit = !made->has_unfit;
    }
    if (packing_words_.count > 0) lane_.launch(std::exchange(packing_words_, {}));
    if (packing_bytes_.count > 0) lane_.launch(std::exchange(packing_bytes_, {}));
    return true;
  }

  // The CPU's vectors take whole bytes. A GPU shifts bits at no cost, and has less memory and a link to cross.
  uint32_t bits_for(uint32_t highest_code) const {
    const auto bits = static_cast<uint32_t>(std::bit_width(highest_code));
    return cache_.device().kind == DeviceKind::kCuda ? bits : std::bit_ceil(std::max(bits, 8U));
  }

  bool make_room_for_words(CacheEntry& entry, Entry& place) {
    const bool empty = entry.minimum > entry.maximum;
    const uint64_t span = empty ? 0 : static_cast<uint64_t>(entry.maximum) - entry.minimum;
    const uint32_t bits = span < UINT32_MAX - 1 ? bits_for(span + kernels::kSpecialEntries) : 64;
    entry.memory = allocate(kernels::CachedColumn::bytes_for(count_, bits), place);
    entry.view = {entry.memory.get(), nullptr, empty ? 0 : entry.minimum, bits};
    return entry.memory != nullptr;
  }

  void pack_dictionary(CacheEntry& entry, Entry& place, const kernels::SurveyColumn& pass,
                       const kernels::Survey& survey) {
    const Word specials[kernels::kSpecialEntries] = {kNull, kUnfit};
    const uint32_t entries = survey.entries + kernels::kSpecialEntries;
    const uint32_t bits = bits_for(entries - 1);
    Layout layout;
    const auto words = layout.add<Word>(entries);
    const auto heap = layout.add<uint8_t>(survey.entry_bytes);
    const auto codes = layout.add<uint8_t>(kernels::CachedColumn::bytes_for(count_, bits));
    entry.memory = allocate(layout.size(), place);
    uint8_t* base = entry.memory.get();
    if (base == nullptr) return;
    entry.view = {codes.in(base), words.in(base), 0, bits};
    entry.addresses = entries;
    if (entries <= kernels::kMostListedEntries) entry.view.entries = entries;
    lane_.upload(words.in(base), specials, sizeof specials);
    packing_bytes_.add({survey.entries, pass.distinct.entries, words.in(base) + kernels::kSpecialEntries, heap.in(base),
                        &pass.survey->packed_bytes, pass.column.form == Form::kPayload});
    packing_words_.add(kernels::PackWords::into(entry.view, count_, pass.values, pass.distinct));
  }

  void pack_bytes(CacheEntry& entry, Entry& place, const kernels::SurveyColumn& pass, const kernels::Survey& survey) {
    Layout layout;
    const auto words = layout.add<Word>(count_);
    const auto heap = layout.add<uint8_t>(survey.bytes);
    entry.memory = allocate(layout.size(), place);
    uint8_t* base = entry.memory.get();
    if (base == nullptr) return;
    entry.view = kernels::CachedColumn::of_words(words.in(base));
    entry.addresses = count_;
    packing_bytes_.add({count_, pass.values, words.in(base), heap.in(base), &pass.survey->packed_bytes,
                        pass.column.form == Form::kPayload});
  }

  Worker& worker_;
  Lane& lane_;
  Cache::View& cache_;
  const DeviceProgram& program_;
  std::atomic<bool>* is_too_dear_;
  const Sheaf* sheaf_;
  uint32_t count_;
  std::span<const uint32_t> columns_;
  uint16_t* spare_lines_ = nullptr;
  Word* tuples_ = nullptr;
  Memory larger_arena_;
  Memory arena_allowance_;  // holds the arena's place in the host tier, whose limit then bounds it
  std::vector<Move> moves_;
  kernels::SurveyColumn first_pass_{};
  kernels::Several<kernels::PackWords> packing_words_{};
  kernels::Several<kernels::PackBytes> packing_bytes_{};
  uint16_t last_attribute_ = 0;
};

// In the order of the attributes, so that each walk through a tuple goes on where the last one stopped.
std::vector<uint32_t> missing_columns(const Range& range, const Program& program) {
  std::vector<uint32_t> missing;
  for (uint32_t i = 0; i < range.entries.size(); ++i) {
    if (!range.entries[i]) missing.push_back(i);
  }
  std::ranges::sort(missing, {}, [&](uint32_t i) { return program.columns[i].attribute; });
  return missing;
}

}  // namespace

std::optional<Range> fill_range(const Filling& filling, RangeRows rows, const FillTerms& terms,
                                std::vector<kernels::PageRef> pages, uint32_t block_size) {
  auto admitted = filling.cache.admit(rows, terms);
  if (!admitted) return std::nullopt;
  Range& range = admitted->first;
  const Cache::Origin origin = admitted->second;
  const bool are_later = origin == Cache::Origin::kLaterPages;
  if (are_later && filling.sheaf != nullptr) return std::nullopt;
  const std::vector<uint32_t> missing = missing_columns(range, filling.program.host());
  if (range.rows && missing.empty()) {
    if (are_later) return std::nullopt;
    filling.cache.insert(range, origin);
    return range;
  }
  if (are_later) std::erase_if(pages, [&](kernels::PageRef page) { return !range.rows->holds(page.block); });
  Filler filler(filling, (are_later ? *range.rows : rows).first_rows.back(), missing);
  const bool is_filled =
      filler.run(range, origin, [&] { return filler.list_rows(range, std::move(rows), pages, block_size, are_later); });
  return is_filled && !are_later ? std::optional(std::move(range)) : std::nullopt;
}

bool follow_paths(const Filling& filling, Range& range) {
  if (range.documents.empty()) return true;
  const std::vector<uint32_t> missing = missing_columns(range, filling.program.host());
  Filler filler(filling, range.rows->first_rows.back(), missing);
  return filler.run(range, Cache::Origin::kEntries, [&] { return filler.prepare(0) != nullptr; });
}

bool mend_range(const Filling& filling, Range range, uint32_t column, std::span<const kernels::Expanded> values) {
  const Entry old = range.entries[column];
  const uint32_t count = range.rows->first_rows.back();
  Filler filler(filling, count, {&column, 1});
  return filler.run(range, Cache::Origin::kEntries, [&] {
    Layout layout;
    const auto expanded = layout.add<kernels::Expanded>(values.size());
    const auto words = layout.add<Word>(count);
    uint8_t* base = filler.prepare(layout.size());
    if (base == nullptr) return false;
    Lane& lane = *filling.worker.lane;
    lane.upload(expanded.in(base), values.data(), values.size_bytes());
    lane.launch(kernels::MendColumn{count, old->view, range.device_first_rows(), range.device_lines(),
                                    expanded.in(base), static_cast<uint32_t>(values.size()), words.in(base)});
    range.documents.resize(range.entries.size());
    range.documents[column] = std::make_shared<CacheEntry>(
        CacheEntry{{}, kernels::CachedColumn::of_words(words.in(base)), 0, 0, false, false});
    return true;
  });
}

}  // namespace millrace::engine
