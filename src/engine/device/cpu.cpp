// The CPU device: each lane runs the kernels on its own thread, over vectors of rows.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <vector>

#include "engine/device/bar.h"
#include "engine/device/cpu_clones.h"
#include "engine/device/device.h"
#include "engine/device/screen.h"
#include "engine/device/vector_steps.h"
#include "engine/host/host_limits.h"

namespace millrace::engine {
namespace {

using kernels::CheckPages;
using kernels::Evaluation;

MILLRACE_CLONED void make_pass(const kernels::SurveyColumn& pass, uint32_t begin, uint32_t end) { pass(begin, end); }
MILLRACE_CLONED void make_pass(const kernels::PackWords& pass, uint32_t begin, uint32_t end) { pass(begin, end); }
void make_pass(const kernels::PackBytes& pass, uint32_t begin, uint32_t end) { pass(begin, end); }

MILLRACE_CLONED void check_pages(const CheckPages& check) {
  for (uint32_t i = 0; i < check.count; ++i) {
    const kernels::Page page = check.page(i);
    const uint32_t folded = check.checksums ? kernels::checksum_lanes<kernels::kChecksumLanes>(page, 0) : 0;
    check.judge(i, kernels::count_lines(page, 0, 1), folded);
  }
}

// As HeapLoader::set(), for a run of lines. False unless each of them has a sound tuple.
MILLRACE_CLONED bool list_lines(kernels::Page page, uint32_t line, uint32_t count, uint32_t position,
                                Word* __restrict tuples, Word* __restrict places) {
  uint32_t sound = 0;
  for (size_t i = 0; i < count; ++i) {
    const kernels::LinePointer pointer = page.line(line + i);
    sound += pointer.is_normal() & page.holds(pointer);
    tuples[i] = bytes_word(page.data + pointer.offset(), pointer.length());
    places[i] = static_cast<Word>(uint64_t{position} + i) << 32;
  }
  return sound == count;
}

class CpuLane final : public Lane {
 public:
  CpuLane(uint32_t index, bool on_bar) : rows_(index, steps_), gathered_rows_(index, steps_), on_bar_(on_bar) {}

  void upload(void* to, const void* from, size_t size) override { copy(to, from, size); }
  void download(void* to, const void* from, size_t size) override { copy(to, from, size); }
  // Unlike memcpy and memset, these take the null address of an empty buffer.
  void copy(void* to, const void* from, size_t size) override {
    std::copy_n(static_cast<const uint8_t*>(from), size, static_cast<uint8_t*>(to));
  }
  void zero(void* to, size_t size) override { std::fill_n(static_cast<uint8_t*>(to), size, 0); }
  const uint8_t* reach(std::span<const uint8_t> pinned) override { return pinned.data(); }
  void finish() override {}
  void abort() override {}
  kernels::Signal* signal() override { return &signal_; }

  void produce(std::span<uint8_t> to, const Producer& producer) override {
    if (!on_bar_) return producer(to, 0);
    const Mapping<uint8_t> piece = map<uint8_t>(to.size());  // O_DIRECT cannot reach a BAR
    producer({piece.get(), to.size()}, 0);
    std::memcpy(to.data(), piece.get(), to.size());
  }

  void launch(const Kernel& kernel) override {
    std::visit([this](const auto& work) { run(work); }, kernel);
  }

 private:
  template <class Pass>
  __attribute__((noinline, flatten)) static void run(const Pass& pass) {
    pass(0, pass.count);
  }

  // A vector of rows at a time, so that each pass finds in the core's cache the tuples that the last one read.
  template <class Pass>
  static void run(const kernels::Several<Pass>& several) {
    for (uint32_t first = 0, end = several.longest(); first < end; first += CpuRows::kWidth) {
      for (const Pass& pass : std::span(several.passes, several.count)) {
        if (first < pass.count) make_pass(pass, first, std::min(first + CpuRows::kWidth, pass.count));
      }
    }
  }

  static void run(const kernels::RunTotals& scan) {
    std::inclusive_scan(scan.totals, scan.totals + scan.count, scan.totals, scan.add);
  }

  // An abandoned sort is left unfinished, with every row still there.
  void run(const kernels::SortRows& sort) { sort_span({sort.ranks, sort.count}, sort.precedes); }

  void sort_span(std::span<kernels::Rank> ranks, const kernels::Precedes& precedes) {
    constexpr size_t kRowsBetweenLooks = 1 << 18;
    if (kernels::read_signal(&signal_) == kernels::Signal::kAbandon) return;
    const auto before = [&](kernels::Rank a, kernels::Rank b) { return precedes(a, b); };
    if (std::ranges::is_sorted(ranks, before)) return;
    if (ranks.size() <= kRowsBetweenLooks) return std::sort(ranks.begin(), ranks.end(), before);
    const size_t half = ranks.size() / 2;
    std::ranges::nth_element(ranks, ranks.begin() + static_cast<ptrdiff_t>(half), before);
    sort_span(ranks.first(half), precedes);
    sort_span(ranks.subspan(half), precedes);
  }

  static void run(const CheckPages& check) { check_pages(check); }

  void run(const Evaluation& work) {
    steps_.begin_run();
    registers_.resize(std::max<size_t>(registers_.size(), size_t{work.register_count} * CpuRows::kWidth));
    const kernels::CachedColumn* prepared = nullptr;
    for (const kernels::CachedSpan& span : std::span(work.spans, work.span_count)) {
      if (std::exchange(prepared, span.columns) != span.columns) screen_.prepare(work, span, registers_.data());
      run_span(work, span);
    }
    if (work.page_count > 0) run_pages(work);
  }

