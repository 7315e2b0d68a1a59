// One participant's scan of one table in the engine: a program, kept up to date as its late values are set, and a
// router.
#pragma once

#include "extension/compiler/recipe.h"
#include "extension/scan/router.h"
#include "extension/stats/progress.h"

namespace millrace {

// Walks a finished chunk's output rows and handed-back rows.
class ChunkRows {
 public:
  ChunkRows() = default;
  ChunkRows(const FinishedChunk& chunk, uint32_t columns);

  // The next output row that is not void, if it comes before `limit`. A row starts with its position.
  const Word* next_row(uint32_t limit = UINT32_MAX);
  // The position of the next row handed back, or UINT32_MAX.
  uint32_t mark() const { return mark_; }
  void skip_mark() { mark_ = find_mark(mark_ + 1); }

  // Calls visit(block, first line, bits) for each run of 64 lines that has a row handed back.
  template <class Visit>
  void each_word_of_marks(Visit visit) const {
    for (uint32_t word = 0; word < mark_words_; ++word) {
      if (tray_->marks[word] != 0) visit(block_at(word * 64), line_at(word * 64), tray_->marks[word]);
    }
  }

  const uint8_t* base() const { return tray_->rows; }
  BlockNumber block_at(uint32_t position) const { return first_ + position / positions_per_block(BLCKSZ); }
  static OffsetNumber line_at(uint32_t position) { return position % positions_per_block(BLCKSZ) + 1; }

 private:
  uint32_t find_mark(uint32_t from) const;

  const Tray* tray_ = nullptr;
  BlockNumber first_ = 0;
  uint32_t mark_words_ = 0;
  uint32_t mark_ = UINT32_MAX;
  uint32_t row_words_ = 0;
  const Word* row_ = nullptr;
  const Word* end_ = nullptr;
};

class EngineScan {
 public:
  // `compiled` is the recipe's, which is compiled again whenever late values have been set. Allocates in the current
  // memory context.
  EngineScan(Link& link, RoutedTable table, LateValues& late_values, const Recipe& recipe, const Compiled& compiled,
             ScanRequest request = {});
  void get_going() {
    within(memory_, [&] { router_.get_going(); });
  }
  // As Router::next. The rows of the last chunk must have been dealt with: late values that they reached are now set.
  std::optional<FinishedChunk> next();
  // For a pipeline, where one row handed back makes PostgreSQL build the inner sides again, or finish every group.
  void avoid_handing_back(double bytes_per_block, double matches_per_block);
  std::optional<Outlook> outlook() const { return router_.outlook(); }

 private:
  bool reload();
  void set_late_values();

  Link& link_;
  RoutedTable table_;
  LateValues& late_values_;
  const Recipe recipe_;
  const Layout layout_;
  const Bitmapset* computed_;
  MemoryContext memory_;
  Router router_;
  Progress progress_;
  uint64_t reached_ = 0;
  bool is_reloadable_ = true;
  bool has_wished_ = false;
};

}  // namespace millrace
