#include "engine/exec/arrange.h"

#include "engine/program/validate_stage.h"

namespace millrace::engine {
namespace {

using Kind = WindowColumn::Kind;

class Arrangement {
 public:
  Arrangement(const ArrangeRequest& request, KeptRows::Slice from, Lane& lane)
      : request_(request), from_{from.first, from.row_words}, count_(from.count), lane_(lane) {}

  bool allocate(uint64_t limit, Budget& budget) {
    const size_t windowed = request_.count > 0 ? count_ : 0;
    Layout layout;
    const auto unfit = layout.add<uint32_t>(1);
    // The ranks are done with before the first total is made.
    const auto items = layout.add<uint8_t>(std::max(count_ * sizeof(kernels::Rank), windowed * sizeof(kernels::Total)));
    const auto scratch =
        layout.add<uint8_t>(budget.traits().kind == DeviceKind::kCuda ? kernels::scratch_for(count_) : 0);
    const auto edges = layout.add<uint32_t>(4 * windowed);
    if (layout.size() > limit || !(memory_ = budget.allocate(layout.size()))) return false;
    unfit_ = unfit.in(memory_.get());
    items_ = items.in(memory_.get());
    scratch_ = scratch.in(memory_.get());
    edges_ = edges.in(memory_.get());
    return true;
  }

  // False if a value does not fit.
  bool run(kernels::RowsView to, Cell* cells) {
    auto* ranks = reinterpret_cast<kernels::Rank*>(items_);
    lane_.zero(unfit_, sizeof *unfit_);
    lane_.launch(kernels::RankRows{count_, from_, request_.order, ranks});
    if (request_.order.count > 0) lane_.launch(kernels::SortRows{count_, ranks, {from_, request_.order}, scratch_});
    lane_.launch(kernels::PlaceRows{count_, ranks, from_, to});

    windows_.rows = to;
    if (request_.count > 0) {
      windows_.partitions = find_edges(request_.partition, edges_);
      windows_.peers = find_edges(request_.peers, edges_ + size_t{2} * count_);
    }
    for (uint32_t i = 0; i < request_.count && kernels::read_signal(lane_.signal()) != kernels::Signal::kAbandon; ++i) {
      const WindowColumn& column = request_.columns[i];
      if (kernels::needs_totals(column)) run_totals({}, column);
      lane_.launch(kernels::WriteWindow{count_, windows_, column, totals(), from_.width + i, cells, unfit_});
      if (column.kind == Kind::kWideSum) cells += count_;
    }
    uint32_t unfit = 0;
    lane_.download(&unfit, unfit_, sizeof unfit);
    lane_.finish();
    return unfit == 0 && kernels::read_signal(lane_.signal()) != kernels::Signal::kAbandon;
  }

 private:
  kernels::Total* totals() const { return reinterpret_cast<kernels::Total*>(items_); }

  void run_totals(const SortKeys& keys, const WindowColumn& column) {
    lane_.launch(kernels::SeedTotals{count_, windows_, keys, column, totals()});
    lane_.launch(kernels::RunTotals{count_, totals(), {column.kind, column.order}, scratch_});
  }

  kernels::Edges find_edges(const SortKeys& keys, uint32_t* memory) {
    const kernels::Edges edges{memory, memory + count_};
    run_totals(keys, {Kind::kRows});
    lane_.launch(kernels::NoteEdges{count_, totals(), edges});
    return edges;
  }

  const ArrangeRequest& request_;
  const kernels::RowsView from_;
  const uint32_t count_;
  Lane& lane_;
  Memory memory_;
  uint32_t* unfit_ = nullptr;
  uint8_t* items_ = nullptr;
  uint8_t* scratch_ = nullptr;
  uint32_t* edges_ = nullptr;
  kernels::Windows windows_{};
};

}  // namespace

Made arrange_rows(const std::shared_ptr<const KeptRows>& rows, const ArrangeRequest& request, Lane& lane,
                  Budget& budget) {
  const RowShape shape = validate(request, rows->shape());
  const uint32_t count = rows->all().count;
  const auto wide_sums =
      std::ranges::count(std::span(request.columns, request.count), Kind::kWideSum, &WindowColumn::kind);
  Layout layout;
  const auto words = layout.add<Word>(size_t{count} * shape.count);
  const auto cells = layout.add<Cell>(size_t{count} * wide_sums);
  Memory memory = layout.size() <= request.memory ? budget.allocate(layout.size()) : Memory();
  Arrangement arrangement(request, rows->all(), lane);
  if (!memory || !arrangement.allocate(request.memory, budget)) return {Status::kTooLarge};
  if (count > 0 && !arrangement.run({words.in(memory.get()), shape.count}, cells.in(memory.get())))
    return {Status::kUnfitResult};

  const bool has_bytes =
      std::count(shape.columns, shape.columns + rows->shape().count, Shape::kWord) < rows->shape().count;
  return {Status::kOk,
          std::make_shared<KeptRows>(shape, count, budget, std::move(memory), has_bytes ? Owners{rows} : Owners{})};
}

}  // namespace millrace::engine
