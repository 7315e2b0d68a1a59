// A regular expression as a deterministic automaton, made from the one that PostgreSQL compiles it to.
#pragma once

#include "extension/pg/pool.h"

namespace millrace {

struct Regex {
  Bytes pattern;
  Oid collation;
  bool is_caseless;
};

// The words of an Automaton, which last until the next call. They are none if the pattern is invalid, has back
// references or lookaround, or is too large. Without `is_to_run` they may lack the colours of higher characters.
std::span<const Word> automaton_for(Regex regex, bool is_to_run);

}  // namespace millrace
