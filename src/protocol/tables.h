// The layouts of the constants that have Shape::kTable or Shape::kTexts. The engine checks only their lengths, so an
// operator trusts nothing in them.
//
// The words of a list for among_words and among_texts are sorted, texts by length and then by bytes. A list that
// holds a NULL ends in one.
//
// A time zone is a table of pairs: the instant at which an offset starts, and that offset in microseconds. The
// last instant ends what the table knows. An empty table stands for a timestamp without time zone.
#pragma once

#include "protocol/operators.h"

namespace millrace {

// For map_case. After it come its pages: for each character the bytes that it becomes, the first of them lowest, or 0
// if it goes back.
struct CaseMap {
  static constexpr uint32_t kPageSize = 128;
  static constexpr uint32_t kEnd = 0x20000;
  enum Page : uint8_t { kUnchanged, kGoesBack, kFirstPage };
  enum class Ascii : uint64_t { kByPage, kToLower, kToUpper };

  Ascii ascii;
  uint8_t pages[kEnd / kPageSize];
};

// For regex_match: a deterministic automaton over *colours*, which are sets of characters that the pattern treats
// alike. After it come a word for each range of higher characters, its first character above its colour, and then
// 16-bit transitions. A state is the index of its first transition, and the last colour is the end of the text.
struct Automaton {
  static constexpr uint32_t kLowCharacters = 0x800;
  static constexpr uint8_t kGoesBack = 255;
  enum State : uint8_t { kFailed, kMatched, kStart };  // times the number of colours

  uint32_t colour_count;
  uint32_t range_count;
  uint8_t low_colours[kLowCharacters];
};

// One word of a table for timestamp_format.
struct alignas(8) FormatItem {
  enum class Kind : uint8_t { kByte, kNumber, kTwoDigitYear, kHourOfTwelve, kFraction, kWeekday, kMeridiem, kName };
  enum class Letters : uint8_t { kCapitalized, kUpper, kLower };

  Kind kind;
  TimeField field = TimeField::kDay;  // for kNumber and kName
  uint8_t width = 0;                  // that it is padded to; for kByte, the byte
  uint8_t longest = 9;                // that a name is cut to
  Letters letters = Letters::kCapitalized;
  uint8_t padding[3] = {};
};

// The start of one text of a path for jsonb_path. The key follows.
struct PathStep {
  enum Into : uint8_t { kObjects = 1, kArrays = 2, kScalars = 4 };  // a scalar is then an array of itself

  uint32_t into;
  int32_t index;  // from the end if it is negative
};

}  // namespace millrace
