// The journal's entries: for each table a list of segments, from a pool in shared memory.
#pragma once

#include "extension/pg/compat.h"

namespace millrace::journal {

inline constexpr uint32_t kUnsettled = UINT32_MAX;

struct Entry {
  BlockNumber block;
  uint16_t first_line;
  uint16_t last_line;
  TransactionId xid;
  uint32_t settled;  // an epoch for which the transaction has finished
};

struct Segment {
  Segment* next;
  uint32_t count;
  uint32_t latest;  // of its entries' epochs
  Entry entries[63];
};

class SegmentPool {
 public:
  explicit SegmentPool(std::span<Segment> all) : all_(all) {}

  // Memory that has never been needed stays untouched.
  Segment* take() {
    Segment* segment = free_ != nullptr         ? std::exchange(free_, free_->next)
                       : touched_ < all_.size() ? &all_[touched_++]
                                                : nullptr;
    used_ += segment != nullptr;
    return segment;
  }

  void give_back(Segment* segment) {
    segment->next = std::exchange(free_, segment);
    --used_;
  }

  size_t used_bytes() const { return used_ * sizeof(Segment); }
  size_t limit() const { return all_.size_bytes(); }

 private:
  std::span<Segment> all_;
  Segment* free_ = nullptr;
  size_t touched_ = 0;
  size_t used_ = 0;
};

// The newest segment comes first.
class Entries {
 public:
  uint32_t segments() const { return segments_; }
  // The latest epoch among the entries that have been dropped.
  uint32_t floor() const { return floor_; }
  uint32_t last_settled() const { return last_settled_; }

  // False if the pool is empty.
  bool add(Entry entry, SegmentPool& pool) {
    if (head_ != nullptr && extend(entry)) return true;
    if (head_ == nullptr || head_->count == std::size(head_->entries)) {
      Segment* segment = pool.take();
      if (segment == nullptr) return false;
      segment->next = std::exchange(head_, segment);
      segment->count = 0;
      ++segments_;
    }
    head_->entries[head_->count++] = entry;
    head_->latest = kUnsettled;
    has_unsettled_ = true;
    return true;
  }

  template <class Visit>
  void each_after(uint32_t epoch, Visit visit) const {
    if (!has_unsettled_ && epoch >= last_settled_) return;
    for (const Segment* segment = head_; segment != nullptr; segment = segment->next) {
      for (const Entry& entry : std::span(segment->entries, segment->latest > epoch ? segment->count : 0)) {
        if (entry.settled > epoch) visit(entry);
      }
    }
  }

  // epoch_of(xid) may be kUnsettled, and may put the xid's parent in its place.
  template <class EpochOf>
  void settle(EpochOf epoch_of) {
    if (!std::exchange(has_unsettled_, false)) return;
    for (Segment* segment = head_; segment != nullptr; segment = segment->next) {
      if (segment->latest != kUnsettled) continue;
      uint32_t latest = 0;
      for (Entry& entry : std::span(segment->entries, segment->count)) {
        if (entry.settled == kUnsettled) entry.settled = epoch_of(entry.xid);
        if (entry.settled != kUnsettled) last_settled_ = std::max(last_settled_, entry.settled);
        latest = std::max(latest, entry.settled);
      }
      segment->latest = latest;
      has_unsettled_ |= latest == kUnsettled;
    }
  }

  void drop_up_to(uint32_t epoch, SegmentPool& pool) {
    for (Segment** place = &head_; *place != nullptr;) {
      if ((*place)->latest > epoch) {
        place = &(*place)->next;
        continue;
      }
      floor_ = std::max(floor_, (*place)->latest);
      pool.give_back(std::exchange(*place, (*place)->next));
      --segments_;
    }
  }

 private:
  // A statement's changes come in runs, and an update's in two at once.
  bool extend(Entry entry) {
    const auto is_just_before = [&](const Entry& each) {
      return each.block == entry.block && each.xid == entry.xid && each.settled == kUnsettled &&
             each.first_line <= entry.first_line && entry.first_line <= each.last_line + 1;
    };
    const std::span recent = std::span(head_->entries, head_->count).last(std::min(head_->count, 3U));
    const auto found = std::ranges::find_if(recent, is_just_before);
    if (found != recent.end()) found->last_line = std::max(found->last_line, entry.last_line);
    return found != recent.end();
  }

  Segment* head_ = nullptr;
  uint32_t segments_ = 0;
  uint32_t floor_ = 0;
  uint32_t last_settled_ = 0;
  bool has_unsettled_ = false;
};

}  // namespace millrace::journal
