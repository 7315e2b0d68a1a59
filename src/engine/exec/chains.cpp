#include "engine/exec/chains.h"

#include <bit>

#include "engine/program/validate_stage.h"

namespace millrace::engine {
namespace {

// The chains of some groups, each by its first part.
struct Chains {
  kernels::GroupSet groups{};
  Memory memory;
  const uint32_t* heads = nullptr;
  uint32_t count = 0;
  uint32_t* unfit = nullptr;  // a zero on the device

  bool find(uint32_t parts, const GroupEquality* linked_by, Lane& lane, Budget& budget) {
    const uint32_t links = linked_by != nullptr ? parts : 0;
    const uint32_t bucket_count = std::bit_ceil(links + links / 2 + 1);
    Layout layout;
    const auto counters = layout.add<uint32_t>(2);
    const auto buckets = layout.add<uint32_t>(bucket_count);
    const auto next = layout.add<uint32_t>(links);
    const auto is_linked = layout.add<uint8_t>(links);
    const auto listed = layout.add<uint32_t>(parts);
    memory = budget.allocate(layout.size());
    uint8_t* base = memory.get();
    if (base == nullptr) return false;

    lane.zero(base, listed.offset);
    if (linked_by != nullptr) {
      groups.links = next.in(base);
      groups.is_linked = is_linked.in(base);
      lane.launch(kernels::LinkGroups{parts, 0, groups, *linked_by, buckets.in(base), bucket_count});
    }
    lane.launch(kernels::ListChains{parts, groups, listed.in(base), counters.in(base)});
    lane.download(&count, counters.in(base), sizeof count);
    lane.finish();
    heads = listed.in(base);
    unfit = counters.in(base) + 1;
    return true;
  }
};

}  // namespace

uint32_t describe_groups(std::span<const std::shared_ptr<const GroupTable>> tables, const GroupShape& shape, Lane& lane,
                         kernels::GroupSet& groups) {
  constexpr uint64_t kMostGroups = 1 << 30;
  groups.shape = shape;
  uint64_t total = 0;
  for (size_t i = 0; i < tables.size(); ++i) {
    groups.tables[i] = tables[i]->view();
    groups.ends[i] = total += tables[i]->used(shape, lane).groups;
  }
  return total <= kMostGroups ? total : 0;
}

// Within one table, groups differ in the bytes of some key.
bool needs_links(const GroupEquality& equality, const GroupShape& shape, size_t tables) {
  uint64_t exact_keys = 0;
  for (uint32_t i = 0; i < equality.count; ++i) {
    const Order order = equality.orders[i];
    if (order == Order::kWord || order == Order::kBytes) exact_keys |= uint64_t{1} << equality.keys[i];
  }
  return tables > 1 || static_cast<uint32_t>(std::popcount(exact_keys)) < shape.key_count;
}

Made collect_groups(Groups& groups, const CollectRequest& request, Lane& lane, Budget& budget) {
  const RowShape shape = validate(request, groups.shape());
  groups.retire_current();
  const std::vector<std::shared_ptr<const GroupTable>> tables = groups.held_tables();
  Chains chains;
  const uint32_t parts = describe_groups(tables, groups.shape(), lane, chains.groups);
  const bool links = needs_links(request.equality, groups.shape(), tables.size());
  const bool has_none = tables.size() == 1 && chains.groups.ends[0] == 0;
  if ((parts == 0 && !has_none) || !chains.find(parts, links ? &request.equality : nullptr, lane, budget))
    return {Status::kTooLarge};

  const std::span values(request.values, request.count);
  Layout layout;
  const auto rows = layout.add<Word>(size_t{chains.count} * shape.count);
  const auto cells = layout.add<Cell>(size_t{chains.count} * std::ranges::count_if(values, makes_cells));
  Memory memory = layout.size() <= groups.limit() ? budget.allocate(layout.size()) : Memory();
  if (!memory) return {Status::kTooLarge};

  Owners owners;
  Cell* free_cells = cells.in(memory.get());
  for (uint32_t i = 0; i < shape.count; ++i) {
    lane.launch(kernels::CollectColumn{chains.count, chains.groups, values[i], chains.heads, rows.in(memory.get()) + i,
                                       shape.count, free_cells, chains.unfit});
    if (makes_cells(values[i])) {
      free_cells += chains.count;
    } else if (shape.columns[i] != Shape::kWord) {
      owners.assign(tables.begin(), tables.end());
    }
  }
  uint32_t unfit = 0;
  lane.download(&unfit, chains.unfit, sizeof unfit);
  lane.finish();
  if (unfit != 0) return {Status::kUnfitResult};
  return {Status::kOk, std::make_shared<KeptRows>(shape, chains.count, budget, std::move(memory), std::move(owners))};
}

}  // namespace millrace::engine
