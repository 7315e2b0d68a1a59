// The account of the mailboxes. A page of one exists from its first use until its connection ends, which for an idle
// cursor may be never, so each is counted among the memory of queries before it is written. What an earlier node has
// left in one is not: the server bounds that.
#pragma once

#include <array>

#include "engine/runtime/memory.h"
#include "protocol/mailbox.h"

namespace millrace::engine {

class MailboxMemory {
 public:
  // For when the queries' own memory is full or turned off.
  static constexpr uint64_t kSpareBytes = 32 << 20;

  MailboxMemory(Device& device, Budget& queries, std::atomic<uint64_t>& held)
      : spare_(device, kSpareBytes, spare_used_), budgets_{&queries, &spare_}, held_(held) {}

 private:
  friend class Holding;

  std::atomic<uint64_t> spare_used_ = 0;
  Budget spare_;
  std::array<Budget*, 2> budgets_;
  std::atomic<uint64_t>& held_;
};

// The most that one stretch of a mailbox has been used for.
class Holding {
 public:
  // Rows get only the first half of a budget, so that idle cursors leave room for others' joins and groups.
  enum class Purpose : uint8_t { kRows, kOther };

  Holding(MailboxMemory& memory, Purpose purpose) : memory_(memory), purpose_(purpose) {}
  Holding(const Holding&) = delete;

  ~Holding() {
    for (size_t i = 0; i < taken_.size(); ++i) memory_.budgets_[i]->give_back(taken_[i]);
    memory_.held_ -= size();
  }

  // False if there is no room.
  bool at_least(size_t bytes) {
    constexpr size_t kPageBytes = 4096;
    if (bytes <= size()) return true;
    const size_t more = round_up(bytes, kPageBytes) - size();
    for (size_t i = 0; i < taken_.size(); ++i) {
      Budget& budget = *memory_.budgets_[i];
      if (!budget.take(more, purpose_ == Purpose::kRows ? budget.limit() / 2 : budget.limit())) continue;
      taken_[i] += more;
      memory_.held_ += more;
      return true;
    }
    return false;
  }

 private:
  size_t size() const { return taken_[0] + taken_[1]; }

  MailboxMemory& memory_;
  Purpose purpose_;
  std::array<size_t, 2> taken_{};
};

class TrayHolding {
 public:
  explicit TrayHolding(MailboxMemory& memory)
      : head_(memory, Holding::Purpose::kOther),
        rows_(memory, Holding::Purpose::kRows),
        bytes_(memory, Holding::Purpose::kRows) {}

  bool hold_marks(size_t bytes) { return head_.at_least(offsetof(Tray, marks) + bytes); }
  bool hold_rows(size_t from_start, size_t from_end) { return rows_.at_least(from_start) && bytes_.at_least(from_end); }

 private:
  Holding head_;
  Holding rows_;
  Holding bytes_;
};

}  // namespace millrace::engine
