#include "extension/scan/freshness.h"

#include "extension/pg/settings.h"

extern "C" {
#include "utils/rel.h"
#include "utils/timestamp.h"
}

namespace millrace {

using journal::Change;
using journal::Fallback;
using journal::Journal;
using journal::Logged;
using journal::Tracked;
using journal::with_journal;

namespace {

bool omits(Omission what) { return settings::test_orders().omits(what); }
TableId table_of(const Logged& each) { return each.change.table; }

}  // namespace

Catchup::Catchup(Snapshot snapshot, std::span<const TableId> tables, uint64_t blocks, bool has_written)
    : moment_(journal::Moment::of(snapshot)), tables_(tables), fallback_(find_epoch(blocks, has_written)) {}

Fallback Catchup::find_epoch(uint64_t blocks, bool has_written) {
  std::optional<journal::Epoch> found;
  bool is_following = false;
  const bool is_running = with_journal(LW_SHARED, [&](const Journal& journal) {
    found = journal.epochs.newest_covered_by(moment_);
    is_following = journal.followed() > 0;
    position_ = is_following ? journal.position : journal::next_record();
    return journal.follower != nullptr;
  });
  if (!is_running) return Fallback::kDown;
  journal::write_for(moment_, found, has_written);
  // The follower makes no epochs while it has no table.
  if (!is_following || !found) {
    with_journal(LW_EXCLUSIVE, [&](Journal& journal) {
      if (!journal.epochs.oldest_that_covers(moment_)) journal.epochs.add(moment_);
      found = journal.epochs.newest_covered_by(moment_);
    });
  }
  if (!found) return Fallback::kOldSnapshot;
  epoch_ = *found;
  // Reading that much would take a good part of what reading the tables does.
  const uint64_t most = std::clamp<uint64_t>(blocks * BLCKSZ / 4, 4 << 20, 128 << 20);
  barrier_ = journal::written_end();
  return barrier_.position > position_.position + most ? Fallback::kBehind : Fallback::kNone;
}

std::optional<std::span<const Logged>> Catchup::tail_of(TableId table) {
  if (omits(Omission::kTail)) return tail_;
  if (!has_tail_) {
    const auto keep = [&](const Logged& each) {
      const Change& change = each.change;
      if (omits(change.kind == Change::Kind::kRows ? Omission::kOtherRecords : Omission::kNewFiles) &&
          change.last_line == Change::kLastLine)
        return;
      if (change.kind == Change::Kind::kDatabase) {
        for (const TableId ours : tables_) {
          if (change.ends(ours)) tail_.add({{Change::Kind::kFile, ours}, each.xid, each.position});
        }
      } else if (change.kind != Change::Kind::kPage && std::ranges::binary_search(tables_, change.table)) {
        tail_.add(each);
      }
    };
    has_tail_ = within(memory_, [&] { return read_wal(position_, barrier_, UINT64_MAX, keep); }).has_value();
    std::ranges::sort(tail_, {}, table_of);
  }
  if (!*has_tail_) return std::nullopt;
  return std::ranges::equal_range(tail_, table, {}, table_of);
}

Freshness::Freshness(Catchup& catchup, Relation relation, BlockNumber block_count, std::span<const CachedRun> runs,
                     Counters& counters)
    : catchup_(catchup),
      id_(compat::table_id(relation)),
      relation_(RelationGetRelid(relation)),
      block_count_(block_count),
      runs_(runs),
      counters_(counters) {
  if (catchup.fallback() != Fallback::kNone) {
    goes_by_map_ = true;
    fall_back(catchup.fallback());
    return;
  }
  const auto is_followed = [](const CachedRun& run) { return run.lineage.tracking != 0; };
  if (std::ranges::none_of(runs, is_followed)) return;
  const std::optional<std::span<const Logged>> tail = catchup.tail_of(id_);
  if (!tail) {
    fall_back(Fallback::kGap);
    return;
  }
  const Fallback reason = with_journal(LW_SHARED, [&](const Journal& journal) {
    Tracked* table = journal.find(id_);
    if (table == nullptr) return Fallback::kGap;
    table->used_at = GetCurrentTimestamp();
    goes_by_map_ = table->tracking == 0 && table->used_at < table->paused_until;
    if (table->tracking != 0) gather(*table, *tail);
    const auto lost =
        std::ranges::find_if(runs, [&](const CachedRun& run) { return is_followed(run) && !vouches_for(run); });
    if (lost == runs.end()) return Fallback::kNone;
    if (lost->lineage.tracking != tracking_)
      return table->ended_by == Fallback::kOverflow ? table->ended_by : Fallback::kGap;
    return lost->lineage.version < floor_ ? Fallback::kGap : Fallback::kOldSnapshot;
  });
  goes_by_map_ |= reason == Fallback::kOldSnapshot;
  if (reason != Fallback::kNone) fall_back(reason);
}

void Freshness::gather(const Tracked& table, std::span<const Logged> tail) {
  const auto is_followed = [&](const Logged& each) { return each.position >= table.since; };
  if (std::ranges::any_of(tail, [&](const Logged& each) { return is_followed(each) && each.change.ends(id_); })) return;
  tracking_ = table.tracking;
  floor_ = table.entries.floor();
  is_past_older_writers_ = catchup_.epoch().moment.xmin >= table.first_xid;
  std::optional<uint32_t> least;
  for (const CachedRun& run : runs_) {
    if (vouches_for(run)) least = std::min(least.value_or(catchup_.epoch().number), run.lineage.version);
  }
  if (!least) return;
  table.entries.each_after(*least, [&](const journal::Entry& entry) { suspect(entry.block, entry.settled); });
  for (const Logged& each : tail) {
    if (is_followed(each)) suspect(each.change.block, journal::kUnsettled);
  }
}

void Freshness::suspect(BlockNumber block, uint32_t settled) {
  const auto run =
      std::ranges::partition_point(runs_, [&](const CachedRun& each) { return each.first + each.count <= block; });
  const uint32_t epoch = catchup_.epoch().number;
  if (block >= block_count_ || run == runs_.end() || run->first > block ||
      settled <= std::min(run->lineage.version, epoch))
    return;
  const size_t words = BlockSet::words_for(block_count_) + 1;
  if (suspects_ == nullptr) suspects_ = palloc0_array(uint64_t, 2 * words);
  unpatched_ = suspects_ + words;
  suspects_[block / 64] |= uint64_t{1} << block % 64;
  unpatched_[block / 64] |= uint64_t{settled <= epoch} << block % 64;
}

bool Freshness::vouches_for(const CachedRun& run) const {
  const auto [tracking, version, filled_at] = run.lineage;
  const uint32_t epoch = catchup_.epoch().number;
  return tracking != 0 && tracking_ != 0 && (tracking == tracking_ || omits(Omission::kTracking)) &&
         (std::min(version, epoch) >= floor_ || omits(Omission::kFloor)) &&
         (epoch >= filled_at || is_past_older_writers_ || omits(Omission::kFilledAt));
}

void Freshness::remove_suspects(BlockNumber first, uint32_t count, BlockSet& blocks) const {
  const uint32_t shift = first % 64;
  for (uint32_t i = 0; suspects_ != nullptr && i < BlockSet::words_for(count); ++i) {
    const uint64_t* at = &suspects_[first / 64 + i];
    blocks.words[i] &= ~(shift == 0 ? at[0] : at[0] >> shift | at[1] << (64 - shift));
  }
}

uint32_t Freshness::count_unpatched(BlockNumber first, BlockNumber end) const {
  uint32_t count = 0;
  for (uint32_t word = first / 64; unpatched_ != nullptr && word < BlockSet::words_for(end); ++word)
    count += std::popcount(unpatched_[word] & BlockSet::mask(word, first, end));
  return count;
}

// A table that the journal follows is filled on its terms or not at all, or scans would undo each other's work.
std::optional<FillTerms> Freshness::terms_in(Journal& journal) {
  const bool may_track = catchup_.fallback() == Fallback::kNone && journal.follower != nullptr;
  Tracked* table = may_track ? journal.track(id_, relation_) : journal.find(id_);
  if (table == nullptr || table->tracking == 0) return FillTerms{};
  const journal::Epoch& epoch = catchup_.epoch();
  if (!may_track || epoch.number < table->entries.floor()) return std::nullopt;

  first_xid_ = table->first_xid;
  std::optional<uint32_t> filled_at = epoch.number;
  if (epoch.moment.xmin < first_xid_) filled_at = journal.epochs.oldest_that_covers(catchup_.moment());
  if (!filled_at && !journal.epochs.add(catchup_.moment())) return std::nullopt;
  const TimestampTz now = GetCurrentTimestamp();
  if (!table->is_pinned(now) || epoch.number <= table->pinned)
    std::tie(table->pinned, table->pinned_at) = std::tuple(epoch.number, now);
  return FillTerms{
      {table->tracking, epoch.number, filled_at.value_or(journal.epochs.newest())}, table->entries.floor(), 0, 0};
}

std::optional<FillTerms> Freshness::begin_fill() {
  bool is_known = false;
  const std::optional<FillTerms> terms = with_journal(LW_EXCLUSIVE, [&](Journal& journal) {
    const std::optional<FillTerms> found = terms_in(journal);
    is_known = journal.find(id_) != nullptr;
    return found;
  });
  goes_by_map_ |= !terms || terms->lineage.tracking == 0;
  if (!terms) fall_back(Fallback::kOldSnapshot);
  if (terms && terms->lineage.tracking == 0) fall_back(is_known ? Fallback::kOverflow : Fallback::kTooManyTables);
  return terms;
}

std::optional<TransactionId> Freshness::first_followed_xid() const {
  if (catchup_.moment().xmin >= first_xid_ || omits(Omission::kOlderWriters)) return std::nullopt;
  return static_cast<TransactionId>(first_xid_);
}

void Freshness::count_fresh_rows(uint64_t rows) const {
  counters_.fresh_rows += rows;
  with_journal(LW_SHARED, [&](const Journal& journal) {
    if (Tracked* table = journal.find(id_)) table->fresh_rows += rows;
  });
}

void Freshness::fall_back(Fallback reason) {
  if (std::exchange(has_fallen_back_, true)) return;
  ++counters_.journal_fallbacks[static_cast<int>(reason)];
  with_journal(LW_SHARED, [&](const Journal& journal) {
    Tracked* table = journal.find(id_);
    if (table == nullptr) return;
    ++table->fallbacks;
    table->last_fallback = reason;
    table->fell_back_at = GetCurrentTimestamp();
  });
}

}  // namespace millrace
