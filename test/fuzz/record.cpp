// Reads an arbitrary WAL record. Its data gets an allocation of its exact size, so that ASan sees a read beside it.

#include "extension/journal/record.h"

#include <cstdlib>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace millrace::journal;
  constexpr size_t kHead = 3;
  if (size < kHead) return 0;
  std::vector<NamedBlock> blocks;
  for (uint32_t id = 0; id < 8; ++id) {
    if ((data[2] >> id & 1) != 0) blocks.push_back({id, {1, 2, 3}, id});
  }
  const std::vector<uint8_t> main(data + kHead, data + size);
  const Record record{data[0], data[1], main, blocks};

  uint32_t named = 0;
  each_change(record, [&](const Change& change) {
    if (change.kind == Change::Kind::kFile || change.kind == Change::Kind::kDatabase) return;
    named |= 1U << change.block;
    const bool is_known =
        record.manager == format::kHeap || record.manager == format::kHeap2 || record.manager == format::kLog;
    const bool is_whole_block =
        change.kind == Change::Kind::kRows && change.first_line == 1 && change.last_line == Change::kLastLine;
    if (change.first_line == 0 || change.first_line > change.last_line || (!is_known && !is_whole_block)) std::abort();
  });
  // No block may go unreported.
  if (named != data[2]) std::abort();
  return 0;
}
