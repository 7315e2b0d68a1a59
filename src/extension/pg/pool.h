// Objects, arrays and lists in PostgreSQL's memory contexts.
#pragma once

#include "extension/pg/compat.h"

extern "C" {
#include "nodes/makefuncs.h"
#include "utils/memutils.h"
}

namespace millrace {

// In the current memory context, which is all that ever frees it.
template <class T, class... Arguments>
T* make(Arguments&&... arguments) {
  static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= 16);
  void* memory = palloc0(sizeof(T) + (alignof(T) > MAXIMUM_ALIGNOF ? alignof(T) : 0));
  return new (reinterpret_cast<void*>(TYPEALIGN(alignof(T), memory))) T(std::forward<Arguments>(arguments)...);
}

// A growing array, in the memory context that was current when its first element came.
template <class T>
class Vec {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= MAXIMUM_ALIGNOF);

 public:
  T* begin() const { return items_; }
  T* end() const { return items_ + size_; }
  uint32_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](size_t index) const { return items_[index]; }

  // Appends `count` zeroed elements.
  T* extend(uint32_t count) {
    if (size_ + count > capacity_ || items_ == nullptr) {
      capacity_ = std::max({size_ + count, capacity_ * 2, 8U});
      items_ =
          static_cast<T*>(items_ == nullptr ? palloc(capacity_ * sizeof(T)) : repalloc(items_, capacity_ * sizeof(T)));
    }
    return static_cast<T*>(
        std::memset(static_cast<void*>(items_ + std::exchange(size_, size_ + count)), 0, count * sizeof(T)));
  }

  T& last() const { return items_[size_ - 1]; }
  void remove_last() { --size_; }
  void truncate(uint32_t size) { size_ = std::min(size_, size); }
  bool operator==(const Vec& other) const { return std::ranges::equal(*this, other); }

  // These two return the element's index.
  uint32_t add(T item) {
    *extend(1) = item;
    return size_ - 1;
  }

  uint32_t add_once(T item) {
    const auto index = static_cast<uint32_t>(std::find(begin(), end(), item) - begin());
    return index < size_ ? index : add(item);
  }

 private:
  T* items_ = nullptr;
  uint32_t size_ = 0;
  uint32_t capacity_ = 0;
};

// The pointers of a List, for a range-based for.
template <class T>
std::span<T* const> items(const List* list) {
  static_assert(sizeof(ListCell) == sizeof(T*));
  if (list == NIL) return {};
  return {reinterpret_cast<T* const*>(list->elements), static_cast<size_t>(list->length)};
}

inline List* expressions_of(const List* target_list) {
  List* expressions = NIL;
  for (const TargetEntry* entry : items<TargetEntry>(target_list)) expressions = lappend(expressions, entry->expr);
  return expressions;
}

// For memory that is no node, and for a node as the base type of its own. Any other is cast by castNode(), which an
// assertion build checks.
template <class To, class From>
To* as(From* node) {
  return reinterpret_cast<To*>(node);
}

#define castConstNode(type, node) static_cast<const type*>(castNode(type, as_node(node)))

template <class T>
Node* as_node(T* node) {
  return reinterpret_cast<Node*>(const_cast<std::remove_const_t<T>*>(node));
}

// Plain data as a node, which a plan can carry through copies and to parallel workers.
template <class T>
Const* pack(const T& data) {
  static_assert(std::is_trivially_copyable_v<T>);
  void* bytes = std::memcpy(palloc(sizeof data), &data, sizeof data);
  return makeConst(InvalidOid, -1, InvalidOid, sizeof data, PointerGetDatum(bytes), false, false);
}

template <class T>
T& unpack(void* node) {
  Assert(castNode(Const, node)->constlen == sizeof(T));
  return *reinterpret_cast<T*>(DatumGetPointer(castNode(Const, node)->constvalue));
}

// Runs `work` in a memory context.
template <class Work>
auto within(MemoryContext context, Work work) {
  MemoryContext caller = MemoryContextSwitchTo(context);
  if constexpr (std::is_void_v<decltype(work())>) {
    work();
    MemoryContextSwitchTo(caller);
  } else {
    auto result = work();
    MemoryContextSwitchTo(caller);
    return result;
  }
}

// Runs `work` in a memory context that ends with it.
template <class Work>
auto with_scratch_memory(Work work) {
  MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "pg_millrace scratch", ALLOCSET_DEFAULT_SIZES);
  auto result = within(scratch, work);
  MemoryContextDelete(scratch);
  return result;
}

}  // namespace millrace
