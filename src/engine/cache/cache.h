// The column cache: which ranges it holds, which it admits, and which it gives up.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "engine/cache/cache_range.h"
#include "engine/program/device_program.h"
#include "engine/runtime/workers.h"
#include "protocol/board.h"

namespace millrace::engine {

struct ColumnKey {
  uint32_t attribute;
  uint32_t type;
  Form form;
  uint8_t scale;
  std::string missing;
  std::vector<std::string> path = {};

  bool operator==(const ColumnKey&) const = default;
};

class Cache {
  struct Table;

  // The ranges that a scan may be served, in order. One that has been taken away is null.
  struct Pins {
    std::vector<uint32_t> firsts;
    std::vector<std::shared_ptr<const Range>> ranges;

    void add(std::shared_ptr<const Range> range) {
      firsts.push_back(range->rows->first);
      ranges.push_back(std::move(range));
    }
  };

  struct Listing {
    Pins pins;
    std::vector<CachedRun> runs;
  };

 public:
  // What a range's new entries are made of.
  enum class Origin : uint8_t {
    kPages,
    kLaterPages,  // than those that its rows came from
    kEntries,
  };

  struct Patched {
    RangePatch patch;
    std::shared_ptr<const Overlay> overlay;
    bool is_lost;
  };

  // One scan's way into the cache. The entries of the ranges that it gives and takes are in the program's order.
  class View {
   public:
    // The program's columns, and then the rows' places.
    static std::vector<ColumnKey> keys_of(const DeviceProgram& program);

    View(Cache& cache, const ScanRequest& scan, std::span<const ColumnKey> keys);
    View(const View&) = delete;
    ~View();

    // Writes the runs of blocks that hold every column, and returns how many. Those are what it serves from now on,
    // whatever patches and fills follow.
    uint32_t list(std::span<CachedRun> out);
    // In the place of list(), for the same scan with another program.
    void take_over_from(const View& earlier);
    // The ranges that hold the blocks first + i with i in the set; none if any of those is gone.
    std::vector<Range> serve(uint32_t first, uint32_t count, uint64_t lsn, bool follows, const BlockSet& blocks);
    // The one that holds a block, whichever of the columns it has, unless it is newer than all that the scan has met.
    std::optional<Range> find(uint32_t block) const;
    // Whether a fill from these pages is likely to be admitted, to find room, and to need most of the columns. As
    // admit() does, it drops the ranges that the LSN shows to be stale.
    bool expects_whole_fill(uint32_t first, size_t page_bytes, uint64_t lsn, const FillTerms& terms);
    // Whether to fill a range, and if so with what the cache has of it already.
    std::optional<std::pair<Range, Origin>> admit(RangeRows& rows, const FillTerms& terms);
    // Brings a served range's entries from the host to the device, if that has room or something there may give way.
    void promote(Range& range);
    // Memory for a fill, in either tier; null, and an end to this scan's fills, if nothing may give way.
    Memory allocate(size_t size);
    // An entry that it has already is replaced only by one with more of its values expanded.
    void insert(const Range& range, Origin origin);
    const DeviceTraits& device() const { return cache_.budget_.traits(); }

   private:
    friend Cache;

    Range* place_for(const Range& range, Origin origin);
    Range in_program_order(const Range& range) const;
    Entry documents_for(const Range& range, uint32_t column) const;
    bool has_every_column(const Range& range) const;
    bool lacks_most(const Range& range) const;
    bool has_settled(uint32_t first, uint64_t lsn);
    Listing make_listing() const;

    Cache& cache_;
    const ScanRequest& scan_;
    std::shared_ptr<Table> table_;
    std::vector<uint32_t> columns_;
    Pins pins_;
    uint64_t newest_serial_ = 0;
    Clock::time_point last_served_;
    Clock::time_point stale_before_;
    bool has_inserted_ = false;
    std::atomic<bool> full_ = false;
    std::atomic<bool> device_is_full_ = false;
  };

  Cache(Device& device, uint64_t limit, uint64_t host_limit, Board& board);

