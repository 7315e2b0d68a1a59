// What we know of one of the planner's objects, for as long as it lives. The genetic optimiser makes that a short
// while.
#pragma once

#include "extension/pg/pool.h"

extern "C" {
#include "utils/hsearch.h"
}

namespace millrace {

template <class Key, class Facts>
class SideTable {
 public:
  static Facts* find(const Key* key) {
    auto* entry = table_ == nullptr ? nullptr : static_cast<Entry*>(hash_search(table_, &key, HASH_FIND, nullptr));
    return entry == nullptr ? nullptr : &entry->facts;
  }

  static Facts& add(Key* key, const Facts& facts) {
    if (table_ == nullptr) {
      HASHCTL shape{};
      shape.keysize = sizeof(Key*);
      shape.entrysize = sizeof(Entry);
      table_ = hash_create("pg_millrace planning", 64, &shape, HASH_ELEM | HASH_BLOBS);
    }
    MemoryContext memory = GetMemoryChunkContext(key);
    auto* removal = within(memory, [] { return make<MemoryContextCallback>(); });
    removal->arg = key;
    removal->func = [](void* gone) { hash_search(table_, &gone, HASH_REMOVE, nullptr); };
    MemoryContextRegisterResetCallback(memory, removal);
    return static_cast<Entry*>(hash_search(table_, &key, HASH_ENTER, nullptr))->facts = facts;
  }

 private:
  struct Entry {
    const Key* key;
    Facts facts;
  };

  static inline HTAB* table_ = nullptr;
};

}  // namespace millrace
