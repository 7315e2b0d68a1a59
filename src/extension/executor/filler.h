// The filler: a background worker that caches the tables which queries would have gained from. A table that no plan
// scans in the engine would otherwise never be cached, and so never look cheap.
#pragma once

#include "extension/pg/pool.h"
#include "protocol/mailbox.h"

namespace millrace {

// Columns that a plan waits for.
struct Wish {
  Oid relation;
  TableId table;
  BlockNumber blocks;  // that could be cached
  Cost per_block;      // what the plan loses for each that is not
  Cost price;          // of filling them
  bool expands;        // values that are out of line too
  uint64_t attributes[MaxHeapAttributeNumber / 64 + 1];

  void add(AttrNumber attribute) { attributes[attribute / 64] |= uint64_t{1} << attribute % 64; }
  Bitmapset* attribute_set() const;
  // By what the cache holds now.
  Cost loss() const;
};

void request_filler();
void create_filler();

// Notes what a query would have saved, had these packed wishes been met. Starts the filler once that has paid for it.
void credit_wishes(const List* wishes, Cost saving);

// Those whose values the program needs, and could find out of line.
Bitmapset* attributes_to_expand(const Program& program);
// For a scan whose rows have gone back from the cache for such values.
void wish_for_expansion(std::span<const Relation> tables, const Bitmapset* attributes);

}  // namespace millrace