  bool enabled() const { return budget_.limit() > 0; }
  // Frees about that much of the device for a running query. False if the cache has nothing there.
  bool give_way(size_t size);
  // These two return how many blocks and entries they found.
  uint64_t evict(TableId id);
  uint32_t describe(uint64_t skip, std::span<CachedColumnInfo> out);
  void forget_dropped_tables();
  // Takes from scans that have stalled what only they still hold.
  void unpin_stalled();

  // For patches. `visit` is called under the lock.
  void each_range(TableId id, const std::function<void(const Range&)>& visit);
  std::optional<Range> range_for(TableId id, const RangePatch& patch);
  // For a range whose rows are in that tier.
  Memory allocate_for_patch(size_t size, Tier tier);
  void publish(TableId id, std::span<const Patched> results);
  std::mutex& patching() { return patching_; }

 private:
  struct ColumnUse {
    ColumnKey key;
    uint32_t documents = 0;  // for a path, the column that it leads into
    Clock::time_point last = {};
    Clock::time_point previous = {};  // the scan before the last
    uint32_t scans = 0;               // now running
    uint64_t blocks = 0;
    uint64_t unfit_blocks = 0;
    std::array<uint64_t, 2> tier_bytes = {};
    uint64_t hits = 0;

    uint64_t& bytes(Tier tier) { return tier_bytes[static_cast<int>(tier)]; }
  };

  struct MapPageHistory {
    uint64_t lsn;
    Clock::time_point since;
    uint32_t strikes;  // how often what was filled there went stale soon after
  };

  // Column 0 stands for the ranges' rows, which every scan needs.
  struct Table {
    TableId id;
    uint32_t relation;
    std::string path;
    std::vector<ColumnUse> columns = {};
    std::map<uint32_t, Range> ranges = {};
    std::map<uint32_t, MapPageHistory> history = {};
    std::vector<View*> views = {};
    // By the columns that scans have asked for, until anything changes.
    std::map<std::vector<uint32_t>, Listing> listings = {};
    uint64_t overlay_bytes = 0;
    bool forgotten = false;

    uint32_t place_of(const ColumnKey& key);
    Range* range_for(const RangePatch& patch);
    void set_overlay(Range& range, std::shared_ptr<const Overlay> overlay);
    // For each scan that has pinned that range.
    void each_pin(uint32_t first, const std::function<void(std::shared_ptr<const Range>&)>& visit);
  };

  // A column unused for this long gives way to any other, and a map page unchanged for this long is forgiven.
  static constexpr Clock::duration kLongAgo = std::chrono::seconds(60);

  // An entry that is to give way.
  struct Victim {
    std::shared_ptr<Table> table;
    uint32_t first;
    uint32_t column;
    Entry entry;
    Clock::time_point last_used;
    Entry copy = {};
  };

  void account(Table& table, uint32_t column, const RangeRows& rows, const CacheEntry& entry, int sign);
  std::map<uint32_t, Range>::iterator erase(Table& table, std::map<uint32_t, Range>::iterator range);
  void set_entry(Table& table, Range& range, uint32_t column, Entry entry);
  void forget(Table& table);

  // These take the lock themselves.
  std::vector<Victim> choose_victims(Tier tier, size_t size, Clock::time_point unused_since, bool spare_running);
  void replace(std::span<const Victim> victims);
  bool free_device(size_t size, Clock::time_point unused_since, bool spare_running);
  bool drop_an_overlay();
  Memory allocate_on_device(size_t size, Clock::time_point unused_since);
  Memory allocate_on_host(size_t size, Clock::time_point unused_since);

  Board& board_;
  Budget budget_;
  Budget host_budget_;
  std::mutex moving_;            // guards the lane, and is taken before the lock
  std::unique_ptr<Lane> mover_;  // if there is a host tier
  std::mutex mutex_;
  std::mutex patching_;
  uint64_t serials_ = 0;
  std::map<TableId, std::shared_ptr<Table>> tables_;
};

}  // namespace millrace::engine
