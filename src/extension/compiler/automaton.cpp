#include "extension/compiler/automaton.h"

#include "protocol/tables.h"

extern "C" {
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/hsearch.h"
// regexport.h does not tell the characters of a colour that has any above U+07FF, as the colour of \w does.
#include "regex/regguts.h"
}

namespace millrace {
namespace {

constexpr uint32_t kLongestPattern = 2000;
constexpr uint32_t kMostStates = 2048;
constexpr uint32_t kMostSteps = 1 << 21;

// Each of its states is a set of those of PostgreSQL's automaton for searching, which reads a mark for the start of the
// text, the text, and a mark for its end.
class Subsets {
 public:
  explicit Subsets(const cnfa& search) : search_(search), colours_(search.ncolors + 1) {
    HASHCTL shape{};
    shape.keysize = sizeof(Bitmapset*);
    shape.entrysize = sizeof(Entry);
    shape.hash = bitmap_hash;
    shape.match = bitmap_match;
    shape.hcxt = CurrentMemoryContext;
    numbers_ =
        hash_create("pg_millrace automaton", 64, &shape, HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
  }

  // False if they are too many.
  bool find_transitions(Vec<uint16_t>& transitions) {
    transitions.extend(Automaton::kStart * colours_);
    sets_.add(after(bms_make_singleton(search_.pre), search_.bos[1]));
    for (uint32_t state = 0; state < sets_.size(); ++state) {
      CHECK_FOR_INTERRUPTS();
      for (uint32_t colour = 0; colour < colours_; ++colour) {
        const uint32_t next =
            number_of(after(sets_[state], colour < colours_ - 1 ? static_cast<color>(colour) : search_.eos[1]));
        if (next >= kMostStates || (next + 1) * colours_ > UINT16_MAX || steps_ > kMostSteps) return false;
        transitions.add(next * colours_);
      }
    }
    return true;
  }

 private:
  struct Entry {
    Bitmapset* set;
    uint32_t number;
  };

  Bitmapset* after(const Bitmapset* set, color colour) {
    const bool is_mark = std::ranges::count(search_.bos, colour) + std::ranges::count(search_.eos, colour) > 0;
    Bitmapset* next = nullptr;
    for (int state = -1; (state = bms_next_member(set, state)) >= 0;) {
      for (const carc* way = search_.states[state]; way->co != COLORLESS; ++way, ++steps_) {
        if (way->co == colour || (way->co == RAINBOW && !is_mark)) next = bms_add_member(next, way->to);
      }
    }
    return next;
  }

  uint32_t number_of(Bitmapset* set) {
    if (set == nullptr) return Automaton::kFailed;
    if (bms_is_member(search_.post, set)) return Automaton::kMatched;
    bool is_known = false;
    auto* entry = static_cast<Entry*>(hash_search(numbers_, static_cast<void*>(&set), HASH_ENTER, &is_known));
    if (is_known) bms_free(set);
    if (!is_known) entry->number = Automaton::kStart + sets_.add(set);
    return entry->number;
  }

  const cnfa& search_;
  const uint32_t colours_;
  HTAB* numbers_;
  Vec<Bitmapset*> sets_;
  uint32_t steps_ = 0;
};

// A pattern with a class such as \w has to be asked about every character, so only the likely ones are covered.
Vec<Word> higher_colours(colormap& map) {
  constexpr std::pair<chr, chr> kCovered[] = {{Automaton::kLowCharacters, 0x10000}, {0x1F000, 0x1FB00}};
  Vec<Word> ranges;
  const auto add = [&](chr first, Word colour) {
    if (ranges.empty() || (ranges.last() & 0xFF) != colour) ranges.add(Word{first} << 8 | colour);
  };
  if (map.numcmranges == 0 && map.hiarraycols == 1) {
    add(Automaton::kLowCharacters, pg_reg_getcolor(&map, Automaton::kLowCharacters));
    return ranges;
  }
  for (const auto& [first, end] : kCovered) {
    for (chr character = first; character < end; ++character) add(character, pg_reg_getcolor(&map, character));
    add(end, Automaton::kGoesBack);
  }
  return ranges;
}

Vec<Word> convert(guts& compiled, bool is_to_run) {
  static_assert(MAX_SIMPLE_CHR + 1 == Automaton::kLowCharacters);
  const cnfa& search = compiled.search;
  Vec<uint16_t> transitions;
  if ((compiled.info & REG_UBACKREF) != 0 || (search.flags & HASLACONS) != 0 ||
      search.ncolors >= Automaton::kGoesBack - 1 || !Subsets(search).find_transitions(transitions))
    return {};
  const Vec<Word> ranges = is_to_run && GetDatabaseEncoding() == PG_UTF8 ? higher_colours(compiled.cmap) : Vec<Word>();

  Vec<Word> words;
  auto* head =
      as<Automaton>(words.extend(sizeof(Automaton) / sizeof(Word) + ranges.size() + (transitions.size() + 3) / 4));
  head->colour_count = search.ncolors + 1;
  head->range_count = ranges.size();
  std::copy_n(compiled.cmap.locolormap, Automaton::kLowCharacters, head->low_colours);
  std::ranges::copy(transitions, as<uint16_t>(std::ranges::copy(ranges, as<Word>(head + 1)).out));
  return words;
}

Vec<Word> compile(Regex regex, bool is_to_run) {
  auto* wide = palloc_array(pg_wchar, regex.pattern.size + 1);
  const int length =
      pg_mb2wchar_with_len(as<const char>(regex.pattern.data), wide, static_cast<int>(regex.pattern.size));
  auto* compiled = make<regex_t>();
  if (pg_regcomp(compiled, wide, length, REG_ADVANCED | REG_NOSUB | (regex.is_caseless ? REG_ICASE : 0),
                 regex.collation) != REG_OKAY) {
    CHECK_FOR_INTERRUPTS();
    return {};
  }
  // Before PostgreSQL 16 its memory is no context's.
  auto* at_end = make<MemoryContextCallback>(
      MemoryContextCallback{[](void* own) { pg_regfree(static_cast<regex_t*>(own)); }, compiled, nullptr});
  MemoryContextRegisterResetCallback(CurrentMemoryContext, at_end);
  return convert(*as<guts>(compiled->re_guts), is_to_run);
}

}  // namespace

// A query is compiled many times over, while it is planned and for each of its tables.
std::span<const Word> automaton_for(Regex regex, bool is_to_run) {
  struct Known {
    Regex regex;
    bool is_to_run;
    std::span<Word> words;  // the pattern lies after them
  };
  static Known known[16];
  static size_t turn = 0;
  const auto [pattern, size] = regex.pattern;
  if (size > kLongestPattern) return {};
  for (const auto& [other, may_run, words] : known) {
    if (other.collation == regex.collation && other.is_caseless == regex.is_caseless && may_run >= is_to_run &&
        other.pattern.size == size && std::memcmp(other.pattern.data, pattern, size) == 0)
      return words;
  }
  return with_scratch_memory([&] {
    const Vec<Word> words = compile(regex, is_to_run);
    auto* copy =
        static_cast<Word*>(MemoryContextAlloc(TopMemoryContext, std::span(words).size_bytes() + regex.pattern.size));
    regex.pattern.data =
        static_cast<uint8_t*>(std::memcpy(std::ranges::copy(words, copy).out, regex.pattern.data, regex.pattern.size));
    const Known old = std::exchange(known[turn++ % std::size(known)], {regex, is_to_run, {copy, words.size()}});
    if (old.words.data() != nullptr) pfree(old.words.data());
    return std::span<const Word>(copy, words.size());
  });
}

}  // namespace millrace
