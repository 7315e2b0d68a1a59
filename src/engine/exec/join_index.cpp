#include "engine/exec/join_index.h"

#include <bit>

#include "engine/program/validate_stage.h"

namespace millrace::engine {

std::shared_ptr<JoinIndex> JoinIndex::make(std::shared_ptr<const KeptRows> rows, const IndexRequest& request,
                                           Wishes wishes, Lane& lane, Budget& budget) {
  auto index = std::make_shared<JoinIndex>();
  index->shape_ = validate(request, rows->shape());
  index->view_.rows = rows->all().first;
  index->view_.row_words = rows->all().row_words;
  for (uint32_t i = 0; i < request.key_count; ++i) index->view_.key_columns |= uint64_t{request.columns[i]} << 8 * i;
  index->rows_ = std::move(rows);
  return index->choose_parts(request, wishes, lane, budget) && index->build(lane, budget) ? index : nullptr;
}

bool JoinIndex::choose_parts(const IndexRequest& request, Wishes wishes, Lane& lane, Budget& budget) {
  const uint32_t count = rows_->all().count;
  view_.bucket_count = std::bit_ceil(uint64_t{count} * 2 + 1);
  if (shape_.keys[0] != Order::kWord || count == 0 || (shape_.key_count > 1 && !wishes.has_presence)) return true;

  const Memory memory = budget.allocate(sizeof tally_);
  if (!memory) return false;
  auto* tally = reinterpret_cast<kernels::KeyTally*>(memory.get());
  lane.zero(tally, sizeof tally_);
  lane.launch(kernels::SurveyKeys{count, view_, tally});
  lane.download(&tally_, tally, sizeof tally_);
  lane.finish();
  if (tally_.first_key.minimum() > tally_.first_key.maximum()) return true;

  view_.least_key = tally_.first_key.minimum();
  const uint64_t range = static_cast<uint64_t>(tally_.first_key.maximum()) - view_.least_key;

  if (wishes.has_presence && range < wishes.spare_bits + uint64_t{count} * 256) view_.presence_bits = range + 1;
  if (shape_.key_count > 1) return true;
  if (view_.presence_bits > 0 && request.finds_rows == 0) {
    view_.bucket_count = 0;
  } else if (range < view_.bucket_count + wishes.spare_buckets) {
    // A filtered dimension leaves its keys sparse, and still one read beats hashing.
    view_.direct = true;
    view_.bucket_count = range + 1;
  }
  return true;
}

bool JoinIndex::build(Lane& lane, Budget& budget) {
  const uint32_t count = rows_->all().count;
  Layout layout;
  const auto tally = layout.add<kernels::KeyTally>(1);
  const auto presence = layout.add<uint32_t>(view_.presence_bits / 32 + 1);
  const auto buckets = layout.add<uint32_t>(view_.bucket_count);
  const auto duplicates = layout.add<uint32_t>(view_.bucket_count > 0 ? count : 0);
  memory_ = budget.allocate(layout.size());
  uint8_t* base = memory_.get();
  if (base == nullptr) return false;

  lane.zero(base, duplicates.offset);
  if (view_.presence_bits > 0) lane.launch(kernels::MarkKeys{count, view_, presence.in(base), tally.in(base)});
  if (view_.bucket_count > 0) {
    kernels::IndexRows pass{count,          view_,        shape_.key_count, {}, buckets.in(base), duplicates.in(base),
                            tally.in(base), lane.signal()};
    std::ranges::copy(shape_.keys, pass.orders);
    lane.launch(pass);
    view_.buckets = buckets.in(base);
  }
  lane.download(&tally_, tally.in(base), sizeof tally_);
  lane.finish();

  if (tally_.has_duplicates != 0) view_.duplicates = duplicates.in(base);
  const bool spares_little = view_.buckets != nullptr && tally_.present > view_.presence_bits / 2;
  if (view_.presence_bits > 0 && !spares_little) view_.presence = presence.in(base);
  return true;
}

}  // namespace millrace::engine
