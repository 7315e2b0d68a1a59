#include "extension/compiler/case_map.h"

#include "protocol/tables.h"

extern "C" {
#include "mb/pg_wchar.h"
#include "utils/formatting.h"
}

namespace millrace {
namespace {

struct Characters {
  uint32_t first;
  uint32_t end;
};

// Of the others, these hold only ideographs, syllables, private characters and emoji. The rest go back.
constexpr Characters kSurveyed[] = {{0, 0x3400}, {0xA000, 0xAC00}, {0xF900, 0x10000}};
constexpr Characters kCaseless[] = {{0x3400, 0xA000}, {0xAC00, 0xD800}, {0xE000, 0xF900}, {0x1F000, CaseMap::kEnd}};

// Unicode's mappings that depend on the neighbours. Where a collation does not map two characters as it does each of
// them, those that the rule is about go back.
struct Rule {
  const char* first;
  const char* second;
  Characters about[3];
};

constexpr Rule kRules[] = {
    {"a", "\u03A3", {{0x3A3, 0x3A4}}},                                           // a final sigma
    {"I", "\u0307", {{0x307, 0x308}}},                                           // Turkish
    {"i", "\u0307", {{0x307, 0x308}}},                                           // Lithuanian
    {"I", "\u0300", {{'I', 'K'}, {0x12E, 0x12F}}},                               // Lithuanian
    {"\u03AC", "\u03B9", {{0x370, 0x400}, {0x1F00, 0x2000}, {0x2126, 0x2127}}},  // Greek
};

class Survey {
 public:
  Survey(Oid collation, bool to_upper) : collation_(collation), to_upper_(to_upper) {
    std::ranges::fill(head_.pages, CaseMap::kGoesBack);
    if (GetDatabaseEncoding() != PG_UTF8) {
      ask_about({0, CaseMap::kPageSize});
    } else {
      for (const Characters each : kCaseless)
        std::fill(head_.pages + each.first / CaseMap::kPageSize, head_.pages + each.end / CaseMap::kPageSize,
                  CaseMap::kUnchanged);
      for (const Characters each : kSurveyed) ask_about(each);
      for (const Rule& rule : kRules) apply(rule);
    }
    bool is_plain = true;
    for (uint32_t i = 1; i < CaseMap::kPageSize; ++i)
      is_plain &= images_[i] == (to_upper ? pg_ascii_toupper(i) : pg_ascii_tolower(i));
    head_.ascii = !is_plain ? CaseMap::Ascii::kByPage : to_upper ? CaseMap::Ascii::kToUpper : CaseMap::Ascii::kToLower;
  }

  std::span<const Word> copy_into(MemoryContext memory) const {
    const size_t size = sizeof head_ + std::span(images_).size_bytes();
    auto* head = new (MemoryContextAlloc(memory, size)) CaseMap(head_);
    std::ranges::copy(images_, as<uint32_t>(head + 1));
    return {as<const Word>(head), size / sizeof(Word)};
  }

 private:
  std::string_view mapped(std::string_view text) const {
    const Bytes result =
        change_case({as<const uint8_t>(text.begin()), static_cast<uint32_t>(text.size())}, collation_, to_upper_);
    return {as<const char>(result.data), result.size};
  }

  static uint32_t bytes_of(uint32_t character) {
    uint8_t bytes[8] = {};
    unicode_to_utf8(character, bytes);
    return read_as<uint32_t>(bytes);
  }

  // Its page gets a place, if it has none.
  uint32_t& image_of(uint32_t character) {
    uint8_t& page = head_.pages[character / CaseMap::kPageSize];
    if (page < CaseMap::kFirstPage) {
      page = CaseMap::kFirstPage + images_.size() / CaseMap::kPageSize;
      for (uint32_t i = 0; i < CaseMap::kPageSize; ++i)
        images_.add(bytes_of(character / CaseMap::kPageSize * CaseMap::kPageSize + i));
    }
    return images_[(page - CaseMap::kFirstPage) * CaseMap::kPageSize + character % CaseMap::kPageSize];
  }

  // In one call, with a space after each.
  void ask_about(Characters some) {
    std::fill(head_.pages + some.first / CaseMap::kPageSize, head_.pages + some.end / CaseMap::kPageSize,
              CaseMap::kUnchanged);
    image_of(0);
    const uint32_t first = std::max<uint32_t>(some.first, ' ' + 1);
    Vec<char> all;
    for (uint32_t character = first; character < some.end; ++character) {
      for (uint32_t rest = bytes_of(character); rest != 0; rest >>= 8) all.add(static_cast<char>(rest));
      all.add(' ');
    }
    std::string_view rest = mapped({all.begin(), all.size()});
    for (uint32_t character = first; character < some.end; ++character) {
      const size_t size = std::min(rest.find(' '), rest.size());
      uint32_t image = 0;
      if (size <= sizeof image) std::memcpy(&image, rest.data(), size);
      if (image != bytes_of(character)) image_of(character) = image;
      rest.remove_prefix(std::min(size + 1, rest.size()));
    }
  }

  void apply(const Rule& rule) {
    const std::string_view both = mapped(psprintf("%s%s", rule.first, rule.second));
    const std::string_view first = mapped(rule.first);
    if (both.starts_with(first) && both.substr(first.size()) == mapped(rule.second)) return;
    for (const auto [begin, end] : rule.about) {
      for (uint32_t character = begin; character < end; ++character) image_of(character) = 0;
    }
  }

  Oid collation_;
  bool to_upper_;
  CaseMap head_{};
  Vec<uint32_t> images_;
};

}  // namespace

Bytes change_case(Bytes text, Oid collation, bool to_upper) {
  const char* result = (to_upper ? str_toupper : str_tolower)(as<const char>(text.data), text.size, collation);
  return {as<const uint8_t>(result), static_cast<uint32_t>(strlen(result))};
}

// PostgreSQL too keeps what it knows of a collation for as long as the process lives.
std::span<const Word> case_map(Oid collation, bool to_upper) {
  struct Known {
    std::pair<Oid, bool> key;
    std::span<const Word> words;
    const Known* next;
  };
  static const Known* latest = nullptr;
  const std::pair key(collation, to_upper);
  for (const Known* known = latest; known != nullptr; known = known->next) {
    if (known->key == key) return known->words;
  }
  const auto words = with_scratch_memory([&] { return Survey(collation, to_upper).copy_into(TopMemoryContext); });
  latest = within(TopMemoryContext, [&] { return make<Known>(Known{key, words, latest}); });
  return words;
}

}  // namespace millrace