  // Where few rows pass the screen they wait for more, while their codes come from memory.
  void run_span(const Evaluation& work, const kernels::CachedSpan& span) {
    constexpr uint32_t kFewRows = CpuRows::kWidth / 6;
    const uint32_t positions = positions_per_block(work.block_size);
    const std::span columns(span.columns, work.program->column_count);
    uint32_t waiting[CpuRows::kWidth];
    uint32_t count = 0;
    const auto flush = [&] {
      if (count == 0) return;
      gathered_rows_.reset(std::exchange(count, 0));
      evaluate(work, gathered_rows_,
               kernels::CacheLoader<kernels::Listed<uint32_t>>{&span, 0, positions, screen_.settled(), {waiting}});
    };
    for (uint32_t first = span.begin; first < span.end; first += CpuRows::kWidth) {
      screen_.apply(span, first, std::min(CpuRows::kWidth, span.end - first), rows_);
      if (rows_.size() > kFewRows || count + rows_.size() > CpuRows::kWidth) flush();
      if (rows_.size() > kFewRows) {
        evaluate(work, rows_, kernels::CacheLoader<>{&span, first, positions, screen_.settled()});
        continue;
      }
      rows_.each([&](uint32_t row) {
        waiting[count++] = first + row;
        for (const kernels::CachedColumn& column : columns)
          __builtin_prefetch(column.codes + size_t{first + row} * (column.bits / 8));
      });
    }
    flush();
  }

  __attribute__((noinline)) void run_pages(const Evaluation& work) {
    const kernels::HeapLoader loader = kernels::heap_loader<CpuRows>(work, registers_.data());
    const uint32_t positions = positions_per_block(work.block_size);
    uint32_t count = 0;
    const auto flush = [&] {
      rows_.reset(std::exchange(count, 0));
      evaluate(work, rows_, loader);
    };
    for (uint32_t index = 0; index < work.page_count; ++index) {
      const kernels::PageRef ref = work.pages[index];
      const auto add = [&](kernels::LooseRow row) {
        loader.set(count++, row.tuple, ref.block * positions + row.place);
        if (count == CpuRows::kWidth) flush();
      };
      for (uint32_t i = 0; i < ref.loose_rows; ++i) add(ref.loose(i));
      if (ref.loose_rows > 0) continue;
      const kernels::Page page{ref.data, work.block_size};
      if (index + 1 < work.page_count) kernels::prefetch_lines(work.pages[index + 1].data);
      const uint32_t end = page.lines();
      uint32_t line = 0;
      while (line < end) {
        const uint32_t some = std::min(end - line, CpuRows::kWidth - count);
        if (!list_lines(page, line, some, ref.block * positions + line, loader.tuples + count, loader.places + count))
          break;
        line += some;
        if ((count += some) == CpuRows::kWidth) flush();
      }
      for (; line < end; ++line) {
        if (const kernels::LinePointer pointer = page.line(line); pointer.is_normal()) add({page.tuple(pointer), line});
      }
    }
    if (count > 0) flush();
  }

  template <class Loader>
  __attribute__((noinline, flatten)) void evaluate(const Evaluation& work, CpuRows& rows, Loader loader) {
    kernels::evaluate(work, registers_.data(), loader, rows);
    *work.arena.used = 0;
  }

  Screen screen_;
  VectorSteps steps_;
  CpuRows rows_;
  CpuRows gathered_rows_;
  bool on_bar_;
  std::vector<Word> registers_;
  kernels::Signal signal_ = kernels::Signal::kNone;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(uint32_t threads)
      : traits_{.kind = DeviceKind::kCpu,
                .name = "CPU threads",
                .pci_address = bar_ ? bar_->pci_address : "",
                .bar_bytes = bar_ ? bar_->reach() : 0,
                .memory = usable_memory(),
                .lanes = threads,
                .chunk_bytes = 4 << 20,
                .cached_chunk_bytes = 16 << 20,
                .arena_bytes = 16 << 20,
                .output_bytes = kResultBytes,
                .window = 2 * threads + 4,
                .match_budget = 2 << 20,
                // A core's own cache still has that much.
                .checked_bytes = 256 << 10} {}

  const DeviceTraits& traits() const override { return traits_; }
  std::unique_ptr<Lane> make_lane(uint32_t index) override {
    return std::make_unique<CpuLane>(index, bar_.has_value());
  }
  void pin(std::span<uint8_t> /*host*/) override {}
  // Faulting small pages in takes longer than filling a table does, and a probe then misses the TLB too.
  uint8_t* allocate(size_t size, Tier /*tier*/) override {
    constexpr size_t kHugePage = 2 << 20;
    const size_t alignment = size >= 2 * kHugePage ? kHugePage : 64;
    void* memory = std::aligned_alloc(alignment, round_up(size, alignment));
    if (memory != nullptr && alignment == kHugePage) madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
    return static_cast<uint8_t*>(memory);
  }
  void release(uint8_t* memory) noexcept override { std::free(memory); }

  ChunkMemory allocate_chunk_memory(size_t size) override {
    if (bar_) return bar_->allocate(size);
    const std::shared_ptr<uint8_t> memory = map<uint8_t>(size);
    return {{memory.get(), size}, memory, []() -> Descriptor {
              throw std::runtime_error("the CPU device has no memory on a PCIe device");
            }};
  }

 private:
  std::optional<Bar> bar_ = Bar::ordered();
  DeviceTraits traits_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(uint32_t threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace millrace::engine
